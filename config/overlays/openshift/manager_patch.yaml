apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  template:
    spec:
      securityContext:
        # 4.10 refuses a pod that names a profile, and later releases assign this one themselves.
        seccompProfile: null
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
          ports:
            # The name by which the Service machine-api-operator-webhook finds it.
            - name: webhook-server
              containerPort: 8443
          volumeMounts:
            - name: webhook-cert
              mountPath: /etc/drover-webhooks
              readOnly: true
            - name: trusted-ca
              mountPath: /etc/pki/ca-trust/extracted/pem
              readOnly: true
            - name: cloud-token
              mountPath: /var/run/secrets/openshift/serviceaccount
              readOnly: true
      volumes:
        # OpenShift keeps it for that Service.
        - name: webhook-cert
          secret:
            secretName: machine-api-operator-webhook-cert
        # The CAs that the cluster trusts, its proxy's among them.
        - name: trusted-ca
          configMap:
            name: mao-trusted-ca
            optional: true
            items:
              - key: ca-bundle.crt
                path: tls-ca-bundle.pem
        # For credentials that exchange the pod's identity for a short-lived key.
        - name: cloud-token
          projected:
            sources:
              - serviceAccountToken:
                  audience: openshift
                  path: token
