# For test clusters only: a real one has those of Cluster API and its GCP provider.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
