//! Live listings of a kind, for decisions that rest on an object's absence. One serves every
//! Machine that asked before it began.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use actix::Addr;

use super::context::Context;
use super::informer::{Informer, Listing};
use super::node_sync::{NodeOrder, NodeSync};
use crate::api::{Absence, Input};
use crate::model::{Object, Text, Time};

/// How long after its end a listing vouches for an absence.
const LATELY: Duration = Duration::from_secs(10);

pub struct Listings {
    context: Rc<Context>,
    node_sync: Addr<NodeSync>,
    kinds: RefCell<HashMap<TypeId, Rc<Kind>>>,
}

#[derive(Default)]
struct Kind {
    /// When the latest listing began, and when all had heard of it.
    latest: Cell<Option<(Time, Time)>>,
    /// The UIDs of the Machines to wake.
    waiting: RefCell<HashSet<Text>>,
    /// When the first of them asked.
    asked: Cell<Option<Time>>,
}

impl Listings {
    pub fn new(context: Rc<Context>, node_sync: Addr<NodeSync>) -> Self {
        Self {
            context,
            node_sync,
            kinds: RefCell::default(),
        }
    }

    pub fn confirm<T: Object>(&self, informer: &Informer<T>, since: Time, asker: &Text) -> Absence {
        let mut kinds = self.kinds.borrow_mut();
        let kind = kinds
            .entry(TypeId::of::<T>())
            .or_insert_with(|| self.follow(informer));
        let now = self.context.now();
        let is_good = |(began, ended): (Time, Time)| began >= since && now < ended + LATELY;
        if kind.latest.get().is_some_and(is_good) {
            return Absence::Confirmed;
        }
        kind.waiting.borrow_mut().insert(asker.clone());
        let asked = kind.asked.get().unwrap_or(now);
        kind.asked.set(Some(asked));
        match informer.listed_since(asked.max(since)) {
            Listing::Failing(cause) => {
                Absence::Doubtful(format!("cannot list {}: {cause}", T::RESOURCE.plural))
            }
            Listing::Pending | Listing::Done => Absence::Loading,
        }
    }

    fn follow<T: Object>(&self, informer: &Informer<T>) -> Rc<Kind> {
        let kind = Rc::<Kind>::default();
        let (context, node_sync, followed) =
            (self.context.clone(), self.node_sync.clone(), kind.clone());
        informer.on_listing(move |listing, began| {
            let (context, kind) = (context.clone(), followed.clone());
            // The links are made from the listing's news, which is still in that actor's mailbox.
            let flushed = node_sync.send(NodeOrder::Flush);
            actix::spawn(async move {
                if flushed.await.is_ok() && listing == Listing::Done {
                    kind.latest.set(Some((began, context.now())));
                    kind.asked.set(None);
                }
                for uid in kind.waiting.take() {
                    context.tell(&uid, Input::Wake);
                }
            });
        });
        kind
    }
}
