# gardener-resource-manager keeps a token of the gardener-target overlay's account in here.
apiVersion: v1
kind: Secret
metadata:
  name: shoot-access-drover
  labels:
    resources.gardener.cloud/purpose: token-requestor
    resources.gardener.cloud/class: shoot
  annotations:
    serviceaccount.resources.gardener.cloud/name: drover
    serviceaccount.resources.gardener.cloud/namespace: kube-system
