nodes: [{name: "x[1-3]", cpu: 4, memory: 8Gi}]
groups: {xrack: {xa: "x[1-2]", xb: x3}}
network: {bandwidth: 1GB/s}
