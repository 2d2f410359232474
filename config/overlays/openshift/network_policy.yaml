# From 4.20 the namespace lets no traffic in that a policy does not ask for.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: drover
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: drover
  policyTypes: [Ingress, Egress]
  # From anywhere, as the API server calls from the host's network. The metrics need a token.
  ingress:
    - ports:
        - {protocol: TCP, port: 8081}
        - {protocol: TCP, port: 8443}
  # The API server, DNS, the cloud and any proxy have no addresses that could be listed here.
  egress:
    - {}
