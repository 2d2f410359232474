# For the shoot itself: the account whose token the gardener overlay mounts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../../rbac/gardener-target
labels:
  - pairs:
      app.kubernetes.io/name: drover
