groups:
  - name: npusched
    rules:
      - alert: NpuschedExtenderDown
        expr: absent(npusched_claims)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No extender is running, so no NPU pod can be placed.
      - alert: NpuschedOperatorDown
        # Only the leader reports this gauge.
        expr: absent(npusched_holds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator leads, so faulty jobs are not restarted.
      - alert: NpuschedBlind
        expr: max by (pod) (npusched_data_age_seconds{source!="devices"}) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} does not hear from the API server. Its /readyz says why."
      - alert: NpuschedDeviceDataStale
        expr: min(npusched_data_age_seconds{source="devices"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A device plugin has stopped reporting. `npusched status` shows the node.
      - alert: NpuschedRestartsPaused
        expr: max(npusched_restarts_paused) == 1
        labels: {severity: critical}
        annotations:
          summary: Many NPU nodes failed at once, so restarts are paused.
      - alert: NpuschedGangsTimingOut
        expr: sum(increase(npusched_claim_timeouts_total[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Gangs keep timing out. `npusched explain JOB` says which pods are missing.
      - alert: NpuschedFilterSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(npusched_verb_seconds_bucket{verb="filter"}[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Placement decisions take over a second. Check the extender's CPU and custom weighers.
      - alert: NpuschedWeigherFailing
        expr: sum(increase(npusched_weigher_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A weigher fails and is skipped. The extender's log names it.
