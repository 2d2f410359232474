//! The projections of one kind of object, kept current by a watch.

use std::cell::{Cell, Ref, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::store::Store;
use super::watch::{Named, Watch};
use super::{ExitOnPanic, Host, Removal, Update, WatchHealth, spawn_critical};
use crate::model::{HashSet, Object, ObjectKey, Related, Resource, Text, Time};

/// Updates on their way from the I/O pool. When it is full the watch stops reading.
const BACKLOG: usize = 1024;

/// How much rests on a watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Importance {
    /// While it is stale, drover is blind.
    Essential,
    /// It is for the holder to say what follows from [`Informer::is_stale`].
    Close,
    /// Each namespace has its own, so it proves itself less often.
    Related,
}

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

/// How a listing stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    Done,
    Pending,
    /// It is being tried again.
    Failing(String),
}

type Listeners<F> = RefCell<Vec<Box<F>>>;

pub struct Informer<T> {
    objects: RefCell<Store<T>>,
    state: RefCell<State>,
    listeners: Listeners<dyn Fn(Change<T>)>,
    listing_listeners: Listeners<dyn Fn(Listing, Time)>,
    stale: Cell<bool>,
    staleness_listeners: Listeners<dyn Fn()>,
    /// Tells the watch how recent a listing is wanted. It has no receiver if fed by hand.
    wanted: watch::Sender<Time>,
}

