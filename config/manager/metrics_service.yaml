apiVersion: v1
kind: Service
metadata:
  name: drover
  labels:
    app.kubernetes.io/name: drover
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: drover
  ports:
    - name: metrics
      port: 8081
      targetPort: metrics
