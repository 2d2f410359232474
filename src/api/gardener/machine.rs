//! A Gardener Machine, of either CRD generation.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::class::ClassKind;
use super::merge::Template;
use super::node::Condition;
use crate::fleet::brake::is_released;
use crate::lifecycle::{Drains, Intent};
use crate::model::{
    Meta, Object, ObjectKey, Parts, Resource, Shared, Tags, Text, Time, comma_list,
};

pub const MACHINE_FINALIZER: &str = "machine.sapcloud.io/machine-controller-manager";
pub const NODE_LABEL: &str = "node";
pub const PRIORITY_ANNOTATION: &str = "machinepriority.machine.sapcloud.io";
pub const PRESERVE_ANNOTATION: &str = "node.machine.sapcloud.io/preserve";
const CREATION_TIMEOUT_ANNOTATION: &str = "node.machine.sapcloud.io/effective-creation-timeout";

pub struct Machine {
    pub meta: Meta,
    pub labels: Shared<Tags>,
    pub finalizers: Vec<Text>,
    /// `None` if the kind is another controller's.
    pub class_kind: Option<ClassKind>,
    pub class: ObjectKey,
    pub class_group: Text,
    pub provider_id: Text,
    pub node_label: Option<Text>,
    /// Its MachineDeployment.
    pub deployment: Text,
    pub template: Shared<Template>,
    pub overrides: Shared<Overrides>,
    pub intent: Option<Box<Intent>>,
    pub has_priority: bool,
    pub preserve: Option<Text>,
    pub force_deletion: bool,
    pub drain_started: Option<Time>,
    pub released: bool,
    pub status: Status,
}

/// What the Machine puts in place of the config's values.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    pub creation: Option<Duration>,
    pub health: Option<Duration>,
    pub drain: Option<Duration>,
    pub preserve: Option<Duration>,
    pub max_evict_retries: Option<u32>,
    pub node_conditions: Option<Vec<Text>>,
    /// The timeouts that cannot be read. They never end, as their end would destroy a VM.
    pub unreadable: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub current_status: Current,
    pub last_operation: Operation,
    pub conditions: Vec<Condition>,
    /// Only the legacy CRD keeps it.
    pub node: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Current {
    pub phase: Phase,
    pub last_update_time: Option<Time>,
    pub preserve_expiry_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    #[serde(rename = "")]
    New,
    CrashLoopBackOff,
    Pending,
    Available,
    Running,
    Unknown,
    Failed,
    Terminating,
    /// Of a feature that drover does not perform, such as an in-place update.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Operation {
    #[serde(rename = "type")]
    pub kind: Text,
    pub state: Text,
    pub description: String,
    #[serde(rename = "lastUpdateTime")]
    pub last_update_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    class: ClassRef,
    #[serde(rename = "providerID")]
    provider_id: Text,
    node_template: Template,
    creation_timeout: Option<Text>,
    health_timeout: Option<Text>,
    drain_timeout: Option<Text>,
    machine_preserve_timeout: Option<Text>,
    max_evict_retries: Option<i64>,
    node_conditions: Option<Text>,
    disable_health_timeout: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassRef {
    api_group: Text,
    kind: Text,
    name: Text,
}

impl Object for Machine {
    const RESOURCE: Resource = Resource {
        api_version: "machine.sapcloud.io/v1alpha1",
        kind: "Machine",
        plural: "machines",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<Spec, Status> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let meta = metadata.meta();
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let intent = annotations.get(Intent::ANNOTATION);
        Ok(Self {
            class_kind: ClassKind::named(&spec.class.kind),
            class: ObjectKey::new(meta.key.namespace.clone(), spec.class.name.clone()),
            class_group: spec.class.api_group.clone(),
            provider_id: spec.provider_id.clone(),
            labels: Shared::new(labels.clone()),
            node_label: labels
                .get(NODE_LABEL)
                .filter(|name| !name.is_empty())
                .cloned(),
            deployment: labels.get("name").cloned().unwrap_or_default(),
            overrides: Shared::new(spec.overrides(annotations.get(CREATION_TIMEOUT_ANNOTATION))),
            template: Shared::new(spec.node_template),
            intent: intent
                .and_then(|intent| Intent::read(intent, &meta.uid))
                .map(Box::new),
            has_priority: annotations.contains_key(PRIORITY_ANNOTATION),
            preserve: annotations.get(PRESERVE_ANNOTATION).cloned(),
            force_deletion: labels
                .get("force-deletion")
                .is_some_and(|value| matches!(value.to_lowercase().as_str(), "true" | "t" | "1")),
            drain_started: Drains::stored_start(annotations, meta.deleted),
            released: is_released(annotations),
            finalizers: metadata.finalizers,
            meta,
            status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Spec {
    fn overrides(&self, effective_creation: Option<&Text>) -> Overrides {
        let mut unreadable = Vec::new();
        let mut read = |field, text: Option<&Text>| {
            Some(go_duration(text?).unwrap_or_else(|| {
                unreadable.push(field);
                Duration::MAX
            }))
        };
        let creation = read(CREATION_TIMEOUT_ANNOTATION, effective_creation)
            .or_else(|| read("spec.creationTimeout", self.creation_timeout.as_ref()));
        let health = read("spec.healthTimeout", self.health_timeout.as_ref());
        Overrides {
            creation,
            health: self
                .disable_health_timeout
                .then_some(Duration::MAX)
                .or(health),
            drain: read("spec.drainTimeout", self.drain_timeout.as_ref()),
            preserve: read(
                "spec.machinePreserveTimeout",
                self.machine_preserve_timeout.as_ref(),
            ),
            max_evict_retries: self
                .max_evict_retries
                .and_then(|retries| retries.try_into().ok()),
            node_conditions: self.node_conditions.as_deref().map(comma_list),
            unreadable,
        }
    }
}

fn go_duration(text: &str) -> Option<Duration> {
    let text = text
        .trim()
        .trim_start_matches('+')
        .to_lowercase()
        .replace(['µ', 'μ'], "u");
    // Go takes `.5h`.
    humantime::parse_duration(&text)
        .or_else(|_| humantime::parse_duration(&format!("0{text}")))
        .ok()
        .filter(|_| text.contains(|it: char| it.is_ascii_digit()))
}

impl Machine {
    pub fn phase(&self) -> Phase {
        self.status.current_status.phase
    }

    /// When it entered its phase.
    pub fn since(&self) -> Time {
        self.status
            .current_status
            .last_update_time
            .unwrap_or(self.meta.created)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|each| each == MACHINE_FINALIZER)
    }

    pub fn is_provisioned(&self) -> bool {
        !self.provider_id.is_empty()
    }

    /// drover sends `status.node` with every status, and today's CRD prunes it.
    pub fn is_legacy(&self) -> bool {
        !self.status.node.is_empty()
    }

    pub fn node_name(&self) -> Option<&Text> {
        self.node_label
            .as_ref()
            .or(self.is_legacy().then_some(&self.status.node))
    }

    pub fn is_preserved(&self, now: Time) -> bool {
        self.status.current_status.preserve_expiry_time > Some(now)
    }
}
