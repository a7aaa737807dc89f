# Written by `python -m deploy.generate`; change it there.
groups:
- name: stream-monitor-held
  rules:
  - record: engine:stream_monitor_alert:held
    expr: max by (job, engine_type, partition, engine_id, kind, subject, level, state) (stream_monitor_engine_alert)
      or (engine:stream_monitor_alert:held unless on (job, engine_type, partition) stream_monitor_engines
      and on (job, engine_type, partition) last_over_time(stream_monitor_engines[7d]))
  - record: engine:stream_monitor_silent:held
    expr: time() - max by (job, engine_type, partition, engine_id) (stream_monitor_engine_last_seen_timestamp_seconds)
      > 3 * 86400 or (engine:stream_monitor_silent:held unless on (job, engine_type, partition) stream_monitor_engines
      and on (job, engine_type, partition) last_over_time(stream_monitor_engines[7d]))
