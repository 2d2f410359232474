//! Reading objects as a user would. It shares no parser with drover.

use std::time::Duration;

use serde_json::Value;

use crate::sim::objects::condition;
use crate::sim::simulator::Vm;
use crate::sim::simulator::descriptor::ProviderSpec;

/// The name of a Machine's pool, if it has one.
pub const POOL: &str = "example.com/pool";
/// On a Machine that was copied from another.
pub const COPY: &str = "example.com/copy";
pub const OTHERS_FINALIZER: &str = "example.com/other";

pub const PAUSED: &str = "cluster.x-k8s.io/paused";
pub const MARK: &str = "machine.openshift.io/delete-machine";
pub const RELEASE: &str = "drover.io/release-brake";
pub const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
pub const TYPE_LABEL: &str = "machine.openshift.io/instance-type";

pub const STRATEGY: &str = "drover.io/update-strategy";
pub const MAX_SURGE: &str = "drover.io/max-surge";
pub const MAX_UNAVAILABLE: &str = "drover.io/max-unavailable";
pub const ROLLOUT_PAUSED: &str = "drover.io/rollout-paused";
pub const RESTARTED: &str = "drover.io/restarted-at";
pub const FALLBACKS: &str = "drover.io/fallback-instance-types";
pub const MIN_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-max-size";
/// A Node label that edits of a template change.
pub const TEAM: &str = "example.com/team";

/// The value of the label `app` that the budget selects.
pub const GUARDED: &str = "guarded";

/// On a Machine whose spec names a load balancer.
pub const BALANCED: &str = "example.com/balanced";
/// Of the Gardener Machines that are given one.
pub const DRAIN_LIMIT: Duration = Duration::from_mins(5);

pub fn is_drover(user: &str) -> bool {
    user.starts_with("drover")
}

/// Null if there is nothing there. Unlike a pointer, this allocates nothing.
pub fn field<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    let found = path.iter().try_fold(object, |at, key| at.get(key));
    found.unwrap_or(&Value::Null)
}

pub fn word<'a>(object: &'a Value, path: &[&str]) -> &'a str {
    field(object, path).as_str().unwrap_or_default()
}

pub fn kind(object: &Value) -> &str {
    word(object, &["kind"])
}

pub fn name(object: &Value) -> &str {
    word(object, &["metadata", "name"])
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    word(object, &["metadata", "labels", key])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    word(object, &["metadata", "annotations", key])
}

pub fn replicas(set: &Value) -> u64 {
    (field(set, &["spec", "replicas"]).as_u64()).unwrap_or_default()
}

/// That which a providerSpec names.
pub fn instance_type<'a>(spec: &'a Value, samples: &ProviderSpec) -> &'a str {
    let fields = (samples.type_fields)("");
    let (mut fields, mut spec) = (&fields, spec);
    while let Some((key, below)) = fields.as_object().and_then(|all| all.iter().next()) {
        (fields, spec) = (below, field(spec, &[key]));
    }
    spec.as_str().unwrap_or_default()
}

pub fn has_annotation(object: &Value, key: &str) -> bool {
    !field(object, &["metadata", "annotations", key]).is_null()
}

pub fn is_deleting(object: &Value) -> bool {
    !field(object, &["metadata", "deletionTimestamp"]).is_null()
}

pub fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    let all = field(object, &["metadata", "finalizers"]).as_array();
    all.into_iter().flatten().filter_map(Value::as_str)
}

pub fn has_drovers_finalizer(machine: &Value) -> bool {
    finalizers(machine).any(|it| it != OTHERS_FINALIZER)
}

pub fn is_paused(machine: &Value) -> bool {
    has_annotation(machine, PAUSED)
        || word(machine, &["status", "authoritativeAPI"]) == "ClusterAPI"
}

/// With no Node there is no drain, and so nothing for a `preDrain` hook to hold up.
pub fn has_hook(machine: &Value) -> bool {
    let has = |list| !field(machine, &["spec", "lifecycleHooks", list]).is_null();
    has("preTerminate") || (has("preDrain") && !field(machine, &["status", "nodeRef"]).is_null())
}

/// Of a Machine or a Node.
pub fn provider_id(object: &Value) -> &str {
    word(object, &["spec", "providerID"])
}

pub fn has_provider_id(machine: &Value) -> bool {
    !provider_id(machine).is_empty()
}

/// Whether the Machine's providerID is this VM's.
pub fn records(machine: &Value, vm: &Vm) -> bool {
    let id = provider_id(machine);
    let has = |part| id.split(['/', '.']).any(|it| it == part);
    id.eq_ignore_ascii_case(&vm.provider_id)
        || id.ends_with(&format!(":///{}/{}", vm.region, vm.name))
        // An ID may be a path, in which every other part says what the next is.
        || vm.id.rsplit('/').step_by(2).all(has)
}

pub fn holder(lease: &Value) -> &str {
    word(lease, &["spec", "holderIdentity"])
}

/// The status of a Node's condition `Ready`.
pub fn readiness(node: &Value) -> &str {
    condition(node, "Ready").map_or("", |it| word(it, &["status"]))
}

pub fn is_cordoned(node: &Value) -> bool {
    field(node, &["spec", "unschedulable"]) == true
}

pub fn has_volumes(node: &Value) -> bool {
    !field(node, &["status", "volumesAttached"]).is_null()
}

pub fn node_of(pod: &Value) -> &str {
    word(pod, &["spec", "nodeName"])
}

/// Neither finished nor terminating.
pub fn is_live(pod: &Value) -> bool {
    !is_deleting(pod) && word(pod, &["status", "phase"]) != "Succeeded"
}
