//! The projections of one kind of object, kept current by a watch.

use std::cell::{Ref, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Message, Recipient};
use tokio::sync::mpsc;

use super::hub::{Hub, Vital};
use crate::api::{Object, Related};
use crate::cluster::{self, Removal, Update};
use crate::model::{ObjectKey, Text};

/// Updates on their way from the I/O pool. When it is full the watch stops reading.
const BACKLOG: usize = 1024;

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

type Listener<T> = Box<dyn Fn(Change<T>)>;

pub struct Mirror<T> {
    state: RefCell<State<T>>,
    listeners: RefCell<Vec<Listener<T>>>,
}

struct State<T> {
    objects: HashMap<ObjectKey, Arc<T>>,
    /// During a listing, the objects that it has not yet named.
    unlisted: HashSet<ObjectKey>,
    /// Every namespace that has held an object.
    namespaces: HashSet<Text>,
    synced: bool,
    failure: Option<String>,
}

impl<T: Object> Mirror<T> {
    /// One that is fed by hand, through [`apply`](Self::apply).
    pub fn new() -> Rc<Self> {
        let state = State {
            objects: HashMap::new(),
            unlisted: HashSet::new(),
            namespaces: HashSet::new(),
            synced: false,
            failure: None,
        };
        Rc::new(Self {
            state: RefCell::new(state),
            listeners: RefCell::default(),
        })
    }

    /// Watches for as long as the mirror is held.
    pub fn watch(hub: &Hub, namespace: Option<Text>) -> Rc<Self> {
        let (sender, mut updates) = mpsc::channel(BACKLOG);
        let watching = cluster::watch(hub.cluster_of::<T>().clone(), namespace, sender);
        hub.io.spawn(async move {
            let _vital = Vital;
            watching.await;
        });
        let mirror = Self::new();
        let weak = Rc::downgrade(&mirror);
        actix::spawn(async move {
            let _vital = Vital;
            while let Some((update, mirror)) = updates.recv().await.zip(weak.upgrade()) {
                mirror.apply(update);
            }
        });
        mirror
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
        self.state.borrow().synced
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
        if !state.synced {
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
        let was_synced = state.synced;
        let (mut removed, mut removal, mut put) = (Vec::new(), Removal::Orderly, None);
        match update {
            Update::Listing => state.unlisted = state.objects.keys().cloned().collect(),
            Update::Listed => {
                let gone = std::mem::take(&mut state.unlisted);
                removed.extend(gone.iter().filter_map(|key| state.objects.remove(key)));
                state.synced = true;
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
            Update::Failing(cause) => state.failure = Some(cause),
        }
        let (synced, failing) = (
            state.synced,
            state.failure.is_some() && state.objects.is_empty(),
        );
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
            } else if failing {
                listener(Change::Failing);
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
