//! What an API family gives the engine: one pure function from a Machine to its next step.

mod patch;
mod unready;

use std::sync::Arc;

use url::Url;

pub use self::patch::{Managed, Patch, update_addresses};
pub use self::unready::Unready;
use super::{FleetMember, KubeRequest, Policy, Reply, Suspicion, Terms};
use crate::fleet::brake::{Cause, Hold};
pub use crate::lifecycle::CloudOrder;
use crate::lifecycle::{Drain, History, Neighbours, Orders, Subject};
pub use crate::model::{Absence, Related};
use crate::model::{
    Answer, Blocked, Cloud, Event, Instance, InstanceId, Meta, Naming, Object, ObjectKey, Owner,
    Place, Resource, Scope, Shared, Tags, Text, Time, Write,
};
use crate::node::{Claim, DrainReport, DrainState, LinkedNode};

/// One Machine's memory between steps. All of it can be rebuilt from the object and the cloud.
pub trait Reconciler: Default + Unpin + 'static {
    type Machine: Object + FleetMember;

    /// Whether the node-sync actor finds its Machines' Nodes. If not, it does not even watch them.
    const HAS_NODES: bool = true;
    /// Why it gives Machines up.
    const CAUSE: Cause = Cause::MissingInstance;

    fn step<W: Lister>(&mut self, input: Input, at: &Observed<'_, Self::Machine, W>) -> Step;

    /// The VM that the Machine has recorded as its own.
    fn stored_id(machine: &Self::Machine) -> Option<(Place, InstanceId)>;

    /// Whether a Node may be running on this VM, where [`HAS_NODES`](Self::HAS_NODES) is false.
    fn has_node_on(_: &impl Lister, _: &Instance) -> bool {
        true
    }

    /// The cloud whose Lease the Machine needs, where each cloud has one of its own.
    fn cloud(_: &Self::Machine) -> Option<Cloud> {
        None
    }

    /// What `act_on` selects by.
    fn labels(_: &Self::Machine) -> &Tags {
        const { &Tags::new() }
    }
}

pub struct Observed<'a, M, W> {
    pub machine: &'a M,
    /// Whether `machine` came from a write or a read of our own just now, and not from a watch.
    pub confirmed: bool,
    pub lister: &'a W,
    pub policy: &'a Policy,
    pub now: Time,
}

impl<'a, M: Managed, W> Observed<'a, M, W> {
    /// The Machine, with all filled in that every API stores alike.
    pub fn subject(
        &self,
        naming: Naming,
        marks: Shared<Tags>,
        scope: Result<Scope, Blocked>,
    ) -> Subject<'a>
    where
        W: Lister,
    {
        let Meta { key, uid, .. } = self.machine.meta();
        let owner = Owner {
            name: key.name.clone(),
            uid: uid.clone(),
            naming,
            marks,
        };
        Subject {
            has_finalizer: self.machine.has_finalizer(),
            intent: self.machine.intent(),
            confirmed: self.confirmed,
            hold: self.policy.hold,
            ..Subject::new(owner, scope, self.lister, &self.policy.timeouts, self.now)
        }
    }

    /// For a Machine whose VM may have been asked for as late as `sent`.
    pub fn inherited(&self, sent: Time) -> History {
        History::Inherited(sent + self.policy.timeouts.lag_window)
    }

    /// The key of an object in the Machine's namespace.
    pub fn beside(&self, name: &Text) -> ObjectKey {
        ObjectKey::referred(&self.machine.meta().key.namespace, name)
    }
}

/// The other objects of the cluster, from memory.
pub trait Lister: Neighbours {
    /// The reconciler is stepped again when this object changes.
    fn get<T: Object>(&self, key: &ObjectKey) -> Related<T> {
        self.get_as(T::RESOURCE, key)
    }

    /// As `get`, for a projection that serves several kinds.
    fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T>;

    /// As `get`, but at least as new as a live read that began at `since` or later, and lately.
    fn confirm<T: Object>(&self, key: &ObjectKey, since: Time) -> Related<T>;

    /// As `get`, for the first object of a cluster-scoped kind that `pick` takes.
    fn find<T: Object>(&self, pick: impl Fn(&T) -> bool) -> Option<Arc<T>>;

    /// Whether what is known of a cluster-scoped kind includes a live listing that began at `since`
    /// or later, and ended lately. If not, one is made, and the reconciler is stepped again.
    fn confirm_all<T: Object>(&self, since: Time) -> Absence;

    /// The Machine's Node, and any other on these VMs, as the node-sync actor knows them.
    fn nodes_at_stake(&self, _: &[Arc<Instance>]) -> Vec<LinkedNode> {
        Vec::new()
    }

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

#[derive(Debug)]
pub enum Input {
    /// An object changed, or the timer fired.
    Wake,
    Cloud(Answer),
    Node(Option<LinkedNode>),
    Drained(DrainReport, Box<DrainState>),
    KubeRequest(Box<Reply>),
    /// `None` withdraws an earlier verdict.
    Brake(Cause, Option<Result<(), Hold>>),
}

#[derive(Debug, Default)]
pub struct Step {
    // Done once each time that they are set.
    pub cloud: Option<CloudOrder>,
    /// A rollout waits for that order.
    pub is_urgent: bool,
    /// One pass, answered by [`Input::Drained`].
    pub drain: Option<Box<DrainState>>,
    /// Answered by exactly one [`Input::KubeRequest`].
    pub kube_request: Option<KubeRequest>,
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
    /// Adds what the provisioner and the patch ask for.
    pub fn finish<M: Managed>(mut self, orders: Orders, patch: Patch<'_, M>) -> Self {
        self.wake_by(orders.wake);
        self.cloud = orders.cloud.or(self.cloud);
        (self.confirm, self.write) = (orders.confirm, patch.into_write());
        self
    }

    pub fn wake_by(&mut self, time: Option<Time>) {
        self.wake = Time::earliest(self.wake, time);
    }

    /// If it has not, the reconciler is woken when it does.
    pub fn has_passed(&mut self, time: Time, now: Time) -> bool {
        self.wake_by((now < time).then_some(time));
        now >= time
    }

    /// Tells the brake that the Machine looks lost and, if that is due, asks to give it up.
    pub fn suspect(&mut self, is_due: bool, terms: Terms) {
        self.terms = terms;
        self.suspicion = if is_due {
            Suspicion::Due
        } else {
            Suspicion::Pending
        };
    }

    /// Says in the log and in an Event what an operator should know.
    pub fn warn(&mut self, source: &'static str, reason: &'static str, message: String) {
        self.events.push(Event::warning(source, reason, &message));
        self.note = Some(match self.note.take() {
            Some(earlier) => format!("{earlier}; {message}"),
            None => message,
        });
    }

    /// Of a drain that has ended.
    pub fn warn_of_leftovers(&mut self, source: &'static str, drain: &Drain) {
        if let Some(message) = drain.leftovers() {
            self.warn(source, "DrainIncomplete", message);
        }
    }
}
