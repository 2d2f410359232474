//! One version of an object, and its JSON.

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use serde::{Deserialize, Serializer};
use serde_json::Value;

use super::json::{at, set, text};
use super::kinds::Kind;
use crate::model::Tags;

/// It has its value, its JSON or both, and makes the other when that is first read.
pub struct Stored {
    pub key: Arc<str>,
    pub version: u64,
    /// Its `apiVersion` is the one that it was created with.
    value: OnceLock<Arc<Value>>,
    /// With the length of its head.
    json: OnceLock<(Bytes, usize)>,
    labels: OnceLock<Tags>,
}

impl Stored {
    /// Version 0 is that of an object that was never stored.
    pub fn new(key: Arc<str>, version: u64, mut value: Value) -> Arc<Self> {
        if version != 0 {
            set(&mut value, "metadata.resourceVersion", version.to_string());
        }
        Arc::new(Self {
            key,
            version,
            value: Arc::new(value).into(),
            json: OnceLock::new(),
            labels: OnceLock::new(),
        })
    }

    /// One with only its JSON, which takes about a tenth of the memory.
    pub fn packed(key: Arc<str>, version: u64, kind: &Kind, json: Bytes) -> Arc<Self> {
        Arc::new(Self {
            key,
            version,
            value: OnceLock::new(),
            json: (json, kind.head.len()).into(),
            labels: OnceLock::new(),
        })
    }

    /// The same object, whose value can be read while this one stays packed.
    pub fn readable(self: &Arc<Self>) -> Arc<Self> {
        if self.value.get().is_some() {
            return self.clone();
        }
        Arc::new(Self {
            key: self.key.clone(),
            version: self.version,
            value: OnceLock::new(),
            json: self.json.clone(),
            labels: OnceLock::new(),
        })
    }

    pub fn value(&self) -> &Arc<Value> {
        let parse = || serde_json::from_slice(&self.json.get()?.0).ok();
        self.value.get_or_init(|| parse().unwrap_or_default())
    }

    /// As the news of its removal shows it.
    pub fn deleted_at(&self, version: u64) -> Arc<Self> {
        Self::new(self.key.clone(), version, self.to_value())
    }

    pub fn to_value(&self) -> Value {
        Value::clone(self.value())
    }

    /// The versions of a kind differ in name only, as with the conversion strategy `None`.
    pub fn value_as(&self, kind: &Kind) -> Arc<Value> {
        let mut value = self.value().clone();
        if text(&value, "apiVersion") != kind.api_version {
            set(Arc::make_mut(&mut value), "apiVersion", &*kind.api_version);
        }
        value
    }

    pub fn json(&self, kind: &Kind) -> Bytes {
        match self.serialized(kind) {
            (json, _) if json.starts_with(kind.head.as_bytes()) => json.clone(),
            _ => [kind.head.as_bytes(), self.tail(kind)].concat().into(),
        }
    }

    /// The JSON that follows `apiVersion` and `kind`.
    pub fn tail(&self, kind: &Kind) -> &[u8] {
        let (json, head) = self.serialized(kind);
        json.get(*head..).unwrap_or_default()
    }

    fn serialized(&self, kind: &Kind) -> &(Bytes, usize) {
        self.json.get_or_init(|| {
            let mut json = Vec::with_capacity(1024);
            json.extend_from_slice(kind.head.as_bytes());
            json.pop();
            let fields = self.value().as_object().into_iter().flatten();
            let rest = fields.filter(|(key, _)| *key != "apiVersion" && *key != "kind");
            // Writing a `Value` to memory cannot fail.
            let _ = serde_json::Serializer::new(&mut json).collect_map(rest);
            // The head's comma takes the place of the map's brace.
            if let Some(brace) = json.get_mut(kind.head.len() - 1) {
                *brace = b',';
            }
            (json.into(), kind.head.len())
        })
    }

    pub fn labels(self: &Arc<Self>) -> &Tags {
        let read = || Tags::deserialize(at(self.readable().value(), "metadata.labels")).ok();
        self.labels.get_or_init(|| read().unwrap_or_default())
    }

    pub fn is_deleting(&self) -> bool {
        !at(self.value(), "metadata.deletionTimestamp").is_null()
    }
}
