# Alert rules for the metrics that `slotwise dashboard` serves. List this file under `rule_files`
# in prometheus.yml, and adjust the thresholds to the site.
groups:
  - name: slotwise
    rules:
      - alert: SlotwiseDown
        expr: slotwise_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The Slotwise daemon behind {{ $labels.instance }} does not answer.

      - alert: SlotwiseLeaseLapsed
        expr: slotwise_lease_lapsed == 1 or increase(slotwise_lease_lapses_total[15m]) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The gate is or was open, so Slurm may have started jobs outside the policy.
          description: Run `slotwise audit --event lease,start`.

      - alert: SlotwiseTakeover
        expr: increase(slotwise_lease_takeovers_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The standby behind {{ $labels.instance }} has taken over steering.

      - alert: SlotwiseStaleData
        expr: slotwise_data_stale == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Slotwise cannot read Slurm, and answers from old data.
          description: Run `scontrol ping`, and read the daemon's log.

      - alert: SlotwisePinsRefused
        expr: increase(slotwise_refusals_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: Slurm keeps refusing the jobs or nodes that Slotwise chooses.
          description: Run `slotwise audit --event refusal` and `slotwise slurm check`.

      - alert: SlotwiseJobsUnplaced
        expr: >-
          slotwise_jobs_unplaced > 20
          or increase(slotwise_releases_total[1h]) > 5 + 0.05 * increase(slotwise_starts_total[1h])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Slotwise cannot choose the nodes of many jobs, and leaves that to Slurm.
          description: Run `slotwise audit --event release`.

      - alert: SlotwiseCannotWrite
        expr: slotwise_store_failing == 1 or slotwise_audit_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Slotwise cannot write its database or its audit log.
