//! What each stage does, and when it is over.

use std::future::ready;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::chaos::persist;
use super::harness::Harness;
use super::meter::Meter;
use super::plan::{Stage, machine_name};
use super::plane::CONTROLLER;
use super::probe::Probe;
use super::report::Report;
use super::scrape::Scrape;
use super::{audit, floor, rollout, seed};
use crate::sim::Result;
use crate::sim::envtest::ADMIN;
use crate::sim::kubelet::{self, Kubelets};

const IN_FLIGHT: usize = 16;
const SET: &str = "load";
/// If no Machine is Running this long after its VM booted, the controller does not link Nodes.
const LINK_PATIENCE: Duration = Duration::from_secs(20);
const SWEEP_WAS_OVER: &str = "The sweep was over when the two Machines were created and deleted. \
    Use more Machines, or a config with a lower rate limit.";

pub async fn floor(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    let (client, scenario) = (
        harness.plane.client(CONTROLLER).await?,
        harness.scenario.clone(),
    );
    // It outlasts the stage's clock, to send its last Events.
    let mut bare_client = tokio::task::JoinSet::new();
    bare_client.spawn(async move { floor::serve(&client, &scenario).await });
    let meter = Meter::start(harness, Stage::Floor).await?;
    let create = create_each(harness);
    let work = async {
        create.await?;
        bare_client
            .join_next()
            .await
            .and_then(|ended| ended.ok())
            .unwrap_or(Ok(()))
    };
    measure(
        meter,
        harness,
        report,
        work,
        harness.plan.machines,
        provisioned,
    )
    .await
}

/// The controller's stages.
pub async fn life(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    let wanted = |stage| harness.plan.stages.contains(&stage);
    let [creates, restarts, idles, rolls, deletes] = [
        Stage::Create,
        Stage::Restart,
        Stage::Idle,
        Stage::Rollout,
        Stage::Delete,
    ]
    .map(wanted);
    seed::unrelated_secrets(harness).await?;
    if !creates {
        seed::existing_fleet(harness).await?;
    }
    let _kubelets = start_kubelets(harness, creates).await?;
    if creates {
        create(harness, report).await?;
    }
    if creates && harness.plan.nodes {
        join(harness, report).await?;
    }
    if restarts
        && let Some(probe) = restart(harness, report).await?
        && (idles || deletes)
    {
        probe.settle(harness).await?;
    }
    if idles {
        idle(harness, report).await?;
    }
    if rolls {
        roll(harness, report).await?;
    }
    if deletes {
        delete(harness, report).await?;
    }
    Ok(())
}

/// An existing fleet has its Nodes, and needs kubelets only for pods.
async fn start_kubelets(harness: &mut Harness<'_>, creates: bool) -> Result<Option<Kubelets>> {
    let pods_per_node = harness.plan.pods_per_node;
    if !harness.plan.nodes || (!creates && pods_per_node == 0) {
        return Ok(None);
    }
    let options = kubelet::Options {
        pods_per_node,
        ..Default::default()
    };
    let kubelets = Kubelets::start(
        harness.plane.client(ADMIN).await?,
        harness.scenario.cloud(),
        options,
    );
    let pods = harness.scenario.cloud().vm_count() * pods_per_node;
    let running = async |harness: &Harness| {
        let writes = Scrape::of_api_server(&harness.client).await?.writes();
        Ok(writes.get("PATCH pods/status").copied().unwrap_or(0) >= pods)
    };
    harness.until("the pods to run", running).await?;
    Ok(Some(kubelets))
}

async fn create(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    let plan = harness.plan;
    if plan.machine_set {
        harness
            .scenario
            .objects(&harness.client, "MachineSet")
            .create(&harness.scenario.machine_set(SET, 0))
            .await?;
    }
    harness.ensure_controller().await?;
    let meter = Meter::start(harness, Stage::Create).await?;
    let (by_set, each) = (scale(harness, plan.machines), create_each(harness));
    let work = async {
        if plan.machine_set {
            by_set.await
        } else {
            each.await
        }
    };
    measure(meter, harness, report, work, plan.machines, provisioned).await
}

async fn join(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    let mut meter = Meter::start(harness, Stage::Join).await?;
    let (plan, began) = (harness.plan, Instant::now());
    let never_links = |harness: &Harness| {
        harness.tracker.totals().running == 0
            && began.elapsed() > plan.settings.timing.boot + LINK_PATIENCE
    };
    let done = async |harness: &Harness| {
        let totals = harness.tracker.totals();
        if never_links(harness) {
            plan.machines
        } else {
            totals.running + totals.failed
        }
    };
    let outcome = meter
        .follow(harness, ready(Ok(())), plan.machines, done)
        .await;
    if never_links(harness) {
        report.notes.push(
            "No Machine reached Running. If the controller does not link Nodes, pass --no-nodes."
                .into(),
        );
    } else {
        report.stages.push(meter.finish(harness).await?);
    }
    outcome
}

