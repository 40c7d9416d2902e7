# The daemon's settings in docker-compose.yml. The `feeder` service writes the files under /data.
database: postgresql://monitor@postgres/monitor  # the password comes from PGPASSWORD
listen: 0.0.0.0:9464
public_url: http://127.0.0.1:9464
tokens: {read: "${MONITOR_READ_TOKEN}", write: "${MONITOR_WRITE_TOKEN}"}
monitors:
  - name: flights
    task: binary
    model: {type: xgboost, path: /data/demo/model.json}
    reference: {type: file, path: /data/demo/reference.parquet}
    predictions: {type: file, path: "/data/demo/scores/*.parquet"}
    labels: {type: file, path: /data/demo/labels.csv}
    columns: {id: id, time: timestamp, prediction: score, label: late}
    timezone: America/New_York
    every: 10s
