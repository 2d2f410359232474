apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover
spec:
  maxUnavailable: 1
  # drover drains Nodes, so a broken replica must not hold a drain up.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
