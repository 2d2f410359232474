//! Measures one stage: reads every counter before and after, and follows progress in between.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::harness::Harness;
use super::report::{Percentiles, StageReport};
use super::scrape::Scrape;
use super::tracker::History;
use super::{Stage, bottleneck, disrupt, usage};
use crate::api::cluster_api::{Infra, Provider};
use crate::sim::progress::Progress;
use crate::sim::simulator::{Count, Limit, VmState};
use crate::sim::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
const BETWEEN_SAMPLES: Duration = Duration::from_millis(500);
/// How long to go on counting after a stage's clock has stopped, for calls that trail its end.
const SETTLE: Duration = Duration::from_secs(1);
const INFRA_MACHINES: &str = Infra::MACHINE.plural;
const EVENTS: &str = "POST events";

pub struct Meter {
    stage: Stage,
    before: Counters,
    began: Instant,
    /// `began`, on the clock of the samples.
    offset: f64,
    /// For each Machine that is done, the seconds since `began`.
    finishes: Vec<f64>,
}

/// Running totals at one moment.
struct Counters {
    calls: BTreeMap<String, Count>,
    writes: BTreeMap<String, usize>,
    /// Seconds for which each of drover's limits has held work back.
    held: BTreeMap<String, f64>,
    controller_cpu: Option<f64>,
    control_plane_cpu: Option<f64>,
    harness_cpu: Option<f64>,
    computer_ticks: Option<(f64, f64)>,
    vms_made: usize,
    failed: usize,
}

impl Meter {
    pub async fn start(harness: &mut Harness<'_>, stage: Stage) -> Result<Self> {
        if let Some(process_tree) = harness
            .controller
            .as_mut()
            .and_then(|controller| controller.process_tree())
        {
            process_tree.reset_peak();
        }
        if let Some(chaos) = &mut harness.chaos {
            chaos.begin(stage, harness.plan.machines);
        }
        let before = Counters::take(harness).await?;
        let offset = harness.clock();
        harness.sample(None);
        Ok(Self {
            stage,
            before,
            began: Instant::now(),
            offset,
            finishes: Vec::new(),
        })
    }

    /// Runs `work` until `done` counts `total`. An error leaves the stage fit to be reported.
    pub async fn follow(
        &mut self,
        harness: &mut Harness<'_>,
        work: impl Future<Output = Result<()>>,
        total: usize,
        done: impl AsyncFn(&Harness) -> usize,
    ) -> Result<()> {
        let watch = async {
            let mut progress = Progress::new(self.stage, total);
            let (mut moved, mut sampled) = (Instant::now(), Instant::now());
            loop {
                let done = done(harness).await;
                progress.set(done);
                if done > self.finishes.len() {
                    moved = Instant::now();
                    self.finishes
                        .resize(done, self.began.elapsed().as_secs_f64());
                }
                disrupt::when_due(harness, self.stage, done, total).await?;
                if done >= total {
                    return Ok(());
                }
                if sampled.elapsed() >= BETWEEN_SAMPLES {
                    sampled = Instant::now();
                    harness.check_running()?;
                    sample(harness).await;
                }
                if moved.elapsed() > harness.plan.stall_timeout && self.stage != Stage::Idle {
                    let waited = humantime::format_duration(harness.plan.stall_timeout);
                    let stage = self.stage;
                    return Err(Error(format!(
                        "the {stage} stage stood at {done} of {total} for {waited}; see --stall-timeout"
                    )));
                }
                sleep(POLL).await;
            }
        };
        let (mut work, mut watch) = (pin!(work.fuse()), pin!(watch));
        loop {
            tokio::select! {
                outcome = &mut work => outcome?,
                outcome = &mut watch => return outcome,
            }
        }
    }

