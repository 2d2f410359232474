//! The world as one Machine sees it during one step: the process's watches and live reads.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use url::Url;

use super::state::{Process, Topic};
use super::store::{Store, Stored};
use crate::api::{Absence, Lister, Reconciler, Related};
use crate::k8s::KubeError;
use crate::lifecycle::{Neighbour, Neighbours};
use crate::model::{Cloud, Instance, Meta, Object, ObjectKey, Resource, Text, Time};
use crate::node::LinkedNode;

pub struct View<'a, F: Reconciler> {
    process: &'a Process<F>,
    store: &'a Store,
    asker: &'a Stored,
    topics: RefCell<Vec<Topic>>,
    live_reads: RefCell<Vec<Topic>>,
}

impl<'a, F: Reconciler> View<'a, F> {
    pub fn new(process: &'a Process<F>, store: &'a Store, asker: &'a Stored) -> Self {
        Self {
            process,
            store,
            asker,
            topics: RefCell::default(),
            live_reads: RefCell::default(),
        }
    }

    /// What the Machine is to be woken for, and the live reads to begin.
    pub fn into_read(self) -> (Vec<Topic>, Vec<Topic>) {
        (self.topics.into_inner(), self.live_reads.into_inner())
    }

    fn live<T: Object>(&self, key: &ObjectKey, since: Time) -> Related<T> {
        let topic = (T::RESOURCE.kind, key.clone());
        self.topics.borrow_mut().push(topic.clone());
        match self.process.live.get(&topic) {
            Some((_, None)) => Related::Loading,
            Some((begun, Some(reply))) if *begun >= since => match reply {
                Ok(object) => project(Some(object)),
                Err(KubeError::NotFound(_)) => Related::Missing,
                Err(error) => Related::Unreadable(error.to_string()),
            },
            _ => {
                self.live_reads.borrow_mut().push(topic);
                Related::Loading
            }
        }
    }

    fn machines(&self) -> impl Iterator<Item = &Rc<Stored>> {
        let watch = self.process.watches.get(self.asker.kind);
        watch.into_iter().flat_map(|watch| watch.objects.values())
    }
}

fn project<T: Object>(object: Option<&Rc<Stored>>) -> Related<T> {
    let parsed = object.and_then(|object| object.parse());
    parsed.map_or(Related::Missing, Related::Found)
}

impl<F: Reconciler> Lister for View<'_, F> {
    fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T> {
        self.topics.borrow_mut().push((resource.kind, key.clone()));
        match self.process.watches.get(resource.kind) {
            Some(watch) if !watch.synced => Related::Loading,
            watch => project(watch.and_then(|watch| watch.objects.get(key))),
        }
    }

    fn confirm<T: Object>(&self, key: &ObjectKey, since: Time) -> Related<T> {
        match (self.get::<T>(key), self.live::<T>(key, since)) {
            (Related::Found(watched), Related::Found(read)) => {
                Related::Found(std::cmp::max_by_key(watched, read, |each| {
                    each.meta().version
                }))
            }
            (_, read) => read,
        }
    }

    fn find<T: Object>(&self, pick: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let watched = self.process.watches.get(T::RESOURCE.kind)?.objects.values();
        watched
            .filter_map(|each| each.parse())
            .find(|each| pick(each))
    }

    /// In place of a listing, it waits until the watch has shown every object that exists.
    fn confirm_all<T: Object>(&self, _: Time) -> Absence {
        let mut stored = self.store.all(T::RESOURCE.kind);
        let is_shown = |each: &Rc<Stored>| {
            let watch = self.process.watches.get(each.kind);
            let shown = watch.and_then(|watch| watch.objects.get(&each.meta.key));
            shown.is_some_and(|shown| shown.meta.uid == each.meta.uid)
        };
        match stored.find(|each| !is_shown(each)) {
            Some(unshown) => {
                // The read also wakes the Machine if the object goes before the watch shows it.
                self.live::<T>(&unshown.meta.key, Time::EPOCH);
                Absence::Loading
            }
            None => Absence::Confirmed,
        }
    }

    fn nodes_at_stake(&self, instances: &[Arc<Instance>]) -> Vec<LinkedNode> {
        let links = self.process.links.as_ref();
        links
            .map(|links| links.at_stake(&self.asker.meta.uid, instances))
            .unwrap_or_default()
    }

    fn endpoint(&self, _: Cloud) -> Option<Url> {
        None
    }
}

impl<F: Reconciler> Neighbours for View<'_, F> {
    fn asker(&self) -> &Meta {
        &self.asker.meta
    }

    /// There is one namespace, where a name is claim enough.
    fn named(&self, name: &Text) -> Vec<Neighbour> {
        let namesakes = self.machines().filter(|each| each.meta.key.name == *name);
        Vec::from_iter(namesakes.map(|each| Neighbour {
            meta: each.meta.clone(),
            stored: None,
        }))
    }

    fn has_machine_with_uid(&self, uid: &str) -> bool {
        self.machines().any(|each| each.meta.uid == uid)
    }

    fn machine_of_node_on(&self, instance: &Instance) -> Option<Text> {
        self.process.links.as_ref()?.machine_on(instance)
    }

    fn has_node_on(&self, instance: &Instance) -> bool {
        let links = self.process.links.as_ref();
        links.is_none_or(|links| links.has_node_on(instance))
    }
}
