# An autoscaling cluster for notebooks. `cubeflow.kubernetes_cluster` starts from this very file.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cubeflow
spec:
  # Whoever reaches a scheduler or a worker can run code on it.
  podSelector:
    matchLabels: {dask.org/cluster-name: cubeflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: cubeflow}
        - podSelector:
            matchLabels: {cubeflow-client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: cubeflow
spec:
  idleTimeout: 1800  # seconds without a task, after which the operator deletes the cluster
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: scratch
          emptyDir: {}
      containers:
        - name: scheduler
          image: &image cubeflow:0.4.1
          args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: scratch, mountPath: /tmp}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: cubeflow, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          # Dask learns the pod's limits, and cubeflow sizes its tiles from Dask's.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, $(CPUS), --memory-limit, $(MEMORY),
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env:
            - name: CPUS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: MEMORY
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
          envFrom:
            - secretRef: {name: cubeflow-storage, optional: true}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext: *confined
          volumeMounts: *mounts
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: cubeflow
spec:
  cluster: cubeflow
  minimum: 1
  maximum: 16
