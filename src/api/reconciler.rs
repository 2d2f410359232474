//! What an API family gives the engine: one pure function from a Machine to its next step.

use std::sync::Arc;

use url::Url;

use super::{FleetMember, KubeRequest, Policy, Reply, Suspicion, Terms};
use crate::fleet::brake::{Cause, Hold};
use crate::lifecycle::{Goal, Neighbours, Next, Subject, Vm};
pub use crate::model::Related;
use crate::model::{
    Answer, Blocked, Cloud, Instance, InstanceId, Object, ObjectKey, Place, Request, Scope, Tags,
    Time,
};
use crate::model::{Event, Resource, Write};
use crate::node::{Claim, DrainReport, DrainState, LinkedNode};

/// One Machine's memory between steps. All of it can be rebuilt from the object and the cloud.
pub trait Reconciler: Default + Unpin + 'static {
    type Machine: Object + FleetMember;

    /// Whether the node-sync actor finds its Machines' Nodes. If not, it does not even watch them.
    const HAS_NODES: bool = true;
    /// Why it gives Machines up.
    const CAUSE: Cause = Cause::MissingInstance;

    fn step<W: World>(&mut self, input: Input, at: &Situation<'_, Self::Machine, W>) -> Step;

    /// The VM that the Machine has recorded as its own.
    fn stored_id(machine: &Self::Machine) -> Option<(Place, InstanceId)>;

    /// The cloud whose Lease the Machine needs, where each cloud has one of its own.
    fn cloud(_: &Self::Machine) -> Option<Cloud> {
        None
    }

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

/// Whether an object that is not in memory does not exist.
pub enum Absence {
    Loading,
    /// It cannot be confirmed, for this reason.
    Doubtful(String),
    Confirmed,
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
    /// Moves the VMs towards removal. Just before each change, `may_change` is shown all of them.
    pub fn remove(
        &mut self,
        vm: &mut Vm,
        stop_first: bool,
        subject: &Subject<'_>,
        may_change: impl FnOnce(&[Arc<Instance>]) -> bool,
    ) {
        let unconfirmed = Subject {
            confirmed: false,
            ..*subject
        };
        let next = match vm.advance(Goal::Remove { stop_first }, &unconfirmed) {
            Next::Confirm if may_change(vm.found()) => {
                vm.advance(Goal::Remove { stop_first }, subject)
            }
            Next::Confirm => Next::Idle,
            next => next,
        };
        self.follow(next, subject);
    }

    /// Says in the log and in an Event that something which protects a workload has given way.
    pub fn warn(&mut self, source: &'static str, reason: &'static str, message: String) {
        self.events.push(Event::warning(source, reason, &message));
        self.note = Some(match self.note.take() {
            Some(earlier) => format!("{earlier}; {message}"),
            None => message,
        });
    }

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
