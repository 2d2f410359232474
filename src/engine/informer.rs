//! The projections of one kind of object, kept current by a watch.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::{mpsc, watch};

use super::context::{Context, Vital};
use crate::api::Related;
use crate::k8s::{Removal, Update, Watch};
use crate::model::Resource;
use crate::model::{Object, ObjectKey, Text, Time};
use crate::node::Node;
use crate::telemetry::Stale;

/// Updates on their way from the I/O pool. When it is full the watch stops reading.
const BACKLOG: usize = 1024;
/// How often a watch must prove itself, if decisions rest on it.
const PERIOD: Duration = Duration::from_secs(10);
/// Longer for the others, of which each namespace has its own. A load balancer may cut a
/// connection that is idle for longer.
const RELATED_PERIOD: Duration = Duration::from_secs(45);

/// Nothing is announced until the first listing is complete, because a partial view must never
/// pass for the whole.
pub enum Change<T> {
    Put {
        old: Option<Arc<T>>,
        new: Arc<T>,
    },
    Removed(Arc<T>, Removal),
    /// Follows the `Put`s of the first listing.
    Synced,
    /// The first listing has failed, and is being tried again.
    Failing,
}

impl<T: 'static> Message for Change<T> {
    type Result = ();
}

/// How a listing stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    Done,
    Pending,
    /// It is being tried again.
    Failing(String),
}

type Listener<T> = Box<dyn Fn(Change<T>)>;
type ListingListener = Box<dyn Fn(Listing, Time)>;

pub struct Informer<T> {
    state: RefCell<State<T>>,
    listeners: RefCell<Vec<Listener<T>>>,
    listing_listeners: RefCell<Vec<ListingListener>>,
    stale: Cell<bool>,
    staleness_listeners: RefCell<Vec<Box<dyn Fn()>>>,
    /// Tells the watch how recent a listing is wanted. It has no receiver if fed by hand.
    wanted: watch::Sender<Time>,
}

struct State<T> {
    objects: HashMap<ObjectKey, Arc<T>>,
    /// During a listing, the objects that it has not yet named.
    unlisted: HashSet<ObjectKey>,
    /// Every namespace that has held an object.
    namespaces: HashSet<Text>,
    /// When the latest listing began.
    began: Time,
    /// When the latest complete listing began.
    listed: Option<Time>,
    /// Why the latest listing to end has failed.
    failure: Option<String>,
}

impl<T: Object> Informer<T> {
    /// One that is fed by hand, through [`apply`](Self::apply).
    pub fn new() -> Rc<Self> {
        let state = State {
            objects: HashMap::new(),
            unlisted: HashSet::new(),
            namespaces: HashSet::new(),
            began: Time::EPOCH,
            listed: None,
            failure: None,
        };
        Rc::new(Self {
            state: RefCell::new(state),
            listeners: RefCell::default(),
            listing_listeners: RefCell::default(),
            stale: Cell::default(),
            staleness_listeners: RefCell::default(),
            wanted: watch::Sender::default(),
        })
    }

    /// Watches for as long as the informer is held. While the watch is stale, drover is blind.
    pub fn watch(context: &Rc<Context>, namespace: Option<Text>) -> Rc<Self> {
        Self::start(context, T::RESOURCE, namespace, PERIOD, true)
    }

    /// As `watch`, but it is for the holder to say what follows from [`is_stale`](Self::is_stale).
    pub fn watch_closely(context: &Rc<Context>, namespace: Option<Text>) -> Rc<Self> {
        Self::start(context, T::RESOURCE, namespace, PERIOD, false)
    }

    /// As `watch`, for what Machines refer to. Of those kinds, only Nodes can make drover blind.
    pub fn watch_related(
        context: &Rc<Context>,
        resource: Resource,
        namespace: Option<Text>,
    ) -> Rc<Self> {
        match T::RESOURCE == Node::RESOURCE {
            true => Self::watch(context, namespace),
            false => Self::start(context, resource, namespace, RELATED_PERIOD, false),
        }
    }

