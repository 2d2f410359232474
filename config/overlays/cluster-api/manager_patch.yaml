# CAPG's own credentials, for each GCPCluster that has no credentialsRef.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  template:
    spec:
      containers:
        - name: drover
          env:
            - name: GOOGLE_APPLICATION_CREDENTIALS
              value: /home/.gcp/credentials.json
          volumeMounts:
            - name: credentials
              mountPath: /home/.gcp
              readOnly: true
      volumes:
        - name: credentials
          secret:
            secretName: capg-manager-bootstrap-credentials
            # If it is absent or empty, drover asks the metadata server.
            optional: true
