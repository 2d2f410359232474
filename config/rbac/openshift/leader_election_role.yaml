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
    resourceNames:
      - cluster-api-provider-alibaba-leader
      - cluster-api-provider-aws-leader
      - cluster-api-provider-azure-leader
      - cluster-api-provider-gcp-leader
      - cluster-api-provider-openstack-leader
      - cluster-api-provider-nodelink-leader
      - cluster-api-provider-machineset-leader
      - cluster-api-provider-healthcheck-leader
    verbs: [get, watch, update]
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
