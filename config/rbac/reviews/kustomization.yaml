# For an overlay that has no ClusterRole of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - binding.yaml
