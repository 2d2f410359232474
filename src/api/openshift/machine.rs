//! The Machine object.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::condition::Conditions;
use super::provider::{Identity, ProviderSpec, VmFields, parse_provider_id};
use super::spec_cache;
use crate::api::Managed;
use crate::api::decode::{decode, from_json};
use crate::lifecycle::Intent;
use crate::model::{
    Address, InstanceId, Meta, Object, OwnerReference, Parts, Place, Resource, Shared, Tags, Text,
    Time,
};
use crate::node::{NamesMachine, Node, NodeRef, NodeTemplate, Taint, instance_in};

pub const API_VERSION: &str = "machine.openshift.io/v1beta1";
pub const FINALIZER: &str = "machine.machine.openshift.io";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub const INTERRUPTIBLE_LABEL: &str = "machine.openshift.io/interruptible-instance";
pub const INSTANCE_TYPE_LABEL: &str = "machine.openshift.io/instance-type";
/// On a Machine that a rollout made beyond its set's replicas.
pub const SURGE_ANNOTATION: &str = "drover.io/surge";
/// The `errorReason` of a Machine whose instance types are all out.
pub const SOLD_OUT: &str = "InsufficientResources";
/// On a Machine whose VM is to have all the tags of its spec, on any cloud.
pub const SYNC_TAGS_ANNOTATION: &str = "drover.io/sync-tags";
pub const STATE_ANNOTATION: &str = "machine.openshift.io/instance-state";
pub const SKIP_DRAIN_ANNOTATION: &str = "machine.openshift.io/exclude-node-draining";
pub const DRAINED: &str = "Drained";
pub const INSTANCE_EXISTS: &str = "InstanceExists";
/// That condition's reason while the cloud cannot be asked.
pub const CHECK_FAILED: &str = "ErrorCheckingProvider";
/// drover's own condition, present only while the Machine waits for something.
pub const BLOCKED: &str = "Blocked";
const LEGACY_CLUSTER_LABEL: &str = "sigs.k8s.io/cluster-api-cluster";
/// Annotations under other prefixes mean nothing to drover, and can be large.
const KEPT_ANNOTATIONS: [&str; 3] = ["machine.openshift.io/", "drover.io/", "host.metal3.io/"];

#[derive(Clone, Debug, derive_more::Deref)]
pub struct Machine {
    pub meta: Meta,
    pub intent: Option<Box<Intent>>,
    pub provider_id: Text,
    /// `None` for a cloud that drover does not drive, or with no providerSpec.
    pub provider: Option<Shared<ProviderSpec>>,
    pub status: Status,
    #[deref(forward)]
    pub common: Shared<Common>,
}

