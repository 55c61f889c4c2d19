# For `promtool test rules`. Each alert fires for the sick job, and not for the well one or too soon.
rule_files: [../../cluster/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'narm_idle_seconds{instance="sick"}', values: 0+60x20}
      - {series: 'narm_idle_seconds{instance="well"}', values: 0 60 120 180 1x16}
    alert_rule_test:
      - {alertname: NarmStalled, eval_time: 10m}
      - alertname: NarmStalled
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations: {summary: sick has not trained or evaluated for 13m 0s.}

  - interval: 1m
    input_series:
      - {series: 'narm_checkpoint_age_seconds{instance="sick"}', values: 0+60x40}
      - {series: 'narm_checkpoint_interval_seconds{instance="sick"}', values: 600x40}
      - {series: 'narm_checkpoint_age_seconds{instance="well"}', values: 0+60x40}
      - {series: 'narm_checkpoint_interval_seconds{instance="well"}', values: 3600x40}
    alert_rule_test:
      - {alertname: NarmCheckpointOld, eval_time: 30m}
      - alertname: NarmCheckpointOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations: {summary: A failure of sick would now lose 40m 0s of work.}

  - interval: 1m
    input_series:
      - {series: 'narm_step_seconds_total{instance="sick", worker="0", part="data_wait"}', values: 0x20}
      - {series: 'narm_step_seconds_total{instance="sick", worker="0", part="exchange"}', values: 0+60x20}
      - {series: 'narm_step_seconds_total{instance="sick", worker="1", part="data_wait"}', values: 0+24x20}
      - {series: 'narm_step_seconds_total{instance="sick", worker="1", part="compute"}', values: 0+36x20}
      - {series: 'narm_step_seconds_total{instance="well", worker="0", part="data_wait"}', values: 0+3x20}
      - {series: 'narm_step_seconds_total{instance="well", worker="0", part="compute"}', values: 0+57x20}
    alert_rule_test:
      - {alertname: NarmInputStarved, eval_time: 3m}
      - alertname: NarmInputStarved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations: {summary: A worker of sick waits for data 40% of the time.}

  - interval: 1m
    input_series:
      - {series: 'narm_restarts_total{instance="sick", cause="failure"}', values: 0x5 1 1 2x20}
      - {series: 'narm_restarts_total{instance="sick", cause="hang"}', values: 0x11 1x20}
      - {series: 'narm_restarts_total{instance="well", cause="failure"}', values: 0x5 1x25}
      - {series: 'narm_restarts_total{instance="well", cause="resize"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: NarmRestartLoop, eval_time: 10m}
      - alertname: NarmRestartLoop
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations: {summary: sick has lost its workers three times or more in 15 minutes.}
      - {alertname: NarmRestartLoop, eval_time: 30m}
