//! A Node of the target cluster, as Gardener's rules need it.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::machine::PRESERVE_ANNOTATION;
use super::merge::{BASELINE, CAPACITY_BASELINE, Template};
use crate::model::{Address, Meta, Object, Parts, Resource, Shared, Tags, Text, Time};
use crate::node::{Fingerprints, Node, NodeCondition, Taint, internal_ips};

pub const NODE_FINALIZER: &str = "node.machine.sapcloud.io/machine-controller";
pub const MACHINE_LABEL: &str = "node.gardener.cloud/machine-name";
pub const NOT_MANAGED: &str = "node.machine.sapcloud.io/not-managed-by-mcm";
const STARTUP_TAINT: &str = "node.gardener.cloud/critical-components-not-ready";

pub struct TargetNode {
    pub core: Node,
    pub finalizers: Vec<Text>,
    /// The Machine that its label names.
    pub machine: Option<Text>,
    pub conditions: Box<[Condition]>,
    pub capacity: Shared<Tags>,
    /// What was last applied. `None` if the annotation cannot be read.
    pub baseline: Option<Shared<Template>>,
    pub capacity_baseline: Option<Shared<Tags>>,
    pub preserve: Option<Text>,
}

/// A Node's condition, whole, as Machines carry a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Shared<Text>,
    pub status: Shared<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Shared<Text>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Shared<Text>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Text,
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    volumes_attached: Vec<IgnoredAny>,
    volumes_in_use: Vec<IgnoredAny>,
    conditions: Vec<Condition>,
    capacity: Tags,
}

impl Object for TargetNode {
    const RESOURCE: Resource = Node::RESOURCE;
    const IN_TARGET: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<Spec, Status> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let stored = |key| metadata.annotations.get(key).map_or("null", Text::as_str);
        let baseline = serde_json::from_str::<Option<Template>>(stored(BASELINE));
        let capacity_baseline = serde_json::from_str::<Option<Tags>>(stored(CAPACITY_BASELINE));
        let ready = status
            .conditions
            .iter()
            .filter(|each| *each.kind == "Ready");
        Ok(Self {
            core: Node {
                meta: metadata.meta(),
                labels: Fingerprints::of(&metadata.labels),
                annotations: Fingerprints::of(&metadata.annotations),
                taints: spec.taints,
                cordoned: spec.unschedulable,
                provider_id: spec.provider_id,
                internal_ips: internal_ips(&status.addresses),
                has_volumes: !status.volumes_attached.is_empty()
                    || !status.volumes_in_use.is_empty(),
                conditions: ready
                    .map(|ready| NodeCondition {
                        kind: Text::clone(&ready.kind),
                        status: Text::clone(&ready.status),
                        since: ready.last_transition_time,
                    })
                    .collect(),
                ..Node::default()
            },
            machine: metadata.labels.get(MACHINE_LABEL).cloned(),
            conditions: status.conditions.into(),
            capacity: Shared::new(status.capacity),
            baseline: baseline
                .ok()
                .map(|read| Shared::new(read.unwrap_or_default())),
            capacity_baseline: capacity_baseline
                .ok()
                .map(|read| Shared::new(read.unwrap_or_default())),
            preserve: metadata.annotations.get(PRESERVE_ANNOTATION).cloned(),
            finalizers: metadata.finalizers,
        })
    }

    fn meta(&self) -> &Meta {
        &self.core.meta
    }
}

impl TargetNode {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|each| *each.kind == kind)
    }

    /// Why it is unhealthy, if it is. `must_be_false` are the conditions that mean trouble.
    pub fn ailment(&self, must_be_false: &[Text]) -> Option<String> {
        if self.conditions.is_empty() {
            return Some("reports no conditions".to_owned());
        }
        let bad = self
            .conditions
            .iter()
            .find(|each| match each.kind.as_str() {
                "Ready" => *each.status != "True",
                _ => must_be_false.contains(&each.kind) && *each.status != "False",
            })?;
        Some(format!("has {}={}", bad.kind, bad.status))
    }

    /// Whether Gardener is still waiting for the components that every Node must run.
    pub fn is_starting(&self) -> bool {
        let mut taints = self.core.taints.iter();
        taints.any(|taint| taint.key == STARTUP_TAINT && taint.effect == "NoSchedule")
    }

    /// Since when it has been unable to run pods, and so to end them.
    pub fn broken_since(&self) -> Option<Time> {
        let since = |kind, good: &str| {
            self.condition(kind)
                .filter(|each| *each.status != good)?
                .last_transition_time
        };
        Time::earliest(since("Ready", "True"), since("ReadonlyFilesystem", "False"))
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|each| each == NODE_FINALIZER)
    }

    /// The patch that drops the finalizer.
    pub fn release(&self) -> Value {
        let others: Vec<_> = self
            .finalizers
            .iter()
            .filter(|each| *each != NODE_FINALIZER)
            .collect();
        json!({"metadata": {"resourceVersion": self.version(), "finalizers": others}})
    }

    /// The patch that marks it as no Machine's, unless it is so marked.
    pub fn disown(&self) -> Option<Value> {
        let mut patch = self.release();
        let metadata = patch.get_mut("metadata")?.as_object_mut()?;
        metadata.insert("annotations".into(), json!({NOT_MANAGED: "1"}));
        (self.has_finalizer() || !self.core.annotations.has(NOT_MANAGED, "1")).then_some(patch)
    }

    /// Every write is conditional on it, as a merge patch replaces a list whole.
    pub fn version(&self) -> String {
        self.core.meta.version.to_string()
    }
}
