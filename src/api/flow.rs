//! What an API family gives the engine: one pure function from a Machine to its next step.

use std::sync::Arc;

use serde_json::{Value, json};
use url::Url;

use super::{Errand, FleetMember, Object, Reply, Suspicion, Terms};
use crate::fleet::brake::{Cause, Hold};
use crate::lifecycle::{Neighbours, Next, Subject};
use crate::model::{
    Answer, Blocked, Cloud, InstanceId, ObjectKey, Place, Policy, Request, Scope, Tags, Text, Time,
};
use crate::node::{Claim, DrainReport, LinkedNode};

/// One Machine's memory between steps. All of it can be rebuilt from the object and the cloud.
pub trait Flow: Default + Unpin + 'static {
    type Machine: Object + FleetMember;

    /// Whether the node-sync actor finds its Machines' Nodes. If not, it does not even watch them.
    const HAS_NODES: bool = true;
    /// Why it gives Machines up.
    const CAUSE: Cause = Cause::MissingInstance;

    fn step<W: World>(&mut self, input: Input, at: &Situation<'_, Self::Machine, W>) -> Step;

    /// The VM that the Machine has recorded as its own.
    fn stored_id(machine: &Self::Machine) -> Option<(Place, InstanceId)>;

    /// What `act_on` selects by.
    fn labels(_: &Self::Machine) -> &Tags {
        const { &Tags::new() }
    }
}

pub struct Situation<'a, M, W> {
    pub machine: &'a M,
    /// Whether `machine` came from a write or a read of our own just now, and not from a watch.
    pub confirmed: bool,
    pub world: &'a W,
    pub policy: &'a Policy,
    pub now: Time,
}

/// The other objects of the cluster, from memory.
pub trait World: Neighbours {
    /// The flow is stepped again when this object changes.
    fn get<T: Object>(&self, key: &ObjectKey) -> Related<T>;

    /// As `get`, but at least as new as a live read that began at `since` or later, and lately.
    fn confirm<T: Object>(&self, key: &ObjectKey, since: Time) -> Related<T>;

    /// Whether a live read of the Node of this name bears out that the Machine has no Node. The flow
    /// is stepped again when that may have changed.
    fn confirm_no_node(&self, name: &Text) -> Absence;

    /// What the config puts in place of this cloud's own address.
    fn endpoint(&self, cloud: Cloud) -> Option<Url>;

    /// Whether the Machine has a place among the drains in progress. It keeps that place, or its
    /// place in line, for as long as each step asks.
    fn may_drain(&self) -> bool {
        true
    }

    /// Since when the API servers have answered. `None` while one does not.
    fn in_contact_since(&self) -> Option<Time> {
        Some(Time::EPOCH)
    }
}

pub enum Absence {
    Loading,
    /// It cannot be confirmed, for this reason.
    Doubtful(String),
    Confirmed,
}

pub enum Related<T> {
    Loading,
    /// The watch on this kind is failing, for this reason.
    Unreadable(String),
    Missing,
    Found(Arc<T>),
}

#[derive(Debug)]
pub enum Input {
    /// An object changed, or the timer fired.
    Wake,
    Cloud(Answer),
    Node(Option<LinkedNode>),
    Drained(DrainReport),
    Errand(Box<Reply>),
    /// `None` withdraws an earlier verdict.
    Brake(Cause, Option<Result<(), Hold>>),
}

#[derive(Debug, Default)]
pub struct Step {
    // Done once each time that they are set.
    pub cloud: Option<CloudOrder>,
    pub drain: bool,
    /// Answered by exactly one [`Input::Errand`].
    pub errand: Option<Errand>,
    pub events: Vec<Event>,
    /// A line for the log.
    pub note: Option<String>,

    // What is wanted as things stand. The actor skips what is under way or already so.
    pub write: Option<Write>,
    /// Read the Machine live.
    pub confirm: bool,
    pub claim: Option<Claim>,
    pub suspicion: Suspicion,
    pub terms: Terms,
    pub blocked: Option<Blocked>,
    /// Its first look at the cloud is still to come.
    pub unchecked: bool,
    pub wake: Option<Time>,
}

impl Step {
    /// Takes on what the VM needs next. Returns the attempt to store, if one is needed first.
    pub fn follow(&mut self, next: Next, subject: &Subject<'_>) -> Option<u32> {
        match (next, subject.scope) {
            (Next::Ask(request), Ok(scope)) => {
                self.cloud = Some(CloudOrder::Ask(scope.clone(), request))
            }
            (Next::Revoke, _) => self.cloud = Some(CloudOrder::Revoke),
            (Next::Confirm, _) => self.confirm = true,
            (Next::Sleep(until), _) => self.wake = Time::earliest(self.wake, Some(until)),
            (Next::Store(attempt), _) => return Some(attempt),
            (Next::Idle | Next::Ask(_), _) => {}
        }
        None
    }
}

#[derive(Debug, PartialEq)]
pub enum CloudOrder {
    Ask(Scope, Request),
    Revoke,
}

/// A merge patch, which the engine makes conditional on the version that the flow saw.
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
