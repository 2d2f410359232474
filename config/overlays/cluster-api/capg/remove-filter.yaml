# For `kubectl patch` on CAPG's Deployment: undoes add-filter.yaml, and nothing else.
spec:
  template:
    metadata:
      annotations:
        drover.io/kubeconfig: null
    spec:
      initContainers:
        - name: drover-api-filter
          $patch: delete
      containers:
        - name: manager
          env:
            - name: KUBECONFIG
              $patch: delete
          volumeMounts:
            - mountPath: /etc/drover
              $patch: delete
      volumes:
        - name: drover-kubeconfig
          $patch: delete
