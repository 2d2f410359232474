# Needs the Prometheus operator. Apply it in drover's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - monitor.yaml
  - rules.yaml
labels:
  - pairs:
      app.kubernetes.io/name: drover
