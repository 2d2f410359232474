//! What the actors say to each other. A Machine is named by its UID.

use std::sync::Arc;
use std::time::Duration;

use actix::Message;
use serde_json::Value;
use tokio::sync::oneshot;

use super::backlog::Place;
use crate::api::{Input, KubeRequest, Membership, Reply, Suspicion, Terms};
use crate::dispatch::{JobId, Ticket};
use crate::fleet::brake::Cause;
use crate::fleet::brake_decisions;
use crate::k8s::{Change, Client, KubeError, Lane};
use crate::model::{
    self, Action, Answer, CloudError, Event, InstanceId, ObjectKey, Request, Text, Time,
};
use crate::node::{Claim, DrainState, Node};
use crate::telemetry::debug_endpoint::ActorState;
use crate::telemetry::incumbents::Queued;

/// Called exactly once, with the answer.
pub type ReplyTo<T> = Box<dyn FnOnce(T) + Send>;
/// Dropping it says that the Machine has no actor.
pub type Describe = oneshot::Sender<ActorState>;

pub enum SupervisorMessage<M> {
    Changed(Change<M>),
    Relisted,
    /// A Machine's actor has ended: it was retired, or has panicked.
    Ended(ObjectKey, Text),
    Describe(ObjectKey, Describe),
    Patch(Text, Box<OthersPatch>),
}

/// What any part of the engine may tell a Machine's actor.
pub enum Notice {
    /// For its reconciler: another actor's answer, or **requeue**, which is [`Input::Wake`].
    Input(Input),
    /// Ignored unless it is for the request that the actor has open.
    Answered(Ticket, Answer),
    /// It has come to the head of this lane's backlog.
    Admitted(Lane, Place),
}

impl Notice {
    pub const WAKE: Self = Self::Input(Input::Wake);
}

pub enum MachineMessage<M> {
    Notice(Notice),
    Observe(Arc<M>, Option<Queued>),
    /// Do nothing until the object has been read live.
    Reread,
    /// The Machines have been listed again.
    Relisted,
    /// The reply to its write or read, and the Events that waited for it.
    Replied(Box<Result<M, KubeError>>, Vec<Event>),
    Describe(Describe),
    Patch(Box<OthersPatch>),
    Retire,
}

/// A merge patch that a set or a health check wants on a Machine, sent with its own client.
pub struct OthersPatch {
    pub client: Client,
    pub lane: Lane,
    pub patch: Value,
    pub reply: oneshot::Sender<Result<(), KubeError>>,
}

pub enum CloudMessage {
    /// **Exists**, **create**, **update** or **delete** for one VM, or another [`Request`].
    Ask(Ticket, Request, Asker, Option<Box<Requester>>),
    Revoke(Ticket),
    /// A rollout waits for the last request.
    Expedite,
    /// Passes the state on, with where this request stands.
    Locate(Ticket, Box<ActorState>, Describe),
    /// A running job needs a token for a further call.
    RatePermit(JobId, Action, oneshot::Sender<()>),
    /// With when the call was sent, and the pause that the cloud asked for.
    Throttled(Action, Time, Option<Duration>),
    /// The cloud has said how many more calls one of its buckets holds.
    Remaining(Action, u32),
    Finished(JobId, Result<model::Reply, CloudError>),
    Wake,
}

/// Where a cloud's answer goes.
pub enum Asker {
    Machine(Text),
    Task(oneshot::Sender<Answer>),
}

/// For whom a request is made, and why, for the log and the metrics. One that only waits for a
/// routine sweep has none.
#[derive(Clone)]
pub struct Requester {
    pub machine: ObjectKey,
    pub cause: &'static str,
    /// The VM that is to be changed.
    pub instance: Option<InstanceId>,
    /// Gardener's name for the request, and when it was made.
    pub timed: Option<(&'static str, Time)>,
}

pub enum NodeMessage {
    Changed(Change<Node>),
    /// Answered by [`Input::Node`], now and at each change. `None` withdraws it.
    Claim(Text, Option<Arc<Claim>>),
    /// One pass, answered by [`Input::Drained`].
    Drain(Text, Box<DrainState>),
    /// Any other write to a Node of this client's cluster.
    Write(
        Client,
        Lane,
        Box<KubeRequest>,
        ReplyTo<Result<Reply, KubeError>>,
    ),
    /// Its answer says that all earlier news of Nodes has been taken in.
    Flush,
}

pub enum FleetMessage {
    Membership(Membership),
    /// How near drover is to giving a Machine up. While it is due, each new [`Verdict`] is told.
    Suspect(Text, Cause, Suspicion, Terms),
}

pub struct Verdict {
    pub uid: Text,
    pub answer: brake_decisions::Answer,
}

impl<M: 'static> Message for SupervisorMessage<M> {
    type Result = ();
}

impl<M: 'static> Message for MachineMessage<M> {
    type Result = ();
}

impl Message for CloudMessage {
    type Result = ();
}

impl Message for NodeMessage {
    type Result = ();
}

impl Message for FleetMessage {
    type Result = ();
}
