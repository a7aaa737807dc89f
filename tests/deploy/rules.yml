# promtool's unit tests. One value is one minute; `stale` is a series leaving a scrape.
rule_files:
  - ../../deploy/prometheus/recording.yml
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [stream-monitor-held, stream-monitor-engines, stream-monitor-daemon]

tests:
  - name: an alert outlasts an hour with no worker, and ends when the next worker closes it
    interval: 1m
    input_series:
      - series: &owned stream_monitor_engines{job="stream-monitor",instance="a",engine_type="t",partition="0"}
        values: 1x4 stale
      - series: stream_monitor_engine_alert{job="stream-monitor",instance="a",engine_type="t",partition="0",engine_id="<b>{{1}}",kind="fault",subject="hpc",level="urgent",state="open"}
        values: 1x4 stale
      - series: stream_monitor_engines{job="stream-monitor",instance="b",engine_type="t",partition="0"}
        values: _x65 1x9 stale
      - series: stream_monitor_engine_alert{job="stream-monitor",instance="b",engine_type="t",partition="0",engine_id="<b>{{1}}",kind="fault",subject="hpc",level="urgent",state="open"}
        values: _x65 1x4 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: EngineUrgent
        exp_alerts:
          - exp_labels: {service: stream-monitor, severity: critical, job: stream-monitor, engine_type: t, partition: "0", engine_id: "<b>{{1}}", kind: fault, subject: hpc, level: urgent, state: open}
            exp_annotations:
              summary: "Engine <b>{{1}} (t): urgent fault alert, hpc"
              description: The fleet page has the evidence and what to inspect. This alert is advisory.
      - {eval_time: 70m, alertname: EngineUrgent, exp_alerts: []}
      # Nor does it return when that worker stops in its turn.
      - {eval_time: 80m, alertname: EngineUrgent, exp_alerts: []}
    promql_expr_test:
      - expr: count(count_over_time(ALERTS{alertname="EngineUrgent"}[2h]) == 70)
        eval_time: 80m
        exp_samples: [{labels: "{}", value: 1}]

  - name: each level has its severity, and a backfill or an acknowledged alert pages nobody
    interval: 1m
    input_series:
      - {series: 'stream_monitor_engine_alert{engine_id="1",level="urgent",state="backfill"}', values: 1x5}
      - {series: 'stream_monitor_engine_alert{engine_id="2",level="urgent",state="acknowledged"}', values: 1x5}
      - {series: 'stream_monitor_engine_alert{engine_id="3",level="warning",state="open"}', values: 1x5}
      - {series: 'stream_monitor_engine_alert{engine_id="4",level="advisory",state="open"}', values: 1x5}
    promql_expr_test:
      - expr: count by (engine_id, severity) (ALERTS{alertname=~"Engine.*"})
        eval_time: 5m
        exp_samples:
          - {labels: '{engine_id="3",severity="warning"}', value: 1}
          - {labels: '{engine_id="4",severity="info"}', value: 1}

  - name: a silent engine fires, is held through a restart, and ends when it is retired
    interval: 1m
    input_series:
      - {series: *owned, values: 2x19 stale _x9 1x9}
      - series: stream_monitor_engine_last_seen_timestamp_seconds{job="stream-monitor",engine_type="t",partition="0",engine_id="four days"}
        values: -345600+0x19 stale
      - series: stream_monitor_engine_last_seen_timestamp_seconds{job="stream-monitor",engine_type="t",partition="0",engine_id="two days"}
        values: -172800+0x39
    promql_expr_test:
      - expr: &silent count by (engine_id) (ALERTS{alertname="EngineSilent",alertstate="firing"})
        eval_time: 28m
        exp_samples: [{labels: '{engine_id="four days"}', value: 1}]
      - {expr: *silent, eval_time: 31m, exp_samples: []}

  - name: a healthy monitor raises nothing, also when idle or over a quick restart
    interval: 1m
    input_series:
      - {series: *owned, values: 1x9 stale _ 1x20}
      - {series: &up 'up{job="stream-monitor",instance="a"}', values: 1x9 0 0 1x20}
      - {series: &lag 'stream_monitor_consumer_lag_messages{engine_type="t"}', values: 0x30}
      - {series: &age 'stream_monitor_checkpoint_age_seconds{engine_type="t"}', values: 1x30}
      - {series: &assessed 'stream_monitor_readings_total{outcome="assessed"}', values: 0+100x30}
      - {series: &rejected 'stream_monitor_readings_total{outcome="rejected"}', values: 0+2x30}
      - {series: &unexported 'stream_monitor_engines_unexported{alerting="true"}', values: 0x30}
      - {series: 'stream_monitor_engines_unexported{alerting="false"}', values: 500x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: the only worker crashes
    interval: 1m
    input_series:
      - {series: *owned, values: 1x4 stale}
      - {series: *up, values: 1x4 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="MonitorDown"}', value: 1}
          - {labels: '{alertname="MonitorWorkerDown"}', value: 1}

  - name: one partition finds no new worker
    interval: 1m
    input_series:
      - {series: *owned, values: 1x4 stale}
      - series: stream_monitor_engines{job="stream-monitor",instance="b",engine_type="t",partition="1"}
        values: 0x15
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="MonitorPartitionsUnowned"}', value: 1}]

  - name: a monitor that is behind but moving
    interval: 1m
    input_series:
      - {series: *owned, values: 1x15}
      - {series: *lag, values: 20000+1000x15}
      - {series: *age, values: 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="MonitorBehind"}', value: 1}]

  - name: a partition that fails and recovers repeatedly, and never commits
    interval: 1m
    input_series:
      - {series: *owned, values: 1 stale 1 stale 1 stale 1 stale 1}
      - {series: *age, values: 0 stale 120 stale 240 stale 360 stale 480}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="MonitorStuck"}', value: 1}]

  - name: a feed of bad messages, and alerts past the limit on series
    interval: 1m
    input_series:
      - {series: *owned, values: 1x15}
      - {series: *assessed, values: 0+100x15}
      - {series: *rejected, values: 0+20x15}
      - {series: *unexported, values: 2x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MonitorRejecting"}', value: 1}
          - {labels: '{alertname="MonitorAlertsUnexported"}', value: 1}

  - name: a loss fires for an hour, both when its series starts and when it increases
    interval: 1m
    input_series:
      - {series: *owned, values: 1x150}
      - {series: 'stream_monitor_losses_total{reason="readings_expired"}', values: _x5 1x74 2x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: &lost [{labels: '{alertname="MonitorDataLost"}', value: 1}]
      - {expr: *firing, eval_time: 75m, exp_samples: []}
      - {expr: *firing, eval_time: 81m, exp_samples: *lost}
      - {expr: *firing, eval_time: 145m, exp_samples: []}

  - name: Kafka dies under an idle worker, which leaves a minute to notify within five
    interval: 15s
    input_series:
      - {series: *owned, values: 1x40}
      - {series: *lag, values: 0x40}
      - {series: *age, values: 1 10+15x39}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{labels: '{alertname="MonitorStuck"}', value: 1}]

  - name: workers with different settings, for longer than a rolling update
    interval: 1m
    input_series:
      - {series: *owned, values: 1x20}
      - {series: 'stream_monitor_settings_info{instance="a",engine_type="t",digest="1"}', values: 1x20}
      - {series: 'stream_monitor_settings_info{instance="b",engine_type="t",digest="2"}', values: 1x20}
      - {series: 'stream_monitor_settings_info{instance="a",engine_type="u",digest="3"}', values: 1x20}
      - {series: 'stream_monitor_settings_info{instance="b",engine_type="u",digest="3"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MonitorSettingsDiffer"}', value: 1}]
