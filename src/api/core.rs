//! Kubernetes' own objects: Nodes, Pods and Secrets.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Metadata, Object, Parts, Resource};
use crate::model::{Address, AddressKind, Meta, Secret, Sensitive, Shared, Text};
use crate::node::{Fingerprints, Node, NodeChange, NodeCondition, Pod, Taint};

const CONTROL_PLANE_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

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
            internal_ip: first_internal_ip(&status.addresses),
            machine: metadata.annotations.get(NodeChange::MACHINE).cloned(),
            labels: Fingerprints::of(&metadata.labels),
            annotations: Fingerprints::of(&metadata.annotations),
            taints: spec.taints,
            conditions: status.conditions.into(),
            cordoned: spec.unschedulable,
            control_plane: CONTROL_PLANE_LABELS
                .iter()
                .any(|label| metadata.labels.contains_key(*label)),
            has_volumes: !status.volumes_attached.is_empty(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub fn first_internal_ip(addresses: &[Address]) -> Option<Text> {
    let internal = addresses
        .iter()
        .find(|each| each.kind == AddressKind::InternalIp);
    internal.map(|each| each.address.clone())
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
#[serde(default)]
struct PodSpec {
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    /// An empty key or effect matches any.
    fn covers_cordon(&self) -> bool {
        matches!(self.key.as_str(), "" | CORDON_TAINT)
            && matches!(self.effect.as_str(), "" | "NoSchedule")
            && (self.operator == "Exists" || self.value.is_empty())
    }
}

impl Object for Pod {
    const RESOURCE: Resource = Resource {
        api_version: "v1",
        kind: "Pod",
        plural: "pods",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<PodSpec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        let of_daemon_set = metadata
            .owner_references
            .iter()
            .any(|owner| owner.controller && owner.kind == "DaemonSet");
        Ok(Self {
            meta: metadata.meta(),
            bound_to_node: of_daemon_set || metadata.annotations.contains_key(MIRROR_ANNOTATION),
            tolerates_cordon: spec.tolerations.iter().any(Toleration::covers_cordon),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct SecretObject {
    pub meta: Meta,
    pub finalizers: Vec<Text>,
    pub secret: Shared<Secret>,
}

impl Object for SecretObject {
    const RESOURCE: Resource = Resource {
        api_version: "v1",
        kind: "Secret",
        plural: "secrets",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            data: BTreeMap<Text, Option<ByteString>>,
        }
        let Wire { metadata, data } = serde_json::from_str(json)?;
        let meta = metadata.meta();
        let data = data
            .into_iter()
            .map(|(key, bytes)| (key, Sensitive::new(bytes.unwrap_or_default().0)));
        Ok(Self {
            secret: Shared::new(Secret {
                key: meta.key.clone(),
                data: data.collect(),
            }),
            finalizers: metadata.finalizers,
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
    fn a_toleration_covers_the_cordon_by_name_or_by_wildcard() {
        for (toleration, covers) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": CORDON_TAINT, "effect": "NoSchedule"}), true),
            (json!({"key": CORDON_TAINT, "value": "other"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
        ] {
            let pod = json!({"metadata": {"name": "p"}, "spec": {"tolerations": [toleration]}});
            let parsed = Pod::parse(&pod.to_string()).unwrap();
            assert_eq!(parsed.tolerates_cordon, covers, "{pod}");
        }
    }
}
