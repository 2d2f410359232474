//! Watches. An object is received as text and projected afterwards, so one that makes no sense is
//! skipped and does not end the stream.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{Api, ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::{WatchStreamExt, watcher};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tracing::warn;

use super::Cluster;
use super::connect::root_cause;
use crate::api::Object;
use crate::model::{ObjectKey, Text};

pub enum Update<T> {
    /// A full listing follows. Whatever is not put again before `Listed` has gone.
    Listing,
    Listed,
    Put(Arc<T>),
    /// It exists, and could not be read.
    Unreadable(ObjectKey),
    Removed(ObjectKey, Removal),
    Failing(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Or unknown, as when a listing lacks the object.
    Orderly,
    /// It went with a finalizer and was never marked as deleted, which no user can ask for.
    Overtaken,
}

/// Runs until `updates` is dropped, and waits while it is full.
pub async fn watch<T: Object>(
    cluster: Cluster,
    namespace: Option<Text>,
    updates: mpsc::Sender<Update<T>>,
) {
    let resource = T::RESOURCE;
    let (group, version) = resource
        .api_version
        .rsplit_once('/')
        .unwrap_or(("", resource.api_version));
    let kind = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: resource.api_version.into(),
        kind: resource.kind.into(),
        plural: resource.plural.into(),
    };
    let api: Api<Raw> = match &namespace {
        Some(namespace) => Api::namespaced_with(cluster.client, namespace, &kind),
        None => Api::all_with(cluster.client, &kind),
    };
    let mut events = watcher(api, watcher::Config::default())
        .default_backoff()
        .boxed();
    let mut failing = None;
    while let Some(event) = events.next().await {
        if !matches!(event, Err(_) | Ok(watcher::Event::Init)) {
            failing = None;
        }
        let update = match event {
            Ok(watcher::Event::Init) => Update::Listing,
            Ok(watcher::Event::InitDone) => Update::Listed,
            Ok(watcher::Event::Delete(raw)) => Update::Removed(raw.key(), raw.removal()),
            Ok(watcher::Event::Apply(raw) | watcher::Event::InitApply(raw)) => raw.project(),
            // An expired watch is routine, and a listing follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if T::OPTIONAL && status.code == 404 =>
            {
                Update::Listed
            }
            Err(error) => {
                let cause = root_cause(&error);
                if failing.replace(cause.clone()).as_ref() != Some(&cause) {
                    warn!(
                        "cannot watch {}, and will keep trying: {cause}",
                        resource.plural
                    );
                }
                Update::Failing(cause)
            }
        };
        if updates.send(update).await.is_err() {
            return;
        }
    }
}

/// An object's text, and the little that the watcher must know of it.
#[derive(Clone)]
struct Raw {
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl Raw {
    fn key(&self) -> ObjectKey {
        ObjectKey::new(
            self.meta.namespace.as_deref().unwrap_or_default(),
            self.meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// The news of a removal carries the object as it was last stored.
    fn removal(&self) -> Removal {
        #[derive(Deserialize)]
        struct Head {
            metadata: Marks,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Marks {
            #[serde(default)]
            finalizers: Vec<IgnoredAny>,
            deletion_timestamp: Option<IgnoredAny>,
        }
        match serde_json::from_str(self.json.get()) {
            Ok(Head { metadata })
                if !metadata.finalizers.is_empty() && metadata.deletion_timestamp.is_none() =>
            {
                Removal::Overtaken
            }
            _ => Removal::Orderly,
        }
    }

    fn project<T: Object>(&self) -> Update<T> {
        match T::parse(self.json.get()) {
            Ok(object) => Update::Put(Arc::new(object)),
            Err(error) => {
                warn!(
                    "skipping {} {}, which cannot be read: {error}",
                    T::RESOURCE.kind,
                    self.key()
                );
                Update::Unreadable(self.key())
            }
        }
    }
}

/// It may be a Secret.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        let Names {
            name,
            namespace,
            resource_version,
        } = head.metadata;
        Ok(Self {
            meta: ObjectMeta {
                name,
                namespace,
                resource_version,
                ..ObjectMeta::default()
            },
            json,
        })
    }
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
