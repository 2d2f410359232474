//! A Node, as much of it as drover needs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Address, AddressKind, Few, Instance, Meta, ObjectKey, Text, Time};

/// A Node's creation time is cut to whole seconds, and a VM's need not be.
pub(super) const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Text,
    pub internal_ips: Few<Text>,
    /// The Machine that the Node says it belongs to.
    pub machine: Option<ObjectKey>,
    pub labels: Fingerprints,
    pub annotations: Fingerprints,
    pub taints: Box<[Taint]>,
    pub conditions: Box<[NodeCondition]>,
    pub cordoned: bool,
    pub control_plane: bool,
    /// Some are attached or mounted.
    pub has_volumes: bool,
}

/// The API whose Nodes the node-sync actor links implements this for [`Node`].
pub trait NamesMachine {
    /// The annotation by which a Node names its Machine.
    const ANNOTATION: &str;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
    pub effect: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

impl Taint {
    /// Whether a Node can have only one of the two.
    pub fn is_like(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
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
        self.conditions.iter().find(|each| each.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.readiness() == Some("True")
    }

    /// `None` while it is not Ready.
    pub fn ready_since(&self) -> Option<Time> {
        let ready = self.condition("Ready").filter(|_| self.is_ready())?;
        Some(ready.since.unwrap_or(self.meta.created))
    }

    /// Whether the kubelet has stopped reporting, and so will finish no pod and detach no volume.
    pub fn is_unreachable(&self) -> bool {
        self.readiness() == Some("Unknown")
    }

    fn readiness(&self) -> Option<&str> {
        Some(&self.condition("Ready")?.status)
    }

    /// Whether a VM that was created at this time can have registered it.
    pub(super) fn is_newer_than(&self, vm_created: Time) -> bool {
        self.meta.created + ROUNDING > vm_created
    }

    /// Whether this VM may be running it. A Node that is older than the VM is an earlier one's,
    /// unless it is Ready and names this VM: a kubelet takes over the Node of its name.
    pub fn is_on(&self, instance: &Instance) -> bool {
        let is_newer = self.is_newer_than(instance.created);
        if self.provider_id.is_empty() {
            let addresses = internal_ips(&instance.addresses);
            return is_newer && self.internal_ips.iter().any(|ip| addresses.contains(ip));
        }
        // An ID that is only a name recurs in other projects and zones, and over time.
        let has = |path: String| {
            self.provider_id
                .to_lowercase()
                .contains(&path.to_lowercase())
        };
        let is_here = || match instance.region.as_str() {
            "" => has(format!("/{}/{}/", instance.project, instance.zone)),
            region => has(format!("/{}/", instance.project)) || has(format!("/{region}/")),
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

/// The last part of a providerID, which all of its spellings share.
pub fn instance_in(provider_id: &str) -> Text {
    // At the end of a path, a dot is part of a VM's name. Elsewhere it follows the region.
    let has_path = provider_id.matches('/').count() > 3;
    let last = provider_id
        .rsplit(|it| it == '/' || (it == '.' && !has_path))
        .next();
    last.unwrap_or_default().into()
}

/// In one spelling, as an IPv6 address has many.
pub fn internal_ips(addresses: &[Address]) -> Few<Text> {
    let is_internal = |each: &&Address| each.kind == AddressKind::InternalIp;
    let internal = addresses.iter().filter(is_internal);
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

impl LinkedNode {
    pub fn reference(&self) -> NodeRef {
        let (name, uid) = (self.name.clone(), self.uid.clone());
        NodeRef { name, uid }
    }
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
        let fingerprint = |(key, value): (&Text, &Text)| fingerprint(key, value);
        Self(entries.into_iter().map(fingerprint).collect())
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.0.contains(&fingerprint(key, value))
    }
}

fn fingerprint(key: &str, value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((key, value))
}
