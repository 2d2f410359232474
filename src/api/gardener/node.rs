//! A Node of the target cluster, as Gardener's rules need it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::model::{Meta, Object, Parts, Resource, Shared, Tags, Text, Time};
use crate::node::{Node, NodeCondition, NodeSpec, NodeStatus, Taint};

pub const BASELINE: &str = "node.machine.sapcloud.io/last-applied-anno-labels-taints";
pub const CAPACITY_BASELINE: &str = "node.machine.sapcloud.io/last-applied-virtual-capacity";
pub const NODE_FINALIZER: &str = "node.machine.sapcloud.io/machine-controller";
pub const MACHINE_LABEL: &str = "node.gardener.cloud/machine-name";
pub const NOT_MANAGED: &str = "node.machine.sapcloud.io/not-managed-by-mcm";
/// The type of a condition.
pub const IN_PLACE_UPDATE: &str = "InPlaceUpdate";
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
    pub preserve: Option<Preserve>,
    update: Option<Box<UpdateLabels>>,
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

impl Condition {
    pub fn new(kind: &str, status: &str, reason: &str, message: &str, since: Time) -> Self {
        let shared = |text: &str| Shared::new(Text::new(text));
        Self {
            kind: shared(kind),
            status: shared(status),
            reason: Some(shared(reason)),
            message: Some(shared(message)),
            last_heartbeat_time: Some(since),
            last_transition_time: Some(since),
        }
    }

    pub fn reason(&self) -> &str {
        self.reason.as_ref().map_or("", |it| it.as_str())
    }

    pub fn message(&self) -> &str {
        self.message.as_ref().map_or("", |it| it.as_str())
    }
}

/// When a Machine is to be kept for diagnosis. It and its Node may each say.
#[derive(Clone, Copy, PartialEq)]
pub enum Preserve {
    Now,
    WhenFailed,
    /// The MachineSet asks, for this one failure.
    Auto,
    Never,
    /// A word that drover does not know.
    Other,
}

impl Preserve {
    pub const ANNOTATION: &str = "node.machine.sapcloud.io/preserve";
    /// On a Machine, its Node's word.
    pub const RECORD: &str = "node.machine.sapcloud.io/last-applied-node-preserve-value";

    pub fn read(annotations: &Tags, key: &str) -> Option<Self> {
        let word = Some(annotations.get(key)?.trim()).filter(|it| !it.is_empty())?;
        let mut known = [Self::Now, Self::WhenFailed, Self::Auto, Self::Never].into_iter();
        known
            .find(|it| it.word() == Some(word))
            .or(Some(Self::Other))
    }

    pub fn word(self) -> Option<&'static str> {
        match self {
            Self::Now => Some("now"),
            Self::WhenFailed => Some("when-failed"),
            Self::Auto => Some("auto-preserved"),
            Self::Never => Some("false"),
            Self::Other => None,
        }
    }

    pub fn applies(self, has_failed: bool) -> bool {
        self == Self::Now || (has_failed && matches!(self, Self::WhenFailed | Self::Auto))
    }
}

/// What a Node's labels say of an in-place update.
#[derive(Default, PartialEq)]
struct UpdateLabels {
    is_candidate: bool,
    is_selected: bool,
    outcome: Option<Outcome>,
}

/// Of an in-place update, as the node agent reports it.
#[derive(PartialEq)]
pub enum Outcome {
    Successful,
    /// With its reason, which may be empty.
    Failed(String),
}

impl UpdateLabels {
    const LONGEST_REASON: usize = 500;

    fn read(labels: &Tags, annotations: &Tags) -> Option<Box<Self>> {
        let result = labels.get("node.machine.sapcloud.io/update-result");
        let reason = annotations.get("node.machine.sapcloud.io/update-failed-reason");
        let reason = reason.iter().flat_map(|it| it.chars());
        let read = Self {
            is_candidate: labels.contains_key("node.machine.sapcloud.io/candidate-for-update"),
            is_selected: labels.contains_key("node.machine.sapcloud.io/selected-for-update"),
            outcome: match result.map(Text::as_str) {
                Some("successful") => Some(Outcome::Successful),
                Some("failed") => {
                    Some(Outcome::Failed(reason.take(Self::LONGEST_REASON).collect()))
                }
                _ => None,
            },
        };
        (read != Self::default()).then(|| Box::new(read))
    }
}