#[derive(Default)]
struct State {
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

/// Drops the listeners with the task that feeds them. Many hold whatever holds the informer, and a
/// simulation ends thousands of managers in one process.
struct Unsubscribe<T>(Weak<Informer<T>>);

impl<T> Drop for Unsubscribe<T> {
    fn drop(&mut self) {
        if let Some(informer) = self.0.upgrade() {
            informer.listeners.take();
            informer.listing_listeners.take();
            informer.staleness_listeners.take();
        }
    }
}

impl<T: Object> Informer<T> {
    /// One that is fed by hand, through [`apply`](Self::apply).
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            objects: RefCell::default(),
            state: RefCell::default(),
            listeners: RefCell::default(),
            listing_listeners: RefCell::default(),
            stale: Cell::default(),
            staleness_listeners: RefCell::default(),
            wanted: watch::Sender::default(),
        })
    }

    /// Watches for as long as the informer is held. An empty namespace means all.
    pub fn start(
        host: Rc<dyn Host>,
        resource: Resource,
        (namespace, only): (&Text, Option<Named>),
        importance: Importance,
    ) -> Rc<Self> {
        let (informer, clock, cluster) = (Self::new(), host.clock(), host.client(T::IN_TARGET));
        let (sender, mut updates) = mpsc::channel(BACKLOG);
        let period = match importance {
            Importance::Essential | Importance::Close => Duration::from_secs(10),
            // A load balancer may cut a connection that is idle for longer.
            Importance::Related => Duration::from_secs(45),
        };
        let watch = Watch {
            resource,
            cluster: cluster.apart(),
            namespace: namespace.clone(),
            only,
            period,
            clock: Box::new(move || clock.now()),
            wanted: informer.wanted.subscribe(),
            updates: sender,
        };
        cluster
            .io()
            .spawn(ExitOnPanic::guard(Box::pin(watch.run())));
        let (weak, report) = (Rc::downgrade(&informer), host.add_watch(resource.plural));
        let unsubscribe = Unsubscribe(weak.clone());
        spawn_critical(async move {
            let _unsubscribe = unsubscribe;
            while let Some((update, informer)) = updates.recv().await.zip(weak.upgrade()) {
                // One that has yet to list shows nothing that could mislead.
                let blinds = importance == Importance::Essential && informer.is_synced();
                match update {
                    Update::Current => report(WatchHealth::Current),
                    Update::Stale if blinds => report(WatchHealth::Blinding),
                    Update::Stale => report(WatchHealth::Stale),
                    _ => {}
                }
                informer.apply(update);
            }
            report(WatchHealth::Current);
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
        let failure = state.failure.clone();
        failure.map_or(Listing::Pending, Listing::Failing)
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
        let mut listeners = self.staleness_listeners.borrow_mut();
        listeners.push(Box::new(listener));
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

    pub fn is_synced(&self) -> bool {
        self.state.borrow().listed.is_some()
    }

    pub fn objects(&self) -> Ref<'_, Store<T>> {
        self.objects.borrow()
    }

    /// The objects of this name, in whichever namespace.
    pub fn named(&self, name: &Text) -> Vec<Arc<T>> {
        let (state, objects) = (self.state.borrow(), self.objects());
        let find = |namespace: &Text| objects.get(&ObjectKey::new(namespace.clone(), name.clone()));
        state.namespaces.iter().filter_map(find).cloned().collect()
    }

    pub fn get(&self, key: &ObjectKey) -> Related<T> {
        let state = self.state.borrow();
        match (state.listed, &state.failure, self.objects().get(key)) {
            (None, Some(cause), _) => Related::Unreadable(cause.clone()),
            (None, None, _) => Related::Loading,
            (Some(_), _, None) => Related::Missing,
            (Some(_), _, Some(object)) => Related::Found(object.clone()),
        }
    }

    pub fn apply(&self, update: Update<T>) {
        match update {
            Update::Listing(began) => {
                let mut state = self.state.borrow_mut();
                let key = |it: &Arc<T>| it.meta().key.clone();
                (state.began, state.unlisted) = (began, self.objects().values().map(key).collect());
            }
            Update::Put(new) => self.put(new),
            Update::Unreadable(key) => drop(self.state.borrow_mut().unlisted.remove(&key)),
            Update::Removed(key, how) => self.remove([key], how),
            Update::Listed => {
                let (was_synced, mut state) = (self.is_synced(), self.state.borrow_mut());
                (state.listed, state.failure) = (Some(state.began), None);
                let gone = std::mem::take(&mut state.unlisted);
                drop(state);
                if was_synced {
                    self.remove(gone, Removal::Orderly);
                } else {
                    gone.iter()
                        .for_each(|key| _ = self.objects.borrow_mut().remove(key));
                    self.listeners
                        .borrow()
                        .iter()
                        .for_each(|it| self.replay(it));
                }
                self.end_listing(Listing::Done);
            }
            Update::ListingFailed(cause) => {
                self.state.borrow_mut().failure = Some(cause.clone());
                if !self.is_synced() {
                    self.listeners
                        .borrow()
                        .iter()
                        .for_each(|it| it(Change::Failing));
                }
                self.end_listing(Listing::Failing(cause));
            }
            Update::Stale => self.set_stale(true),
            Update::Current => self.set_stale(false),
        }
    }

    fn put(&self, new: Arc<T>) {
        let (meta, mut state) = (new.meta(), self.state.borrow_mut());
        state.unlisted.remove(&meta.key);
        state.namespaces.insert(meta.key.namespace.clone());
        drop(state);
        if self.objects().get(&meta.key).map(|old| old.meta()) == Some(meta) {
            return;
        }
        let mut old = (self.objects.borrow_mut()).insert(new.clone());
        if let Some(namesake) = old.take_if(|old| old.meta().uid != meta.uid) {
            self.announce(|| Change::Removed(namesake.clone(), Removal::Orderly));
        }
        self.announce(|| Change::Put {
            old: old.clone(),
            new: new.clone(),
        });
    }

    fn remove(&self, keys: impl IntoIterator<Item = ObjectKey>, how: Removal) {
        let remove = |key| self.objects.borrow_mut().remove(&key);
        for old in Vec::from_iter(keys.into_iter().filter_map(remove)) {
            self.announce(|| Change::Removed(old.clone(), how));
        }
    }

    fn announce(&self, change: impl Fn() -> Change<T>) {
        if self.is_synced() {
            self.listeners.borrow().iter().for_each(|it| it(change()));
        }
    }

    fn end_listing(&self, listing: Listing) {
        let began = self.state.borrow().began;
        for listener in self.listing_listeners.borrow().iter() {
            listener(listing.clone(), began);
        }
    }

    /// Oldest first, so that work begins in the order in which it was asked for.
    fn replay(&self, listener: &dyn Fn(Change<T>)) {
        let mut all: Vec<_> = self.objects().values().cloned().collect();
        all.sort_unstable_by_key(|object| (object.meta().created, object.meta().version));
        for new in all {
            listener(Change::Put { old: None, new });
        }
        listener(Change::Synced);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::Node;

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
