//! Objects that Machines refer to, such as Secrets, and which Machines to requeue for each.
//!
//! A kind is watched in a namespace from the first time that a Machine there asks for one, and
//! never across the cluster. A Secret is watched by name, and only while it is needed.
//!
//! A decision that must not rest on a watch, which may lag, asks for a
//! live read. One read serves every Machine that asks for one begun by then, so a thousand
//! deletions do not cost a thousand reads. Each object has at most one read in flight.
//! A decision that rests on an object's absence asks for a listing, which is shared likewise.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use indexmap::IndexMap;

use super::watch::{Budget, Named};
use super::{Change, Host, Importance, Informer, KubeError, Lane, Listing, spawn_critical};
use crate::model::{HashMap, HashSet, Object, ObjectKey, Related, Resource, Shared, Text, Time};
use crate::node::Node;

/// How long a write or a live read of our own vouches for the object.
pub const CONFIRMATION: Duration = Duration::from_secs(30);
/// How long after its end a listing vouches for an absence.
const LATELY: Duration = Duration::from_secs(10);

/// A watch on one object ends when that has not been needed for so long, or at most twice as long.
const LINGER: Duration = Duration::from_mins(1);

/// An object that some Machine has asked for.
pub type Topic = Shared<(Kind, ObjectKey)>;

