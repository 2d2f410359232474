//! A Node, as much of it as drover needs.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;

use super::Taint;
use crate::model::{Meta, Text, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Text,
    pub internal_ip: Option<Text>,
    /// The Machine that the Node says it belongs to, as `namespace/name`.
    pub machine: Option<Text>,
    pub labels: Fingerprints,
    pub annotations: Fingerprints,
    pub taints: Vec<Taint>,
    pub conditions: Box<[NodeCondition]>,
    pub cordoned: bool,
    pub control_plane: bool,
    pub has_volumes: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NodeCondition {
    #[serde(rename = "type", default)]
    pub kind: Text,
    #[serde(default)]
    pub status: Text,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<Time>,
}

impl Node {
    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status == "True")
    }

    /// Whether the kubelet has stopped reporting, and so will finish no pod and detach no volume.
    pub fn is_unreachable(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status == "Unknown")
    }

    pub fn linked(&self) -> LinkedNode {
        LinkedNode {
            name: self.meta.key.name.clone(),
            uid: self.meta.uid.clone(),
            ready: self.is_ready(),
            holds_volumes: self.has_volumes && !self.is_unreachable(),
            deleting: self.meta.deleted.is_some(),
        }
    }
}

/// What a Machine is told of its Node. Heartbeats do not change it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkedNode {
    pub name: Text,
    pub uid: Text,
    pub ready: bool,
    pub holds_volumes: bool,
    pub deleting: bool,
}

/// The Node that a Machine has recorded as its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeRef {
    pub name: Text,
    pub uid: Text,
}

/// A map that can only be asked whether it has an entry. Eight bytes stand for each of a Node's
/// labels and annotations, which would otherwise be most of drover's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fingerprints(Box<[u64]>);

impl Fingerprints {
    pub fn of<'a>(entries: impl IntoIterator<Item = (&'a Text, &'a Text)>) -> Self {
        Self(
            entries
                .into_iter()
                .map(|(key, value)| fingerprint(key, value))
                .collect(),
        )
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.0.contains(&fingerprint(key, value))
    }
}

fn fingerprint(key: &str, value: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}
