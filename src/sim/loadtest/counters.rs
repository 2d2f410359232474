//! Every running total that a stage is measured by.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::harness::Harness;
use super::scrape::Scrape;
use super::usage::{self, ProcessTree, ThreadTimes};
use super::{Stage, quotas};
use crate::api::cluster_api::{Infra, Provider};
use crate::sim::Result;
use crate::sim::simulator::{Count, Limit};

/// How long to go on counting after a stage's clock has stopped, for calls that trail its end.
const SETTLE: Duration = Duration::from_secs(1);
const INFRA_MACHINES: &str = Infra::MACHINE.plural;
const EVENTS: &str = "POST events";

/// Running totals at one moment.
pub struct Counters {
    /// On the cloud's clock.
    pub at: Duration,
    pub calls: BTreeMap<String, Count>,
    pub writes: BTreeMap<String, usize>,
    /// Seconds for which each of drover's limits has held work back.
    pub held: BTreeMap<String, f64>,
    pub controller_cpu: Option<f64>,
    pub controller_threads: Option<ThreadTimes>,
    pub control_plane_cpu: Option<f64>,
    pub harness_cpu: Option<f64>,
    pub computer_ticks: Option<(f64, f64)>,
    pub vms_made: usize,
    pub failed: usize,
}

impl Counters {
    pub async fn take(harness: &mut Harness<'_>, stage: Stage) -> Result<Self> {
        let metrics = harness.metrics_in(stage).await.unwrap_or_default();
        let controller = harness.process_tree();
        let mut held = BTreeMap::new();
        for series in metrics.series("drover_cloud_limited_seconds_total") {
            *held.entry(series.label("limit").into()).or_default() += series.value;
        }
        held.extend(
            metrics
                .sum("drover_kubernetes_limited_seconds_total")
                .map(|total| ("kubernetes".into(), total)),
        );
        Ok(Self {
            at: harness.scenario.cloud().age(),
            calls: harness.scenario.cloud().counts(),
            held,
            controller_cpu: controller.as_ref().map(ProcessTree::cpu),
            controller_threads: controller.as_ref().and_then(ProcessTree::thread_times),
            control_plane_cpu: harness.plane.cpu(),
            harness_cpu: usage::own_cpu(std::process::id()),
            computer_ticks: usage::computer_ticks(),
            vms_made: harness.scenario.cloud().ever_made(),
            failed: harness.tracker.totals().failed,
            writes: controller_writes(harness).await?,
        })
    }

    /// The calls served since `before`, as a share of what the tightest of `limits` allowed.
    pub fn allowance_used(&self, before: &Self, limits: &[Limit]) -> Option<f64> {
        let used = |limit: &Limit| {
            let served = self.served(limit).saturating_sub(before.served(limit));
            quotas::share_used(limit, served, before.at, self.at)
        };
        limits
            .iter()
            .filter(|it| !it.counts_vms)
            .map(used)
            .reduce(f64::max)
    }

    /// The calls that `limit` has let through.
    fn served(&self, limit: &Limit) -> usize {
        let covered = self.calls.iter().filter(|(action, _)| limit.counts(action));
        covered.map(|(_, it)| it.calls - it.throttled).sum()
    }

    /// A Machine is checked at its first read, and what that leads to must still count.
    pub async fn await_writes(&mut self, harness: &Harness<'_>) -> Result<()> {
        sleep(SETTLE).await;
        self.calls = harness.scenario.cloud().counts();
        self.writes = controller_writes(harness).await?;
        Ok(())
    }

    /// A controller may put off a Machine's Event, which must still count.
    pub async fn await_events(&mut self, harness: &Harness<'_>) -> Result<()> {
        let events = self.writes.entry(EVENTS.into()).or_default();
        while *events < harness.plan.machines {
            sleep(SETTLE).await;
            let now = controller_writes(harness)
                .await?
                .remove(EVENTS)
                .unwrap_or(0);
            if std::mem::replace(events, now) == now {
                break;
            }
        }
        Ok(())
    }
}

/// The API server's metrics name no user, and an audit log would slow it. So this leaves out the
/// kinds of request that the load test, the kubelets and the server itself make.
async fn controller_writes(harness: &Harness<'_>) -> Result<BTreeMap<String, usize>> {
    let by_set = harness.plan.machine_set && harness.had_controller;
    let mut writes = Scrape::of_api_server(&harness.client).await?.writes();
    for (request, count) in harness.chaos.iter().flat_map(|chaos| &chaos.earlier_writes) {
        *writes.entry(request.clone()).or_default() += count;
    }
    writes.retain(
        |request, _| match request.split_once(' ').unwrap_or_default() {
            ("POST" | "DELETE", "machines" | INFRA_MACHINES) => by_set,
            ("POST", "nodes" | "machinesets") | (_, "machinesets/scale") => false,
            (_, resource) => [
                "machine",
                INFRA_MACHINES,
                "events",
                "nodes",
                "pods/eviction",
                "secrets",
            ]
            .iter()
            .any(|kind| resource.starts_with(kind)),
        },
    );
    Ok(writes)
}

pub fn growth(
    before: &BTreeMap<String, usize>,
    after: &BTreeMap<String, usize>,
) -> BTreeMap<String, usize> {
    let grown = |(name, total): (&String, &usize)| {
        (
            name.clone(),
            total.saturating_sub(before.get(name).copied().unwrap_or(0)),
        )
    };
    after
        .iter()
        .map(grown)
        .filter(|(_, count)| *count > 0)
        .collect()
}
