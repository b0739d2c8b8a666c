# A finished run's learner is gone too, so a learner that is down raises no alert.
groups:
  - name: seedbed
    rules:
      - alert: SeedbedStalled
        expr: rate(seedbed_steps_total[1m]) == 0 and seedbed_actors > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has actors but takes no steps."
          description: The dashboard's bottleneck says whether actors or training are stuck.

      - alert: SeedbedNoActors
        expr: seedbed_actors == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no actors."
          description: The actors' logs say whether they were refused, failed or cannot connect.

      # The fault ends the learner's process, so only a range still sees it.
      - alert: SeedbedNonFiniteLoss
        expr: max_over_time(seedbed_faults_total{kind="non_finite_loss"}[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} met a non-finite loss in the last hour."
          description: A lower learning rate or smaller rewards may help.
