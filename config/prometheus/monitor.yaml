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
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # The certificate is self-signed. With metrics.cert_dir, name its CA here instead.
        insecureSkipVerify: true
      # The mapi_ and mcm_ series name their Machine's namespace.
      honorLabels: true
