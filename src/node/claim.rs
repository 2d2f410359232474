//! What a Machine wants of its Node. Labels, annotations and taints are added and never removed, so
//! nobody else's are disturbed.

use serde_json::{Value, json};

use super::{Fingerprints, NamesMachine, Node, NodeCondition, NodeRef, Taint};
use crate::model::{Few, ObjectKey, Shared, Tags, Text, Time};

/// A Machine's standing request for its Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub machine: ObjectKey,
    pub held: Option<NodeRef>,
    /// How to find a Node when none is held, or the held one has gone.
    pub clues: Option<NodeHints>,
    pub wish: NodeIntent,
}

impl Claim {
    pub(super) fn is_lingering(&self) -> bool {
        matches!(self.wish, NodeIntent::RemoveLate(_))
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.machine.name == name
    }
}

/// What is to become of the Node.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeIntent {
    Nothing,
    Apply(Shared<NodeTemplate>),
    /// The cloud has given notice that it takes the VM back.
    MarkTerminating,
    Remove,
    /// The Machine went at this time, before a Node of its VM showed.
    RemoveLate(Time),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeHints {
    pub provider_id: Text,
    pub internal_ips: Few<Text>,
    /// A Node older than this was registered by an earlier VM.
    pub vm_created: Time,
    pub machine_created: Time,
    /// The cloud has shown that the VM is this Machine's. A copied manifest has a providerID too.
    pub verified: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTemplate {
    pub labels: Tags,
    pub annotations: Tags,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct NodeChange {
    pub labels: Tags,
    pub annotations: Tags,
    /// The whole new list, so it holds only for the version of the Node that it was made from.
    pub taints: Option<Vec<Taint>>,
}

impl NodeChange {
    /// What `node` lacks, if anything.
    pub fn needed(node: &Node, claim: &Claim) -> Option<Self> {
        let NodeIntent::Apply(template) = &claim.wish else {
            return None;
        };
        let mut annotations = template.annotations.clone();
        annotations.insert(Node::ANNOTATION.into(), claim.machine.to_string().into());
        let mut taints = node.taints.to_vec();
        for wanted in &template.taints {
            if !taints.iter().any(|taint| taint.is_like(wanted)) {
                taints.push(wanted.clone());
            }
        }
        let change = Self {
            labels: lacking(&template.labels, &node.labels),
            annotations: lacking(&annotations, &node.annotations),
            taints: (taints.len() > node.taints.len()).then_some(taints),
        };
        (change != Self::default()).then_some(change)
    }
}

fn lacking(wanted: &Tags, present: &Fingerprints) -> Tags {
    let mut absent = wanted.clone();
    absent.retain(|key, value| !present.has(key, value));
    absent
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

const TERMINATING: &str = "Terminating";

impl NodeCondition {
    pub fn is_termination_notice(&self) -> bool {
        self.kind == TERMINATING && self.status == "True"
    }
}

impl Node {
    pub fn is_terminating(&self) -> bool {
        self.conditions
            .iter()
            .any(NodeCondition::is_termination_notice)
    }

    /// A strategic merge patch of the status, which leaves the kubelet's conditions alone.
    pub fn terminating_patch(&self, has_notice: bool, now: Time) -> Value {
        let (status, reason, message) = match has_notice {
            true => (
                "True",
                "TerminationRequested",
                "The cloud has given notice that it takes this VM back",
            ),
            false => (
                "False",
                "TerminationOver",
                "The VM runs again, and has no notice",
            ),
        };
        let condition = json!({
            "type": TERMINATING,
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        });
        json!({"metadata": {"uid": self.meta.uid}, "status": {"conditions": [condition]}})
    }
}
