//! The infrastructure machine: a provider's object for one VM.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::CLUSTER_LABEL;
use super::{Infra, Provider, Template};
use crate::api::Managed;
use crate::api::decode::from_json;
use crate::fleet::brake::is_released;
use crate::lifecycle::Intent;
use crate::model::{
    Address, Meta, Object, OwnerReference, Parts, Resource, Shared, Tags, Text, Time, VmSpec,
};

/// The time follows, as the status has no other place for it.
const VANISHED: &str =
    "The instance no longer exists and is not rebuilt; replace the Machine. Missing since ";
/// Annotations.
const PAUSING: [&str; 2] = [
    "cluster.x-k8s.io/paused",
    "clusterctl.cluster.x-k8s.io/delete-for-move",
];

pub struct InfraMachine {
    pub meta: Meta,
    pub labels: Shared<Tags>,
    pub finalizers: Shared<Vec<Text>>,
    /// The name of the Machine that owns it.
    pub owner: Option<Text>,
    /// By its own label, which serves only to group it for the brake.
    pub cluster: Text,
    pub paused: bool,
    /// Someone has let it past the brake.
    pub released: bool,
    pub intent: Option<Box<Intent>>,
    pub provider_id: Text,
    pub template: Shared<Template<<Infra as Provider>::Spec>>,
    pub status: Status,
    /// When drover reported its VM as gone.
    pub vanished: Option<Time>,
}

/// Serialised, it is a merge patch: an absent field is null, which removes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub ready: bool,
    pub addresses: Box<[Address]>,
    pub instance_state: Option<Text>,
    pub failure_reason: Option<Text>,
    pub failure_message: Option<Text>,
}

impl Status {
    /// With this reason and message, or with none.
    pub fn failed(mut self, failure: Option<(&str, &str)>) -> Self {
        self.failure_reason = failure.map(|(reason, _)| reason.into());
        self.failure_message = failure.map(|(_, message)| message.into());
        self
    }

    pub fn vanished(mut self, now: Time) -> Self {
        self.instance_state = None;
        self.failed(Some(("UpdateError", &format!("{VANISHED}{now}"))))
    }

    fn vanished_at(&self) -> Option<Time> {
        let time = self.failure_message.as_ref()?.strip_prefix(VANISHED)?;
        time.parse::<jiff::Timestamp>().ok().map(Time::from)
    }
}

impl Object for InfraMachine {
    const RESOURCE: Resource = Infra::MACHINE;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let parts: Parts<Value, Status> = from_json(json)?;
        let (metadata, spec, status) = parts.split();
        let (meta, annotations) = (metadata.meta(), &metadata.annotations);
        let is_machine = |owner: &&OwnerReference| {
            owner.kind == "Machine" && owner.api_version.starts_with("cluster.x-k8s.io/")
        };
        let owner = metadata.owner_references.iter().find(is_machine);
        let cluster = metadata.labels.get(CLUSTER_LABEL);
        let provider_id = spec.get("providerID").and_then(Value::as_str);
        Ok(Self {
            owner: owner.map(|owner| owner.name.clone()),
            cluster: cluster.cloned().unwrap_or_default(),
            paused: PAUSING.iter().any(|key| annotations.contains_key(*key)),
            released: is_released(annotations),
            intent: Intent::stored(annotations, &meta.uid),
            vanished: status.vanished_at(),
            provider_id: provider_id.unwrap_or_default().trim().into(),
            template: Shared::new(Infra::parse(&spec)),
            finalizers: Shared::new(metadata.finalizers),
            labels: Shared::new(metadata.labels),
            meta,
            status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Managed for InfraMachine {
    const FINALIZER: &str = Infra::FINALIZER;

    fn finalizers(&self) -> &[Text] {
        &self.finalizers
    }

    fn intent(&self) -> Option<&Intent> {
        self.intent.as_deref()
    }
}

impl InfraMachine {
    /// Whether the cloud may take its VM back.
    pub fn is_spot(&self) -> bool {
        self.template.spec.is_spot()
    }

    /// Whether it has had a VM.
    pub fn is_provisioned(&self) -> bool {
        !self.provider_id.is_empty() || self.status.ready || !self.status.addresses.is_empty()
    }
}
