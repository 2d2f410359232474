# For a cluster that lacks these kinds. Use kubectl create, which replaces nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
