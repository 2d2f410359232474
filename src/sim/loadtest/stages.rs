//! What each stage does, and when it is over.

use std::future::ready;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::chaos::persist;
use super::meter::Meter;
use super::report::Report;
use super::rig::{CONTROLLER, Rig};
use super::scrape::Scrape;
use super::{Stage, floor, machine_name, seed};
use crate::sim::Result;
use crate::sim::envtest::ADMIN;
use crate::sim::kubelet::{self, Kubelets};

const IN_FLIGHT: usize = 16;
const SET: &str = "load";
/// If no Machine is Running this long after its VM booted, the controller does not link Nodes.
const LINK_PATIENCE: Duration = Duration::from_secs(20);

pub async fn floor(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    let (client, scenario) = (rig.plane.client(CONTROLLER).await?, rig.scenario.clone());
    // It outlasts the stage's clock, to send its last Events.
    let mut bare_client = tokio::task::JoinSet::new();
    bare_client.spawn(async move { floor::serve(&client, &scenario).await });
    let meter = Meter::start(rig, Stage::Floor).await?;
    let create = create_each(rig);
    let work = async {
        create.await?;
        bare_client
            .join_next()
            .await
            .and_then(|ended| ended.ok())
            .unwrap_or(Ok(()))
    };
    measure(meter, rig, report, work, rig.plan.machines, provisioned).await
}

/// The controller's stages.
pub async fn life(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    let wanted = |stage| rig.plan.stages.contains(&stage);
    let [creates, restarts, idles, deletes] =
        [Stage::Create, Stage::Restart, Stage::Idle, Stage::Delete].map(wanted);
    if !creates {
        seed::existing_fleet(rig).await?;
    }
    let _kubelets = start_kubelets(rig, creates).await?;
    if creates {
        create(rig, report).await?;
    }
    if creates && rig.plan.nodes {
        join(rig, report).await?;
    }
    if restarts {
        restart(rig, report).await?;
    }
    if idles {
        idle(rig, report).await?;
    }
    if deletes {
        delete(rig, report).await?;
    }
    Ok(())
}

/// An existing fleet has its Nodes, and needs kubelets only for pods.
async fn start_kubelets(rig: &mut Rig<'_>, creates: bool) -> Result<Option<Kubelets>> {
    let pods_per_node = rig.plan.pods_per_node;
    if !rig.plan.nodes || (!creates && pods_per_node == 0) {
        return Ok(None);
    }
    let options = kubelet::Options {
        pods_per_node,
        ..Default::default()
    };
    let kubelets = Kubelets::start(
        rig.plane.client(ADMIN).await?,
        rig.scenario.cloud(),
        options,
    );
    let pods = rig.scenario.cloud().vm_count() * pods_per_node;
    let running = async |rig: &Rig| {
        let writes = Scrape::of_api_server(&rig.client).await?.writes();
        Ok(writes.get("PATCH pods/status").copied().unwrap_or(0) >= pods)
    };
    rig.until("the pods to run", running).await?;
    Ok(Some(kubelets))
}

async fn create(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    let plan = rig.plan;
    if plan.machine_set {
        rig.scenario
            .objects(&rig.client, "MachineSet")
            .create(&rig.scenario.machine_set(SET, 0))
            .await?;
    }
    rig.ensure_controller().await?;
    let meter = Meter::start(rig, Stage::Create).await?;
    let (by_set, each) = (scale(rig, plan.machines), create_each(rig));
    let work = async {
        if plan.machine_set {
            by_set.await
        } else {
            each.await
        }
    };
    measure(meter, rig, report, work, plan.machines, provisioned).await
}

async fn join(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    let mut meter = Meter::start(rig, Stage::Join).await?;
    let (plan, began) = (rig.plan, Instant::now());
    let never_links = |rig: &Rig| {
        rig.ledger.totals().running == 0
            && began.elapsed() > plan.settings.timing.boot + LINK_PATIENCE
    };
    let done = async |rig: &Rig| {
        let totals = rig.ledger.totals();
        if never_links(rig) {
            plan.machines
        } else {
            totals.running + totals.failed
        }
    };
    let outcome = meter.follow(rig, ready(Ok(())), plan.machines, done).await;
    if never_links(rig) {
        report.notes.push(
            "No Machine reached Running. If the controller does not link Nodes, pass --no-nodes."
                .into(),
        );
    } else {
        report.stages.push(meter.finish(rig).await?);
    }
    outcome
}

