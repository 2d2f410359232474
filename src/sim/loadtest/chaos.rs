//! Trouble for the controller itself: it is killed, its API server restarts and its watches expire.
//!
//! Disruptions come at random points of a stage's progress and not of the clock, so that a fast run
//! gets as many as a slow one, and none can keep a run from finishing.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;
use toml::{Table, toml};

use super::Stage;
use crate::sim::Result;
use crate::sim::envtest::Relay;

/// In each stage: one for this many Machines, within the bounds below.
const MACHINES_PER_KILL: usize = 100;
const FEWEST_KILLS: usize = 3;
const MOST_KILLS: usize = 20;
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    Kill,
    RestartApiServer,
    ExpireWatches,
}

/// The disruptions so far.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ChaosCounts {
    pub controller_kills: usize,
    pub api_server_restarts: usize,
    pub watch_expiries: usize,
}

impl fmt::Display for ChaosCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Chaos: {} kills of the controller, {} restarts of the API server and {} expiries of every watch.",
            self.controller_kills, self.api_server_restarts, self.watch_expiries
        )
    }
}

pub struct Chaos {
    pub relay: Relay,
    pub counts: ChaosCounts,
    /// What API servers had counted when they were killed.
    pub earlier_writes: BTreeMap<String, usize>,
    /// Each with the share of the stage at which it is due, latest first.
    coming: Vec<(f64, Disruption)>,
}

impl Chaos {
    pub fn new(relay: Relay) -> Self {
        Self {
            relay,
            counts: ChaosCounts::default(),
            earlier_writes: BTreeMap::new(),
            coming: Vec::new(),
        }
    }

    pub fn begin(&mut self, stage: Stage, machines: usize) {
        self.coming = schedule(stage, machines);
    }

    pub fn take_due(&mut self, progress: f64) -> Option<Disruption> {
        let due = self.coming.pop_if(|(share, _)| *share < progress);
        due.map(|(_, disruption)| disruption)
    }
}

fn schedule(stage: Stage, machines: usize) -> Vec<(f64, Disruption)> {
    if !matches!(stage, Stage::Create | Stage::Delete) {
        return Vec::new();
    }
    let kills = (machines / MACHINES_PER_KILL).clamp(FEWEST_KILLS, MOST_KILLS);
    let others = [
        Disruption::RestartApiServer,
        Disruption::ExpireWatches,
        Disruption::ExpireWatches,
    ];
    let disruptions = std::iter::repeat_n(Disruption::Kill, kills).chain(others);
    let mut timed: Vec<_> = disruptions
        .map(|disruption| (fastrand::f64(), disruption))
        .collect();
    timed.sort_by(|one, other| other.0.total_cmp(&one.0));
    timed
}

/// drover's settings, beneath the user's. A killed process cannot give up its Lease, and a call that
/// hangs must outlast its timeout.
pub fn config() -> Table {
    toml! {
        [leader_election]
        enabled = false

        [timeouts]
        cloud_call = "5s"
        retry_max = "10s"
    }
}

/// Under chaos, the load test's own requests must outlast a restart of the API server.
pub async fn persist(chaos: bool, request: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        match request().await {
            Err(_) if chaos => sleep(RETRY).await,
            outcome => return outcome,
        }
    }
}
