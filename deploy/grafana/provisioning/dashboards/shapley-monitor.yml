apiVersion: 1
providers:
  - {name: shapley-monitor, type: file, options: {path: /etc/grafana/dashboards}}
