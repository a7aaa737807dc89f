# Written by `python -m deploy.generate`; change it there.
apiVersion: 1
groups:
- name: stream-monitor-engines
  folder: stream-monitor
  interval: 30s
  rules:
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: engine:stream_monitor_alert:held{level="urgent", state="open"}
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 0s
    noDataState: OK
    title: EngineUrgent
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): urgent {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-EngineUrgent
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: engine:stream_monitor_alert:held{level="warning", state="open"}
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 0s
    noDataState: OK
    title: EngineWarning
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): warning {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-EngineWarning
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: engine:stream_monitor_alert:held{level="advisory", state="open"}
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 0s
    noDataState: OK
    title: EngineAdvisory
    annotations:
      summary: 'Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}): advisory {{ .Labels.kind }}
        alert, {{ .Labels.subject }}'
      description: The fleet page has the evidence and what to inspect. This alert is advisory.
    labels:
      service: stream-monitor
      severity: info
    uid: sm-EngineAdvisory
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: engine:stream_monitor_silent:held
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: EngineSilent
    annotations:
      summary: Engine {{ .Labels.engine_id }} ({{ .Labels.engine_type }}) has sent no reading for 3 days
      description: If it is flying, check its feed and the rejects. If it has left, send a retire event.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-EngineSilent
- name: stream-monitor-daemon
  folder: stream-monitor
  interval: 30s
  rules:
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: absent(stream_monitor_engines)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 3m
    noDataState: OK
    title: MonitorDown
    annotations:
      summary: No worker is monitoring any engine
      description: Read the workers' logs, and run stream-monitor check. Open engine alerts are held.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-MonitorDown
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: count by (job, engine_type) (group by (job, engine_type, partition) (last_over_time(stream_monitor_engines[1d]))
          unless on (job, engine_type, partition) stream_monitor_engines) and on () stream_monitor_engines
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 3m
    noDataState: OK
    title: MonitorPartitionsUnowned
    annotations:
      summary: Some {{ .Labels.engine_type }} engines have no worker
      description: A worker is gone, still recovering, or not scraped. Open engine alerts are held.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-MonitorPartitionsUnowned
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: count by (job, instance) (up{job="stream-monitor"} == 0)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 3m
    noDataState: OK
    title: MonitorWorkerDown
    annotations:
      summary: The worker {{ .Labels.instance }} does not answer
      description: Any other workers take over its engines. Read its log, and start it again.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-MonitorWorkerDown
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: sum by (job, engine_type) (stream_monitor_consumer_lag_messages) > 10000
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 10m
    noDataState: OK
    title: MonitorBehind
    annotations:
      summary: The monitor is over 10,000 messages behind on {{ .Labels.engine_type }}
      description: Unless a long history is being loaded, add a worker.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-MonitorBehind
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: count by (job, engine_type) (min by (job, engine_type, partition) (last_over_time(stream_monitor_checkpoint_age_seconds[2m]))
          > 120)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 1m
    noDataState: OK
    title: MonitorStuck
    annotations:
      summary: Some {{ .Labels.engine_type }} partitions have made no progress for three minutes
      description: Check that Kafka is up and takes writes. Each worker's /readyz gives the cause.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-MonitorStuck
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: sum by (job, engine_type, reason) (increase(stream_monitor_losses_total[1h]) > 0 or (stream_monitor_losses_total
          unless stream_monitor_losses_total offset 1h))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 0s
    noDataState: OK
    title: MonitorDataLost
    annotations:
      summary: 'Data of {{ .Labels.engine_type }} engines was lost: {{ .Labels.reason }}'
      description: The worker's error log says what is missing. Send it again with stream-monitor ingest.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-MonitorDataLost
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: count by (job, engine_type) (group by (job, engine_type, digest) (stream_monitor_settings_info))
          > 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 15m
    noDataState: OK
    title: MonitorSettingsDiffer
    annotations:
      summary: Workers assess {{ .Labels.engine_type }} engines with different limits or bundles
      description: An engine's alerts depend on its worker. Give all the same --limits and --engine-type.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-MonitorSettingsDiffer
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: sum by (job, engine_type) (increase(stream_monitor_readings_total{outcome="rejected"}[1h]))
          >= 10 and sum by (job, engine_type) (increase(stream_monitor_readings_total{outcome="rejected"}[1h]))
          > 0.05 * sum by (job, engine_type) (increase(stream_monitor_readings_total[1h]))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 5m
    noDataState: OK
    title: MonitorRejecting
    annotations:
      summary: Over 5% of the last hour's {{ .Labels.engine_type }} messages were rejected
      description: The rejects topic gives the reason and the source of each.
    labels:
      service: stream-monitor
      severity: warning
    uid: sm-MonitorRejecting
  - condition: B
    data:
    - datasourceUid: stream-monitor-prometheus
      model:
        expr: stream_monitor_engines_unexported{alerting="true"} > 0
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: KeepLast
    for: 3m
    noDataState: OK
    title: MonitorAlertsUnexported
    annotations:
      summary: The worker {{ .Labels.instance }} has engine alerts that Prometheus cannot see
      description: Raise --metrics-engines, or add a worker.
    labels:
      service: stream-monitor
      severity: critical
    uid: sm-MonitorAlertsUnexported