    pub async fn finish(self, harness: &mut Harness<'_>) -> Result<StageReport> {
        let (stage, seconds) = (self.stage, self.began.elapsed().as_secs_f64());
        let (before, mut after) = (&self.before, Counters::take(harness).await?);
        sample(harness).await;
        let process_tree = harness
            .controller
            .as_mut()
            .and_then(|controller| controller.process_tree());
        match stage {
            Stage::Floor | Stage::Create => after.await_events(harness).await?,
            Stage::Restart => after.await_writes(harness).await?,
            // A create that still hangs may yet leave a VM.
            Stage::Delete if harness.plan.settings.fault_rates.hang > 0.0 => {
                sleep(harness.plan.settings.longest_hang).await
            }
            _ => {}
        }

        let plan = harness.plan;
        let per_machine = |total: f64| total / plan.machines as f64;
        let by_action = |counters: &Counters| {
            counters
                .calls
                .iter()
                .map(|(action, count)| (action.clone(), count.calls))
                .collect()
        };
        let throttled = |counters: &Counters| {
            counters
                .calls
                .values()
                .map(|count| count.throttled)
                .sum::<usize>()
        };
        let (calls, writes) = (
            growth(&by_action(before), &by_action(&after)),
            growth(&before.writes, &after.writes),
        );
        let (cloud_calls, api_writes) = (
            calls.values().sum::<usize>(),
            writes.values().sum::<usize>(),
        );
        let throttled_calls = throttled(&after) - throttled(before);
        let used = |limit: &Limit| {
            let served = after.served(limit) - before.served(limit);
            served as f64 / (limit.burst + limit.per_second * seconds)
        };
        let quotas = harness.scenario.cloud().quotas();
        let limits = plan.settings.limits.iter().chain(&quotas);
        let allowance_used = limits
            .filter(|it| !it.counts_vms)
            .map(used)
            .reduce(f64::max);
        let spent =
            |cpu: fn(&Counters) -> Option<f64>| Some(cpu(&after)? - cpu(before).unwrap_or(0.0));
        // A process that was killed took its counters with it.
        let unbroken = |figure: Option<f64>| figure.filter(|_| !plan.chaos);
        let cpu_seconds = unbroken(spent(|counters| counters.controller_cpu));
        let times = self.times(harness);
        let (duplicate_vms, leaked_vms) = duplicates_and_leaks(harness);
        let mut report = StageReport {
            stage,
            began: self.offset,
            seconds,
            machines_done: times.len(),
            machines_failed: after.failed - before.failed,
            machines_per_second: (!matches!(stage, Stage::Join | Stage::Idle))
                .then_some(times.len() as f64 / seconds),
            per_machine_seconds: Percentiles::of(times),
            cloud_calls,
            cloud_calls_per_machine: per_machine(cloud_calls as f64),
            cloud_calls_by_action: calls,
            throttled_calls,
            allowance_used,
            api_writes,
            api_writes_per_machine: per_machine(api_writes as f64),
            api_writes_by_request: writes,
            cpu_seconds,
            cpu_ms_per_machine: cpu_seconds.map(|cpu| per_machine(cpu * 1000.0)),
            peak_memory_mib: unbroken(process_tree.map(|tree| tree.peak_mib())),
            control_plane_cpu_seconds: unbroken(spent(|counters| counters.control_plane_cpu)),
            harness_cpu_seconds: spent(|counters| counters.harness_cpu),
            computer_busy: before
                .computer_ticks
                .zip(after.computer_ticks)
                .map(|(from, to)| (to.0 - from.0) / (to.1 - from.1).max(1.0)),
            vms_made: after.vms_made - before.vms_made,
            duplicate_vms,
            leaked_vms,
            lost_vms: lost(harness, stage),
            ..StageReport::default()
        };
        let held_before = |limit| before.held.get(limit).copied().unwrap_or(0.0);
        let held = after
            .held
            .iter()
            .map(|(limit, total)| (limit.clone(), total - held_before(limit)))
            .collect();
        report.limit = bottleneck::name(
            &report,
            &held,
            &plan.cloud.to_string(),
            plan.settings.timing,
            usage::cores(),
        );
        Ok(report)
    }

