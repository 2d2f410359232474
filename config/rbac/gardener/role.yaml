apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machines]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses]
    verbs: [list, watch, patch]
  # The legacy classes. Remove this rule if the cluster has none of their CRDs.
  - apiGroups: [machine.sapcloud.io]
    resources:
      - alicloudmachineclasses
      - awsmachineclasses
      - azuremachineclasses
      - gcpmachineclasses
      - openstackmachineclasses
      - packetmachineclasses
    verbs: [list, watch, patch]
  # Cloud credentials and user data, and their finalizers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The brake's ledger. A create cannot be limited by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [drover-brake]
    verbs: [get, update]
  # Where earlier releases kept it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drover-brake]
    verbs: [get]
  # drover acts only while Deployment machine-controller-manager has replicas.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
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
