//! Work on objects other than the Machine, which its actor does for the reconciler, one piece at a time.

use serde_json::{Value, json};

use crate::model::{Meta, Object, ObjectKey, Resource, Sensitive, Text};
use crate::node::{DrainReport, DrainState, Node, Pacing};

#[derive(Debug)]
pub enum KubeRequest {
    Call(Call),
    /// One pass of a paced drain.
    Drain(Box<Node>, Box<DrainState>, Pacing),
    /// Delete the VolumeAttachments of the Node with this name.
    Detach(Text),
}

#[derive(Debug)]
pub struct Call {
    pub method: Method,
    pub resource: Resource,
    pub in_target: bool,
    pub key: ObjectKey,
}

#[derive(Debug)]
pub enum Method {
    Get,
    Create(Value),
    Patch(Value),
    PatchStatus(Value),
    /// With its `DeleteOptions`.
    Delete(Value),
}

#[derive(Debug)]
pub enum Reply {
    /// The body, which may be a Secret.
    Done(Sensitive),
    NotFound,
    Conflict,
    Failed(String),
    Drained(DrainReport, Box<DrainState>, Pacing),
}

impl KubeRequest {
    pub fn call<T: Object>(key: ObjectKey, method: Method) -> Self {
        Self::Call(Call {
            method,
            resource: T::RESOURCE,
            in_target: T::IN_TARGET,
            key,
        })
    }

    /// Deletes this object, and not a later one of its name.
    pub fn delete<T: Object>(meta: &Meta) -> Self {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": meta.uid}});
        Self::call::<T>(meta.key.clone(), Method::Delete(options))
    }
}
