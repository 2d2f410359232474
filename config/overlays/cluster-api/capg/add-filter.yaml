# For `kubectl patch` on CAPG's Deployment: CAPG then reaches the API server through
# `drover api-filter`, and sees no GCPMachine. remove-filter.yaml undoes it.
spec:
  template:
    metadata:
      annotations:
        # The filter is in the same pod, and makes a new certificate at each start.
        drover.io/kubeconfig: |
          apiVersion: v1
          kind: Config
          current-context: filter
          contexts:
            - name: filter
              context: {cluster: filter, user: pod}
          clusters:
            - name: filter
              cluster: {server: "https://127.0.0.1:9445", insecure-skip-tls-verify: true}
          users:
            - name: pod
              user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
    spec:
      # A sidecar, so that it starts before CAPG and stops after it.
      initContainers:
        - name: drover-api-filter
          image: registry.example.com/drover:0.1.0
          args: [api-filter, --address, "127.0.0.1:9445"]
          restartPolicy: Always
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 128Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: manager
          env:
            - name: KUBECONFIG
              value: /etc/drover/kubeconfig
          volumeMounts:
            - name: drover-kubeconfig
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: drover-kubeconfig
          downwardAPI:
            items:
              - path: kubeconfig
                fieldRef:
                  fieldPath: metadata.annotations['drover.io/kubeconfig']
