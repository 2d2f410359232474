//! Nodes and Pods, as the API server sends them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Fingerprints, Node, NodeChange, NodeCondition, Pod, Taint, internal_ips};
use crate::model::{Address, Meta, Object, Parts, Resource, Text};

const CONTROL_PLANE_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Text,
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    addresses: Vec<Address>,
    conditions: Vec<NodeCondition>,
    volumes_attached: Vec<IgnoredAny>,
    volumes_in_use: Vec<IgnoredAny>,
}

impl Object for Node {
    const RESOURCE: Resource = Resource {
        api_version: "v1",
        kind: "Node",
        plural: "nodes",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<NodeSpec, NodeStatus> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            provider_id: spec.provider_id,
            internal_ips: internal_ips(&status.addresses),
            machine: metadata.annotations.get(NodeChange::MACHINE).cloned(),
            labels: Fingerprints::of(&metadata.labels),
            annotations: Fingerprints::of(&metadata.annotations),
            taints: spec.taints,
            conditions: status.conditions.into(),
            cordoned: spec.unschedulable,
            control_plane: CONTROL_PLANE_LABELS
                .iter()
                .any(|label| metadata.labels.contains_key(*label)),
            has_volumes: !status.volumes_attached.is_empty() || !status.volumes_in_use.is_empty(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// The UID keeps the patch off a later Node of the same name. A merge patch replaces a list whole,
/// so the version protects a taint that someone added since we read the Node.
pub fn node_patch(node: &Node, change: &NodeChange) -> Value {
    let (uid, labels, annotations) = (&node.meta.uid, &change.labels, &change.annotations);
    match &change.taints {
        None => json!({"metadata": {"uid": uid, "labels": labels, "annotations": annotations}}),
        Some(taints) => json!({
            "metadata": {"resourceVersion": node.meta.version.to_string(), "labels": labels, "annotations": annotations},
            "spec": {"taints": taints},
        }),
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
    const RESOURCE: Resource = Resource {
        api_version: "v1",
        kind: "Pod",
        plural: "pods",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<PodSpec, PodStatus> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let meta = metadata.meta();
        let controller = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller);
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
