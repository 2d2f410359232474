//! How objects are read. Each is cut down on receipt to the few fields that drover uses.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Meta, ObjectKey, Tags, Text, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    /// `group/version`, or `v1`.
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            kind,
            plural,
        }
    }
}

/// A projection of one kind of object.
pub trait Object: Send + Sync + Sized + 'static {
    const RESOURCE: Resource;
    /// Whether a cluster that does not serve this kind simply has none.
    const OPTIONAL: bool = false;
    /// Whether it lives with the Nodes, which may be in another cluster than the Machines.
    const IN_TARGET: bool = false;
    /// Whether each one that is needed is watched by itself, as its namespace may be full of others.
    const BY_NAME: bool = false;

    fn parse(json: &str) -> serde_json::Result<Self>;

    fn meta(&self) -> &Meta;

    /// Whether the Machines that refer to it need to hear of this change.
    fn is_news(&self, _old: &Self) -> bool {
        true
    }
}

/// The parts of an object, for a projection to take what it needs from.
#[derive(Deserialize)]
#[serde(bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
pub struct Parts<Spec, Status> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Parts<Spec, Status> {
    pub fn read(json: &str) -> serde_json::Result<(Metadata, Spec, Status)> {
        serde_json::from_str(json).map(Self::split)
    }

    pub fn split(self) -> (Metadata, Spec, Status) {
        (self.metadata, self.spec, self.status)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: Text,
    namespace: Text,
    uid: Text,
    resource_version: String,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub generation: i64,
    pub labels: Tags,
    pub annotations: Tags,
    pub finalizers: Vec<Text>,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Metadata {
    pub fn meta(&self) -> Meta {
        Meta {
            key: ObjectKey::new(self.namespace.clone(), self.name.clone()),
            uid: self.uid.clone(),
            version: self.resource_version.parse().unwrap_or_default(),
            created: self.creation_timestamp.unwrap_or_default(),
            deleted: self.deletion_timestamp,
        }
    }
}

/// An object that is looked up in memory.
pub enum Related<T> {
    Loading,
    /// The watch on this kind is failing, for this reason.
    Unreadable(String),
    Missing,
    Found(Arc<T>),
}
