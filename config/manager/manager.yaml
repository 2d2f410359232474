apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  # A leader and a warm standby.
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drover
    spec:
      serviceAccountName: drover
      securityContext:
        # The user is the image's, or the one that OpenShift assigns.
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drover
      containers:
        - name: drover
          image: drover
          args: [run, --config, /etc/drover/drover.toml]
          ports:
            - name: metrics
              containerPort: 8081
          # The probes alone are also served in plain HTTP.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          # The requests suit about 20,000 Machines, and the limit is twice what 50,000 take.
          # There is no CPU limit, as throttling would slow a burst.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole folder, because a file mounted by subPath never changes.
            - name: config
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: drover