    fn start(
        context: &Rc<Context>,
        resource: Resource,
        namespace: Option<Text>,
        period: Duration,
        essential: bool,
    ) -> Rc<Self> {
        let (informer, clock) = (Self::new(), context.clock);
        let (sender, mut updates) = mpsc::channel(BACKLOG);
        let watch = Watch {
            resource,
            cluster: context.cluster_of::<T>().apart(),
            namespace,
            period,
            clock: Box::new(move || clock.now()),
            wanted: informer.wanted.subscribe(),
            updates: sender,
        };
        context.io.spawn(async move {
            let _vital = Vital;
            watch.run().await;
        });
        let (weak, context) = (Rc::downgrade(&informer), context.clone());
        let id = context.metrics.health.watches.add(resource.plural);
        actix::spawn(async move {
            let _vital = Vital;
            while let Some((update, informer)) = updates.recv().await.zip(weak.upgrade()) {
                match update {
                    Update::Current => {
                        context.note_watch(id, None);
                        informer.set_stale(false);
                    }
                    Update::Stale => {
                        let blinds = essential && informer.is_synced();
                        context.note_watch(id, Some(Stale { blinds }));
                        informer.set_stale(true);
                    }
                    update => informer.apply(update),
                }
            }
            context.note_watch(id, None);
        });
        informer
    }

    /// `Done` if the informer holds a consistent listing that began at `since` or later, and only
    /// later events. Otherwise one is made, which serves all who ask.
    pub fn listed_since(&self, since: Time) -> Listing {
        let state = self.state.borrow();
        let is_recent = |began| began >= since || self.wanted.is_closed();
        if state.listed.is_some_and(is_recent) {
            return Listing::Done;
        }
        if since > *self.wanted.borrow() {
            self.wanted.send_replace(since);
        }
        state
            .failure
            .clone()
            .map_or(Listing::Pending, Listing::Failing)
    }

    /// Tells how each listing ended and when it began, after the changes that it brought.
    pub fn on_listing(&self, listener: impl Fn(Listing, Time) + 'static) {
        self.listing_listeners.borrow_mut().push(Box::new(listener));
    }

    /// Whether changes may be missing.
    pub fn is_stale(&self) -> bool {
        self.stale.get()
    }

    /// Tells when it goes stale, and when it is current again.
    pub fn on_staleness(&self, listener: impl Fn() + 'static) {
        self.staleness_listeners
            .borrow_mut()
            .push(Box::new(listener));
    }

    fn set_stale(&self, stale: bool) {
        if self.stale.replace(stale) != stale {
            self.staleness_listeners.borrow().iter().for_each(|it| it());
        }
    }

    /// A listener that comes late first hears of all that is there.
    pub fn listen(&self, listener: impl Fn(Change<T>) + 'static) {
        if self.is_synced() {
            self.replay(&listener);
        }
        self.listeners.borrow_mut().push(Box::new(listener));
    }

    pub fn subscribe(&self, actor: Recipient<Change<T>>) {
        self.listen(move |change| actor.do_send(change));
    }

    pub fn is_synced(&self) -> bool {
        self.state.borrow().listed.is_some()
    }

