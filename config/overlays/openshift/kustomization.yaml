apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# drover.toml names it too.
namespace: openshift-machine-api
resources:
  - ../../rbac/openshift
  - ../../manager
  - network_policy.yaml
images:
  - name: drover
    newName: registry.example.com/drover
    newTag: 0.1.0
configMapGenerator:
  - name: drover
    files: [drover.toml]
    options:
      # One name for good, so that drover reloads an edit and is not restarted by it.
      disableNameSuffixHash: true
labels:
  - pairs:
      app.kubernetes.io/name: drover
patches:
  - path: manager_patch.yaml
  - path: no_budget_patch.yaml
  # Add this when the Go controllers stop, so that drover answers their webhooks.
  # - path: webhooks_patch.yaml
