apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The shoot's namespace in the seed. drover.toml names it too.
namespace: shoot--project--name
resources:
  - ../../rbac/gardener
  - ../../rbac/reviews
  - ../../manager
  - shoot_access.yaml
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
# A seed has many shoots, and each needs a binding of its own.
replacements:
  - source: {kind: ServiceAccount, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ClusterRoleBinding}
        fieldPaths: [metadata.name]
        options: {delimiter: ":", index: 1}
