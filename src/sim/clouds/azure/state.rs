//! What the cloud holds besides its VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tokio::time::Instant;

use super::inventory::Inventory;
use super::operations::{Course, Operations};
use super::options::Options;
use super::quotas::ResourceBuckets;
use super::request::{Answer, ApiCall, Reply};
use crate::sim::simulator::{Core, Store, VmChange};

pub struct State {
    pub options: Options,
    /// Access tokens, each with its expiry and the subscription that it is good for.
    pub tokens: BTreeMap<String, (Instant, &'static str)>,
    pub inventory: Inventory,
    pub operations: Operations,
    pub buckets: ResourceBuckets,
    /// The marketplace terms that have been accepted.
    pub agreements: BTreeSet<String>,
    /// VMs change by calls, by time and from outside, and their parts follow in each case.
    changes: Receiver<(Instant, VmChange)>,
}

impl State {
    pub fn new(core: &Core) -> Self {
        let (sender, changes) = mpsc::channel();
        core.on_change(move |change| drop(sender.send((Instant::now(), change.clone()))));
        Self {
            options: Options::default(),
            tokens: BTreeMap::new(),
            inventory: Inventory::default(),
            operations: Operations::default(),
            buckets: ResourceBuckets::default(),
            agreements: BTreeSet::new(),
            changes,
        }
    }

    /// Brings everything up to the present.
    pub fn settle(&mut self, store: &Store) {
        self.inventory.advance();
        for (at, change) in self.changes.try_iter() {
            self.inventory.follow(at, change);
        }
        let lag = self.options.graph_lag.unwrap_or(store.timing().read_lag);
        self.inventory.index.catch_up(lag);
    }

    pub fn begin(&mut self, call: &ApiCall, course: Course, reply: Reply) -> Answer {
        let sticks = self.options.operations_stick;
        Ok(self.operations.begin(call, course, sticks, reply))
    }

    /// Begins an operation that will succeed, and has nothing to show meanwhile.
    pub fn accept(&mut self, call: &ApiCall, location: &str, lasts: Duration) -> Answer {
        let course = Course {
            location,
            lasts,
            failure: None,
        };
        self.begin(call, course, Reply::empty(202))
    }
}
