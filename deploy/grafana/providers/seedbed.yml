apiVersion: 1
providers:
  - name: seedbed
    type: file
    options:
      path: /etc/grafana/dashboards
