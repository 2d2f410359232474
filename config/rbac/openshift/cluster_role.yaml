apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-openshift
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # The condition Terminating, for a spot VM that the cloud takes back.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The cluster's labels and tags for VMs, and how it reaches its cloud.
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    verbs: [list, watch]
  # The CA bundle of those endpoints, in openshift-config-managed or openshift-config.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-cloud-config, cloud-provider-config]
    verbs: [list, watch]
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
  name: drover-openshift
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover-openshift
subjects:
  - kind: ServiceAccount
    name: drover
