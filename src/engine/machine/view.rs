//! The cached objects, as one Machine reads them during one step.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use url::Url;

use crate::api::{Absence, Lister, Reconciler};
use crate::engine::shared::Engine;
use crate::k8s::{Informer, Listing, Topic};
use crate::lifecycle::{Neighbour, Neighbours};
use crate::model::{
    Cloud, Instance, Meta, Object, ObjectKey, Related, Resource, Sabotage, Text, Time,
};
use crate::node::{LinkedNode, Node};

/// It notes what the Machine reads, and whether it asks to drain.
pub struct View<'a, F: Reconciler> {
    engine: &'a Engine<F>,
    asker: &'a Meta,
    pub(super) read: RefCell<Vec<Topic>>,
    pub(super) asked_to_drain: Cell<bool>,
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

    /// The watch on a cluster-scoped kind.
    fn informer<T: Object>(&self) -> Option<Rc<Informer<T>>> {
        let nodes: Rc<dyn Any> = self.engine.nodes.clone();
        let related = || self.engine.related.informer(&Text::default());
        nodes.downcast().ok().or_else(related)
    }
}

impl<F: Reconciler> Lister for View<'_, F> {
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
        let informer = self.informer::<T>()?;
        let objects = informer.objects();
        let picked = objects.values().filter(|each| pick(each));
        picked.min_by_key(|each| &each.meta().key).cloned()
    }

    fn confirm_all<T: Object>(&self, since: Time) -> Absence {
        let Some(informer) = self.informer::<T>() else {
            return Absence::Loading;
        };
        if Sabotage::NoNodeListing.is_on() && informer.is_synced() {
            return Absence::Confirmed;
        }
        let Some((topic, listing)) = self.engine.related.await_listing(&informer, since) else {
            return Absence::Confirmed;
        };
        self.read.borrow_mut().push(topic);
        match (listing, T::RESOURCE.plural) {
            (Listing::Failing(why), all) => Absence::Doubtful(format!("cannot list {all}: {why}")),
            (Listing::Pending | Listing::Done, _) => Absence::Loading,
        }
    }

    fn nodes_at_stake(&self, instances: &[Arc<Instance>]) -> Vec<LinkedNode> {
        match &*self.engine.links.borrow() {
            Some(links) => links.at_stake(&self.asker.uid, instances),
            None => Vec::new(),
        }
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
        self.engine.context.has_machine(uid)
    }

    fn machine_of_node_on(&self, instance: &Instance) -> Option<Text> {
        let machine = self.engine.links.borrow().as_ref()?.machine_on(instance);
        Some(machine?.to_string().into())
    }

    fn has_node_on(&self, instance: &Instance) -> bool {
        if !F::HAS_NODES {
            return F::has_node_on(self, instance);
        }
        let links = self.engine.links.borrow();
        links.as_ref().is_none_or(|it| it.has_node_on(instance))
            || !matches!(self.confirm_all::<Node>(Time::EPOCH), Absence::Confirmed)
    }
}
