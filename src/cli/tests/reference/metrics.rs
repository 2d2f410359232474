//! The metrics are read from a scrape in which every series has a sample.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{assert_page, code, table};
use crate::model::{Account, Cloud, ErrorClass, Holds, ObjectKey, Registered};
use crate::telemetry::Metrics;
use crate::telemetry::incumbents::{
    CheckSample, MachineSample, Mapi, Mcm, Milestone, Operation, Queue,
};
use crate::telemetry::metrics::{ScopeSample, SetSample};

/// The files that declare series.
const SOURCES: [&str; 5] = [
    "metrics",
    "incumbents/mapi",
    "incumbents/mcm",
    "incumbents/process",
    "incumbents/workqueue",
];

fn with_every_series() -> Arc<Metrics> {
    let (metrics, cloud) = (Arc::<Metrics>::default(), Cloud::all().next().unwrap());
    let (key, time) = (ObjectKey::new("x", "x"), Duration::ZERO);
    metrics.lease("x", true, false);
    metrics.health.watches.add("x");
    metrics.holds(Holds::default());
    metrics.blocked_changed(None, Some("x"));
    metrics.kubernetes_request("x", "x", Default::default());
    metrics.cloud_call(cloud, "x", "x");
    metrics.cloud_limited(cloud, "x", time);
    metrics.cloud_batch(cloud, "x", 1, time);
    let (id, region) = ("x".into(), "x".into());
    let scope = ScopeSample {
        cloud,
        account: Account { id, region },
        depths: vec![("x", 1)],
        rates: vec![("x", 1.0, 1.0)],
        binding: None,
        seconds_to_empty: Some(0.0),
        oldest_queued: time,
        sweep_age: Some(time),
    };
    metrics.sample_scope(0, Some(scope));
    metrics.sample_sets(vec![SetSample {
        key: key.clone(),
        drifted: 0,
        is_stalled: false,
    }]);

    let mapi = metrics.incumbents.mapi.get_or_init(|| Mapi::new(true));
    for operation in [Operation::Create, Operation::Update, Operation::Delete] {
        mapi.failed(&key, operation, ErrorClass::Auth);
    }
    mapi.entered("Running", time);
    mapi.set_checks(vec![CheckSample {
        key: key.clone(),
        covered: 0,
        remediated: 0,
        short_circuit: false,
    }]);

    let mcm = metrics.incumbents.mcm.get_or_init(|| Mcm::new(true));
    let machine = MachineSample {
        deployment: "x".into(),
        created: 0,
        provider_id: "x".into(),
        class_group: "x".into(),
        class_kind: "x",
        class_name: "x".into(),
        node: "x".into(),
        phase: 0,
        conditions: [("x".into(), 0)].into(),
    };
    mcm.put(&key, machine);
    for milestone in [Milestone::Created, Milestone::Joined, Milestone::Deleted] {
        mcm.reached(milestone, key.clone(), time);
    }
    mcm.cloud_call(["x", "x"], true, time);
    for outcome in [Ok(time), Err("x")] {
        mcm.driver_request(["x", "x"], outcome);
    }
    drop(metrics.incumbents.begin(Queue::Machine));
    metrics
}

fn row(series: &str) -> [String; 4] {
    let (help, kind, sample) = series.lines().next_tuple().unwrap();
    let (name, help) = help.split_once(' ').unwrap();
    let labels = sample.split(['{', ',']).filter_map(|it| it.split_once('='));
    let labels = labels.map(|(label, _)| label).filter(|it| *it != "le");
    [
        code([name]),
        kind.rsplit(' ').next().unwrap().into(),
        labels.format(", ").to_string(),
        help.trim_end_matches('.').into(),
    ]
}

#[test]
fn the_page_has_every_series() {
    let scrape = with_every_series().render();
    let source = SOURCES.map(|it| fs::read_to_string(format!("src/telemetry/{it}.rs")).unwrap());
    assert_eq!(
        scrape.matches("# HELP ").count(),
        source.concat().matches(".help(").count(),
        "give the new series a sample in `with_every_series`"
    );
    let [drover, process, openshift, gardener] =
        ["drover_", "process_", "mapi_", "mcm_"].map(|prefix| {
            let series = scrape.split("# HELP ").filter(|it| it.starts_with(prefix));
            table(["Name", "Type", "Labels", "Meaning"], series.map(row))
        });
    let page = format!(
        "# Metrics

`/metrics` is served on `metrics.address`. A series with labels appears with its first sample. No `drover_` label holds a Machine's name or an error's text. The others are the Go controllers' series, which keep existing alerts working: only the replica that does a job serves them, and an object's series go with it.

## drover

{drover}

## The process

{process}

## OpenShift

{openshift}

## Gardener

`provider` and `service` are `alicloud` and `ecs`, `aws` and `ec2`, `azure` and `virtual_machine`, `gcp` and `compute`, or `openstack` and `nova`. `operation` is `create_machine`, `delete_machine`, `get_machine_status` or `list_machine`. A work queue's `name` is `machine` or `machinetermination` for the actors of live and deleted Machines, and `machineclass`, `node` or `machinesafetyapiserver` for the loops over finalizers, Nodes with no Machine, and the API servers.

{gardener}"
    );
    assert_page("metrics", &page);
}

#[test]
fn no_series_names_a_cloud_that_has_not_been_called() {
    let (metrics, mut clouds) = (Arc::<Metrics>::default(), Cloud::all());
    let used = clouds.next().unwrap();
    metrics.cloud_call(used, "x", "ok");
    let is_named = |cloud: Cloud| metrics.render().contains(&format!("\"{cloud}\""));
    assert!(is_named(used) && !clouds.any(is_named));
}
