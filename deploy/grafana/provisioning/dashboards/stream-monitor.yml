apiVersion: 1
providers:
  - name: stream-monitor
    folder: stream-monitor
    type: file
    options:
      path: /etc/grafana/dashboards/stream-monitor
