//! A Node, as much of it as drover needs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::{Taint, instance_in};
use crate::model::{Address, AddressKind, Instance, Meta, Text, Time};

/// A Node's creation time is cut to whole seconds, and a VM's need not be.
pub(super) const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Text,
    pub internal_ips: Box<[Text]>,
    /// The Machine that the Node says it belongs to, as `namespace/name`.
    pub machine: Option<Text>,
    pub labels: Fingerprints,
    pub annotations: Fingerprints,
    pub taints: Vec<Taint>,
    pub conditions: Box<[NodeCondition]>,
    pub cordoned: bool,
    pub control_plane: bool,
    /// Some are attached or mounted.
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

    /// Whether this VM may be running it. A Node that is older than the VM is an earlier one's,
    /// unless it is Ready and names this VM: a kubelet takes over the Node of its name.
    pub fn is_on(&self, instance: &Instance) -> bool {
        let is_newer = self.meta.created + ROUNDING > instance.created;
        if self.provider_id.is_empty() {
            let addresses = internal_ips(&instance.addresses);
            return is_newer && self.internal_ips.iter().any(|ip| addresses.contains(ip));
        }
        // An ID that is only a name recurs in other projects and zones, and over time.
        let is_here = || {
            self.provider_id
                .contains(&format!("/{}/{}/", instance.project, instance.zone))
        };
        self.provider_id.ends_with(&*instance.id)
            && instance_in(&self.provider_id) == instance.id
            && (instance.id != instance.name || (is_here() && (is_newer || self.is_ready())))
    }

    pub fn linked(&self) -> LinkedNode {
        LinkedNode {
            name: self.meta.key.name.clone(),
            uid: self.meta.uid.clone(),
            ready: self.is_ready(),
            cordoned: self.cordoned,
            deleting: self.meta.deleted.is_some(),
        }
    }
}

/// In one spelling, as an IPv6 address has many.
pub fn internal_ips(addresses: &[Address]) -> Box<[Text]> {
    let internal = addresses
        .iter()
        .filter(|each| each.kind == AddressKind::InternalIp);
    let ips = internal.filter_map(|each| each.address.parse::<IpAddr>().ok());
    ips.map(|ip| ip.to_string().into()).collect()
}

/// What a Machine is told of its Node. Heartbeats do not change it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkedNode {
    pub name: Text,
    pub uid: Text,
    pub ready: bool,
    pub cordoned: bool,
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
