apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [machine.openshift.io]
    resources: [machinesets]
    verbs: [get, list, watch, patch]
  - apiGroups: [machine.openshift.io]
    resources: [machinehealthchecks]
    verbs: [get, list, watch]
  - apiGroups: [machine.openshift.io]
    resources: [machines/status, machinesets/status, machinehealthchecks/status]
    verbs: [patch]
  # OpenShift asks this of whoever makes a MachineSet a Machine's owner.
  - apiGroups: [machine.openshift.io]
    resources: [machinesets/finalizers]
    verbs: [update]
  # Cloud credentials and user data.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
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
  # The places in which drover searches for leaked VMs.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drover-places]
    verbs: [list, patch]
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
