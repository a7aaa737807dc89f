apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-monitor
spec:
  replicas: 2 # up to one for each partition
  selector:
    matchLabels: {app.kubernetes.io/name: stream-monitor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-monitor}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below would set STREAM_MONITOR_PORT, to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: monitor
          image: stream-monitor
          args: [run]
          envFrom:
            - configMapRef: {name: stream-monitor}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: # five minutes, in case the image's compile cache does not support this CPU
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 768Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: temporary, mountPath: /tmp} # a disposable copy of the history topic
      volumes:
        - {name: temporary, emptyDir: {}}
        - name: kafka
          secret: {secretName: stream-monitor-kafka, defaultMode: 288} # 0440
---
# Headless, so that Prometheus finds every worker by this name.
apiVersion: v1
kind: Service
metadata:
  name: stream-monitor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: stream-monitor}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-monitor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-monitor}
