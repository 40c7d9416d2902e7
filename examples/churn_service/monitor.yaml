tokens:
  read: ${MONITOR_READ_TOKEN}
  push:
    churn: ${CHURN_TOKEN}
monitors:
  - name: churn
    task: binary
    model: {type: python, callable: "churn_model:probability"}
    features: [months, complaints]
    predictions: push
    labels: push
    columns: {prediction: score}
    window: 1h
    every: 5s
