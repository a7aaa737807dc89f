# Everything on one machine, with a simulated fleet. Every port is on loopback.
#   GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml up --build
name: stream-monitor

x-stream-monitor: &stream-monitor
  build: ..
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    STREAM_MONITOR_BROKER: kafka:9092
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:29092:29092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,HOST://:29092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 1m

  monitor: # `--scale monitor=3` adds workers, and Prometheus finds them
    <<: *stream-monitor
    command: [run]
    stop_grace_period: 1m

  page:
    <<: *stream-monitor
    command: [serve]
    ports: ["127.0.0.1:8464:9464"]
    volumes: ["page:/var/lib/stream-monitor"]

  feed:
    <<: *stream-monitor
    command: [demo, --broker, "kafka:9092"]
    healthcheck: {disable: true} # it listens on no port
    depends_on:
      monitor: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.17.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.35.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the admin of Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false" # it would download a plugin at each start
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/stream-monitor:ro
      # This Grafana has no contact point: it displays the alerts, and Alertmanager notifies.
      - ./grafana/alerting:/etc/grafana/provisioning/alerting:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  page:
  prometheus:
  alertmanager:
  grafana:
