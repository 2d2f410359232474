//! A process's term of office: the election, following it and the config, and the end.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::clouds::Clouds;
use super::engine::Engine;
use super::hub::Hub;
use super::mandate::Mandate;
use super::start::StartError;
use crate::api::Flow;
use crate::cluster::Gate;
use crate::cluster::lease::{self, Elector, Leadership};
use crate::config::Config;
use crate::model::{Api, Kubeconfig};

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
    let namespace = lease::namespace(client, api, election, config.namespace.as_ref()).await;
    let namespace = namespace.map_err(|error| failed(&error))?;
    let (cluster, seats) = (control.clone(), lease::seats(api, policy.controllers));
    let elector = Elector::start(cluster, namespace, seats, election.clone(), gate).await;
    elector.map(Some).map_err(|error| failed(&error))
}

/// Shows the probes that the actors' thread is running.
pub async fn beat<F: Flow>(engine: Rc<Engine<F>>) {
    loop {
        let listed = engine.machines.is_synced() && (engine.nodes.is_synced() || !F::HAS_NODES);
        engine.hub.metrics.health.beat(listed);
        sleep(Duration::from_millis(if listed { 1000 } else { 50 })).await;
    }
}

/// Follows the config and the election, until it is time to stop.
pub async fn steer(
    hub: &Hub,
    clouds: &Clouds,
    mut reloads: watch::Receiver<Arc<Config>>,
    mut stop: watch::Receiver<bool>,
    mut leadership: watch::Receiver<Leadership>,
) -> Result<(), StartError> {
    loop {
        let config = reloads.borrow_and_update().clone();
        let standing = leadership.borrow_and_update().clone();
        for &(name, ours, foreign) in &standing.leases {
            hub.metrics.lease(name, ours, foreign);
        }
        if let Some(name) = standing.lost {
            return Err(StartError::LostLease(name));
        }
        for cluster in [&hub.cluster, &hub.target] {
            cluster.set_limits(config.kubernetes.rate, config.kubernetes.max_in_flight);
        }
        let mandate = Mandate::new(&config, &standing);
        mandate.announce(&hub.mandate());
        hub.assign(mandate);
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
pub async fn wind_down(hub: &Hub, clouds: &Clouds) {
    hub.gate.close();
    clouds.wake();
    let quiet = async {
        while clouds.in_flight.get() > 0 || !hub.cluster.is_idle() || !hub.target.is_idle() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let _ = timeout(hub.policy.timeouts.shutdown, quiet).await;
}
