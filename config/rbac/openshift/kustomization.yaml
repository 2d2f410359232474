apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../service-account
  - role.yaml
  - cluster_role.yaml
  - leader_election_role.yaml
