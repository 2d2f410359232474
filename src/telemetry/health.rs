//! Whether the actors run and the watches are fresh: one record for the decisions, the probes
//! and the metric.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use tokio::time::Instant;

use super::page::Labels;

/// Leases are renewed on another thread, so only a restart frees them from actors that hang.
const STALL: Duration = Duration::from_mins(2);

/// Anyone may ask a probe, so the cause is left to the log.
#[derive(Debug, thiserror::Error)]
pub enum Unhealthy {
    #[error("the actors have stalled")]
    Stalled,
    #[error("Machines and Nodes are still being listed")]
    Listing,
    #[error("the watch on {0} is stale; the log says why")]
    StaleWatch(&'static str),
}

#[derive(Default)]
pub struct Health {
    pub watches: Watches,
    listed: AtomicBool,
    beat: Mutex<Option<Instant>>,
}

impl Health {
    /// The actors' thread is running. `listed` is whether the first listings are complete.
    pub fn beat(&self, listed: bool) {
        self.listed.store(listed, Ordering::Relaxed);
        *self.beat.lock() = Some(Instant::now());
    }

    pub fn alive(&self) -> Result<(), Unhealthy> {
        let stalled = self.beat.lock().is_some_and(|at| at.elapsed() > STALL);
        (!stalled).then_some(()).ok_or(Unhealthy::Stalled)
    }

    /// A standby is ready too, as it could take over at once.
    pub fn ready(&self) -> Result<(), Unhealthy> {
        match self.watches.blinding() {
            Some(resource) => Err(Unhealthy::StaleWatch(resource)),
            None if self.listed.load(Ordering::Relaxed) => self.alive(),
            None => Err(Unhealthy::Listing),
        }
    }
}

/// The resource, and a serial number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(&'static str, usize);

pub struct Stale {
    /// Decisions would rest on what it last showed, so drover is not ready.
    pub blinds: bool,
}

#[derive(Default)]
pub struct Watches {
    pub(super) gauges: Family<Labels<1>, Gauge>,
    added: AtomicUsize,
    stale: Mutex<BTreeMap<WatchId, Stale>>,
}

impl Watches {
    pub fn add(&self, resource: &'static str) -> WatchId {
        let id = WatchId(resource, self.added.fetch_add(1, Ordering::Relaxed));
        self.set(id, None);
        id
    }

    pub fn set(&self, id: WatchId, stale: Option<Stale>) {
        let (mut all, is_stale) = (self.stale.lock(), stale.is_some());
        let was_stale = all.remove(&id).is_some();
        all.extend(stale.map(|stale| (id, stale)));
        let gauge = self.gauges.get_or_create(&[("resource", id.0)]);
        gauge.inc_by(i64::from(is_stale) - i64::from(was_stale));
    }

    pub fn is_blind(&self) -> bool {
        self.blinding().is_some()
    }

    fn blinding(&self) -> Option<&'static str> {
        (self.stale.lock().iter()).find_map(|(id, stale)| stale.blinds.then_some(id.0))
    }
}
