//! Trouble for the controller itself: it is killed, its API server restarts and its watches expire.
//!
//! Blows fall at random points of a stage's progress and not of the clock, so that a fast run gets
//! as many as a slow one, and none can keep a run from finishing.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;
use toml::{Table, toml};

use super::Stage;
use super::progress::say;
use super::rig::Rig;
use super::scrape::Scrape;
use crate::sim::Result;
use crate::sim::envtest::Relay;

/// In each stage: one for this many Machines, within the bounds below.
const MACHINES_PER_KILL: usize = 100;
const FEWEST_KILLS: usize = 3;
const MOST_KILLS: usize = 20;
/// The longest pause before the next blow may fall.
const RESPITE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Kill,
    RestartApiServer,
    ExpireWatches,
}

/// The blows that have fallen.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Toll {
    pub controller_kills: usize,
    pub api_server_restarts: usize,
    pub watch_expiries: usize,
}

impl fmt::Display for Toll {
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
    pub toll: Toll,
    /// What API servers had counted when they were killed.
    pub earlier_writes: BTreeMap<String, usize>,
    /// Each with the share of the stage at which it falls, latest first.
    coming: Vec<(f64, Blow)>,
}

impl Chaos {
    pub fn new(relay: Relay) -> Self {
        Self {
            relay,
            toll: Toll::default(),
            earlier_writes: BTreeMap::new(),
            coming: Vec::new(),
        }
    }

    pub fn begin(&mut self, stage: Stage, machines: usize) {
        self.coming = schedule(stage, machines);
    }

    fn take_due(&mut self, progress: f64) -> Option<Blow> {
        let due = self.coming.pop_if(|(share, _)| *share < progress);
        due.map(|(_, blow)| blow)
    }
}

fn schedule(stage: Stage, machines: usize) -> Vec<(f64, Blow)> {
    if !matches!(stage, Stage::Create | Stage::Delete) {
        return Vec::new();
    }
    let kills = (machines / MACHINES_PER_KILL).clamp(FEWEST_KILLS, MOST_KILLS);
    let others = [
        Blow::RestartApiServer,
        Blow::ExpireWatches,
        Blow::ExpireWatches,
    ];
    let blows = std::iter::repeat_n(Blow::Kill, kills).chain(others);
    let mut timed: Vec<_> = blows.map(|blow| (fastrand::f64(), blow)).collect();
    timed.sort_by(|one, other| other.0.total_cmp(&one.0));
    timed
}

/// Deals the blows that are due now that `done` of `total` Machines have been through `stage`.
pub async fn strike(rig: &mut Rig<'_>, stage: Stage, done: usize, total: usize) -> Result<()> {
    // A Machine is half-way once the cloud has made or removed its VM. The danger is in between.
    let vms = rig.scenario.cloud().vm_count().min(total);
    let in_the_cloud = match stage {
        Stage::Delete => total - vms,
        _ => vms,
    };
    let progress = (in_the_cloud.max(done) + done) as f64 / (2 * total) as f64;
    while let Some(chaos) = &mut rig.chaos
        && let Some(blow) = chaos.take_due(progress)
    {
        match blow {
            Blow::Kill => {
                chaos.toll.controller_kills += 1;
                // A crash must not pass for a kill.
                rig.check_running()?;
                rig.subject = None;
                rig.start_controller()?;
            }
            Blow::ExpireWatches => {
                chaos.toll.watch_expiries += 1;
                chaos.relay.expire_watches();
            }
            Blow::RestartApiServer => {
                chaos.toll.api_server_restarts += 1;
                for (request, count) in Scrape::of_api_server(&rig.client).await?.writes() {
                    *chaos.earlier_writes.entry(request).or_default() += count;
                }
                restart_api_server(rig).await?;
            }
        }
        sleep(RESPITE.mul_f64(fastrand::f64())).await;
    }
    Ok(())
}

async fn restart_api_server(rig: &mut Rig<'_>) -> Result<()> {
    // A controller that is still starting may give up on a missing API server, and rightly so.
    let watching = async |rig: &Rig| Ok(rig.watchers().await? > 1);
    rig.until("the controller to watch Machines", watching)
        .await?;
    say("chaos: restarting the API server");
    rig.plane.restart_api_server().await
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
