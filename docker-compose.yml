# `make stack` writes random passwords to .env and starts this.
name: shapley-monitor

services:
  feeder:
    build: .
    command: [demo, --folder, /data/demo, --feed, "30"]
    healthcheck:
      test: [CMD, test, -e, /data/demo/labels.csv]
      interval: 5s
      start_period: 3m
    volumes: [demo:/data]

  monitor:
    build: .
    command: [run, --config, /etc/monitor.yaml]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      feeder: {condition: service_healthy}
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make stack}
      MONITOR_READ_TOKEN: ${MONITOR_READ_TOKEN:?run make stack}
      MONITOR_WRITE_TOKEN: ${MONITOR_WRITE_TOKEN:?run make stack}
    ports: ["127.0.0.1:9464:9464"]
    volumes: [demo:/data:ro, ./deploy/monitor.yaml:/etc/monitor.yaml:ro]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: monitor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make stack}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, monitor]
      interval: 5s
    volumes: [postgres:/var/lib/postgresql/data]

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    secrets: [read_token]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/rules.yml:/etc/prometheus/rules.yml:ro

  alertmanager:
    image: prom/alertmanager:v0.27.0
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes: [./deploy/alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro]

  grafana:
    image: grafana/grafana:11.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make stack}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/shapley-monitor.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro

secrets:
  read_token: {environment: MONITOR_READ_TOKEN}

volumes:
  demo:
  postgres:
