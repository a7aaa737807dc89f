apiVersion: 1
datasources:
  - name: stream-monitor
    uid: stream-monitor-prometheus # the dashboards and rules name it
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 15s # Prometheus's scrape interval
