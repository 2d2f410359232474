# docs/operate/monitoring.md has a runbook entry for each alert, and tests/alerts.yaml a test.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: drover
spec:
  groups:
    - name: drover
      rules:
        - alert: DroverDown
          expr: max by (namespace) (up{job="drover"}) == 0 or absent(up{job="drover"})
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "No drover replica answers, so no Machine is made or removed."
        - alert: DroverNoLeader
          expr: |
            max by (namespace, lease) (drover_leader) == 0
            unless max by (namespace, lease) (drover_lease_foreign_holder) == 1
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "No replica holds the Lease {{ $labels.lease }}."
        - alert: DroverForeignLeaseHolder
          expr: max by (namespace, lease) (drover_lease_foreign_holder) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "Another controller holds the Lease {{ $labels.lease }}, and drover stands by."
        - alert: DroverWatchStale
          # A watch that is late again and again looks well in between.
          expr: max by (namespace, resource) (max_over_time(drover_watches_stale[2m])) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "drover may be missing changes to {{ $labels.resource }}."
        - alert: DroverConfigReloadFailed
          expr: min by (namespace) (drover_config_last_reload_successful) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The config file is bad, so its edits do not apply and a restart would fail."
        - alert: DroverHoldLeftOn
          expr: max by (namespace, what) (drover_hold) == 1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: "The config has held {{ $labels.what }} for an hour."
        - alert: DroverBrakeEngaged
          expr: max by (namespace) (drover_brake_held_machines) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "The fleet brake holds {{ $value }} Machines that look lost."
        - alert: DroverMachinesBlocked
          expr: max by (namespace, reason) (drover_machines_blocked{reason!~"Drain|FleetBrake|Held|LifecycleHook"}) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $value }} Machines wait with reason {{ $labels.reason }}."
        - alert: DroverDeletionStuck
          expr: max by (namespace, reason) (drover_machines_blocked{reason=~"Drain|LifecycleHook"}) > 0
          for: 6h
          labels:
            severity: warning
          annotations:
            summary: "Deletions have waited with reason {{ $labels.reason }} for six hours."
        - alert: DroverCloudQueueSlow
          expr: max by (namespace, cloud, account, region) (drover_cloud_oldest_queued_seconds) > 300
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "A request for {{ $labels.account }} in {{ $labels.region }} has been queued for {{ $value | humanizeDuration }}."
        - alert: DroverOutcomeUnknown
          expr: max by (namespace) (drover_oldest_unknown_outcome_seconds) > 900
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The outcome of a cloud call has been unknown for {{ $value | humanizeDuration }}."
        - alert: DroverSweepStale
          # For Gardener only the search for orphans sweeps, every 15 or 30 minutes.
          expr: |
            max by (namespace, cloud, account, region) (drover_cloud_sweep_age_seconds) > 600
            unless on (namespace) mcm_machine_items_total
            or max by (namespace, cloud, account, region) (drover_cloud_sweep_age_seconds) > 3900
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "The VMs of {{ $labels.account }} in {{ $labels.region }} were last listed in full {{ $value | humanizeDuration }} ago."
        - alert: DroverCloudCredentialsRefused
          expr: sum by (namespace, cloud) (rate(drover_cloud_calls_total{outcome="auth"}[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "The cloud {{ $labels.cloud }} keeps refusing credentials."
        - alert: DroverCloudThrottled
          expr: min by (namespace, cloud, account, region, action) (drover_cloud_rate_current / drover_cloud_rate_configured) < 0.5
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "Throttling keeps {{ $labels.action }} for {{ $labels.account }} under half of its configured rate."
        - alert: DroverOrphanVMs
          expr: max by (namespace) (drover_orphan_vms) > 0
          for: 2h
          labels:
            severity: warning
          annotations:
            summary: "{{ $value }} VMs have the cluster's tags and no use."
        - alert: DroverRolloutStalled
          expr: max by (namespace, name) (drover_machineset_rollout_stalled) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "The rolling update of MachineSet {{ $labels.name }} has stalled."
        - alert: DroverActorPanicked
          expr: sum by (namespace) (increase(drover_actor_restarts_total[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: "A Machine's actor panicked and was started again."