/// A projection, or a live read or listing of one, and the kind that it is of.
type Kind = (TypeId, &'static str);

type Reply<T> = Result<Arc<T>, KubeError>;

/// When it began, and its [`Reply`] once there is one.
type LiveRead = (Time, Option<Box<dyn Any>>);

/// When the latest listing began and when all had heard of it, and when the next was first asked for.
type Listings = (Option<(Time, Time)>, Option<Time>);

/// Ends, with true, once all that is made from the informers' news so far has been made.
type Flush = Box<dyn Fn() -> LocalBoxFuture<'static, bool>>;

struct Watched {
    informer: Rc<dyn Any>,
    was_needed: bool,
}

pub struct RelatedObjects {
    host: Rc<dyn Host>,
    /// How long a live read's failure stands.
    retry: Duration,
    flush: Flush,
    listings: RefCell<HashMap<Kind, Listings>>,
    /// The name is empty for a whole namespace.
    informers: RefCell<HashMap<(Kind, ObjectKey), Watched>>,
    budget: Arc<Budget>,
    reads: RefCell<HashMap<Topic, LiveRead>>,
    /// The UIDs of the Machines to requeue when an object changes.
    readers: RefCell<IndexMap<Topic, HashSet<Text>>>,
}

impl RelatedObjects {
    pub fn new(host: Rc<dyn Host>, retry: Duration, flush: Flush) -> Rc<Self> {
        Rc::new(Self {
            host,
            retry,
            flush,
            listings: RefCell::default(),
            informers: RefCell::default(),
            budget: Arc::default(),
            reads: RefCell::default(),
            readers: RefCell::default(),
        })
    }

    pub fn get<T: Object>(self: &Rc<Self>, key: &ObjectKey) -> (Topic, Related<T>) {
        self.get_as(T::RESOURCE, key)
    }

    pub fn get_as<T: Object>(
        self: &Rc<Self>,
        resource: Resource,
        key: &ObjectKey,
    ) -> (Topic, Related<T>) {
        let found = match self.informer_of::<T>(resource, key) {
            Some(informer) => informer.get(key),
            None => Related::Missing,
        };
        let kind = (TypeId::of::<T>(), resource.kind);
        (Topic::new((kind, key.clone())), found)
    }

    /// As `get`, for one who can wait.
    pub async fn load<T: Object>(self: &Rc<Self>, key: &ObjectKey) -> Related<T> {
        loop {
            match self.get(key).1 {
                Related::Loading => tokio::time::sleep(Duration::from_millis(100)).await,
                loaded => return loaded,
            }
        }
    }

    /// The watch that answers [`get`](Self::get), which goes on while it is held.
    pub fn informer_of<T: Object>(
        self: &Rc<Self>,
        resource: Resource,
        key: &ObjectKey,
    ) -> Option<Rc<Informer<T>>> {
        match T::BY_NAME {
            true if key.name.is_empty() => None,
            true => self.informer_for(resource, key.clone()),
            false => self.informer_as(resource, &key.namespace),
        }
    }

    /// The watch on all of a kind in a namespace.
    pub fn informer<T: Object>(self: &Rc<Self>, namespace: &Text) -> Option<Rc<Informer<T>>> {
        self.informer_as(T::RESOURCE, namespace)
    }

    pub fn informer_as<T: Object>(
        self: &Rc<Self>,
        resource: Resource,
        namespace: &Text,
    ) -> Option<Rc<Informer<T>>> {
        self.informer_for(resource, ObjectKey::new(namespace.clone(), Text::default()))
    }

    fn informer_for<T: Object>(
        self: &Rc<Self>,
        resource: Resource,
        key: ObjectKey,
    ) -> Option<Rc<Informer<T>>> {
        let mut informers = self.informers.borrow_mut();
        let known = informers.entry(((TypeId::of::<T>(), resource.kind), key));
        let watched = known.or_insert_with_key(|(_, key)| Watched {
            informer: self.watch::<T>(resource, key.clone()),
            was_needed: true,
        });
        watched.was_needed = true;
        watched.informer.clone().downcast().ok()
    }

    /// Ends the watch on one object once nothing needs that.
    async fn expire(self: Rc<Self>, topic: Topic) {
        loop {
            tokio::time::sleep(LINGER).await;
            let mut informers = self.informers.borrow_mut();
            let Some(watched) = informers.get_mut(&*topic) else {
                return;
            };
            let is_needed = self.readers.borrow().contains_key(&topic)
                || Rc::strong_count(&watched.informer) > 1;
            if !std::mem::replace(&mut watched.was_needed, is_needed) && !is_needed {
                return drop(informers.remove(&*topic));
            }
        }
    }

    fn watch<T: Object>(self: &Rc<Self>, resource: Resource, key: ObjectKey) -> Rc<dyn Any> {
        let importance = match T::RESOURCE == Node::RESOURCE {
            true => Importance::Essential,
            false => Importance::Related,
        };
        let (kind, related) = ((TypeId::of::<T>(), resource.kind), self.clone());
        let only = (!key.name.is_empty()).then(|| Named {
            name: key.name.clone(),
            budget: self.budget.clone(),
        });
        let own = only.as_ref().map(|_| Topic::new((kind, key.clone())));
        let informer = Informer::<T>::start(
            self.host.clone(),
            resource,
            (&key.namespace, only),
            importance,
        );
        if let Some(own) = &own {
            spawn_critical(self.clone().expire(own.clone()));
        }
        informer.listen(move |change| match (change, &own) {
            (
                Change::Put {
                    old: Some(old),
                    new,
                },
                _,
            ) if !new.is_news(&old) => {}
            (_, Some(own)) => related.requeue(own),
            (Change::Put { new: object, .. } | Change::Removed(object, _), None) => {
                related.requeue(&Topic::new((kind, object.meta().key.clone())));
            }
            (Change::Synced | Change::Failing, None) => {
                let readers = related.readers.borrow();
                let is_here =
                    |topic: &&Topic| topic.0 == kind && topic.1.namespace == key.namespace;
                for topic in readers.keys().filter(is_here) {
                    related.requeue(topic);
                }
            }
        });
        informer
    }

    /// What a live read found that began at `since` or later, unless the watch has gone past it.
    pub fn confirm<T: Object>(
        self: &Rc<Self>,
        key: &ObjectKey,
        since: Time,
    ) -> ([Topic; 2], Related<T>) {
        let read = Topic::new(((TypeId::of::<Reply<T>>(), T::RESOURCE.kind), key.clone()));
        let (watched, by_watch) = self.get::<T>(key);
        let found = match (by_watch, self.live::<T>(&read, since)) {
            (Related::Found(newer), Related::Found(older))
                if newer.meta().version > older.meta().version && !self.host.is_blind() =>
            {
                Related::Found(newer)
            }
            (_, by_read) => by_read,
        };
        ([watched, read], found)
    }

    fn live<T: Object>(self: &Rc<Self>, topic: &Topic, since: Time) -> Related<T> {
        let mut reads = self.reads.borrow_mut();
        let reply = match reads.get(topic) {
            Some((_, None)) => None,
            Some((begun, Some(reply))) if *begun >= since => reply.downcast_ref::<Reply<T>>(),
            _ => {
                let begun = self.host.clock().now();
                reads.insert(topic.clone(), (begun, None));
                spawn_critical(self.clone().read::<T>(topic.clone(), begun));
                None
            }
        };
        match reply {
            Some(Ok(object)) => Related::Found(object.clone()),
            Some(Err(KubeError::NotFound(_))) => Related::Missing,
            Some(Err(error)) => Related::Unreadable(error.to_string()),
            None => Related::Loading,
        }
    }

    /// Its readers are requeued when it returns, and when it expires.
    async fn read<T: Object>(self: Rc<Self>, topic: Topic, begun: Time) {
        let cluster = self.host.client(T::IN_TARGET);
        let reply: Reply<T> = cluster.get(Lane::State, &topic.1).await.map(Arc::new);
        let good_for = reply.as_ref().map_or(self.retry, |_| CONFIRMATION);
        let read: LiveRead = (begun, Some(Box::new(reply)));
        self.reads.borrow_mut().insert(topic.clone(), read);
        self.requeue(&topic);

        tokio::time::sleep(good_for).await;
        let mut reads = self.reads.borrow_mut();
        if reads.get(&topic).is_some_and(|read| read.0 == begun) {
            reads.remove(&topic);
            self.requeue(&topic);
        }
    }

    /// `None` if a listing began at `since` or later, and ended lately. Otherwise one is made.
    pub fn await_listing<T: Object>(
        self: &Rc<Self>,
        informer: &Informer<T>,
        since: Time,
    ) -> Option<(Topic, Listing)> {
        let (mut listings, now) = (self.listings.borrow_mut(), self.host.clock().now());
        let kind = (TypeId::of::<Informer<T>>(), T::RESOURCE.kind);
        let topic = move || Topic::new((kind, ObjectKey::default()));
        let (latest, asked) = listings.entry(kind).or_insert_with(|| {
            let related = self.clone();
            informer.on_listing(move |listing, began| {
                spawn_critical(related.clone().listed(topic(), listing, began));
            });
            Listings::default()
        });
        if latest.is_some_and(|(began, ended)| began >= since && now < ended + LATELY) {
            return None;
        }
        let since = since.max(*asked.get_or_insert(now));
        Some((topic(), informer.listed_since(since)))
    }

    async fn listed(self: Rc<Self>, topic: Topic, listing: Listing, began: Time) {
        if (self.flush)().await && listing == Listing::Done {
            let latest = Some((began, self.host.clock().now()));
            self.listings.borrow_mut().insert(topic.0, (latest, None));
        }
        self.requeue(&topic);
    }

    fn requeue(&self, topic: &Topic) {
        for uid in self.readers.borrow().get(topic).into_iter().flatten() {
            self.host.requeue(uid);
        }
    }

    /// Changes what a Machine is requeued for.
    pub fn follow(&self, uid: &Text, before: &[Topic], now: &[Topic]) {
        let mut readers = self.readers.borrow_mut();
        for topic in before.iter().filter(|topic| !now.contains(topic)) {
            let uids = readers.get_mut(topic);
            if uids.is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
                readers.swap_remove(topic);
            }
        }
        for topic in now.iter().filter(|topic| !before.contains(topic)) {
            let uids = readers.entry(topic.clone()).or_default();
            uids.insert(uid.clone());
        }
    }
}
