apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover
rules:
  # Bootstrap tokens.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drover
subjects:
  - kind: ServiceAccount
    name: drover
