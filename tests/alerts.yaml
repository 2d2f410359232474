# promtool's unit tests of config/prometheus/rules.yaml, which .ci/run unwraps beside this file.
# Each has a time when nothing fires, and a later one when exactly one alert does.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: DroverDown fires only when both replicas are down
    interval: 1m
    input_series:
      - {series: 'up{namespace="a", job="drover", pod="x"}', values: 0x30}
      - {series: 'up{namespace="a", job="drover", pod="y"}', values: 1x10 0x19}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="DroverDown"}', value: 1}]
  - name: DroverDown fires when the targets have gone
    interval: 1m
    input_series:
      - {series: 'up{namespace="a", job="drover"}', values: 1x10 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="DroverDown"}', value: 1}]
  - name: DroverNoLeader fires not for a standby, nor for a handover
    interval: 1m
    input_series:
      - &up {series: 'up{namespace="a", job="drover"}', values: 1x400}
      - {series: 'drover_leader{namespace="a", lease="l", pod="x"}', values: 1x4 0x25}
      - {series: 'drover_leader{namespace="a", lease="l", pod="y"}', values: 0x5 1x9 0x14}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
      - expr: *firing
        eval_time: 22m
        exp_samples: [{labels: '{alertname="DroverNoLeader"}', value: 1}]
  - name: DroverForeignLeaseHolder fires in place of DroverNoLeader
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_leader{namespace="a", lease="l"}', values: 0x30}
      - {series: 'drover_lease_foreign_holder{namespace="a", lease="l"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="DroverForeignLeaseHolder"}', value: 1}]
  - name: DroverWatchStale fires for a watch that keeps going stale, and not for one break
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_watches_stale{namespace="a", resource="nodes"}', values: 0 1 0x8 1 0 1 0 1 0 1 0 1 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
      - expr: *firing
        eval_time: 18m
        exp_samples: [{labels: '{alertname="DroverWatchStale"}', value: 1}]
  - name: DroverConfigReloadFailed fires for one replica, and not for a slip that is mended
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_config_last_reload_successful{namespace="a", pod="x"}', values: 1x30}
      - {series: 'drover_config_last_reload_successful{namespace="a", pod="y"}', values: 1 0x2 1x5 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="DroverConfigReloadFailed"}', value: 1}]
  - name: DroverHoldLeftOn fires after an hour
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_hold{namespace="a", what="deletes"}', values: 1x70}
      - {series: 'drover_hold{namespace="a", what="creates"}', values: 0x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 59m
      - expr: *firing
        eval_time: 61m
        exp_samples: [{labels: '{alertname="DroverHoldLeftOn"}', value: 1}]
  - name: DroverBrakeEngaged fires and no other for the same Machines
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_brake_held_machines{namespace="a"}', values: 0x9 7x50}
      - {series: 'drover_machines_blocked{namespace="a", reason="FleetBrake"}', values: 0x9 7x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
      - expr: *firing
        eval_time: 50m
        exp_samples: [{labels: '{alertname="DroverBrakeEngaged"}', value: 1}]
  - name: DroverMachinesBlocked fires for faults, and not for drains or holds
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_machines_blocked{namespace="a", reason="MissingObject"}', values: 2x40}
      - {series: 'drover_machines_blocked{namespace="a", reason="CreateFailed"}', values: 0x40}
      - {series: 'drover_machines_blocked{namespace="a", reason="Drain"}', values: 3x40}
      - {series: 'drover_machines_blocked{namespace="a", reason="Held"}', values: 3x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
      - expr: *firing
        eval_time: 31m
        exp_samples: [{labels: '{alertname="DroverMachinesBlocked"}', value: 1}]
  - name: DroverDeletionStuck fires after six hours
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_machines_blocked{namespace="a", reason="Drain"}', values: 1x370}
    promql_expr_test:
      - expr: *firing
        eval_time: 359m
      - expr: *firing
        eval_time: 361m
        exp_samples: [{labels: '{alertname="DroverDeletionStuck"}', value: 1}]
  - name: DroverCloudQueueSlow fires once the wait has been long for a while
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_cloud_oldest_queued_seconds{namespace="a", cloud="gcp", account="p", region="r"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="DroverCloudQueueSlow"}', value: 1}]
  - name: DroverOutcomeUnknown fires well past the lag window
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_oldest_unknown_outcome_seconds{namespace="a"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 22m
        exp_samples: [{labels: '{alertname="DroverOutcomeUnknown"}', value: 1}]
  - name: DroverSweepStale fires when sweeps stop
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_cloud_sweep_age_seconds{namespace="a", cloud="gcp", account="p", region="r"}', values: 30x30 90+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 45m
      - expr: *firing
        eval_time: 55m
        exp_samples: [{labels: '{alertname="DroverSweepStale"}', value: 1}]
  - name: DroverSweepStale fires later for Gardener
    interval: 1m
    input_series:
      - *up
      - {series: 'mcm_machine_items_total{namespace="a"}', values: 3x90}
      - {series: 'drover_cloud_sweep_age_seconds{namespace="a", cloud="gcp", account="p", region="r"}', values: 0+60x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
      - expr: *firing
        eval_time: 80m
        exp_samples: [{labels: '{alertname="DroverSweepStale"}', value: 1}]
  - name: DroverCloudCredentialsRefused fires for lasting refusals, and not for a rotation's few
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_cloud_calls_total{namespace="a", cloud="gcp", outcome="auth"}', values: 0 3x28 4+1x30}
      - {series: 'drover_cloud_calls_total{namespace="a", cloud="gcp", outcome="ok"}', values: 0+9x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
      - expr: *firing
        eval_time: 50m
        exp_samples: [{labels: '{alertname="DroverCloudCredentialsRefused"}', value: 1}]
  - name: DroverCloudThrottled fires under half of the rate
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_cloud_rate_configured{namespace="a", cloud="gcp", account="p", region="r", action="all"}', values: 20x80}
      - {series: 'drover_cloud_rate_current{namespace="a", cloud="gcp", account="p", region="r", action="all"}', values: 15x39 5x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
      - expr: *firing
        eval_time: 75m
        exp_samples: [{labels: '{alertname="DroverCloudThrottled"}', value: 1}]
  - name: DroverOrphanVMs fires that outlast collection
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_orphan_vms{namespace="a"}', values: 2x130}
    promql_expr_test:
      - expr: *firing
        eval_time: 119m
      - expr: *firing
        eval_time: 121m
        exp_samples: [{labels: '{alertname="DroverOrphanVMs"}', value: 1}]
  - name: DroverRolloutStalled fires after half an hour
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_machineset_rollout_stalled{namespace="a", name="s"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
      - expr: *firing
        eval_time: 31m
        exp_samples: [{labels: '{alertname="DroverRolloutStalled"}', value: 1}]
  - name: DroverActorPanicked fires at once, and not for an old panic
    interval: 1m
    input_series:
      - *up
      - {series: 'drover_actor_restarts_total{namespace="a"}', values: 4x20 5x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 22m
        exp_samples: [{labels: '{alertname="DroverActorPanicked"}', value: 1}]
