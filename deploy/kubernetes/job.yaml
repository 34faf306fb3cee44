# One search, on a cluster that the operator deletes when it ends. Set the image, and the two URLs at the end.
# If it fails, delete it and apply it again: it resumes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cubeflow-find
spec:
  # Whoever reaches a scheduler or a worker can run code on it.
  podSelector:
    matchLabels: {dask.org/cluster-name: cubeflow-find}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: cubeflow-find}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: cubeflow-find
spec:
  cluster:
    spec:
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
          selector: {dask.org/cluster-name: cubeflow-find, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 4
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
                - secretRef: {name: cubeflow-storage}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *confined
              volumeMounts: *mounts
  job:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 86400  # the operator applies no idle timeout to a job's cluster
      automountServiceAccountToken: false
      securityContext: *user
      volumes: *volumes
      containers:
        - name: find
          image: *image
          env:
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m}  # the scheduler may start later
          envFrom:
            - secretRef: {name: cubeflow-storage}
          resources:
            requests: {cpu: "1", memory: 8Gi}
            limits: {cpu: "1", memory: 8Gi}
          securityContext: *confined
          volumeMounts: *mounts
          args: [cubeflow, find, "s3://survey/field.fits", -o, "s3://survey/runs/field",
                 --scheduler, $(DASK_SCHEDULER_ADDRESS), --no-progress]
