//! The election, putting its outcome and the config in force, and the end.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::error::StartError;
use super::leases;
use crate::api::{Api, Reconciler};
use crate::config::Config;
use crate::engine::{ActiveConfig, Context, Engine};
use crate::k8s::lease::{Candidacy, Elector, Leadership};
use crate::k8s::{Lane, spawn_critical};
use crate::model::{Controllers, Kubeconfig, Object, Resource};

/// `None` if no Lease is to be held.
pub async fn elect(
    context: &Context,
    client: &kube::Client,
    control: &Kubeconfig,
    api: Api,
    config: &Config,
    host: String,
) -> Result<Option<Elector>, StartError> {
    let (election, gate) = (config.leader_election.clone(), context.gate.clone());
    if gate.shadow().is_some() {
        info!("in shadow mode: holding no Lease, and changing nothing");
        return Ok(None);
    }
    if !election.enabled {
        info!("holding no Lease: make sure that no other controller manages these Machines");
        return Ok(None);
    }
    let (client, settings, managed) = (client.clone(), election.clone(), config.namespace.clone());
    let finding = async move { leases::namespace(&client, api, &settings, managed.as_ref()).await };
    let namespace = context.io.run(finding).await.ok_or(StartError::Crashed)?;
    let namespace = namespace.map_err(|error| StartError::Election(error.into()))?;
    let candidacy = Candidacy {
        cluster: control.clone(),
        namespace,
        leases: leases::of(api, config.policy.controllers),
        in_use: context.clouds_in_use.subscribe(),
        election,
        host,
    };
    gate.hold(config.policy.hold);
    let elector = Elector::start(candidacy, gate, context.connector.clone(), &context.io);
    elector.await.map(Some).map_err(StartError::Election)
}

/// Follows the config and the election, until it is time to stop.
pub async fn steer<F: Reconciler>(
    engine: &Engine<F>,
    mut reloads: watch::Receiver<Arc<Config>>,
    mut stop: watch::Receiver<bool>,
    mut leadership: watch::Receiver<Leadership>,
) -> Result<(), StartError> {
    let (context, mut before) = (&engine.context, Leadership::of(Controllers::NONE));
    loop {
        let config = reloads.borrow_and_update().clone();
        let mut now = leadership.borrow_and_update().clone();
        // A shadow changes nothing anyway, and is there to show what lifting the hold would do.
        if config.policy.hold.all && context.gate.shadow().is_none() {
            now.jobs = Controllers::NONE;
        }
        for &(name, ours, foreign) in &now.leases {
            context.metrics.lease(name, ours, foreign);
        }
        if let Some(name) = now.lost {
            return Err(StartError::LostLease(name));
        }
        for cluster in [&context.cluster, &context.target] {
            cluster.set_limits(config.kubernetes.rate, config.kubernetes.max_in_flight);
        }
        let mut active = ActiveConfig::new(&config, &now);
        active.won_at = context.active().won_at.clone();
        let wins_job = now.jobs.machine && !before.jobs.machine;
        if wins_job {
            // An outage may have ended only now, so timeouts count from here.
            context.contact.update(|it| it.map(|_| context.now()));
        }
        let wins_cloud = now.unleased.len() < before.unleased.len();
        if (wins_job || wins_cloud) && !now.leases.is_empty() {
            let won_at = active.won_at.insert(Rc::default()).clone();
            spawn_critical(mark(context.clone(), F::Machine::RESOURCE, won_at));
        }
        announce(&context.active(), &active);
        context.gate.hold(active.policy.hold);
        context.metrics.holds(active.policy.hold);
        context.active.send_replace(Rc::new(active));
        context.wake_all();
        engine.clouds.reconfigure(config);
        before = now;
        tokio::select! {
            Ok(()) = reloads.changed() => {}
            // The elector says that a Lease is lost before it ends.
            changed = leadership.changed() => changed.map_err(|_| StartError::Crashed)?,
            _ = stop.wait_for(|stop| *stop) => return Ok(()),
        }
    }
}

/// Finds the version of the Machines up to which an earlier leader may have written one. A Lease's
/// version would not do: kinds may be kept in different stores.
async fn mark(context: Rc<Context>, machines: Resource, won_at: Rc<OnceCell<u64>>) {
    let namespace = context.namespace.clone().unwrap_or_default();
    let machines = context.cluster.api(Lane::State, machines, &namespace);
    for failures in 1..=u32::MAX {
        match machines.version().await {
            Ok(version) => {
                won_at.get_or_init(|| version);
                return context.wake_all();
            }
            Err(why) if failures == 1 => warn!("cannot list Machines, and will keep trying: {why}"),
            Err(_) => {}
        }
        sleep(context.policy.timeouts.retry.after(failures.min(3))).await;
    }
}

/// Logs what the operator has changed.
fn announce(before: &ActiveConfig, now: &ActiveConfig) {
    let holds = std::iter::zip(before.policy.hold.each(), now.policy.hold.each());
    for ((_, was), (what, is)) in holds {
        match (was, is) {
            (false, true) => warn!("{what}: on hold"),
            (true, false) => info!("{what}: no longer on hold"),
            _ => {}
        }
    }
    match &now.act_on {
        act_on if *act_on == before.act_on => {}
        act_on if act_on.is_empty() => info!("acting on every Machine"),
        act_on => warn!("acting only on Machines that match {act_on}"),
    }
}

/// Nothing new is sent, and what is in flight gets a moment to finish. Whatever that cuts off, the
/// next start finds from the stored intent.
pub async fn wind_down<F: Reconciler>(
    Engine {
        context, clouds, ..
    }: &Engine<F>,
) {
    context.gate.close();
    clouds.wake();
    let clusters_are_idle = || context.cluster.is_idle() && context.target.is_idle();
    let quiet = async {
        while clouds.in_flight.get() > 0 || !clusters_are_idle() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let _ = timeout(context.policy.timeouts.shutdown, quiet).await;
}
