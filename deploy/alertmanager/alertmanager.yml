route:
  receiver: on-call
  group_by: [alertname, monitor, check, feature]
  group_wait: 30s
  group_interval: 5m
  # A lasting fault stays open until it is fixed or accepted; this is the reminder.
  repeat_interval: 96h
  routes:
    # One upstream break reaches every model that takes the feature. It is one notification.
    - matchers: [feature!=""]
      group_by: [alertname, check, feature]

# A page about a feature covers the warnings about that feature.
inhibit_rules:
  - source_matchers: [severity="critical", feature!=""]
    target_matchers: [severity="warning"]
    equal: [monitor, feature]

receivers:
  # Add your own, such as `pagerduty_configs` or `webhook_configs: [{url: ...}]`.
  - name: on-call
