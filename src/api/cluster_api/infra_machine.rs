//! The GCPMachine object.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::CLUSTER_LABEL;
use super::{Infra, Provider, Template};
use crate::api::decode::from_json;
use crate::fleet::brake::is_released;
use crate::lifecycle::Intent;
use crate::model::VmSpec;
use crate::model::{Address, Meta, Object, OwnerReference, Parts, Resource, Shared, Tags, Text};

pub const FINALIZER: &str = Infra::FINALIZER;
const PAUSING_ANNOTATIONS: [&str; 2] = [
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

impl Object for InfraMachine {
    const RESOURCE: Resource = Infra::MACHINE;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<Value, Status> {
            metadata,
            spec,
            status,
        } = from_json(json)?;
        let (meta, annotations) = (metadata.meta(), &metadata.annotations);
        let is_machine = |owner: &&OwnerReference| {
            owner.kind == "Machine" && owner.api_version.starts_with("cluster.x-k8s.io/")
        };
        let owner = metadata.owner_references.iter().find(is_machine);
        let intent = annotations.get(Intent::ANNOTATION);
        let provider_id = spec.get("providerID").and_then(Value::as_str);
        Ok(Self {
            owner: owner.map(|owner| owner.name.clone()),
            cluster: metadata
                .labels
                .get(CLUSTER_LABEL)
                .cloned()
                .unwrap_or_default(),
            paused: PAUSING_ANNOTATIONS
                .iter()
                .any(|key| annotations.contains_key(*key)),
            released: is_released(annotations),
            intent: intent
                .and_then(|text| Intent::read(text, &meta.uid))
                .map(Box::new),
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

impl InfraMachine {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|each| each == FINALIZER)
    }

    /// Whether the cloud may take its VM back.
    pub fn is_spot(&self) -> bool {
        self.template.spec.is_spot()
    }

    /// Whether it has had a VM.
    pub fn is_provisioned(&self) -> bool {
        !self.provider_id.is_empty() || self.status.ready || !self.status.addresses.is_empty()
    }
}
