apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-leader-election
rules:
  # A create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller-leader-election-capg]
    verbs: [get, watch, update]
  # For preflight, to see whether CAPG runs behind the filter.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller-leader-filtered-capg]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drover-leader-election
subjects:
  - kind: ServiceAccount
    name: drover
