# A stencil code on two racks of unequal nodes, and an old machine behind a slow link.
#
#   moorage plan examples/ring.yaml --report ring.html
#   moorage plan examples/ring.yaml --planner h1,h2,search

nodes:
  - {name: "a[1-2]", cpu: 8, speed: 2}
  - {name: "a[3-4]", cpu: 8}
  - {name: "b[1-2]", cpu: 8, speed: 1.5}
  - {name: b3, cpu: 8}
  - {name: attic, cpu: 4, speed: 0.5}

network:
  links:
    - {ends: [a1, rack-a], bandwidth: 1GB/s}
    - {ends: [a2, rack-a], bandwidth: 1GB/s}
    - {ends: [a3, rack-a], bandwidth: 500MB/s}
    - {ends: [a4, rack-a], bandwidth: 500MB/s}
    - {ends: [b1, rack-b], bandwidth: 1GB/s}
    - {ends: [b2, rack-b], bandwidth: 1GB/s}
    - {ends: [b3, rack-b], bandwidth: 250MB/s}
    - {ends: [rack-a, core], bandwidth: 125MB/s, latency: 50us}
    - {ends: [rack-b, core], bandwidth: 125MB/s, latency: 50us}
    - {ends: [attic, core], bandwidth: 40MB/s, latency: 1ms}

rings:
  - {name: heat, work: 8s, exchange: 16MB, iterations: 5000, data: 80GB, cpu: 4}
