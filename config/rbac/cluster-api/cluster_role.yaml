apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-cluster-api
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [gcpmachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [gcpmachines/status]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [gcpclusters]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The brake's ledger. A create cannot be limited by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drover-brake]
    verbs: [get, update]
  # Who may read the metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-cluster-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover-cluster-api
subjects:
  - kind: ServiceAccount
    name: drover
