//! Nodes and Pods, as the API server sends them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Fingerprints, NamesMachine, Node, NodeCondition, Pod, Taint, internal_ips};
use crate::model::{Address, Meta, Metadata, Object, Parts, Resource, Text};

/// Labels.
const CONTROL_PLANE: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Text,
    taints: Vec<Taint>,
    unschedulable: bool,
}

/// Each projection says how much it needs of the conditions and the capacity.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus<Condition: Default, Capacity: Default> {
    addresses: Vec<Address>,
    pub conditions: Vec<Condition>,
    pub capacity: Capacity,
    volumes_attached: Vec<IgnoredAny>,
    volumes_in_use: Vec<IgnoredAny>,
}

impl Node {
    /// With what every projection of a Node reads alike.
    pub fn from_parts(
        metadata: &Metadata,
        spec: NodeSpec,
        status: &NodeStatus<impl Default, impl Default>,
    ) -> Self {
        Self {
            meta: metadata.meta(),
            provider_id: spec.provider_id,
            internal_ips: internal_ips(&status.addresses),
            labels: Fingerprints::of(&metadata.labels),
            annotations: Fingerprints::of(&metadata.annotations),
            taints: spec.taints.into(),
            cordoned: spec.unschedulable,
            has_volumes: !status.volumes_attached.is_empty() || !status.volumes_in_use.is_empty(),
            ..Self::default()
        }
    }
}

impl Object for Node {
    const RESOURCE: Resource = Resource::new("v1", "Node", "nodes");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) =
            Parts::<NodeSpec, NodeStatus<NodeCondition, IgnoredAny>>::read(json)?;
        let (node, labels) = (Self::from_parts(&metadata, spec, &status), &metadata.labels);
        Ok(Self {
            machine: metadata
                .annotations
                .get(Self::ANNOTATION)
                .map(|it| it.as_str().into()),
            conditions: status.conditions.into(),
            control_plane: CONTROL_PLANE.iter().any(|it| labels.contains_key(*it)),
            ..node
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    termination_grace_period_seconds: i64,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Text,
}

impl Object for Pod {
    const RESOURCE: Resource = Resource::new("v1", "Pod", "pods");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<PodSpec, PodStatus>::read(json)?;
        let meta = metadata.meta();
        let controller = metadata.owner_references.iter().find(|it| it.controller);
        let workload = controller.map(|owner| &owner.uid).ok_or(&metadata.labels);
        let grace = u64::try_from(spec.termination_grace_period_seconds).unwrap_or_default();
        let is_claim = |it: &Volume| it.persistent_volume_claim.is_some() || it.ephemeral.is_some();
        Ok(Self {
            bound_to_node: controller.is_some_and(|owner| owner.kind == "DaemonSet")
                || metadata.annotations.contains_key(MIRROR_ANNOTATION),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            waived_grace: (metadata.deletion_grace_period_seconds == Some(0))
                .then(|| Duration::from_secs(grace)),
            workload: BuildHasherDefault::<DefaultHasher>::new()
                .hash_one((&meta.key.namespace, workload)),
            has_claims: spec.volumes.iter().any(is_claim),
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pods_workload_is_its_controller_or_else_its_labels() {
        let workload = |labels: Value, owner: Option<&str>| {
            let owners = Vec::from_iter(owner.map(|uid| json!({"uid": uid, "controller": true})));
            let pod = json!({"metadata": {"labels": labels, "ownerReferences": owners}});
            Pod::parse(&pod.to_string()).unwrap().workload
        };
        let (web, db) = (|| json!({"app": "web"}), || json!({"app": "db"}));
        assert_eq!(workload(web(), Some("1")), workload(db(), Some("1")));
        assert_ne!(workload(web(), Some("1")), workload(web(), Some("2")));
        assert_eq!(workload(web(), None), workload(web(), None));
        assert_ne!(workload(web(), None), workload(db(), None));
    }
}
