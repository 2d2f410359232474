apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  template:
    metadata:
      # What the Service machine-api-operator-webhook selects.
      labels:
        api: clusterapi
        k8s-app: controller
