# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: an incident fires once for two daemons, unless it is silenced or mere information
    interval: 1m
    input_series:
      - series: shapley_monitor_incident_onset_timestamp_seconds{instance="a",monitor="m",check="c",severity="critical",feature="f"}
        values: 86400x5
      - series: shapley_monitor_incident_onset_timestamp_seconds{instance="b",monitor="m",check="c",severity="critical",feature="f"}
        values: 86400x5
      - series: shapley_monitor_incident_loss_change{instance="a",monitor="m",check="c",severity="critical",feature="f"}
        values: 0.0123x5
      - series: shapley_monitor_incident_id{instance="a",monitor="m",check="c",severity="critical",feature="f"}
        values: 7x5
      - series: shapley_monitor_incident_onset_timestamp_seconds{instance="a",monitor="m",check="drift",severity="info"}
        values: 86400x5
      - series: shapley_monitor_incident_onset_timestamp_seconds{instance="a",monitor="quiet",check="c",severity="critical"}
        values: 86400x5
      - series: shapley_monitor_incident_silenced{instance="a",monitor="quiet",check="c",severity="critical"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ShapleyMonitorIncident
        exp_alerts:
          - exp_labels: {monitor: m, check: c, severity: critical, feature: f}
            exp_annotations:
              summary: 'm: c names "f" since 1970-01-02 00:00:00 +0000 UTC'
              loss_change: "+0.0123"
              link: http://127.0.0.1:9464/incidents/7

  - name: a dead daemon
    interval: 1m
    input_series:
      - {series: 'up{job="shapley-monitor",instance="a"}', values: 1 1 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShapleyMonitorDown, exp_alerts: []}
      - eval_time: 9m
        alertname: ShapleyMonitorDown
        exp_alerts:
          - exp_labels: {job: shapley-monitor, instance: a, severity: critical}
            exp_annotations:
              summary: The monitor or its database is down, so no model is being watched.

  - name: a stalled, lagging monitor that cannot notify
    interval: 1m
    input_series:
      - {series: 'shapley_monitor_last_success_timestamp_seconds{monitor="m"}', values: 0x40}
      - {series: 'shapley_monitor_poll_interval_seconds{monitor="m"}', values: 60x40}
      - {series: 'shapley_monitor_lag_seconds{monitor="m"}', values: 18000x40}
      - {series: 'shapley_monitor_window_seconds{monitor="m"}', values: 3600x40}
      - {series: 'shapley_monitor_outbox_messages{monitor="m",notifier="n"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: ShapleyMonitorStalled, exp_alerts: []}
      - eval_time: 35m
        alertname: ShapleyMonitorStalled
        exp_alerts:
          - exp_labels: {monitor: m, severity: warning}
            exp_annotations: {summary: m has had no poll without an error for a while.}
      - eval_time: 35m
        alertname: ShapleyMonitorLagging
        exp_alerts:
          - exp_labels: {monitor: m, severity: warning}
            exp_annotations: {summary: m's newest window ended 5h 0m 0s ago.}
      - eval_time: 35m
        alertname: ShapleyMonitorCannotNotify
        exp_alerts:
          - exp_labels: {monitor: m, notifier: n, severity: warning}
            exp_annotations: {summary: Messages about m are not reaching n.}

  - name: a worse version, and monitors that have stopped judging or not yet begun
    interval: 1m
    input_series:
      - series: shapley_monitor_incident_onset_timestamp_seconds{monitor="m",check="c",severity="critical",version="v2"}
        values: 86400x70
      - {series: 'shapley_monitor_judging{monitor="stopped"}', values: 0x70}
      - {series: 'shapley_monitor_judged_until_timestamp_seconds{monitor="stopped",part="inputs"}', values: 5x70}
      - {series: 'shapley_monitor_judging{monitor="new"}', values: 0x70}
    alert_rule_test:
      - eval_time: 2m
        alertname: ShapleyMonitorIncident
        exp_alerts:
          - exp_labels: {monitor: m, check: c, severity: critical, version: v2}
            exp_annotations:
              summary: "m: c finds version v2 worse since 1970-01-02 00:00:00 +0000 UTC"
              loss_change: ""
              link: ""
      - eval_time: 65m
        alertname: ShapleyMonitorNotJudging
        exp_alerts:
          - exp_labels: {monitor: stopped, severity: warning}
            exp_annotations: {summary: stopped is not judging its new windows. Its dashboard says why.}
