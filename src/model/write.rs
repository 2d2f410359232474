//! What is written to the API server about an object: a patch, and Events.

use serde_json::{Value, json};

/// A merge patch, which the engine makes conditional on the version that the reconciler saw.
#[derive(Debug, PartialEq)]
pub struct Write {
    pub to_status: bool,
    pub patch: Value,
    /// Sent once the patch is stored.
    pub events: Vec<Event>,
}

impl Write {
    /// Makes the patch fail if the object is no longer at this version.
    pub fn require_version(&mut self, version: u64) {
        let patch = self.patch.as_object_mut();
        let metadata = patch.map(|patch| patch.entry("metadata").or_insert(json!({})));
        if let Some(metadata) = metadata.and_then(Value::as_object_mut) {
            metadata.insert("resourceVersion".into(), version.to_string().into());
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub source: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(source: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            warning: false,
            source,
            reason,
            message: message.into(),
        }
    }

    pub fn warning(source: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            warning: true,
            ..Self::normal(source, reason, message)
        }
    }
}
