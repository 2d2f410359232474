use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::{ErrorClass, ObjectKey};
use crate::telemetry::Metrics;

fn series(metrics: &Arc<Metrics>, prefix: &str) -> Vec<String> {
    let text = metrics.render();
    let lines = text.lines().filter(|line| line.starts_with(prefix));
    lines.map(str::to_owned).collect()
}

fn sample(provider_id: &str) -> MachineSample {
    MachineSample {
        deployment: "pool".into(),
        created: 7,
        provider_id: provider_id.into(),
        class_group: "".into(),
        class_kind: "MachineClass",
        class_name: "c".into(),
        node: "".into(),
        phase: -2,
        conditions: [("Ready".into(), 2)].into(),
    }
}

#[test]
fn without_per_machine_series_failures_add_up_by_namespace_and_outlive_their_machines() {
    let metrics = Arc::<Metrics>::default();
    let mapi = metrics.incumbents.mapi.get_or_init(|| Mapi::new(false));
    for key in ["a", "b"].map(|name| ObjectKey::new("n", name)) {
        mapi.failed(&key, Operation::Delete, ErrorClass::Auth);
        mapi.forget(&key);
    }
    assert_eq!(
        series(&metrics, "mapi_instance"),
        [r#"mapi_instance_delete_failed{name="",namespace="n",reason="auth"} 2"#]
    );
}

#[test]
fn only_known_phases_are_timed_and_in_upstreams_buckets() {
    let metrics = Arc::<Metrics>::default();
    let mapi = metrics.incumbents.mapi.get_or_init(|| Mapi::new(true));
    for phase in ["Deleting", "Invented", "Running"] {
        mapi.entered(phase, Duration::from_secs(61));
    }
    let buckets = series(&metrics, "mapi_machine_phase_transition_seconds_bucket");
    assert_eq!(buckets.len(), 14, "{buckets:?}");
    for end in [r#"Running",le="60"} 0"#, r#"Running",le="90"} 1"#] {
        assert!(
            buckets.iter().any(|line| line.ends_with(end)),
            "{buckets:?}"
        );
    }
}

#[test]
fn a_machines_text_stays_within_its_label() {
    let metrics = Arc::<Metrics>::default();
    let mcm = metrics.incumbents.mcm.get_or_init(|| Mcm::new(true));
    mcm.put(&ObjectKey::new("n", "a"), sample("x\"} 1\nforged{a=\"\\"));
    let info = series(&metrics, "mcm_machine_info").concat();
    assert!(info.contains(r#"id="x\"} 1\nforged{a=\"\\","#), "{info}");
    assert_eq!(series(&metrics, "forged"), [""; 0]);
}

#[test]
fn without_per_machine_series_a_fleet_is_counted_and_a_deployments_series_go_with_it() {
    let (metrics, key) = (Arc::<Metrics>::default(), ObjectKey::new("n", "a"));
    let mcm = metrics.incumbents.mcm.get_or_init(|| Mcm::new(false));
    mcm.put(&key, sample("id"));
    let pool = ObjectKey::new("n", "pool");
    mcm.reached(Milestone::Joined, pool, Duration::from_secs(90));
    assert_eq!(
        series(&metrics, "mcm_"),
        [
            "mcm_machine_items_total 1",
            "mcm_machine_controller_frozen 0",
            r#"mcm_machine_join_duration_seconds{machine_deployment="pool",namespace="n"} 90"#,
        ]
    );
    mcm.forget(&key);
    assert_eq!(series(&metrics, "mcm_machine_join"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_shows_what_waits_and_what_runs_and_then_how_long_each_took() {
    let metrics = Arc::<Metrics>::default();
    assert!(metrics.incumbents.begin(Queue::Machine).is_none());
    metrics.incumbents.mcm.get_or_init(|| Mcm::new(false));
    let value = |name: &str| -> f64 {
        let line = series(
            &metrics,
            &format!("mcm_workqueue_{name}{{name=\"machine\"}}"),
        )
        .concat();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let queued = metrics.incumbents.queues().unwrap().enqueue(Queue::Machine);
    tokio::time::advance(Duration::from_secs(2)).await;
    let work = metrics.incumbents.begin(Queue::Machine);
    tokio::time::advance(Duration::from_secs(3)).await;
    assert_eq!(
        ["depth", "unfinished_work_seconds", "adds_total"].map(value),
        [1.0, 3.0, 1.0]
    );
    drop((queued, work));
    assert_eq!(
        ["depth", "unfinished_work_seconds", "retries_total"].map(value),
        [0.0; 3]
    );
    assert_eq!(
        ["queue_duration_seconds_sum", "work_duration_seconds_sum"].map(value),
        [5.0, 3.0]
    );
    assert_eq!(
        series(&metrics, "mcm_workqueue_work_duration_seconds_bucket").len(),
        11
    );
}