/// What the Machines of a set have alike, as a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Common {
    pub labels: Shared<Tags>,
    pub annotations: Shared<Tags>,
    pub finalizers: Vec<Text>,
    pub owners: Vec<OwnerReference>,
    pub has_provider_spec: bool,
    /// Its providerSpec has no kind, and no field that tells the cloud.
    pub cloudless: bool,
    /// Of its providerSpec, if that is for a cloud that drover drives.
    pub vm_fields: Option<Shared<VmFields>>,
    pub node_template: Shared<NodeTemplate>,
    pub hooks: Hooks,
    /// What the spec asks for. `status.authoritative_api` is what holds.
    pub authoritative_api: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    pub pre_drain: Vec<Hook>,
    pub pre_terminate: Vec<Hook>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub name: Text,
    pub owner: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Text,
    pub addresses: Box<[Address]>,
    pub conditions: Conditions,
    pub error_reason: Option<Text>,
    pub error_message: Option<Text>,
    pub node_ref: Option<NodeRef>,
    pub last_updated: Option<Time>,
    #[serde(deserialize_with = "leniently")]
    pub provider_status: ProviderStatus,
    #[serde(rename = "authoritativeAPI")]
    pub authoritative_api: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderStatus {
    #[serde(alias = "vmId")]
    pub instance_id: Text,
    #[serde(alias = "vmState")]
    pub instance_state: Text,
    /// The oldest Alibaba controller's name for the state.
    pub instance_status: Text,
    /// Only one that was allocated for this Machine.
    pub dedicated_host: Option<DedicatedHost>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DedicatedHost {
    pub id: Text,
}

/// No schema guards providerStatus, and a field that makes no sense must not hide the Machine.
fn leniently<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<ProviderStatus, D::Error> {
    Ok(decode(&Value::deserialize(deserializer)?, "status.providerStatus").0)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    metadata: SpecMetadata,
    taints: Vec<Taint>,
    lifecycle_hooks: Hooks,
    provider_spec: RawProviderSpec,
    #[serde(rename = "providerID")]
    provider_id: Option<Text>,
    #[serde(rename = "authoritativeAPI")]
    authoritative_api: Text,
}

/// What a Machine with this `spec` gives its Node.
pub fn node_template_in(spec: &Value) -> NodeTemplate {
    let part = |name| spec.get(name).unwrap_or(&Value::Null);
    let metadata: SpecMetadata = decode(part("metadata"), "").0;
    NodeTemplate {
        labels: metadata.labels,
        annotations: metadata.annotations,
        taints: Vec::deserialize(part("taints")).unwrap_or_default(),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecMetadata {
    labels: Tags,
    annotations: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawProviderSpec {
    value: Option<Box<RawValue>>,
}

impl Object for Machine {
    const RESOURCE: Resource = Resource::new(API_VERSION, "Machine", "machines");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let parts: Parts<Spec, Status> = from_json(json)?;
        let (mut metadata, spec, status) = parts.split();
        let meta = metadata.meta();
        let intent = Intent::stored(&metadata.annotations, &meta.uid);
        metadata.annotations.retain(|key, _| {
            // A dialect's annotation for the VM's ID has no prefix.
            let is_kept = KEPT_ANNOTATIONS.iter().any(|it| key.starts_with(it))
                || key.ends_with("-resourceId");
            key != Intent::ANNOTATION && is_kept
        });
        let provider_id = spec.provider_id.unwrap_or_default();
        let pinned = parse_provider_id(&provider_id)
            .map(|(place, _)| place)
            .or_else(|| intent.as_ref()?.place.clone());

        let stated = spec.provider_spec.value;
        let pinned_cluster = intent.as_ref().filter(|it| it.attempt > 0);
        let cluster = cluster_of(pinned_cluster.map(|it| &**it), &metadata.labels);
        let is_new = provider_id.is_empty() && meta.deleted.is_none() && pinned_cluster.is_none();
        let is_open = is_new && takes_defaults(&status, &metadata.owner_references);
        let (claimed, cluster) = (pinned.map(|it| it.cloud), cluster.map_or("", Text::as_str));
        let read =
            (stated.as_ref()).map(|it| spec_cache::read(it.get(), claimed, cluster, is_open));
        let read = read.transpose()?.unwrap_or_default();
        let common = Common {
            labels: Shared::new(metadata.labels),
            annotations: Shared::new(metadata.annotations),
            finalizers: metadata.finalizers,
            owners: metadata.owner_references,
            has_provider_spec: stated.is_some(),
            cloudless: read.is_cloudless,
            vm_fields: read.vm_fields,
            node_template: Shared::new(NodeTemplate {
                labels: spec.metadata.labels,
                annotations: spec.metadata.annotations,
                taints: spec.taints,
            }),
            hooks: spec.lifecycle_hooks,
            authoritative_api: spec.authoritative_api,
        };
        Ok(Self {
            meta,
            intent,
            provider_id,
            provider: read.spec,
            status,
            common: Shared::new(common),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Managed for Machine {
    const FINALIZER: &str = FINALIZER;

    fn finalizers(&self) -> &[Text] {
        &self.common.finalizers
    }

    fn intent(&self) -> Option<&Intent> {
        self.intent.as_deref()
    }
}

/// The cluster ID that a Machine's labels state.
pub fn cluster_in(labels: &Tags) -> Option<&Text> {
    let stated = [CLUSTER_LABEL, LEGACY_CLUSTER_LABEL].map(|key| labels.get(key));
    stated.into_iter().flatten().find(|it| !it.is_empty())
}

/// What was stored for a create outranks the labels.
fn cluster_of<'a>(pinned: Option<&'a Intent>, labels: &'a Tags) -> Option<&'a Text> {
    let stored = pinned.and_then(|intent| intent.cluster.as_ref());
    (stored.filter(|it| !it.is_empty())).or_else(|| cluster_in(labels))
}

pub fn is_control_plane(labels: &Tags) -> bool {
    let keys = [
        "machine.openshift.io/cluster-api-machine-role",
        "machine.openshift.io/cluster-api-machine-type",
    ];
    let mut stated = keys.into_iter().filter_map(|key| labels.get(key));
    stated.any(|it| matches!(it.as_str(), "master" | "control-plane"))
}

/// What the status and the owners say to [`Machine::takes_defaults`].
fn takes_defaults(status: &Status, owners: &[OwnerReference]) -> bool {
    // That set replaces, without end, a Machine that differs from a dry run of its template.
    let compares = |owner: &OwnerReference| owner.kind == "ControlPlaneMachineSet";
    status.phase.is_empty() && !status.shows_vm() && !owners.iter().any(compares)
}

impl Status {
    fn shows_vm(&self) -> bool {
        !self.addresses.is_empty() || !self.provider_status.instance_id.is_empty()
    }
}

impl NamesMachine for Node {
    const ANNOTATION: &str = "machine.openshift.io/machine";
}

impl Machine {
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            meta: &self.meta,
            labels: &self.labels,
        }
    }

    pub fn skips_drain(&self) -> bool {
        self.annotations.contains_key(SKIP_DRAIN_ANNOTATION)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn is_surge(&self) -> bool {
        self.annotations.contains_key(SURGE_ANNOTATION)
    }

    pub fn is_failed(&self) -> bool {
        self.status.phase == "Failed"
    }

    /// Whether it has had a VM.
    pub fn is_provisioned(&self) -> bool {
        !self.provider_id.is_empty() || self.status.shows_vm()
    }

    /// Only until a controller has begun on a VM for it, as defaults could then send a look-up
    /// elsewhere, or describe a VM that is not like that.
    pub fn takes_defaults(&self) -> bool {
        let is_new = self.provider_id.is_empty() && self.meta.deleted.is_none();
        is_new && self.pinned().is_none() && takes_defaults(&self.status, &self.owners)
    }

    /// The API that is in charge, where the cluster has that notion.
    pub fn authority(&self) -> Option<&Text> {
        [&self.status.authoritative_api, &self.authoritative_api]
            .into_iter()
            .find(|api| !api.is_empty())
    }

    /// The other API that is in charge, if one is.
    pub fn paused_for(&self) -> Option<&Text> {
        self.authority().filter(|api| *api != "MachineAPI")
    }

    pub fn is_paused(&self) -> bool {
        self.paused_for().is_some()
    }

    pub fn cluster(&self) -> Option<&Text> {
        cluster_of(self.pinned(), &self.labels)
    }

    /// Empty if it has none.
    pub fn cluster_id(&self) -> &str {
        self.cluster().map_or("", Text::as_str)
    }

    /// Where its VM is, and which. What is stored outranks the spec, which anyone may have edited.
    pub fn whereabouts(&self) -> (Option<Place>, Option<InstanceId>) {
        let pinned = self.pinned().and_then(|intent| intent.place.clone());
        let place = pinned.or_else(|| self.provider.as_ref()?.place.clone());
        if let Some((stored, id)) = parse_provider_id(&self.provider_id) {
            return (Some(stored.completed_by(place.as_ref())), Some(id));
        }
        let id = instance_in(&self.status.provider_status.instance_id);
        (place, (!id.is_empty()).then_some(id))
    }

    /// The intent, once a create may have gone out under it.
    fn pinned(&self) -> Option<&Intent> {
        self.intent.as_deref().filter(|intent| intent.attempt > 0)
    }
}