/// What a Machine wants on its Node, and in the Node's annotation what was last applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(deserialize_with = "or_default")]
    pub metadata: TemplateMetadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateMetadata {
    #[serde(deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub labels: Tags,
    #[serde(deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub annotations: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateSpec {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The CRD does not check these maps, so an unquoted number must not make the Machine unreadable.
fn strings<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    let Value::Object(entries) = Value::deserialize(from)? else {
        return Ok(Tags::new());
    };
    let text = |value| match value {
        Value::String(text) => text.into(),
        Value::Null => Text::default(),
        other => other.to_string().into(),
    };
    let entry = |(key, value): (String, Value)| (key.into(), text(value));
    Ok(entries.into_iter().map(entry).collect())
}

/// `None` if the annotation cannot be read.
fn baseline<T>(annotations: &Tags, key: &str) -> Option<Shared<T>>
where
    T: DeserializeOwned + Default + Eq + std::hash::Hash + Send + Sync,
{
    let stored = annotations.get(key).map_or("null", Text::as_str);
    let read: Option<T> = serde_json::from_str(stored).ok()?;
    Some(Shared::new(read.unwrap_or_default()))
}

impl Object for TargetNode {
    const RESOURCE: Resource = Node::RESOURCE;
    const IN_TARGET: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<NodeSpec, NodeStatus<Condition, Tags>>::read(json)?;
        let ready = status.conditions.iter().filter(|it| *it.kind == "Ready");
        let ready = ready.map(|ready| NodeCondition {
            kind: Text::clone(&ready.kind),
            status: Text::clone(&ready.status),
            since: ready.last_transition_time,
        });
        Ok(Self {
            core: Node {
                conditions: ready.collect(),
                ..Node::from_parts(&metadata, spec, &status)
            },
            machine: metadata.labels.get(MACHINE_LABEL).cloned(),
            conditions: status.conditions.into(),
            capacity: Shared::new(status.capacity),
            baseline: baseline(&metadata.annotations, BASELINE),
            capacity_baseline: baseline(&metadata.annotations, CAPACITY_BASELINE),
            preserve: Preserve::read(&metadata.annotations, Preserve::ANNOTATION),
            update: UpdateLabels::read(&metadata.labels, &metadata.annotations),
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

    /// The patch of the status that puts this condition in place of any of its type.
    pub fn with_condition(&self, new: Condition) -> Value {
        let mut conditions = self.conditions.to_vec();
        conditions.retain(|each| each.kind != new.kind);
        conditions.push(new);
        json!({"metadata": {"resourceVersion": self.version()}, "status": {"conditions": conditions}})
    }

    /// Why it is unhealthy, if it is. `must_be_false` are the conditions that mean trouble.
    pub fn ailment(&self, must_be_false: &[Text]) -> Option<String> {
        if self.conditions.is_empty() {
            return Some("reports no conditions".to_owned());
        }
        let mut all = self.conditions.iter();
        let bad = all.find(|each| match each.kind.as_str() {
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

    /// For an in-place update, as is `is_selected`.
    pub fn is_candidate(&self) -> bool {
        self.update.as_ref().is_some_and(|it| it.is_candidate)
    }

    pub fn is_selected(&self) -> bool {
        self.update.as_ref().is_some_and(|it| it.is_selected)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.update.as_ref()?.outcome.as_ref()
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|each| each == NODE_FINALIZER)
    }

    /// The patch that drops the finalizer.
    pub fn release(&self) -> Value {
        let others = Vec::from_iter(self.finalizers.iter().filter(|it| *it != NODE_FINALIZER));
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
