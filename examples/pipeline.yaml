# A pipeline on unequal machines, in which moving the data costs as much as some of the work:
#
#   moorage plan examples/pipeline.yaml --report plan.html
#   moorage plan examples/pipeline.yaml --planner search,heft,cpop,list
#   moorage plan examples/pipeline.yaml --stream 50
nodes:
  - {name: "old[1-2]", cpu: 8, memory: 32Gi}
  - {name: new, cpu: 8, memory: 64Gi, speed: 2}
  - {name: gpu, cpu: 4, memory: 32Gi}
network: {model: shared, bandwidth: 125MB/s}

workflows:
  - name: variants
    tasks:
      - {name: fetch, runtime: 4m, cpu: 2}
      - {name: index, runtime: 6m, cpu: 4, memory: 24Gi}
      - {name: align-1, runtime: 22m, cpu: 8, memory: 16Gi, after: {fetch: 12GB, index: 4GB}}
      - {name: align-2, runtime: 18m, cpu: 8, memory: 16Gi, after: {fetch: 10GB, index: 4GB}}
      - {name: align-3, runtime: 15m, cpu: 8, memory: 16Gi, after: {fetch: 8GB, index: 4GB}}
      - {name: align-4, runtime: 11m, cpu: 8, memory: 16Gi, after: {fetch: 6GB, index: 4GB}}
      - {name: quality, runtime: 9m, cpu: 2, after: {fetch: 3GB}}
      - name: merge
        runtime: 5m
        cpu: 4
        memory: 24Gi
        after: {align-1: 9GB, align-2: 8GB, align-3: 6GB, align-4: 5GB}
      - {name: call, runtime_on: {gpu: 4m, new: 16m}, cpu: 4, after: {merge: 20GB}}
      - {name: report, runtime: 1m, after: {call: 200MB, quality: 5MB}}
