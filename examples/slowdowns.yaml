# Other people's load on the cluster of ring.yaml. Is it worth moving the data?
#
#   moorage simulate examples/ring.yaml examples/slowdowns.yaml --report ring.html

slowdowns:
  - {nodes: a1, at: 10m, speed: 50%}
  - {nodes: "b[1-2]", at: 30m, duration: 40s, speed: 70%}
  - {nodes: "b[1-2]", at: 35m, duration: 40s, speed: 70%}
  - {nodes: "b[1-2]", at: 40m, duration: 40s, speed: 70%}
  - {link: [rack-b, core], at: 1h, duration: 50m, bandwidth: 20%}
