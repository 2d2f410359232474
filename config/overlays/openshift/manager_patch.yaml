apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  template:
    spec:
      # On the control plane, so that it runs when there are no workers.
      priorityClassName: system-cluster-critical
      nodeSelector:
        node-role.kubernetes.io/master: ""
      tolerations:
        - key: node-role.kubernetes.io/master
          operator: Exists
          effect: NoSchedule
      containers:
        - name: drover
          volumeMounts:
            - name: cloud-token
              mountPath: /var/run/secrets/openshift/serviceaccount
              readOnly: true
      volumes:
        # For credentials that exchange the pod's identity for a short-lived key.
        - name: cloud-token
          projected:
            sources:
              - serviceAccountToken:
                  audience: openshift
                  path: token
