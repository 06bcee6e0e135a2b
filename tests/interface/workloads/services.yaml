services:
  - {name: xweb, containers: [{name: xapp, count: 2, running_on: [x1, x2]}]}
  - {name: xwide, containers: [{name: xapp, count: 4}], constraints: [{target: xwide, max: 0}]}
outages: [{nodes: x2, at: 1s, duration: 1s}]