async fn restart(harness: &mut Harness<'_>, report: &mut Report) -> Result<Option<Probe>> {
    harness.stop_controller().await?;
    harness.scenario.cloud().mark_unread();
    let vms = harness.scenario.cloud().unread();
    let made = harness.scenario.cloud().ever_made();
    let mut probe = (harness.plan.change_during_sweep).then(|| Probe::start(harness, vms));
    let meter = Meter::start(harness, Stage::Restart).await?;
    harness.start_controller()?;
    // One sweep shows drover every VM, perhaps before it has listed the Machines. So ask it too.
    let checked = async |harness: &Harness| {
        if let Some(probe) = &probe {
            probe.check_listing(harness).await;
        }
        let unread = harness.scenario.cloud().unread();
        let metrics = if unread == 0 {
            harness.metrics().await
        } else {
            None
        };
        let unchecked = metrics.map_or(0.0, |metrics| {
            let machines = harness.tracker.timeline.lock().existing();
            let unlisted = machines as f64 - metrics.sum("drover_machines").unwrap_or(0.0);
            unlisted.abs() + metrics.sum("drover_machines_unchecked").unwrap_or(0.0)
        });
        vms.saturating_sub(unread + unchecked as usize)
    };
    measure(meter, harness, report, ready(Ok(())), vms, checked).await?;
    if let Some((probe, stage)) = probe.as_mut().zip(report.stages.last_mut()) {
        let outcome = probe.finish(harness).await;
        stage.vms_made = harness.scenario.cloud().ever_made() - made;
        audit::count_faults(harness, stage);
        let during_sweep = stage.during_sweep.insert(outcome?);
        if during_sweep.vms_unread == 0 {
            report.notes.push(SWEEP_WAS_OVER.into());
        }
    }
    Ok(probe)
}

async fn idle(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    harness.ensure_controller().await?;
    let meter = Meter::start(harness, Stage::Idle).await?;
    let began = Instant::now();
    let seconds = async |_: &Harness| began.elapsed().as_secs() as usize;
    measure(
        meter,
        harness,
        report,
        ready(Ok(())),
        harness.plan.idle.as_secs_f64().ceil() as usize,
        seconds,
    )
    .await
}

async fn roll(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    let (plan, timeline) = (harness.plan, harness.tracker.timeline.clone());
    let sets = harness.scenario.objects(&harness.client, "MachineSet");
    sets.patch(SET, &rollout::opt_in(plan)).await?;
    timeline.lock().expect_all_to_go();
    let (before, meter) = (
        harness.tracker.totals(),
        Meter::start(harness, Stage::Rollout).await?,
    );
    let work = async {
        timeline.lock().all_asked = Some(Instant::now());
        sets.patch(SET, &rollout::edit(plan)).await.map(drop)
    };
    let replaced = async |harness: &Harness| {
        let now = harness.tracker.totals();
        // A rollout stops at a failed Machine, so there is nothing to wait for.
        match now.failed > before.failed {
            true => plan.machines,
            false => (now.gone - before.gone).min(now.running - before.running),
        }
    };
    measure(meter, harness, report, work, plan.machines, replaced).await
}

async fn delete(harness: &mut Harness<'_>, report: &mut Report) -> Result<()> {
    harness.ensure_controller().await?;
    let meter = Meter::start(harness, Stage::Delete).await?;
    let (plan, timeline) = (harness.plan, harness.tracker.timeline.clone());
    let known = timeline.lock().machines.len();
    let earlier = harness.tracker.totals().gone;
    let (by_set, machines) = (
        scale(harness, 0),
        harness.scenario.objects(&harness.client, "Machine"),
    );
    let delete = async |name: String| {
        timeline.lock().ask(&name);
        persist(plan.chaos, async || machines.delete(&name).await).await
    };
    let work = async {
        if plan.machine_set {
            by_set.await
        } else {
            for_each_machine(known, delete).await
        }
    };
    let gone = async |harness: &Harness| harness.tracker.totals().gone - earlier;
    measure(meter, harness, report, work, known - earlier, gone).await
}

/// Reports the stage even if it broke off.
async fn measure(
    mut meter: Meter,
    harness: &mut Harness<'_>,
    report: &mut Report,
    work: impl Future<Output = Result<()>>,
    total: usize,
    done: impl AsyncFn(&Harness) -> usize,
) -> Result<()> {
    let outcome = meter.follow(harness, work, total, done).await;
    let figures = meter
        .finish(harness)
        .await
        .map(|stage| report.stages.push(stage));
    outcome.and(figures)
}

async fn provisioned(harness: &Harness<'_>) -> usize {
    let totals = harness.tracker.totals();
    totals.provisioned + totals.failed_early
}

fn create_each(harness: &Harness) -> impl Future<Output = Result<()>> + use<> {
    let (scenario, timeline, count) = (
        harness.scenario.clone(),
        harness.tracker.timeline.clone(),
        harness.plan.machines,
    );
    let (machines, chaos) = (
        scenario.objects(&harness.client, "Machine"),
        harness.plan.chaos,
    );
    for_each_machine(count, async move |name| {
        timeline.lock().ask(&name);
        let manifest = scenario.machine(&name);
        persist(chaos, async || machines.ensure(&manifest).await).await
    })
}

fn scale(harness: &Harness, replicas: usize) -> impl Future<Output = Result<()>> + use<> {
    let (sets, timeline) = (
        harness.scenario.objects(&harness.client, "MachineSet"),
        harness.tracker.timeline.clone(),
    );
    async move {
        timeline.lock().all_asked = Some(Instant::now());
        sets.patch_subresource("scale", SET, &json!({ "spec": { "replicas": replicas } }))
            .await
            .map(drop)
    }
}

async fn for_each_machine(count: usize, request: impl AsyncFn(String) -> Result<()>) -> Result<()> {
    let names = stream::iter(0..count).map(machine_name).map(Ok);
    names
        .try_for_each_concurrent(IN_FLIGHT, |name| request(name))
        .await
}
