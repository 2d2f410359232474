//! The actors and caches that all Machines share, wired together.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext};
use url::Url;

use super::cloud::router::Clouds;
use super::context::Context;
use super::fleet::Fleet;
use super::informer::Informer;
use super::listings::Listings;
use super::node_sync::NodeSync;
use super::related::{RelatedObjects, Topic};
use super::supervisor::Supervisor;
use super::takeover;
use crate::api::{Absence, Input, Reconciler, Related, World};
use crate::fleet::slots::Slots;
use crate::k8s::{Client, KubeError, Lane};
use crate::lifecycle::{Neighbour, Neighbours};
use crate::model::Resource;
use crate::model::{Cloud, Instance, Meta, Object, ObjectKey, Text, Time};
use crate::node::{LinkedNode, Links, Node};

pub struct Engine<F: Reconciler> {
    pub context: Rc<Context>,
    pub machines: Rc<Informer<F::Machine>>,
    pub nodes: Rc<Informer<Node>>,
    pub related: RelatedObjects,
    pub clouds: Rc<Clouds>,
    pub node_sync: Addr<NodeSync>,
    pub fleet: Addr<Fleet>,
    pub supervisor: Addr<Supervisor<F>>,
    /// An earlier leader may have written a Machine since any version below this.
    pub won_at: Cell<Option<u64>>,
    listings: Listings,
    drains: RefCell<Slots>,
    /// Written by `node_sync` alone; `None` until the Nodes are listed.
    links: Rc<RefCell<Option<Links>>>,
}

impl<F: Reconciler> Engine<F> {
    pub fn start(
        context: Rc<Context>,
        clouds: Rc<Clouds>,
        machines: Rc<Informer<F::Machine>>,
        nodes: Rc<Informer<Node>>,
    ) -> Rc<Self> {
        let links = Rc::<RefCell<Option<Links>>>::default();
        let node_sync = NodeSync::new(context.clone(), links.clone()).start();
        nodes.subscribe(node_sync.clone().recipient());
        let fleet = Fleet::new(context.clone()).start();
        let related = RelatedObjects::new(context.clone());
        let supervising = actix::Context::new();
        let engine = Rc::new(Self {
            supervisor: supervising.address(),
            won_at: Cell::default(),
            listings: Listings::new(context.clone(), node_sync.clone()),
            context,
            machines,
            nodes,
            related,
            clouds,
            node_sync,
            fleet,
            links,
            drains: RefCell::default(),
        });
        engine
            .machines
            .subscribe(supervising.run(Supervisor::new(engine.clone())).recipient());
        actix::spawn(takeover::mark(engine.clone()));
        engine
    }

    /// The watch on a cluster-scoped kind.
    fn informer<T: Object>(&self) -> Option<Rc<Informer<T>>> {
        let nodes: Rc<dyn Any> = self.nodes.clone();
        nodes
            .downcast()
            .ok()
            .or_else(|| self.related.informer(&Text::default()))
    }

    /// Has node sync patch a Node of this cluster.
    pub async fn patch_node<T: Object>(
        &self,
        cluster: &Client,
        lane: Lane,
        key: &ObjectKey,
        patch: serde_json::Value,
    ) -> Result<T, KubeError> {
        cluster.patch(lane, key, false, &patch).await
    }

    /// Has node sync delete this Node, and not a later one of its name. One that is gone counts.
    pub async fn delete_node(
        &self,
        cluster: &Client,
        lane: Lane,
        node: &Meta,
    ) -> Result<(), KubeError> {
        cluster.delete(lane, Node::RESOURCE, node).await
    }

    /// `hear` is told of each verdict on a suspect of this cause.
    pub fn on_verdict(
        &self,
        cause: crate::fleet::brake::Cause,
        hear: impl Fn(super::fleet::Verdict) + 'static,
    ) {
        self.fleet.do_send(super::fleet::Listen(
            cause,
            super::cloud::relay::relay(hear),
        ));
    }

