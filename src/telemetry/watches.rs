//! Which watches are stale: one record for the decisions, the readiness probe and the metric.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId {
    resource: &'static str,
    number: usize,
}

pub struct Stale {
    /// Decisions would rest on what it last showed, so drover is not ready.
    pub blinds: bool,
}

#[derive(Default)]
pub struct Watches {
    pub(super) gauges: Family<[(&'static str, &'static str); 1], Gauge>,
    added: AtomicUsize,
    stale: Mutex<BTreeMap<WatchId, Stale>>,
}

impl Watches {
    pub fn add(&self, resource: &'static str) -> WatchId {
        let number = self.added.fetch_add(1, Ordering::Relaxed);
        let id = WatchId { resource, number };
        self.set(id, None);
        id
    }

    pub fn set(&self, id: WatchId, stale: Option<Stale>) {
        let (mut all, is_stale) = (self.stale.lock(), stale.is_some());
        let was_stale = match stale {
            Some(stale) => all.insert(id, stale).is_some(),
            None => all.remove(&id).is_some(),
        };
        let gauge = self.gauges.get_or_create(&[("resource", id.resource)]);
        gauge.inc_by(i64::from(is_stale) - i64::from(was_stale));
    }

    pub fn is_blind(&self) -> bool {
        self.stale.lock().values().any(|stale| stale.blinds)
    }

    /// Anyone may ask the probe, so the cause is left to the log.
    pub(super) fn check(&self) -> Result<(), String> {
        let all = self.stale.lock();
        match all.iter().find(|(_, stale)| stale.blinds) {
            Some((id, _)) => Err(format!(
                "the watch on {} is stale; the log says why",
                id.resource
            )),
            None => Ok(()),
        }
    }
}
