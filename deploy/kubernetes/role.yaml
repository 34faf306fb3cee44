# What cubeflow.kubernetes_cluster needs in its namespace. Bind it to a user, or to a notebook's service account:
#   kubectl create rolebinding cubeflow --role cubeflow --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cubeflow
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskclusters/finalizers, daskworkergroups, daskworkergroups/scale, daskautoscalers]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create, patch, delete]
  # To find the scheduler, and for the cluster's get_logs().
  - apiGroups: [""]
    resources: [pods, pods/log, services]
    verbs: [get, list]
  # Only from outside Kubernetes.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
