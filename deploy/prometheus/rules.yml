# Use these incident rules or the `alertmanager` notifier; with both, each fault pages twice.
groups:
  - name: shapley-monitor
    rules:
      # Without `instance`, so that two daemons on one database raise one alert.
      - alert: ShapleyMonitorIncident
        expr: |
          max without (instance) (
            shapley_monitor_incident_onset_timestamp_seconds{severity!="info"}
            unless shapley_monitor_incident_silenced == 1
          )
        # Bridges a restart of the daemon, which would otherwise resolve the alert and page again.
        keep_firing_for: 5m
        annotations:
          summary: >-
            {{ $labels.monitor }}: {{ $labels.check }}
            {{- if $labels.feature }} names "{{ $labels.feature }}"{{ end }}
            {{- if $labels.version }} finds version {{ $labels.version }} worse{{ end }}
            since {{ $value | humanizeTimestamp }}
          loss_change: >-
            {{ range printf "max(shapley_monitor_incident_loss_change{monitor=%q,check=%q,feature=%q})"
            $labels.monitor $labels.check $labels.feature | query }}{{ printf "%+.3g" .Value }}{{ end }}
          link: >-
            {{ range printf "topk(1, shapley_monitor_incident_id{monitor=%q,check=%q,feature=%q})"
            $labels.monitor $labels.check $labels.feature | query }}http://127.0.0.1:9464/incidents/{{
            printf "%.0f" .Value }}{{ end }}

      - alert: ShapleyMonitorDown
        expr: |
          up{job="shapley-monitor"} == 0
          or shapley_monitor_store_up == 0
          or absent(up{job="shapley-monitor"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The monitor or its database is down, so no model is being watched.

      - alert: ShapleyMonitorStalled
        expr: |
          max without (instance) (
            time() - shapley_monitor_last_success_timestamp_seconds
            > 3 * shapley_monitor_poll_interval_seconds + 600
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has had no poll without an error for a while."

      - alert: ShapleyMonitorLagging
        expr: |
          max without (instance) (
            shapley_monitor_lag_seconds > 3 * shapley_monitor_window_seconds + 3600
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}'s newest window ended {{ $value | humanizeDuration }} ago."

      # A monitor that has stopped judging its loss has an incident. This is for one that judges nothing.
      - alert: ShapleyMonitorNotJudging
        expr: |
          max without (instance) (shapley_monitor_judging) == 0
          and max without (instance, part) (shapley_monitor_judged_until_timestamp_seconds{part="inputs"})
          unless on (monitor) shapley_monitor_incident{check="judging"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is not judging its new windows. Its dashboard says why."

      - alert: ShapleyMonitorCannotNotify
        expr: max without (instance) (shapley_monitor_outbox_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages about {{ $labels.monitor }} are not reaching {{ $labels.notifier }}."
