# What `kubectl get nodes,pods,pdb -A -o yaml` gives, cut down to the fields that matter.
apiVersion: v1
kind: List
items:
  - kind: Node
    metadata:
      name: a1
      labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: zone-a}
    status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
  - kind: Node
    metadata:
      name: a2
      labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: zone-a}
    status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
  - kind: Node
    metadata:
      name: b1
      labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: zone-b}
    status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
  - kind: Node
    metadata:
      name: b2
      labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: zone-b}
    status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
  - kind: Pod
    metadata:
      name: api-0
      namespace: shop
      labels: {app: api}
      ownerReferences: [{kind: StatefulSet, name: api, controller: true}]
    spec:
      nodeName: a1
      containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
    status: {phase: Running}
  - kind: Pod
    metadata:
      name: api-1
      namespace: shop
      labels: {app: api}
      ownerReferences: [{kind: StatefulSet, name: api, controller: true}]
    spec:
      nodeName: a2
      containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
    status: {phase: Running}
  - kind: Pod
    metadata:
      name: api-2
      namespace: shop
      labels: {app: api}
      ownerReferences: [{kind: StatefulSet, name: api, controller: true}]
    spec:
      nodeName: b1
      containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
    status: {phase: Running}
  - kind: Pod
    metadata:
      name: db-0
      namespace: shop
      labels: {app: db}
      ownerReferences: [{kind: StatefulSet, name: db, controller: true}]
    spec:
      nodeName: b2
      containers: [{name: main, resources: {requests: {cpu: 2, memory: 2Gi}}}]
    status: {phase: Running}
  - kind: Pod
    metadata:
      name: report-x7k2p
      namespace: shop
      labels: {app: report}
      ownerReferences: [{kind: Job, name: report, controller: true}]
    spec:
      containers: [{name: main, resources: {requests: {cpu: 3, memory: 2Gi}}}]
    status: {phase: Pending}
  - kind: PodDisruptionBudget
    metadata: {name: db, namespace: shop}
    spec: {selector: {matchLabels: {app: db}}, minAvailable: 1}
    status: {disruptionsAllowed: 0}
