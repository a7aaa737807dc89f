# Written by `python -m deploy.generate`; change it there.
groups:
- name: stream-monitor-engines
  rules:
  - alert: EngineUrgent
    expr: engine:stream_monitor_alert:held{level="urgent", state="open"}
    for: 0s
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): urgent {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
  - alert: EngineWarning
    expr: engine:stream_monitor_alert:held{level="warning", state="open"}
    for: 0s
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): warning {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
  - alert: EngineAdvisory
    expr: engine:stream_monitor_alert:held{level="advisory", state="open"}
    for: 0s
    labels:
      service: stream-monitor
      severity: info
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): advisory {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
  - alert: EngineSilent
    expr: engine:stream_monitor_silent:held
    for: 15m
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}) has sent no reading for 3 days
      description: If it is flying, check its feed and the rejects. If it has left, send a retire event.
- name: stream-monitor-daemon
  rules:
  - alert: MonitorDown
    expr: absent(stream_monitor_engines)
    for: 3m
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: No worker is monitoring any engine
      description: Read the workers' logs, and run stream-monitor check. Open engine alerts are held.
  - alert: MonitorPartitionsUnowned
    expr: count by (job, engine_type) (group by (job, engine_type, partition) (last_over_time(stream_monitor_engines[1d]))
      unless on (job, engine_type, partition) stream_monitor_engines) and on () stream_monitor_engines
    for: 3m
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: Some {{ .Labels.engine_type }} engines have no worker
      description: A worker is gone, still recovering, or not scraped. Open engine alerts are held.
  - alert: MonitorWorkerDown
    expr: count by (job, instance) (up{job="stream-monitor"} == 0)
    for: 3m
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: The worker {{ .Labels.instance }} does not answer
      description: Any other workers take over its engines. Read its log, and start it again.
  - alert: MonitorBehind
    expr: sum by (job, engine_type) (stream_monitor_consumer_lag_messages) > 10000
    for: 10m
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: The monitor is over 10,000 messages behind on {{ .Labels.engine_type }}
      description: Unless a long history is being loaded, add a worker.
  - alert: MonitorStuck
    expr: count by (job, engine_type) (min by (job, engine_type, partition) (last_over_time(stream_monitor_checkpoint_age_seconds[2m]))
      > 120)
    for: 1m
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: Some {{ .Labels.engine_type }} partitions have made no progress for three minutes
      description: Check that Kafka is up and takes writes. Each worker's /readyz gives the cause.
  - alert: MonitorDataLost
    expr: sum by (job, engine_type, reason) (increase(stream_monitor_losses_total[1h]) > 0 or (stream_monitor_losses_total
      unless stream_monitor_losses_total offset 1h))
    for: 0s
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: 'Data of {{ .Labels.engine_type }} engines was lost: {{ .Labels.reason }}'
      description: The worker's error log says what is missing. Send it again with stream-monitor ingest.
  - alert: MonitorSettingsDiffer
    expr: count by (job, engine_type) (group by (job, engine_type, digest) (stream_monitor_settings_info))
      > 1
    for: 15m
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: Workers assess {{ .Labels.engine_type }} engines with different limits or bundles
      description: An engine's alerts depend on its worker. Give all the same --limits and --engine-type.
  - alert: MonitorRejecting
    expr: sum by (job, engine_type) (increase(stream_monitor_readings_total{outcome="rejected"}[1h]))
      >= 10 and sum by (job, engine_type) (increase(stream_monitor_readings_total{outcome="rejected"}[1h]))
      > 0.05 * sum by (job, engine_type) (increase(stream_monitor_readings_total[1h]))
    for: 5m
    labels:
      service: stream-monitor
      severity: warning
    annotations:
      summary: Over 5% of the last hour's {{ .Labels.engine_type }} messages were rejected
      description: The rejects topic gives the reason and the source of each.
  - alert: MonitorAlertsUnexported
    expr: stream_monitor_engines_unexported{alerting="true"} > 0
    for: 3m
    labels:
      service: stream-monitor
      severity: critical
    annotations:
      summary: The worker {{ .Labels.instance }} has engine alerts that Prometheus cannot see
      description: Raise --metrics-engines, or add a worker.
