# Two replicas, of which one leads. Set `image` to the one that you built from deploy/Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorage, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorage}
    spec:
      serviceAccountName: moorage
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
      containers:
        - name: moorage
          image: moorage:0.1.0
          args: [serve, --on, kubernetes, --listen, "0.0.0.0:8080"]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
