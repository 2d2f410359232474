//! Keeps what the brake has granted in an object for each namespace, as the Machines that it was
//! granted for are soon gone. It is read when a Machine there first asks.
//!
//! A consent waits until it is stored. If the API server refuses that object outright, as under
//! an older role, the brake goes on from memory: a fleet must not be left unrepaired for that.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::gardener;
use crate::api::inspect::text;
use crate::k8s::{CONFIG_MAPS, Client, KubeError, Lane};
use crate::model::{Backoff, Object, ObjectKey, Resource, SecretObject, Time};

pub const NAME: &str = "drover-brake";
const FIELD: &str = "fleets";
pub const EMPTY: &str = "{}";

#[derive(Default)]
pub struct Ledger {
    /// What the object holds, once that is known.
    pub stored: Option<String>,
    is_busy: bool,
    retry_at: Time,
    pub refused: bool,
    pub failures: u32,
}

impl Ledger {
    /// Whether a read or a write may begin now, which it is then taken to do.
    pub fn begin(&mut self, now: Time) -> bool {
        self.retry_at <= now && !std::mem::replace(&mut self.is_busy, true)
    }

    pub fn failed(&mut self, error: &KubeError, gate_is_open: bool, retry: Backoff, now: Time) {
        self.failures = self.failures.saturating_add(1);
        (self.is_busy, self.retry_at) = (false, now + retry.after(self.failures));
        // A shut gate refuses writes too, and is no answer of the API server's.
        self.refused =
            matches!(error, KubeError::Refused(_)) && (self.stored.is_none() || gate_is_open);
    }
}

/// What the object holds after a read or a write.
pub enum Content {
    Current(String),
    /// Another process has written this, and the write was not made.
    Overtaken(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    ConfigMap,
    /// gardenlet's role has no ConfigMaps. Earlier releases kept one, which is read until there is
    /// a Secret.
    Secret,
}

impl Store {
    pub fn for_kind(machines: Resource) -> Self {
        match machines == gardener::machine::Machine::RESOURCE {
            true => Self::Secret,
            false => Self::ConfigMap,
        }
    }

    pub async fn read(self, cluster: &Client, key: &ObjectKey) -> Result<Content, KubeError> {
        let mut found = self.get(cluster, key).await?;
        if self == Self::Secret && found.is_none() && cluster.may("get", CONFIG_MAPS, key).await? {
            found = Self::ConfigMap.get(cluster, key).await?;
        }
        let text = found.map_or(EMPTY.to_owned(), |(text, _)| text);
        Ok(Content::Current(text))
    }

    /// Writes nothing unless the object still holds what was `expected`: OpenShift's jobs may run
    /// as two processes, which share the ledger.
    pub async fn write(
        self,
        cluster: &Client,
        key: &ObjectKey,
        expected: &str,
        text: String,
    ) -> Result<Content, KubeError> {
        let (resource, data) = self.layout();
        let object = |version: Option<String>| {
            json!({
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "metadata": {"name": key.name, "resourceVersion": version},
                data: {FIELD: text},
            })
        };
        let api = cluster.api(Lane::State, resource, &key.namespace);
        match self.get(cluster, key).await? {
            None => _ = api.create(&object(None)).await?,
            // As after a write whose reply was lost.
            Some((stored, _)) if stored == text => {}
            Some((stored, _)) if stored != expected => return Ok(Content::Overtaken(stored)),
            Some((_, version)) => _ = api.replace(&key.name, &object(Some(version))).await?,
        }
        Ok(Content::Current(text))
    }

    /// The kind, and its field that takes plain text.
    fn layout(self) -> (Resource, &'static str) {
        match self {
            Self::ConfigMap => (CONFIG_MAPS, "data"),
            Self::Secret => (SecretObject::RESOURCE, "stringData"),
        }
    }

    /// The ledger and the object's version, if there is such an object.
    async fn get(
        self,
        cluster: &Client,
        key: &ObjectKey,
    ) -> Result<Option<(String, String)>, KubeError> {
        let api = cluster.api(Lane::State, self.layout().0, &key.namespace);
        let object: Value = match api.get(&key.name).await {
            Err(KubeError::NotFound(_)) => return Ok(None),
            body => serde_json::from_str(&body?)?,
        };
        let stored = match text(&object, &format!("/data/{FIELD}")) {
            "" => EMPTY.to_owned(),
            plain if self == Self::ConfigMap => plain.to_owned(),
            encoded => {
                String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into()
            }
        };
        Ok(Some((
            stored,
            text(&object, "/metadata/resourceVersion").to_owned(),
        )))
    }
}
