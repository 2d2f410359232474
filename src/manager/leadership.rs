//! A process's term of office: the election, following it and the config, and the end.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::start::StartError;
use crate::api::{Api, Reconciler};
use crate::config::Config;
use crate::engine::active_config::ActiveConfig;
use crate::engine::cloud::router::Clouds;
use crate::engine::context::Context;
use crate::engine::shared::Engine;
use crate::k8s::Gate;
use crate::k8s::lease::{Elector, Leadership};
use crate::model::Kubeconfig;

/// `None` if no Lease is to be held.
pub async fn elect(
    client: &kube::Client,
    control: &Kubeconfig,
    api: Api,
    config: &Config,
    gate: Gate,
) -> Result<Option<Elector>, StartError> {
    let (election, policy) = (&config.leader_election, &config.policy);
    if gate.shadow().is_some() {
        info!("in shadow mode: holding no Lease, and changing nothing");
        return Ok(None);
    }
    if !election.enabled {
        info!("holding no Lease: make sure that no other controller manages these Machines");
        return Ok(None);
    }
    let failed = |error: &dyn std::error::Error| StartError::Election(error.to_string());
    let namespace =
        super::leases::namespace(client, api, election, config.namespace.as_ref()).await;
    let namespace = namespace.map_err(|error| failed(&error))?;
    let (cluster, seats) = (
        control.clone(),
        super::leases::seats(api, policy.controllers),
    );
    let elector = Elector::start(cluster, namespace, seats, election.clone(), gate).await;
    elector.map(Some).map_err(|error| failed(&error))
}

/// Shows the probes that the actors' thread is running.
pub async fn beat<F: Reconciler>(engine: Rc<Engine<F>>) {
    loop {
        let listed = engine.machines.is_synced() && (engine.nodes.is_synced() || !F::HAS_NODES);
        engine.context.metrics.health.beat(listed);
        sleep(Duration::from_millis(if listed { 1000 } else { 50 })).await;
    }
}

/// Follows the config and the election, until it is time to stop.
pub async fn steer(
    context: &Context,
    clouds: &Clouds,
    mut reloads: watch::Receiver<Arc<Config>>,
    mut stop: watch::Receiver<bool>,
    mut leadership: watch::Receiver<Leadership>,
) -> Result<(), StartError> {
    loop {
        let config = reloads.borrow_and_update().clone();
        let standing = leadership.borrow_and_update().clone();
        for &(name, ours, foreign) in &standing.leases {
            context.metrics.lease(name, ours, foreign);
        }
        if let Some(name) = standing.lost {
            return Err(StartError::LostLease(name));
        }
        for cluster in [&context.cluster, &context.target] {
            cluster.set_limits(config.kubernetes.rate, config.kubernetes.max_in_flight);
        }
        let active = ActiveConfig::new(&config, &standing);
        active.announce(&context.active());
        context.assign(active);
        clouds.reconfigure(config);
        tokio::select! {
            Ok(()) = reloads.changed() => {}
            // The elector says that a Lease is lost before it ends.
            changed = leadership.changed() => changed.map_err(|_| StartError::Crashed)?,
            _ = stop.wait_for(|stop| *stop) => return Ok(()),
        }
    }
}

/// Nothing new is sent, and what is in flight gets a moment to finish. Whatever that cuts off, the
/// next start finds from the stored intent.
pub async fn wind_down(context: &Context, clouds: &Clouds) {
    context.gate.close();
    clouds.wake();
    let quiet = async {
        while clouds.in_flight.get() > 0 || !context.cluster.is_idle() || !context.target.is_idle()
        {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let _ = timeout(context.policy.timeouts.shutdown, quiet).await;
}
