//! Starts the engine and its API's controllers on this thread.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::System;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::api_discovery::{Choice, choose};
use super::error::StartError;
use super::leadership::{elect, steer, wind_down};
use super::leases;
use super::setup::{connector, context};
use crate::api::inspect::Inspect;
use crate::api::{Api, Reconciler, Target};
use crate::config::Config;
use crate::controllers::gardener::{self, deployment};
use crate::controllers::{cluster_api, openshift, shadow};
use crate::engine::{ActiveConfig, Clouds, Engine};
use crate::k8s::lease::{Elector, Leadership};
use crate::k8s::{self, ExitOnPanic, Informer, Reporter, Shadow, spawn_critical};
use crate::model::{Controllers, Kubeconfig, Object};
use crate::telemetry::Metrics;

/// Blocks until `stop` turns true.
pub fn run(
    control: Kubeconfig,
    shadow: Option<Reporter>,
    mut reloads: watch::Receiver<Arc<Config>>,
    metrics: Arc<Metrics>,
    io: Handle,
    stop: watch::Receiver<bool>,
) -> Result<(), StartError> {
    let config = reloads.borrow_and_update().clone();
    let per_machine = !config.aggregate_metrics;
    let run = Run {
        control,
        shadow: shadow.map(|report| Arc::new(Shadow::new(report, &config.policy.timeouts))),
        config,
        reloads,
        metrics,
        io,
        stop,
    };
    let Some(chosen) = run.unless_stopped(choose(&run.control, &run.config))? else {
        return Ok(());
    };
    let api = chosen.api();
    match chosen {
        Choice::ClusterApiV1beta1 => run.with(api, cluster_api::start::<1>),
        Choice::ClusterApiV1beta2 => run.with(api, cluster_api::start::<2>),
        Choice::Gardener => run.with(api, move |engine| gardener::start(engine, per_machine)),
        Choice::Openshift => run.with(api, move |engine| {
            leases::follow_clouds(engine);
            openshift::start(engine, per_machine);
        }),
    }
}

struct Run {
    /// The cluster with the Machines and the Leases.
    control: Kubeconfig,
    shadow: Option<Arc<Shadow>>,
    /// As at start.
    config: Arc<Config>,
    reloads: watch::Receiver<Arc<Config>>,
    metrics: Arc<Metrics>,
    io: Handle,
    stop: watch::Receiver<bool>,
}

impl Run {
    fn unless_stopped<T, E>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, E> {
        let mut stop = self.stop.clone();
        self.io.block_on(async {
            tokio::select! {
                done = work => done.map(Some),
                _ = stop.wait_for(|stop| *stop) => Ok(None),
            }
        })
    }

    /// `controllers` starts what the API needs besides the engine.
    fn with<F: Inspect>(
        self,
        api: Api,
        controllers: impl FnOnce(&Rc<Engine<F>>) + 'static,
    ) -> Result<(), StartError> {
        let (config, connect) = (self.config.clone(), connector(self.config.clone())?);
        let connecting = k8s::connect_with(&self.control, F::Machine::RESOURCE);
        let Some(client) = self.unless_stopped(connecting)? else {
            return Ok(());
        };
        if api == Api::Openshift && self.shadow.is_none() {
            (self.io).block_on(openshift::webhooks::serve(&config, client.clone()))?;
        }
        // It is not asked anything yet: VMs must be deletable while their cluster is down.
        let target = match &config.policy.gardener.target {
            Target::Apart(kubeconfig) => Some(self.io.block_on(k8s::client(kubeconfig))?.0),
            Target::Control | Target::None => None,
        };
        let context = context(client.clone(), target, &config, self.metrics, self.io);
        if let Some(shadow) = &self.shadow {
            context.gate.enter_shadow_mode(shadow.clone());
        }
        let elector = elect(&context, &client, &self.control, api, &config)?;
        let (_unopposed, alone) = watch::channel(Leadership::of(config.policy.controllers));
        let leadership = elector.as_ref().map_or(alone, |it| it.leadership.clone());
        // Nothing is done until `steer` has heard from the election.
        let standby = ActiveConfig::new(&Config::default(), &Leadership::of(Controllers::NONE));
        context.active.send_replace(Rc::new(standby));

        let (system, (report, outcome)) = (System::new(), std::sync::mpsc::channel());
        ExitOnPanic::on_panic(|| System::current().stop_with_code(1));
        system.runtime().spawn(ExitOnPanic::guard(async move {
            let leadership = match api {
                Api::Gardener => deployment::follow(&context, client, leadership),
                Api::Openshift | Api::ClusterApi => leadership,
            };
            let clouds = Clouds::new(context.clone(), config, connect);
            let machines = context.watch(context.namespace.clone());
            let nodes = match F::HAS_NODES {
                true => context.watch(None),
                false => Informer::new(),
            };
            let engine = Engine::<F>::start(context, clouds, machines, nodes);
            controllers(&engine);
            if let Some(shadow) = self.shadow {
                spawn_critical(shadow::compare(engine.clone(), shadow));
            }
            spawn_critical(beat(engine.clone()));
            spawn_critical(serve_debug_endpoint(engine.clone()));
            let _ = report.send(steer(&engine, self.reloads, self.stop, leadership).await);
            wind_down(&engine).await;
            System::current().stop();
        }));
        let ended = system.run().map_err(|_| StartError::Crashed);
        elector.into_iter().for_each(Elector::resign);
        ended.and(outcome.try_recv().unwrap_or(Ok(())))
    }
}

/// Shows the probes that the actors' thread is running.
async fn beat<F: Reconciler>(engine: Rc<Engine<F>>) {
    loop {
        let listed = engine.machines.is_synced() && (engine.nodes.is_synced() || !F::HAS_NODES);
        engine.context.metrics.health.beat(listed);
        tokio::time::sleep(Duration::from_millis(if listed { 1000 } else { 50 })).await;
    }
}

/// Takes each caller's token to the API server, and each question to the Machine's actor.
async fn serve_debug_endpoint<F: Reconciler>(engine: Rc<Engine<F>>) {
    let (cluster, metrics) = (engine.context.cluster.apart(), &engine.context.metrics);
    metrics.access.set_reviewer(move |token, path| {
        let cluster = cluster.clone();
        async move { cluster.may_read(&token, &path).await }
    });
    let mut questions = metrics.open_debug_endpoint();
    while let Some((key, reply)) = questions.recv().await {
        engine.describe(key, reply);
    }
}
