//! Keeps what the brake has granted in an object for each namespace, as the Machines that it was
//! granted for are soon gone. It is read when a Machine there first asks.
//!
//! A consent waits until it is stored. If the API server refuses that object outright, as under
//! an older role, the brake goes on from memory: a fleet must not be left unrepaired for that.

use serde_json::{Value, json};

use crate::api::gardener;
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    ConfigMap,
    /// gardenlet's role has no ConfigMaps. Earlier releases kept one, and their roles allow no
    /// Secret to be made, so a ConfigMap stands in wherever there is no Secret.
    Secret,
}

impl Store {
    pub fn for_kind(machines: Resource) -> Self {
        match machines == gardener::machine::Machine::RESOURCE {
            true => Self::Secret,
            false => Self::ConfigMap,
        }
    }

    pub async fn read(self, cluster: &Client, key: &ObjectKey) -> Result<String, KubeError> {
        if self == Self::Secret {
            if cluster.may("update", SecretObject::RESOURCE, key).await?
                && let Some(found) = cluster.get_opt::<SecretObject>(Lane::State, key).await?
            {
                let stored = found.secret.data.get(FIELD);
                let stored = stored.map_or(EMPTY.as_bytes(), |it| it.expose());
                return Ok(String::from_utf8_lossy(stored).into());
            }
            if !cluster.may("get", CONFIG_MAPS, key).await? {
                return Ok(EMPTY.to_owned());
            }
        }
        let maps = cluster.api(Lane::State, CONFIG_MAPS, &key.namespace);
        let map = match maps.get(&key.name).await {
            Err(KubeError::NotFound(_)) => Value::Null,
            body => serde_json::from_str(&body?).unwrap_or_default(),
        };
        let stored = map.get("data").and_then(|data| data.get(FIELD)?.as_str());
        Ok(stored.unwrap_or(EMPTY).to_owned())
    }

    pub async fn write(
        self,
        cluster: &Client,
        key: &ObjectKey,
        text: String,
    ) -> Result<String, KubeError> {
        let secrets = SecretObject::RESOURCE;
        let (resource, data) = match self {
            Self::Secret if cluster.may("update", secrets, key).await? => (secrets, "stringData"),
            _ => (CONFIG_MAPS, "data"),
        };
        let object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": key.name},
            data: {FIELD: text},
        });
        let api = cluster.api(Lane::State, resource, &key.namespace);
        match api.replace(&key.name, &object).await {
            Err(KubeError::NotFound(_)) => api.create(&object).await?,
            replaced => replaced?,
        };
        Ok(text)
    }
}