    /// How long each Machine took, from when it was asked for.
    fn times(&self, harness: &Harness) -> Vec<f64> {
        let end: fn(&History) -> Option<Instant> = match self.stage {
            Stage::Floor | Stage::Create => |history| history.provisioned,
            Stage::Join => |history| history.running,
            Stage::Delete => |history| history.gone,
            Stage::Restart => return self.finishes.clone(),
            Stage::Idle => return Vec::new(),
        };
        let timeline = harness.tracker.timeline.lock();
        let time = |history| Some(end(history)? - history.asked.or(timeline.all_asked)?);
        timeline
            .machines
            .values()
            .filter_map(time)
            .map(|time: Duration| time.as_secs_f64())
            .collect()
    }
}

impl Counters {
    async fn take(harness: &mut Harness<'_>) -> Result<Self> {
        let servers = [harness.plane.api_server_pid(), harness.plane.etcd_pid()];
        let metrics = harness.metrics().await.unwrap_or_default();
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
            calls: harness.scenario.cloud().counts(),
            held,
            controller_cpu: harness
                .controller
                .as_mut()
                .and_then(|controller| controller.process_tree())
                .map(|tree| tree.cpu()),
            control_plane_cpu: servers.into_iter().map(usage::own_cpu).sum(),
            harness_cpu: usage::own_cpu(std::process::id()),
            computer_ticks: usage::computer_ticks(),
            vms_made: harness.scenario.cloud().ever_made(),
            failed: harness.tracker.totals().failed,
            writes: controller_writes(harness).await?,
        })
    }

    /// The calls that `limit` has let through.
    fn served(&self, limit: &Limit) -> usize {
        let covers = |action: &String| limit.action.as_ref().is_none_or(|it| it == action);
        let covered = self.calls.iter().filter(|(action, _)| covers(action));
        covered.map(|(_, it)| it.calls - it.throttled).sum()
    }

    /// A Machine is checked at its first read, and what that leads to must still count.
    async fn await_writes(&mut self, harness: &Harness<'_>) -> Result<()> {
        sleep(SETTLE).await;
        self.calls = harness.scenario.cloud().counts();
        self.writes = controller_writes(harness).await?;
        Ok(())
    }

    /// A controller may put off a Machine's Event, which must still count.
    async fn await_events(&mut self, harness: &Harness<'_>) -> Result<()> {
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

async fn sample(harness: &mut Harness<'_>) {
    let metrics = harness.metrics().await;
    harness.sample(metrics.map(|metrics| metrics.sum("drover_cloud_queue_depth").unwrap_or(0.0)));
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

fn growth(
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

/// Duplicate VMs, even those since removed, and VMs whose Machine is gone. A VM has its Machine's name.
fn duplicates_and_leaks(harness: &Harness) -> (usize, usize) {
    let timeline = harness.tracker.timeline.lock();
    harness.scenario.cloud().store(|store| {
        let (mut names, mut duplicates, mut leaked) = (HashSet::new(), 0, 0);
        for vm in store.iter().filter(|vm| vm.state != VmState::Deleting) {
            duplicates += usize::from(!names.insert(&vm.name));
            leaked += usize::from(!timeline.machines.get(&vm.name).is_some_and(History::exists));
        }
        let created = if harness.plan.stages.contains(&Stage::Create) {
            timeline.machines.len()
        } else {
            0
        };
        (
            duplicates.max(store.ever_made().saturating_sub(created)),
            leaked,
        )
    })
}

/// Machines that were Provisioned, were not asked to go, and have no VM.
fn lost(harness: &Harness, stage: Stage) -> usize {
    if matches!(stage, Stage::Floor | Stage::Delete) {
        return 0;
    }
    let timeline = harness.tracker.timeline.lock();
    harness.scenario.cloud().store(|store| {
        let names: HashSet<_> = store.iter().map(|vm| &vm.name).collect();
        let machines = timeline.machines.iter();
        machines
            .filter(|(name, history)| history.provisioned.is_some() && !names.contains(name))
            .count()
    })
}
