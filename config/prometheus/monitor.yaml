apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: drover
spec:
  # So that the job is "drover" whatever the Service is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
  endpoints:
    - port: metrics
      interval: 30s
      # The mapi_ and mcm_ series name their Machine's namespace.
      honorLabels: true
