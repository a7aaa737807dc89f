route:
  receiver: webhook
  group_by: [alertname, engine_type]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    # One notification per engine, so that an escalated alert is not also reported as resolved.
    - matchers: ['alertname =~ "Engine(Urgent|Warning|Advisory)"']
      group_by: [engine_type, engine_id]
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 24h
    # A failed feed affects a whole fleet at once, so send one notification per engine type.
    - matchers: ['alertname = "EngineSilent"']
      repeat_interval: 24h

inhibit_rules:
  - source_matchers: ['alertname = "MonitorDown"']
    target_matchers: ['alertname = "MonitorWorkerDown"']
  - source_matchers: ['alertname = "MonitorStuck"']
    target_matchers: ['alertname = "MonitorBehind"']
    equal: [engine_type]

receivers:
  - name: webhook
    webhook_configs:
      - url: http://your-webhook.invalid/ # put yours here, or use another kind of receiver
        send_resolved: true
