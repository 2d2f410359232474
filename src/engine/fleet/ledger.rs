//! Keeps what the brake has granted in a ConfigMap for each namespace, as the Machines that it was
//! granted for are soon gone. It is read when a Machine there first asks.
//!
//! A consent waits until it is stored. If the API server refuses the ConfigMap outright, as under
//! an older role, the brake goes on from memory: a fleet must not be left unrepaired for that.

use serde_json::{Value, json};

use crate::k8s::{CONFIG_MAPS, KubeApi, KubeError};
use crate::model::{Backoff, Time};

pub const NAME: &str = "drover-brake";
pub const EMPTY: &str = "{}";

#[derive(Default)]
pub struct Ledger {
    /// What the ConfigMap holds, once that is known.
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

pub async fn read(maps: KubeApi) -> Result<String, KubeError> {
    let map = match maps.get(NAME).await {
        Err(KubeError::NotFound(_)) => Value::Null,
        body => serde_json::from_str(&body?).unwrap_or_default(),
    };
    let stored = map.pointer("/data/fleets").and_then(Value::as_str);
    Ok(stored.unwrap_or(EMPTY).to_owned())
}

pub async fn write(maps: KubeApi, text: String) -> Result<String, KubeError> {
    let map = json!({
        "apiVersion": CONFIG_MAPS.api_version,
        "kind": CONFIG_MAPS.kind,
        "metadata": {"name": NAME},
        "data": {"fleets": text},
    });
    match maps.replace(NAME, &map).await {
        Err(KubeError::NotFound(_)) => maps.create(&map).await?,
        replaced => replaced?,
    };
    Ok(text)
}
