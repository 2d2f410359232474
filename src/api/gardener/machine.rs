//! A Gardener Machine, of either CRD generation.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::class::ClassKind;
use super::node::{Condition, Preserve, TargetNode, Template};
use crate::api::Managed;
use crate::fleet::brake::{RELEASE_ANNOTATION, is_released};
use crate::lifecycle::{Drains, Intent};
use crate::model::{
    Blocked, Meta, Object, ObjectKey, Parts, Resource, Shared, Tags, Text, Time, comma_list,
};

pub const MACHINE_FINALIZER: &str = "machine.sapcloud.io/machine-controller-manager";
pub const NODE_LABEL: &str = "node";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const PRIORITY_ANNOTATION: &str = "machinepriority.machine.sapcloud.io";
const CREATION_TIMEOUT_ANNOTATION: &str = "node.machine.sapcloud.io/effective-creation-timeout";

pub struct Machine {
    pub meta: Meta,
    pub labels: Shared<Tags>,
    pub finalizers: Shared<Vec<Text>>,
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
    pub preserve: Option<Preserve>,
    /// What its Node last said of that.
    pub node_preserve: Option<Preserve>,
    pub force_deletion: bool,
    /// As `force_deletion`, for a drain that leaves the VM.
    pub force_drain: bool,
    pub drain_started: Option<Time>,
    pub released: bool,
    pub status: Status,
    pub remark: Remark,
}

/// What the Machine puts in place of the config's values.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    pub creation: Option<Duration>,
    pub health: Option<Duration>,
    pub drain: Option<Duration>,
    pub preserve: Option<Duration>,
    pub update: Option<Duration>,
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
    InPlaceUpdating,
    InPlaceUpdateSuccessful,
    InPlaceUpdateFailed,
    /// One that drover does not know.
    #[serde(other)]
    Other,
}

