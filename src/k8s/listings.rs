//! Live listings of a kind, for decisions that rest on an object's absence. One serves every
//! Machine that asked before it began.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::{Host, Informer, Listing, spawn_vital};
use crate::model::{Object, Text, Time};

/// How long after its end a listing vouches for an absence.
const LATELY: Duration = Duration::from_secs(10);

/// Ends, with true, once all that is made from the informers' news so far has been made.
type Flush = Rc<dyn Fn() -> LocalBoxFuture<'static, bool>>;

pub struct Listings {
    host: Rc<dyn Host>,
    flush: Flush,
    kinds: RefCell<HashMap<TypeId, Rc<Kind>>>,
}

#[derive(Default)]
struct Kind {
    /// When the latest listing began, and when all had heard of it.
    latest: Cell<Option<(Time, Time)>>,
    /// The UIDs of the Machines to requeue.
    waiting: RefCell<HashSet<Text>>,
    /// When the first of them asked.
    asked: Cell<Option<Time>>,
}

impl Listings {
    pub fn new(host: Rc<dyn Host>, flush: Flush) -> Self {
        let kinds = RefCell::default();
        Self { host, flush, kinds }
    }

    /// `Done` if a listing began at `since` or later, and ended lately.
    pub fn confirm<T: Object>(&self, informer: &Informer<T>, since: Time, asker: &Text) -> Listing {
        let (mut kinds, now) = (self.kinds.borrow_mut(), self.host.clock().now());
        let kind = kinds.entry(TypeId::of::<T>());
        let kind = kind.or_insert_with(|| self.follow(informer));
        let is_good = |(began, ended): (Time, Time)| began >= since && now < ended + LATELY;
        if kind.latest.get().is_some_and(is_good) {
            return Listing::Done;
        }
        kind.waiting.borrow_mut().insert(asker.clone());
        let asked = kind.asked.get().unwrap_or(now);
        kind.asked.set(Some(asked));
        match informer.listed_since(asked.max(since)) {
            Listing::Done => Listing::Pending,
            other => other,
        }
    }

    fn follow<T: Object>(&self, informer: &Informer<T>) -> Rc<Kind> {
        let kind = Rc::<Kind>::default();
        let (host, flush, followed) = (self.host.clone(), self.flush.clone(), kind.clone());
        informer.on_listing(move |listing, began| {
            let (host, flushed, kind) = (host.clone(), flush(), followed.clone());
            spawn_vital(async move {
                if flushed.await && listing == Listing::Done {
                    kind.latest.set(Some((began, host.clock().now())));
                    kind.asked.set(None);
                }
                kind.waiting.take().iter().for_each(|uid| host.requeue(uid));
            });
        });
        kind
    }
}