    pub fn objects(&self) -> Ref<'_, HashMap<ObjectKey, Arc<T>>> {
        Ref::map(self.state.borrow(), |state| &state.objects)
    }

    /// The objects of this name, in whichever namespace.
    pub fn named(&self, name: &Text) -> Vec<Arc<T>> {
        let state = self.state.borrow();
        let keys = state
            .namespaces
            .iter()
            .map(|namespace| ObjectKey::new(namespace.clone(), name.clone()));
        keys.filter_map(|key| state.objects.get(&key).cloned())
            .collect()
    }

    pub fn get(&self, key: &ObjectKey) -> Related<T> {
        let state = self.state.borrow();
        if state.listed.is_none() {
            return state
                .failure
                .clone()
                .map_or(Related::Loading, Related::Unreadable);
        }
        state
            .objects
            .get(key)
            .cloned()
            .map_or(Related::Missing, Related::Found)
    }

    pub fn apply(&self, update: Update<T>) {
        let mut state = self.state.borrow_mut();
        let was_synced = state.listed.is_some();
        let mut ended = None;
        let (mut removed, mut removal, mut put) = (Vec::new(), Removal::Orderly, None);
        match update {
            Update::Listing(began) => {
                state.began = began;
                state.unlisted = state.objects.keys().cloned().collect();
            }
            Update::Listed => {
                let gone = std::mem::take(&mut state.unlisted);
                removed.extend(gone.iter().filter_map(|key| state.objects.remove(key)));
                (state.listed, state.failure) = (Some(state.began), None);
                ended = Some(Listing::Done);
            }
            Update::Put(new) => {
                let meta = new.meta();
                state.unlisted.remove(&meta.key);
                state.namespaces.insert(meta.key.namespace.clone());
                let known = state.objects.get(&meta.key).map(|old| old.meta());
                if known != Some(meta) {
                    let mut old = state.objects.insert(meta.key.clone(), new.clone());
                    removed.extend(old.take_if(|old| old.meta().uid != meta.uid));
                    put = Some((old, new));
                }
            }
            Update::Unreadable(key) => drop(state.unlisted.remove(&key)),
            Update::Removed(key, how) => {
                removed.extend(state.objects.remove(&key));
                removal = how;
            }
            Update::ListingFailed(cause) => {
                state.failure = Some(cause.clone());
                ended = Some(Listing::Failing(cause));
            }
            Update::Stale | Update::Current => {}
        }
        let (synced, began) = (state.listed.is_some(), state.began);
        drop(state);
        for listener in self.listeners.borrow().iter() {
            if was_synced {
                removed
                    .iter()
                    .for_each(|old| listener(Change::Removed(old.clone(), removal)));
                put.iter()
                    .cloned()
                    .for_each(|(old, new)| listener(Change::Put { old, new }));
            } else if synced {
                self.replay(listener);
            } else if ended.is_some() {
                listener(Change::Failing);
            }
        }
        if let Some(ended) = ended {
            for listener in self.listing_listeners.borrow().iter() {
                listener(ended.clone(), began);
            }
        }
    }

    /// Oldest first, so that work begins in the order in which it was asked for.
    fn replay(&self, listener: &dyn Fn(Change<T>)) {
        let mut all: Vec<_> = self.objects().values().cloned().collect();
        all.sort_unstable_by_key(|object| (object.meta().created, object.meta().version));
        all.into_iter()
            .for_each(|new| listener(Change::Put { old: None, new }));
        listener(Change::Synced);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_listing_that_began_late_enough_answers() {
        let at = |seconds| Time::EPOCH + Duration::from_secs(seconds);
        let informer = Informer::<Node>::new();
        let (wanted, heard) = (
            informer.wanted.subscribe(),
            Rc::new(RefCell::new(Vec::new())),
        );
        let log = heard.clone();
        informer.on_listing(move |listing, began| log.borrow_mut().push((listing, began)));
        informer.apply(Update::Listing(at(1)));
        assert_eq!(informer.listed_since(at(2)), Listing::Pending);
        informer.apply(Update::Listed);
        assert_eq!(informer.listed_since(at(1)), Listing::Done);
        assert_eq!(informer.listed_since(at(3)), Listing::Pending);
        assert_eq!(informer.listed_since(at(2)), Listing::Pending);
        assert_eq!(*wanted.borrow(), at(3));

        let failing = Listing::Failing("refused".into());
        informer.apply(Update::Listing(at(4)));
        informer.apply(Update::ListingFailed("refused".into()));
        assert_eq!(informer.listed_since(at(3)), failing);
        informer.apply(Update::Listing(at(5)));
        informer.apply(Update::Listed);
        assert_eq!(informer.listed_since(at(3)), Listing::Done);
        let ends = [
            (Listing::Done, at(1)),
            (failing, at(4)),
            (Listing::Done, at(5)),
        ];
        assert_eq!(*heard.borrow(), ends);

        drop(wanted);
        assert_eq!(informer.listed_since(at(9)), Listing::Done, "fed by hand");
    }
}
