global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: stream-monitor # the rules and dashboards name it
    # Each worker exports only its own engines, so all are scraped. Compose has an A record per replica.
    dns_sd_configs:
      - names: [monitor]
        type: A
        port: 9464
        refresh_interval: 15s
  - job_name: stream-monitor-page # `serve` exports the fleet's planning figures
    static_configs:
      - targets: [page:9464]
