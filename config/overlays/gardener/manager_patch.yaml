apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  template:
    metadata:
      # A seed denies all traffic that no label asks for.
      labels:
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-private-networks: allowed
        networking.gardener.cloud/to-public-networks: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
        networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
    spec:
      containers:
        - name: drover
          volumeMounts:
            - name: target
              mountPath: /var/run/secrets/gardener.cloud/shoot/generic-kubeconfig
              readOnly: true
      volumes:
        - name: target
          projected:
            sources:
              - secret:
                  # Gardener's kubeconfig for the shoot, which reads the token beside it.
                  # Add the suffix that it has in your namespace.
                  name: generic-token-kubeconfig
              - secret:
                  name: shoot-access-drover
