//! Why a request failed, in kube-apiserver's words.

use std::fmt::Display;

use serde_json::{Value, json};

use super::json::drop_nulls;
use super::kinds::Target;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub details: Value,
}

impl Refusal {
    pub(super) fn new(code: u16, reason: &'static str, message: impl Display) -> Self {
        Self {
            code,
            reason,
            message: message.to_string(),
            details: Value::Null,
        }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn not_served() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(404, "NotFound", message)
    }

    pub(super) fn not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(405, "MethodNotAllowed", message)
    }

    pub(super) fn not_found(target: Target) -> Self {
        Self::new(404, "NotFound", format!("{} not found", resource(target)))
    }

    pub(super) fn exists(target: Target, is_deleting: bool) -> Self {
        let prefix = is_deleting.then_some("object is being deleted: ");
        let (prefix, resource) = (prefix.unwrap_or_default(), resource(target));
        let message = format!("{prefix}{resource} already exists");
        Self::new(409, "AlreadyExists", message)
    }

    pub(super) fn conflict(target: Target, cause: impl Display) -> Self {
        let resource = resource(target);
        let message = format!("Operation cannot be fulfilled on {resource}: {cause}");
        Self::new(409, "Conflict", message)
    }

    pub(super) fn forbidden(group: &str, plural: &str, name: &str, cause: impl Display) -> Self {
        let message = format!("{} is forbidden: {cause}", qualified(plural, group, name));
        Self::new(403, "Forbidden", message)
    }

    pub(super) fn invalid(target: Target, cause: impl Display) -> Self {
        let kind = qualified(&target.kind.name, &target.kind.group, "");
        let message = format!("{kind} {:?} is invalid: {cause}", target.name);
        Self::new(422, "Invalid", message)
    }

    pub(super) fn status(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code,
            "reason": Some(self.reason).filter(|it| !it.is_empty()),
            "message": self.message,
            "details": self.details,
        });
        drop_nulls(&mut status);
        status
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::bad_request(error)
    }
}

impl From<Refusal> for crate::sim::Error {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.message)
    }
}

fn resource(target: Target) -> String {
    qualified(&target.kind.plural, &target.kind.group, target.name)
}

fn qualified(resource: &str, group: &str, name: &str) -> String {
    let dot = if group.is_empty() { "" } else { "." };
    match name {
        "" => format!("{resource}{dot}{group}"),
        name => format!("{resource}{dot}{group} {name:?}"),
    }
}
