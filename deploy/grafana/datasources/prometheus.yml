apiVersion: 1
datasources:
  - name: Prometheus
    uid: seedbed-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 2s # Prometheus's scrape_interval; $__rate_interval is at least four of them
