//! A request as the methods read it, and the paths and refusals that they share.

use std::sync::Arc;

use serde_json::Value;

use crate::sim::simulator::{Permissions, Refusal};

/// A string is a body that has been written already.
pub type Answer = Result<Value, Refusal>;

#[derive(Default)]
pub struct ApiCall {
    pub action: &'static str,
    pub project: String,
    /// Empty for a regional or global call.
    pub zone: String,
    pub region: String,
    /// Such as `projects/p/zones/z`.
    pub place: String,
    /// The collection or resource, without any verb after it.
    pub resource: String,
    pub bearer: String,
    pub permissions: Permissions,
    pub metadata_flavor: bool,
    /// The query or form, with `path` and `body`.
    pub parameters: Arc<Value>,
}

impl ApiCall {
    pub fn parameter(&self, name: &str) -> &str {
        let value = self.parameters.get(name);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    pub fn body(&self) -> &Value {
        self.parameters.get("body").unwrap_or(&Value::Null)
    }
}

pub fn is_read(action: &str) -> bool {
    let verb = action.rsplit('.').next().unwrap_or_default();
    ["get", "list", "wait"].iter().any(|v| verb.starts_with(v))
}

pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or("", |(region, _)| region)
}

pub fn last(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Links in replies name Google's host, wherever the call went.
pub fn link(path: &str) -> String {
    format!("https://www.googleapis.com/compute/v1/{path}")
}

pub fn unlink(link: &str) -> &str {
    link.split_once("/compute/v1/")
        .map_or(link, |(_, path)| path)
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    let items = value.pointer(pointer).and_then(Value::as_array);
    items.map_or(&[], Vec::as_slice)
}

pub fn not_found(path: &str) -> Refusal {
    Refusal::new(
        404,
        "notFound",
        format!("The resource '{path}' was not found"),
    )
}

pub fn already_exists(path: &str) -> Refusal {
    Refusal::new(
        409,
        "alreadyExists",
        format!("The resource '{path}' already exists"),
    )
}

pub fn invalid(field: &str, value: &str) -> Refusal {
    Refusal::new(
        400,
        "invalid",
        format!("Invalid value for field '{field}': '{value}'."),
    )
}

pub fn stale_fingerprint() -> Refusal {
    Refusal::new(
        412,
        "conditionNotMet",
        "The fingerprint is not the current one.",
    )
}

pub fn fingerprint(of: &impl std::hash::Hash) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!(
        "{:016x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(of)
    )
}
