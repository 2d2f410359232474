apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Sets the namespace, which drover.toml names too, on all but the binding for Secrets.
transformers:
  - |-
    apiVersion: builtin
    kind: NamespaceTransformer
    metadata:
      name: unset-only
      namespace: capg-system
    unsetOnly: true
    setRoleBindingSubjects: allServiceAccounts
resources:
  - ../../rbac/cluster-api
  - ../../manager
patches:
  - path: manager_patch.yaml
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
