//! The kinds of patch.

use serde_json::Value;

use super::json::{at, items, slot, take};
use super::kinds::Kind;
use super::refusal::{Refusal, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Patch {
    Merge,
    /// Of the lists that Kubernetes merges by key, this merges only `status.conditions`.
    Strategic,
    /// Taken as a forced apply by the only manager: it creates or merges, and removes nothing.
    Apply,
}

impl Patch {
    pub fn of(kind: &Kind, content_type: &str) -> Result<Self> {
        match content_type {
            "application/merge-patch+json" => Ok(Self::Merge),
            "application/strategic-merge-patch+json" if !kind.is_custom => Ok(Self::Strategic),
            "application/apply-patch+yaml" => Ok(Self::Apply),
            _ => {
                let message = "the body of the request was in an unknown format";
                Err(Refusal::new(415, "UnsupportedMediaType", message))
            }
        }
    }

    pub fn apply(self, mut object: Value, patch: &Value) -> Value {
        let conditions = items(patch, "status.conditions");
        let old = match self == Self::Merge || conditions.is_empty() {
            true => None,
            false => take(&mut object, "status.conditions"),
        };
        json_patch::merge(&mut object, patch);
        if let Some(Value::Array(old)) = old {
            *slot(&mut object, "status.conditions") = merge_by_type(old, conditions).into();
        }
        object
    }
}

/// New ones go first.
fn merge_by_type(mut old: Vec<Value>, patches: &[Value]) -> Vec<Value> {
    let mut merged = Vec::new();
    for patch in patches {
        match (old.iter_mut()).find(|it| at(it, "type") == at(patch, "type")) {
            Some(condition) => json_patch::merge(condition, patch),
            None => merged.push(patch.clone()),
        }
    }
    merged.extend(old);
    merged
}
