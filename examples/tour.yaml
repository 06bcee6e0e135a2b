# A tour of moorage in about ten seconds:   moorage tour
# That is `moorage run` on this file, which `moorage plan` and `moorage simulate` take too.
version: 1

# Declared nodes are slices of this machine, so a cluster's workload can be tried on a laptop.
nodes:
  - {name: a1, cpu: 4, memory: 8Gi, tags: [ssd]}
  - {name: a2, cpu: 4, memory: 8Gi}
  - {name: "b[1-2]", cpu: 4, memory: 8Gi}
groups:
  rack: {a: "a[1-2]", b: "b[1-2]"}

# Services are placed together, before any job starts. These really serve, on loopback.
services:
  - name: library
    containers:
      - name: shelf
        memory: 2Gi
        command: [python3, tour.py, serve-books]
        ready: [python3, tour.py, ping]
    constraints:
      - {target: ssd, min: 1}                  # affinity: on a node with an SSD

  - name: web
    after: library
    containers:
      - name: proxy
        count: 4
        memory: 1Gi
        command: [python3, tour.py, serve-proxy]
        ready: [python3, tour.py, ping]
    constraints:
      - {target: web, max: 0}                  # anti-affinity: no other on its node
      - {target: web, max: 1, scope: rack}     # cardinality: one other in its rack, at most

# Jobs queue for what the services leave: three nodes with 3 cores, and one with 2.
jobs:
  - {name: prepare, count: 2, cpu: 3, memory: 4Gi, time_limit: 1h, runtime: 5s, command: sleep 5}
  # It needs all three, so it waits for `prepare`, and the idle one is reserved for it.
  - {name: train, count: 3, cpu: 3, memory: 6Gi, time_limit: 1h, runtime: 3s, command: sleep 3}
  # Its time limit ends before that of `prepare`, so it cannot delay `train`, and backfills there.
  - {name: quick, cpu: 3, memory: 2Gi, submit: 1s, time_limit: 9m, runtime: 2s, command: sleep 2}

# A workflow fetches the books through the proxies, once all of those are ready.
workflows:
  - name: words
    after: web
    tasks:
      - {name: tides, runtime: 1s, command: [python3, tour.py, count, tides]}
      - {name: knots, runtime: 1s, command: [python3, tour.py, count, knots]}
      - {name: ports, runtime: 1s, command: [python3, tour.py, count, ports]}
      - {name: total, runtime: 1s, command: [python3, tour.py, total], after: [tides, knots, ports]}
