# The settings of a drover that runs in a Go controller's place. Apply it in that controller's
# namespace, before the image is swapped: kubectl apply -n NAMESPACE -k config/overlays/settings
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
secretGenerator:
  - name: drover-settings
    files: [drover.toml]
    options:
      disableNameSuffixHash: true
labels:
  - pairs:
      app.kubernetes.io/name: drover
