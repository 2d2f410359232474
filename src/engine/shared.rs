//! The actors' addresses and the caches that all Machines share. Controllers reach both from here.

use std::cell::RefCell;
use std::rc::Rc;

use actix::Recipient;
use serde_json::Value;
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::cloud::Clouds;
use super::context::Context;
use super::messages::{
    Describe, FleetMessage, NodeMessage, OthersPatch, SupervisorMessage, Verdict,
};
use crate::api::{KubeRequest, Method, Reconciler, Reply, Suspicion, Terms};
use crate::fleet::brake::Cause;
use crate::fleet::drain_limit::DrainLimit;
use crate::k8s::{Client, GateClosed, Informer, KubeError, Lane, RelatedObjects};
use crate::model::{HashMap, Meta, Object, ObjectKey, Text};
use crate::node::{Links, Node};

/// Written by node sync alone; `None` until the Nodes are listed.
pub(super) type SharedLinks = Rc<RefCell<Option<Links>>>;
pub(super) type VerdictListeners = Rc<RefCell<HashMap<Cause, Box<dyn Fn(Verdict)>>>>;

pub struct Engine<F: Reconciler> {
    pub context: Rc<Context>,
    pub machines: Rc<Informer<F::Machine>>,
    pub nodes: Rc<Informer<Node>>,
    pub related: Rc<RelatedObjects>,
    pub clouds: Rc<Clouds>,
    pub(super) supervisor: Recipient<SupervisorMessage<F::Machine>>,
    pub(super) node_sync: Recipient<NodeMessage>,
    pub(super) fleet: Recipient<FleetMessage>,
    pub(super) drains: RefCell<DrainLimit>,
    /// For work that is under way, and for work that can wait.
    pub(super) backlogs: [Backlog; 2],
    pub(super) links: SharedLinks,
    pub(super) listeners: VerdictListeners,
}

impl<F: Reconciler> Engine<F> {
    /// Has a Machine's actor patch it, between its own writes.
    pub async fn patch_machine(
        &self,
        client: &Client,
        lane: Lane,
        uid: &Text,
        patch: Value,
    ) -> Result<(), KubeError> {
        let (client, (reply, outcome)) = (client.clone(), oneshot::channel());
        let patch = Box::new(OthersPatch {
            client,
            lane,
            patch,
            reply,
        });
        self.supervisor
            .do_send(SupervisorMessage::Patch(uid.clone(), patch));
        let busy = |_| KubeError::Unknown("its actor is busy, or has ended".to_owned());
        outcome.await.map_err(busy)?
    }

    /// Has node sync patch a Node of this cluster.
    pub async fn patch_node<T: Object>(
        &self,
        cluster: &Client,
        lane: Lane,
        key: &ObjectKey,
        patch: Value,
    ) -> Result<T, KubeError> {
        let request = KubeRequest::call::<T>(key.clone(), Method::Patch(patch));
        let Reply::Done(body) = self.write_node(cluster, lane, request).await? else {
            return Err(KubeError::Unknown("the reply has no Node".to_owned()));
        };
        Ok(T::parse(&String::from_utf8_lossy(body.expose()))?)
    }

    /// Has node sync delete this Node, and not a later one of its name. One that is gone counts.
    pub async fn delete_node(
        &self,
        cluster: &Client,
        lane: Lane,
        node: &Meta,
    ) -> Result<(), KubeError> {
        let request = KubeRequest::delete::<Node>(node);
        match self.write_node(cluster, lane, request).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }

    async fn write_node(
        &self,
        cluster: &Client,
        lane: Lane,
        request: KubeRequest,
    ) -> Result<Reply, KubeError> {
        let (sender, reply) = oneshot::channel();
        let reply_to = Box::new(|reply| drop(sender.send(reply)));
        let write = NodeMessage::Write(cluster.clone(), lane, request.into(), reply_to);
        self.node_sync.do_send(write);
        reply.await.or(Err(GateClosed::Stopping))?
    }

    /// Tells the brake how near a Machine is to being given up.
    pub fn suspect(&self, uid: Text, cause: Cause, suspicion: Suspicion, terms: Terms) {
        let suspect = FleetMessage::Suspect(uid, cause, suspicion, terms);
        self.fleet.do_send(suspect);
    }

    /// `hear` is told of each verdict on a suspect of this cause.
    pub fn on_verdict(&self, cause: Cause, hear: impl Fn(Verdict) + 'static) {
        self.listeners.borrow_mut().insert(cause, Box::new(hear));
    }

    /// Asks a Machine's actor what it is doing, which never steps its reconciler.
    pub fn describe(&self, key: ObjectKey, reply: Describe) {
        let question = SupervisorMessage::Describe(key, reply);
        self.supervisor.do_send(question);
    }
}
