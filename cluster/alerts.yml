groups:
  - name: narm
    rules:
      - alert: NarmStalled
        # Well past recovery.hang_seconds, by which time a hang has been mended. Waiting for nodes counts too.
        expr: narm_idle_seconds > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not trained or evaluated for {{ $value | humanizeDuration }}."

      - alert: NarmCheckpointOld
        expr: narm_checkpoint_age_seconds > 3 * narm_checkpoint_interval_seconds + 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A failure of {{ $labels.instance }} would now lose {{ $value | humanizeDuration }} of work."

      - alert: NarmInputStarved
        # The hungriest worker sets the pace of all.
        expr: |
          max without (worker) (
            sum without (part) (rate(narm_step_seconds_total{part="data_wait"}[5m]))
            / sum without (part) (rate(narm_step_seconds_total[5m]))
          ) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} waits for data {{ $value | humanizePercentage }} of the time."

      - alert: NarmRestartLoop
        expr: sum without (cause) (increase(narm_restarts_total{cause!="resize"}[15m])) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its workers three times or more in 15 minutes."
