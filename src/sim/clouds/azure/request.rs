//! A request as the methods read it, and the replies and refusals that they share.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::id::{Id, Kind};
pub use crate::sim::objects::{part, text};
use crate::sim::simulator::{Permissions, Refusal};

pub type Answer = Result<Reply, Refusal>;

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn new(status: u16, body: &impl Serialize) -> Self {
        Self {
            body: serde_json::to_string(body).unwrap_or_default(),
            ..Self::empty(status)
        }
    }

    pub fn empty(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: String::new(),
        }
    }
}

pub struct ApiCall {
    pub action: String,
    /// The scheme and host that it was sent to.
    pub origin: String,
    /// The segments of its path, decoded.
    pub path: Vec<String>,
    /// In lower case. It and the group are empty if the path names none.
    pub subscription: String,
    pub group: String,
    /// The resource or, with no name, the collection. Its kind is `Vm` for any other path.
    pub id: Id,
    pub headers: http::HeaderMap,
    pub permissions: Permissions,
    /// The query or form, with `method`, `path` and `body`.
    pub parameters: Arc<Value>,
}

impl ApiCall {
    pub fn parameter(&self, name: &str) -> &str {
        let value = self.parameters.get(name);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name);
        value.and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    /// The segment of the path that follows this word.
    pub fn after(&self, word: &str) -> &str {
        let mut pairs = self.path.chunks(2);
        let pair = pairs.find(|it| it.first().is_some_and(|it| it.eq_ignore_ascii_case(word)));
        pair.and_then(|it| it.get(1)).map_or("", String::as_str)
    }

    pub fn body(&self) -> &Value {
        part(&self.parameters, "/body")
    }

    /// The body's, as Azure writes it.
    pub fn location(&self) -> String {
        let sent = text(self.body(), "/location");
        sent.replace(' ', "").to_lowercase()
    }

    pub fn may_read(&self, kind: Kind) -> bool {
        let permission = format!("{}/read", kind.full_name());
        self.permissions.allow(&permission)
    }
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    part(value, pointer).as_array().map_or(&[], Vec::as_slice)
}

/// Lays `over` on `base`, object by object. A null removes a field.
pub fn merged(base: &Value, over: &Value) -> Value {
    let mut all = base.clone();
    json_patch::merge(&mut all, over);
    all
}

/// Without the fields that are null, at any depth.
pub fn tidy(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, it)| !it.is_null());
            set.map(|(name, it)| (name, tidy(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(tidy).collect(),
        other => other,
    }
}

pub fn not_found(call: &ApiCall) -> Refusal {
    let resource = call.path.get(5..).unwrap_or_default().join("/");
    let group = &call.group;
    let message =
        format!("The Resource '{resource}' under resource group '{group}' was not found.");
    Refusal::new(404, "ResourceNotFound", message)
}

/// Refuses with this status and code unless `holds`.
pub fn require(holds: bool, status: u16, code: &str, message: &str) -> Result<(), Refusal> {
    let refusal = || Refusal::new(status, code, message);
    holds.then_some(()).ok_or_else(refusal)
}

pub fn valid(holds: bool, parameter: &str) -> Result<(), Refusal> {
    let message = format!("The value of parameter {parameter} is invalid.");
    require(holds, 400, "InvalidParameter", &message)
}

/// A lock, though it has the status of a rate limit.
pub fn busy(id: &Id) -> Refusal {
    let message = format!("Another operation on {id} is in progress.");
    Refusal::new(429, "RetryableErrorDueToAnotherOperation", message)
}