    /// Tells the brake how near a Machine is to being given up.
    pub fn suspect(
        &self,
        uid: Text,
        cause: crate::fleet::brake::Cause,
        suspicion: crate::api::Suspicion,
        terms: crate::api::Terms,
    ) {
        self.fleet.do_send(super::fleet::Suspect {
            uid,
            cause,
            suspicion,
            terms,
            asker: None,
        });
    }

    /// Gives up a place among the drains, or in their line.
    pub fn end_drain(&self, uid: &Text) {
        let cap = self.context.active().policy.drain.max_concurrent;
        for next in self.drains.borrow_mut().leave(uid, cap) {
            self.context.tell(next, Input::Wake);
        }
    }
}

/// The world as one Machine sees it during one step. It notes what the Machine reads.
pub struct View<'a, F: Reconciler> {
    engine: &'a Engine<F>,
    asker: &'a Meta,
    read: RefCell<Vec<Topic>>,
    pub asked_to_drain: Cell<bool>,
}

impl<'a, F: Reconciler> View<'a, F> {
    pub fn new(engine: &'a Engine<F>, asker: &'a Meta) -> Self {
        Self {
            engine,
            asker,
            read: RefCell::default(),
            asked_to_drain: Cell::new(false),
        }
    }

    pub fn into_read(self) -> Box<[Topic]> {
        self.read.into_inner().into()
    }
}

impl<F: Reconciler> World for View<'_, F> {
    fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T> {
        let (topic, found) = self.engine.related.get_as(resource, key);
        self.read.borrow_mut().push(topic);
        found
    }

    fn confirm<T: Object>(&self, key: &ObjectKey, since: Time) -> Related<T> {
        let (topics, found) = self.engine.related.confirm(key, since);
        self.read.borrow_mut().extend(topics);
        found
    }

    fn find<T: Object>(&self, pick: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let informer = self.engine.informer::<T>()?;
        let objects = informer.objects();
        let picked = objects.values().filter(|each| pick(each));
        picked.min_by_key(|each| &each.meta().key).cloned()
    }

    fn confirm_all<T: Object>(&self, since: Time) -> Absence {
        let confirm = |informer: Rc<Informer<T>>| {
            self.engine
                .listings
                .confirm(&informer, since, &self.asker.uid)
        };
        self.engine.informer().map_or(Absence::Loading, confirm)
    }

    fn nodes_at_stake(&self, instances: &[Arc<Instance>]) -> Vec<LinkedNode> {
        let links = self.engine.links.borrow();
        links
            .as_ref()
            .map(|links| links.at_stake(&self.asker.uid, instances))
            .unwrap_or_default()
    }

    fn endpoint(&self, cloud: Cloud) -> Option<Url> {
        self.engine.clouds.endpoint(cloud)
    }

    fn may_drain(&self) -> bool {
        self.asked_to_drain.set(true);
        let cap = self.engine.context.active().policy.drain.max_concurrent;
        self.engine.drains.borrow_mut().ask(&self.asker.uid, cap)
    }

    fn in_contact_since(&self) -> Option<Time> {
        self.engine.context.contact.get()
    }
}

impl<F: Reconciler> Neighbours for View<'_, F> {
    fn asker(&self) -> &Meta {
        self.asker
    }

    fn named(&self, name: &Text) -> Vec<Neighbour> {
        let machines = self.engine.machines.named(name);
        Vec::from_iter(machines.iter().map(|machine| Neighbour {
            meta: machine.meta().clone(),
            stored: F::stored_id(machine),
        }))
    }

    fn has_machine_with_uid(&self, uid: &str) -> bool {
        self.engine.context.directory.borrow().contains_key(uid)
    }

    fn machine_of_node_on(&self, instance: &Instance) -> Option<Text> {
        self.engine.links.borrow().as_ref()?.machine_on(instance)
    }

    fn has_node_on(&self, instance: &Instance) -> bool {
        let links = self.engine.links.borrow();
        links
            .as_ref()
            .is_none_or(|links| links.has_node_on(instance))
            || !matches!(self.confirm_all::<Node>(Time::EPOCH), Absence::Confirmed)
    }
}
