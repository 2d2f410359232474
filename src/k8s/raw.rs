//! What a listing or a watch sends. An object is received as text and projected afterwards, so one
//! that makes no sense is skipped and does not end the stream.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tracing::warn;

use super::error::{KubeError, unreadable};
use crate::model::{Object, ObjectKey, Time};

pub enum Update<T> {
    /// A full listing begins at this time. Whatever is not put again before `Listed` has gone.
    Listing(Time),
    Listed,
    ListingFailed(String),
    Put(Arc<T>),
    /// It exists, and could not be read.
    Unreadable(ObjectKey),
    Removed(ObjectKey, Removal),
    /// Changes may be missed from now on.
    Stale,
    /// No longer so.
    Current,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Or unknown, as when a listing lacks the object.
    Orderly,
    /// It went with a finalizer and was never marked as deleted, which no user can ask for.
    Overtaken,
}

#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: Head,
    #[serde(borrow)]
    pub items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Event<'a> {
    pub r#type: EventType,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// The little that a watch must know of an object's metadata, or of a list's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    name: String,
    namespace: String,
    resource_version: String,
    finalizers: Vec<IgnoredAny>,
    deletion_timestamp: Option<IgnoredAny>,
    r#continue: String,
    pub remaining_item_count: Option<usize>,
}

impl Head {
    pub fn of(object: &RawValue) -> Result<Self, KubeError> {
        #[derive(Deserialize)]
        struct Parts {
            metadata: Head,
        }
        Ok(serde_json::from_str::<Parts>(object.get())?.metadata)
    }

    /// A list's token for its next page, if there is one.
    pub fn next(&self) -> Option<String> {
        Some(self.r#continue.clone()).filter(|token| !token.is_empty())
    }

    pub fn version(&self) -> Result<u64, KubeError> {
        self.resource_version.parse().map_err(unreadable)
    }

    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.as_str(), self.name.as_str())
    }

    /// The news of a removal carries the object as it was last stored.
    pub fn removed<T>(&self) -> Update<T> {
        let removal = match self.finalizers.is_empty() || self.deletion_timestamp.is_some() {
            true => Removal::Orderly,
            false => Removal::Overtaken,
        };
        Update::Removed(self.key(), removal)
    }
}

pub fn project<T: Object>(object: &RawValue) -> Result<Update<T>, KubeError> {
    match T::parse(object.get()) {
        Ok(object) => Ok(Update::Put(Arc::new(object))),
        Err(error) => {
            let (kind, key) = (T::RESOURCE.kind, Head::of(object)?.key());
            warn!("skipping {kind} {key}, which cannot be read: {error}");
            Ok(Update::Unreadable(key))
        }
    }
}