impl Phase {
    /// No health check applies, as the Node is expected to restart.
    pub fn is_under_update(self) -> bool {
        use Phase::*;
        matches!(
            self,
            InPlaceUpdating | InPlaceUpdateSuccessful | InPlaceUpdateFailed
        )
    }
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

/// What `lastOperation.description` says that the status has no field for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remark {
    None,
    /// The brake holds the Machine.
    Braked,
    /// It failed at no cost to the brake's budget.
    TakenBack,
    /// With whether it had failed, until the Node has been told, as the phase no longer shows it.
    Deleting(DeletionStage, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeletionStage {
    Find,
    Drain,
    Detach,
    /// As `DeleteVm`, with no drain before it, as no Node was known.
    NoNode,
    DeleteVm,
    DeleteNode,
    Release,
}

impl Remark {
    pub const TAKEN_BACK: &str = "; the cloud has taken its spot VM back";
    const HAD_FAILED: &str = "The Machine had failed";

    fn parse(description: &str) -> Self {
        use DeletionStage::*;
        let says = |phrase| description.contains(phrase);
        let had_failed = description.starts_with(Self::HAD_FAILED);
        let stages = [Find, Drain, Detach, NoNode, DeleteVm, DeleteNode, Release];
        match stages.into_iter().find(|stage| says(stage.phrase())) {
            // Gardener's own controller goes on in other words.
            Some(DeleteVm) if says("Skipping drain") => Self::Deleting(NoNode, had_failed),
            Some(stage) => Self::Deleting(stage, had_failed),
            None if says(Self::TAKEN_BACK) => Self::TakenBack,
            None if says(RELEASE_ANNOTATION) => Self::Braked,
            None => Self::None,
        }
    }
}

impl DeletionStage {
    /// As Gardener's own controller spells it.
    fn phrase(self) -> &'static str {
        match self {
            Self::Find => "Set machine status to termination. Now, getting VM Status",
            Self::Drain => "Initiate node drain",
            Self::Detach => "Delete Volume Attachments",
            Self::NoNode => "Skipping drain as no Node was found. Initiate VM deletion",
            Self::DeleteVm => "Initiate VM deletion",
            Self::DeleteNode => "Initiate node object deletion",
            Self::Release => "Initiate machine object finalizer removal",
        }
    }

    pub fn describe(self, had_failed: bool, blocked: Option<&Blocked>) -> String {
        let failed = (had_failed && self <= Self::Drain).then_some(Remark::HAD_FAILED);
        let obstacle = blocked.map(Blocked::to_string);
        let parts = [failed, obstacle.as_deref(), Some(self.phrase())];
        parts.iter().flatten().join(". ")
    }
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
    in_place_update_timeout: Option<Text>,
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
    const RESOURCE: Resource = Resource::new("machine.sapcloud.io/v1alpha1", "Machine", "machines");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<Spec, Status>::read(json)?;
        let meta = metadata.meta();
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let is_set = |label| {
            let value = labels.get(label).map(|it| it.to_lowercase());
            matches!(value.as_deref(), Some("true" | "t" | "1"))
        };
        Ok(Self {
            class_kind: ClassKind::named(&spec.class.kind),
            class: ObjectKey::new(meta.key.namespace.clone(), spec.class.name.clone()),
            class_group: spec.class.api_group.clone(),
            provider_id: spec.provider_id.clone(),
            labels: Shared::new(labels.clone()),
            node_label: labels.get(NODE_LABEL).filter(|it| !it.is_empty()).cloned(),
            deployment: labels.get("name").cloned().unwrap_or_default(),
            overrides: Shared::new(spec.overrides(annotations.get(CREATION_TIMEOUT_ANNOTATION))),
            template: Shared::new(spec.node_template),
            intent: Intent::stored(annotations, &meta.uid),
            has_priority: annotations.contains_key(PRIORITY_ANNOTATION),
            preserve: Preserve::read(annotations, Preserve::ANNOTATION),
            node_preserve: Preserve::read(annotations, Preserve::RECORD),
            force_deletion: is_set("force-deletion"),
            force_drain: is_set("force-drain"),
            remark: Remark::parse(&status.last_operation.description),
            drain_started: Drains::stored_start(annotations, meta.deleted.or(Some(meta.created))),
            released: is_released(annotations),
            finalizers: Shared::new(metadata.finalizers),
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
        let endless = self.disable_health_timeout.then_some(Duration::MAX);
        let preserve = self.machine_preserve_timeout.as_ref();
        let update = self.in_place_update_timeout.as_ref();
        Overrides {
            creation,
            health: endless.or(health),
            drain: read("spec.drainTimeout", self.drain_timeout.as_ref()),
            preserve: read("spec.machinePreserveTimeout", preserve),
            update: read("spec.inPlaceUpdateTimeout", update),
            max_evict_retries: self.max_evict_retries.and_then(|it| it.try_into().ok()),
            node_conditions: self.node_conditions.as_deref().map(comma_list),
            unreadable,
        }
    }
}

fn go_duration(text: &str) -> Option<Duration> {
    let text = text.trim().trim_start_matches('+');
    let text = text.to_lowercase().replace(['µ', 'μ'], "u");
    // Go takes `.5h`.
    humantime::parse_duration(&text)
        .or_else(|_| humantime::parse_duration(&format!("0{text}")))
        .ok()
        .filter(|_| text.contains(|it: char| it.is_ascii_digit()))
}

impl Managed for Machine {
    const FINALIZER: &str = MACHINE_FINALIZER;

    fn finalizers(&self) -> &[Text] {
        &self.finalizers
    }

    fn intent(&self) -> Option<&Intent> {
        self.intent.as_deref()
    }
}

impl Machine {
    pub fn phase(&self) -> Phase {
        self.status.current_status.phase
    }

    /// When it entered its phase.
    pub fn since(&self) -> Time {
        let updated = self.status.current_status.last_update_time;
        updated.unwrap_or(self.meta.created)
    }

    pub fn deletion_stage(&self) -> DeletionStage {
        match self.remark {
            Remark::Deleting(stage, _) => stage,
            _ => DeletionStage::Find,
        }
    }

    pub fn had_failed(&self) -> bool {
        self.phase() == Phase::Failed || matches!(self.remark, Remark::Deleting(_, true))
    }

    /// Deleting a Node deletes its Machine, unless the Node is left over from an earlier one.
    pub fn goes_with(&self, node: &TargetNode) -> bool {
        let left_over =
            self.phase() == Phase::Pending && node.core.meta.created < self.meta.created;
        node.core.meta.deleted.is_some() && node.has_finalizer() && !left_over
    }

    /// With no label to say whose it is, a Node older than a copied Machine may be the original's.
    pub fn may_be_originals(&self, node: &TargetNode) -> bool {
        node.machine.is_none() && node.core.meta.created < self.meta.created
    }

    pub fn is_provisioned(&self) -> bool {
        !self.provider_id.is_empty()
    }

    /// drover sends `status.node` with every status, and today's CRD prunes it.
    pub fn is_legacy(&self) -> bool {
        !self.status.node.is_empty()
    }

    pub fn node_name(&self) -> Option<&Text> {
        let legacy = self.is_legacy().then_some(&self.status.node);
        self.node_label.as_ref().or(legacy)
    }

    pub fn is_preserved(&self, now: Time) -> bool {
        self.status.current_status.preserve_expiry_time > Some(now)
    }
}

#[cfg(test)]
mod tests {
    use super::DeletionStage::*;
    use super::*;

    #[test]
    fn a_deletion_stage_reads_back_and_a_failure_only_until_the_drain_has_ended() {
        for stage in [Find, Drain, Detach, NoNode, DeleteVm, DeleteNode, Release] {
            let written = stage.describe(true, Some(&Blocked::LagWindow));
            assert_eq!(
                Remark::parse(&written),
                Remark::Deleting(stage, stage <= Drain)
            );
        }
        let upstream = "Skipping drain as nodeName is not a valid one. Initiate VM deletion";
        assert_eq!(Remark::parse(upstream), Remark::Deleting(NoNode, false));
    }
}
