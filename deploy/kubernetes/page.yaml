apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-monitor-page
spec:
  replicas: 1
  strategy: {type: Recreate} # one process at a time writes the SQLite file
  selector:
    matchLabels: {app.kubernetes.io/name: stream-monitor-page}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-monitor-page}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: page
          image: stream-monitor
          args: [serve]
          envFrom:
            - configMapRef: {name: stream-monitor}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: temporary, mountPath: /tmp}
            - {name: database, mountPath: /var/lib/stream-monitor}
      volumes:
        - {name: database, persistentVolumeClaim: {claimName: stream-monitor-page}}
        - {name: temporary, emptyDir: {}}
        - name: kafka
          secret: {secretName: stream-monitor-kafka, defaultMode: 288} # 0440
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stream-monitor-page
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi} # about 1.3 kB for each assessment
---
# The page has no login. Reach it with `kubectl port-forward`, or put it behind your own proxy.
apiVersion: v1
kind: Service
metadata:
  name: stream-monitor-page
spec:
  selector: {app.kubernetes.io/name: stream-monitor-page}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Denies all ingress to the page. Add a policy that allows your proxy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-monitor-page
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stream-monitor-page}
  policyTypes: [Ingress]
