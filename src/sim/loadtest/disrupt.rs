//! Carries out the disruptions that `chaos` has scheduled.

use std::time::Duration;

use tokio::time::sleep;

use super::Stage;
use super::chaos::Disruption;
use super::harness::Harness;
use super::scrape::Scrape;
use crate::sim::Result;
use crate::sim::progress::say;

/// The longest pause before the next disruption may come.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Causes the disruptions that are due now that `done` of `total` Machines have been through `stage`.
pub async fn when_due(
    harness: &mut Harness<'_>,
    stage: Stage,
    done: usize,
    total: usize,
) -> Result<()> {
    // A Machine is half-way once the cloud has made or removed its VM. The danger is in between.
    let vms = harness.scenario.cloud().vm_count().min(total);
    let in_the_cloud = match stage {
        Stage::Delete => total - vms,
        _ => vms,
    };
    let progress = (in_the_cloud.max(done) + done) as f64 / (2 * total) as f64;
    while let Some(chaos) = &mut harness.chaos
        && let Some(disruption) = chaos.take_due(progress)
    {
        match disruption {
            Disruption::Kill => {
                chaos.counts.controller_kills += 1;
                // A crash must not pass for a kill.
                harness.check_running()?;
                harness.controller = None;
                harness.start_controller()?;
            }
            Disruption::ExpireWatches => {
                chaos.counts.watch_expiries += 1;
                chaos.relay.expire_watches();
            }
            Disruption::RestartApiServer => {
                chaos.counts.api_server_restarts += 1;
                for (request, count) in Scrape::of_api_server(&harness.client).await?.writes() {
                    *chaos.earlier_writes.entry(request).or_default() += count;
                }
                restart_api_server(harness).await?;
            }
        }
        sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await;
    }
    Ok(())
}

async fn restart_api_server(harness: &mut Harness<'_>) -> Result<()> {
    // A controller that is still starting may give up on a missing API server, and rightly so.
    let watching = async |harness: &Harness| Ok(harness.watchers().await? > 1);
    harness
        .until("the controller to watch Machines", watching)
        .await?;
    say("chaos: restarting the API server");
    harness.plane.real()?.restart_api_server().await
}