async fn restart(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    rig.stop_controller().await?;
    rig.scenario.cloud().mark_unread();
    let (vms, machines) = (
        rig.scenario.cloud().unread(),
        rig.ledger.book.lock().existing(),
    );
    let meter = Meter::start(rig, Stage::Restart).await?;
    rig.start_controller()?;
    // One sweep shows drover every VM, perhaps before it has listed the Machines. So ask it too.
    let checked = async |rig: &Rig| {
        let unread = rig.scenario.cloud().unread();
        let metrics = if unread == 0 {
            rig.metrics().await
        } else {
            None
        };
        let unchecked = metrics.map_or(0.0, |metrics| {
            let unlisted = machines as f64 - metrics.sum("drover_machines").unwrap_or(0.0);
            unlisted.abs() + metrics.sum("drover_machines_unchecked").unwrap_or(0.0)
        });
        vms.saturating_sub(unread + unchecked as usize)
    };
    measure(meter, rig, report, ready(Ok(())), vms, checked).await
}

async fn idle(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    rig.ensure_controller().await?;
    let meter = Meter::start(rig, Stage::Idle).await?;
    let began = Instant::now();
    let seconds = async |_: &Rig| began.elapsed().as_secs() as usize;
    measure(
        meter,
        rig,
        report,
        ready(Ok(())),
        rig.plan.idle.as_secs_f64().ceil() as usize,
        seconds,
    )
    .await
}

async fn delete(rig: &mut Rig<'_>, report: &mut Report) -> Result<()> {
    rig.ensure_controller().await?;
    let meter = Meter::start(rig, Stage::Delete).await?;
    let (plan, book) = (rig.plan, rig.ledger.book.clone());
    let (by_set, machines) = (scale(rig, 0), rig.scenario.objects(&rig.client, "Machine"));
    let delete = async |name: String| {
        book.lock().ask(&name);
        persist(plan.chaos, async || machines.delete(&name).await).await
    };
    let work = async {
        if plan.machine_set {
            by_set.await
        } else {
            for_each_machine(plan.machines, delete).await
        }
    };
    let total = rig.ledger.book.lock().machines.len();
    measure(meter, rig, report, work, total, async |rig| {
        rig.ledger.totals().gone
    })
    .await
}

/// Reports the stage even if it broke off.
async fn measure(
    mut meter: Meter,
    rig: &mut Rig<'_>,
    report: &mut Report,
    work: impl Future<Output = Result<()>>,
    total: usize,
    done: impl AsyncFn(&Rig) -> usize,
) -> Result<()> {
    let outcome = meter.follow(rig, work, total, done).await;
    let figures = meter
        .finish(rig)
        .await
        .map(|stage| report.stages.push(stage));
    outcome.and(figures)
}

async fn provisioned(rig: &Rig<'_>) -> usize {
    let totals = rig.ledger.totals();
    totals.provisioned + totals.failed_early
}

fn create_each(rig: &Rig) -> impl Future<Output = Result<()>> + use<> {
    let (scenario, book, count) = (
        rig.scenario.clone(),
        rig.ledger.book.clone(),
        rig.plan.machines,
    );
    let (machines, chaos) = (scenario.objects(&rig.client, "Machine"), rig.plan.chaos);
    for_each_machine(count, async move |name| {
        book.lock().ask(&name);
        let manifest = scenario.machine(&name);
        persist(chaos, async || machines.ensure(&manifest).await).await
    })
}

fn scale(rig: &Rig, replicas: usize) -> impl Future<Output = Result<()>> + use<> {
    let (sets, book) = (
        rig.scenario.objects(&rig.client, "MachineSet"),
        rig.ledger.book.clone(),
    );
    async move {
        book.lock().all_asked = Some(Instant::now());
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
