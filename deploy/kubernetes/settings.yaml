# The password and the brokers' CA certificate come from a Secret that you create:
#   kubectl create secret generic stream-monitor-kafka --from-file=password --from-file=ca.pem
apiVersion: v1
kind: ConfigMap
metadata:
  name: stream-monitor
data:
  STREAM_MONITOR_BROKER: kafka.example.com:9093
  STREAM_MONITOR_SASL_MECHANISM: SCRAM-SHA-512
  STREAM_MONITOR_SASL_USERNAME: stream-monitor
  STREAM_MONITOR_SASL_PASSWORD_FILE: /run/secrets/kafka/password
  STREAM_MONITOR_TLS_CA: /run/secrets/kafka/ca.pem
