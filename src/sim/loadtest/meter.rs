//! Measures one stage: reads every counter before and after, and follows progress in between.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::counters::{Counters, growth};
use super::extremes::Extremes;
use super::harness::Harness;
use super::report::{Percentiles, StageReport, VmsGone};
use super::tracker::History;
use super::usage::ProcessTree;
use super::{Stage, audit, bottleneck, disrupt, rollout, usage};
use crate::sim::progress::Progress;
use crate::sim::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
const BETWEEN_SAMPLES: Duration = Duration::from_millis(500);

pub struct Meter {
    stage: Stage,
    before: Counters,
    began: Instant,
    /// `began`, on the clock of the samples.
    offset: f64,
    /// For each Machine that is done, the seconds since `began`.
    finishes: Vec<f64>,
    /// Of a rollout.
    extremes: Option<Extremes>,
}

impl Meter {
    pub async fn start(harness: &mut Harness<'_>, stage: Stage) -> Result<Self> {
        if let Some(process_tree) = harness.process_tree() {
            process_tree.reset_peak();
        }
        if let Some(chaos) = &mut harness.chaos {
            chaos.begin(stage, harness.plan.machines);
        }
        let extremes = (stage == Stage::Rollout)
            .then(|| Extremes::follow(&harness.client, harness.scenario.cloud()));
        let listed = async |_: &Harness| Ok(extremes.as_ref().is_none_or(Extremes::has_listed));
        harness.until("the first list of Nodes", listed).await?;
        let mut before = Counters::take(harness, stage).await?;
        if stage == Stage::Rollout {
            // The edit is the load test's own write, and looks like one of the controller's.
            *before.writes.entry("PATCH machinesets".into()).or_default() += 1;
        }
        let offset = harness.clock();
        harness.sample(None);
        Ok(Self {
            stage,
            before,
            began: Instant::now(),
            offset,
            finishes: Vec::new(),
            extremes,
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
                    sample(harness, self.stage).await;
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
        let (before, mut after) = (&self.before, Counters::take(harness, stage).await?);
        let allowance_used = after.allowance_used(before, &harness.scenario.cloud().quotas());
        sample(harness, stage).await;
        let process_tree = harness.process_tree();
        let private_mib = process_tree.as_ref().map(ProcessTree::private_mib);
        let end_memory_mib = process_tree.as_ref().map(ProcessTree::resident_mib);
        match stage {
            Stage::Floor | Stage::Create => after.await_events(harness).await?,
            Stage::Restart => after.await_writes(harness).await?,
            // A create that still hangs may yet leave a VM.
            Stage::Rollout | Stage::Delete if harness.plan.settings.fault_rates.hang > 0.0 => {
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
        let spent =
            |cpu: fn(&Counters) -> Option<f64>| Some(cpu(&after)? - cpu(before).unwrap_or(0.0));
        // A process that was killed took its counters with it.
        let unbroken = |figure: Option<f64>| figure.filter(|_| !plan.chaos);
        let threads = before
            .controller_threads
            .as_ref()
            .zip(after.controller_threads.as_ref());
        let cpu_seconds = unbroken(spent(|counters| counters.controller_cpu))
            .map(|ticked| threads.map_or(ticked, |(from, to)| to.refine(from, ticked)));
        let times = self.times(harness);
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
            throttled_share: (cloud_calls > 0).then(|| throttled_calls as f64 / cloud_calls as f64),
            allowance_used,
            api_writes,
            api_writes_per_machine: per_machine(api_writes as f64),
            api_writes_by_request: writes,
            cpu_seconds,
            cpu_ms_per_machine: cpu_seconds.map(|cpu| per_machine(cpu * 1000.0)),
            cpu_share_of_core: cpu_seconds
                .filter(|_| stage == Stage::Idle)
                .map(|cpu| cpu / seconds),
            end_memory_mib: unbroken(end_memory_mib),
            end_private_memory_mib: unbroken(private_mib),
            peak_memory_mib: unbroken(process_tree.map(|tree| tree.peak_mib())),
            control_plane_cpu_seconds: unbroken(spent(|counters| counters.control_plane_cpu)),
            harness_cpu_seconds: spent(|counters| counters.harness_cpu),
            computer_busy: before
                .computer_ticks
                .zip(after.computer_ticks)
                .map(|(from, to)| (to.0 - from.0) / (to.1 - from.1).max(1.0)),
            vms_made: after.vms_made - before.vms_made,
            vms_gone: (stage == Stage::Delete)
                .then(|| self.vms_gone(harness, seconds))
                .flatten(),
            rollout: (self.extremes.as_ref()).map(|it| rollout::report(harness, it, seconds)),
            ..StageReport::default()
        };
        audit::count_faults(harness, &mut report);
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

    fn vms_gone(&self, harness: &Harness, seconds: f64) -> Option<VmsGone> {
        let left = harness.scenario.cloud().vm_count();
        let times = harness.vm_times.lock();
        let since = |gone: &Instant| Some(gone.checked_duration_since(self.began)?.as_secs_f64());
        VmsGone::of(
            &Vec::from_iter(times.gone.iter().filter_map(since)),
            left,
            seconds,
        )
    }

    /// How long each Machine took, from when it was asked for.
    fn times(&self, harness: &Harness) -> Vec<f64> {
        let end: fn(&History) -> Option<Instant> = match self.stage {
            Stage::Floor | Stage::Create => |history| history.provisioned,
            Stage::Join | Stage::Rollout => |history| history.running,
            Stage::Delete => |history| history.gone,
            Stage::Restart => return self.finishes.clone(),
            Stage::Idle => return Vec::new(),
        };
        let timeline = harness.tracker.timeline.lock();
        let time = |history| Some(end(history)? - history.asked.or(timeline.all_asked)?);
        timeline
            .machines
            .values()
            .filter(|history| !history.may_go)
            .filter_map(time)
            .map(|time: Duration| time.as_secs_f64())
            .collect()
    }
}

async fn sample(harness: &mut Harness<'_>, stage: Stage) {
    let metrics = harness.metrics_in(stage).await;
    harness.sample(metrics.map(|metrics| metrics.sum("drover_cloud_queue_depth").unwrap_or(0.0)));
}
