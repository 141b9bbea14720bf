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
          summary: "{{ $labels.pod }} does not hear from the API server. Its log says why."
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
      - alert: NpuschedJobHung
        # A job that restarts may be hung for less than one scrape.
        expr: max(npusched_hung_jobs) > 0 or sum(increase(npusched_hangs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A training job has hung. `kubectl get events -A --field-selector reason=Hung` names it.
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
      - alert: NpuschedWritesRefused
        expr: max(npusched_failing_writes) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The operator's writes fail, so jobs are not recovered. Its log says why.
      - alert: NpuschedSettingsIgnored
        expr: max(npusched_settings_ignored) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the settings is invalid, or needs a restart. `npusched doctor` names it.
      - alert: NpuschedLedgerFailing
        expr: max(npusched_ledger_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ledger cannot be written, and a restart would lose what waits. The operator's log says why.
      - alert: NpuschedKindUnreadable
        expr: max by (source) (npusched_kind_unreadable) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "npusched may not list {{ $labels.source }}, so such jobs are not looked after. Run `npusched doctor`."
      - alert: NpuschedObjectsSetAside
        expr: max by (source) (npusched_objects_set_aside) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.source }} cannot be read. The daemons' logs name them."
      - alert: NpuschedChipsLostToFaults
        expr: sum(rate(npusched_chip_seconds_total{use="lost"}[1h])) / sum(rate(npusched_chip_seconds_total[1h])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the chips are lost to faults. `npusched report --since 2h` names the nodes.
      - alert: NpuschedChipsKeptIdle
        expr: sum(rate(npusched_chip_seconds_total{use="idle"}[1h])) / sum(rate(npusched_chip_seconds_total[1h])) > 0.25
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Over a quarter of the chips are kept idle. Time limits on jobs would let others use them meanwhile.
