//! Objects that Machines refer to, such as Secrets. A kind is watched in a namespace from the first
//! time that a Machine there asks for one, and never across the cluster.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::context::Context;
use super::informer::{Change, Informer};
use super::live::LiveReads;
use crate::api::{Input, Related};
use crate::model::Resource;
use crate::model::{Object, ObjectKey, Shared, Text, Time};

/// An object that some Machine has asked for.
pub type Topic = Shared<(Kind, ObjectKey)>;

/// A projection, and the kind that it is of.
type Kind = (TypeId, &'static str);

type Readers = RefCell<HashMap<Topic, HashSet<Text>>>;

pub struct RelatedObjects {
    context: Rc<Context>,
    informers: RefCell<HashMap<(Kind, Text), Rc<dyn Any>>>,
    /// The UIDs of the Machines to wake when an object changes.
    readers: Rc<Readers>,
    live: Rc<LiveReads>,
}

impl RelatedObjects {
    pub fn new(context: Rc<Context>) -> Self {
        let readers = Rc::<Readers>::default();
        let (teller, waiting) = (context.clone(), readers.clone());
        let wake = move |topic: &Topic| {
            for uid in waiting.borrow().get(topic).into_iter().flatten() {
                teller.tell(uid, Input::Wake);
            }
        };
        Self {
            live: LiveReads::new(context.clone(), wake),
            context,
            informers: RefCell::default(),
            readers,
        }
    }

    pub fn get<T: Object>(&self, key: &ObjectKey) -> (Topic, Related<T>) {
        self.get_as(T::RESOURCE, key)
    }

    pub fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> (Topic, Related<T>) {
        let informer = self.informer_as::<T>(resource, &key.namespace);
        let found = informer.map_or(Related::Loading, |informer| informer.get(key));
        (
            Topic::new(((TypeId::of::<T>(), resource.kind), key.clone())),
            found,
        )
    }

    /// The watch that answers [`get`](Self::get).
    pub fn informer<T: Object>(&self, namespace: &Text) -> Option<Rc<Informer<T>>> {
        self.informer_as(T::RESOURCE, namespace)
    }

    pub fn informer_as<T: Object>(
        &self,
        resource: Resource,
        namespace: &Text,
    ) -> Option<Rc<Informer<T>>> {
        let mut informers = self.informers.borrow_mut();
        let informer = informers
            .entry(((TypeId::of::<T>(), resource.kind), namespace.clone()))
            .or_insert_with(|| self.watch::<T>(resource, namespace));
        informer.clone().downcast().ok()
    }

    /// What a live read found, unless the watch has gone past it since.
    pub fn confirm<T: Object>(&self, key: &ObjectKey, since: Time) -> ([Topic; 2], Related<T>) {
        let ((watched, by_watch), (read, by_read)) =
            (self.get::<T>(key), self.live.get::<T>(key, since));
        let found = match (by_watch, by_read) {
            (Related::Found(newer), Related::Found(older))
                if newer.meta().version > older.meta().version && !self.context.is_blind() =>
            {
                Related::Found(newer)
            }
            (_, by_read) => by_read,
        };
        ([watched, read], found)
    }

    /// Changes what a Machine is woken for.
    pub fn follow(&self, uid: &Text, before: &[Topic], now: &[Topic]) {
        let mut readers = self.readers.borrow_mut();
        for topic in before.iter().filter(|topic| !now.contains(topic)) {
            if readers
                .get_mut(topic)
                .is_some_and(|uids| uids.remove(uid) && uids.is_empty())
            {
                readers.remove(topic);
            }
        }
        for topic in now.iter().filter(|topic| !before.contains(topic)) {
            readers
                .entry(topic.clone())
                .or_default()
                .insert(uid.clone());
        }
    }

    fn watch<T: Object>(&self, resource: Resource, namespace: &Text) -> Rc<dyn Any> {
        let kind = (TypeId::of::<T>(), resource.kind);
        let informer = Informer::<T>::watch_related(
            &self.context,
            resource,
            (!namespace.is_empty()).then(|| namespace.clone()),
        );
        let (context, readers, namespace) = (
            self.context.clone(),
            self.readers.clone(),
            namespace.clone(),
        );
        informer.listen(move |change| {
            let readers = readers.borrow();
            let wake =
                |uids: &HashSet<Text>| uids.iter().for_each(|uid| context.tell(uid, Input::Wake));
            match change {
                Change::Put { new: object, .. } | Change::Removed(object, _) => {
                    readers
                        .get(&Topic::new((kind, object.meta().key.clone())))
                        .into_iter()
                        .for_each(wake);
                }
                Change::Synced | Change::Failing => {
                    let here = readers
                        .iter()
                        .filter(|(topic, _)| topic.0 == kind && topic.1.namespace == namespace);
                    here.for_each(|(_, uids)| wake(uids));
                }
            }
        });
        informer
    }
}
