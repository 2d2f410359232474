# A ConfigMap with the label that Grafana's dashboard sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: drover-dashboard
    files: [drover.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
labels:
  - pairs:
      app.kubernetes.io/name: drover
