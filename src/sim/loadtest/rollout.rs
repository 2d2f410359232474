//! A rolling update of the set: how it is asked for, and what it is held to.

use std::time::Duration;

use serde_json::{Value, json};

use super::extremes::Extremes;
use super::harness::Harness;
use super::plan::Plan;
use super::report::RolloutReport;
use crate::api::openshift::provider::ProviderSpec;
use crate::sim::simulator::VmState;

/// The patch that has the set roll when its template changes.
pub fn opt_in(plan: &Plan) -> Value {
    json!({ "metadata": { "annotations": {
        "drover.io/update-strategy": "RollingUpdate",
        "drover.io/max-surge": plan.bounds.max_surge.to_string(),
        "drover.io/max-unavailable": plan.bounds.max_unavailable.to_string(),
    } } })
}

/// The patch that gives the template another instance type.
pub fn edit(plan: &Plan) -> Value {
    let fields = (plan.cloud.descriptor().openshift.spec.type_fields)(new_type(plan));
    json!({ "spec": { "template": { "spec": { "providerSpec": { "value": fields } } } } })
}

fn new_type(plan: &Plan) -> &'static str {
    let [as_large, _] = plan.cloud.descriptor().other_types;
    as_large
}

/// From the start of a drain until the VM has gone. A simulated pod ends at once.
fn removal(plan: &Plan) -> Duration {
    let spec = ProviderSpec::parse(&(plan.cloud.descriptor().openshift.spec.sample)(), None);
    let timing = plan.settings.timing;
    match spec.is_some_and(|it| it.dialect.stops_before_delete) {
        true => timing.stop + timing.delete,
        false => timing.delete,
    }
}

pub fn report(harness: &Harness, extremes: &Extremes, seconds: f64) -> RolloutReport {
    let plan = harness.plan;
    let (bounds, replicas) = (plan.bounds, plan.machines);
    let least = bounds.least_time(replicas, plan.settings.timing.boot, removal(plan));
    let old_vms = harness.scenario.cloud().store(|store| {
        let old = store.iter().filter(|vm| vm.instance_type != new_type(plan));
        old.filter(|vm| vm.state != VmState::Deleting).count()
    });
    RolloutReport {
        rounds: bounds.rounds(replicas),
        least_seconds: least.as_secs_f64(),
        // One that broke off must not look fast.
        ratio: (old_vms == 0 && !least.is_zero()).then(|| seconds / least.as_secs_f64()),
        most_allowed: replicas + bounds.surge(replicas),
        most_machines: harness.tracker.timeline.lock().most_existing,
        most_vms: extremes.most_vms(),
        fewest_allowed: replicas.saturating_sub(bounds.unavailable(replicas)),
        fewest_ready_nodes: extremes.fewest_ready_nodes(),
        old_vms,
    }
}
