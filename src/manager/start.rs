//! Starts the engine and its API's controllers on this thread.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::api_discovery::{Choice, choose};
use super::edges::Edges;
use super::error::StartError;
use super::leadership::{elect, steer, wind_down};
use super::leases;
use super::setup::context;
use crate::api::inspect::Inspect;
use crate::api::{Api, Reconciler, Target};
use crate::config::Config;
use crate::config::reload::{self, Edit};
use crate::controllers::gardener::{self, deployment};
use crate::controllers::{cluster_api, openshift, shadow};
use crate::engine::{ActiveConfig, Clouds, Engine};
use crate::k8s::lease::Leadership;
use crate::k8s::{self, ExitOnPanic, Informer, Reporter, Shadow, spawn_critical};
use crate::model::{Controllers, Kubeconfig, Object};
use crate::telemetry::Metrics;

/// One `drover run`.
pub struct Manager {
    /// The cluster with the Machines and the Leases.
    pub control: Kubeconfig,
    pub shadow: Option<Reporter>,
    pub metrics: Arc<Metrics>,
    pub edges: Edges,
    pub stop: watch::Receiver<bool>,
}

impl Manager {
    /// Returns after `stop` has turned true. The actors are local tasks, for the caller to drop then.
    pub async fn run(
        mut self,
        config: Config,
        edits: impl Stream<Item = Edit> + Send + 'static,
    ) -> Result<(), StartError> {
        let (config, loaded) = (Arc::new(config), self.metrics.config_loaded.clone());
        let (current, reloads) = watch::channel(config.clone());
        loaded.set(1);
        let report = move |succeeded: bool| _ = loaded.set(succeeded.into());
        self.edges.io.spawn(reload::follow(current, edits, report));
        let per_machine = !config.aggregate_metrics;
        let (clusters, control) = (self.edges.clusters.clone(), self.control.clone());
        let choosing = async move { choose(&*clusters, &control, &config).await };
        let Some(chosen) = self.unless_stopped(choosing).await? else {
            return Ok(());
        };
        let api = chosen.api();
        match chosen {
            Choice::ClusterApiV1beta1 => self.with(api, reloads, cluster_api::start::<1>).await,
            Choice::ClusterApiV1beta2 => self.with(api, reloads, cluster_api::start::<2>).await,
            Choice::Gardener => {
                let start = move |engine: &_| gardener::start(engine, per_machine);
                self.with(api, reloads, start).await
            }
            Choice::Openshift => {
                let start = move |engine: &Rc<_>| {
                    leases::follow_clouds(engine);
                    openshift::start(engine, per_machine);
                };
                self.with(api, reloads, start).await
            }
        }
    }

    /// On the I/O pool, where the connections that `work` makes are to stay.
    async fn unless_stopped<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T, StartError>> + Send + 'static,
    ) -> Result<Option<T>, StartError> {
        tokio::select! {
            done = self.edges.io.run(work) => done.ok_or(StartError::Crashed)?.map(Some),
            _ = self.stop.wait_for(|stop| *stop) => Ok(None),
        }
    }

    /// `controllers` starts what the API needs besides the engine.
    async fn with<F: Inspect>(
        mut self,
        api: Api,
        reloads: watch::Receiver<Arc<Config>>,
        controllers: impl FnOnce(&Rc<Engine<F>>) + 'static,
    ) -> Result<(), StartError> {
        let config = reloads.borrow().clone();
        let (clusters, control) = (self.edges.clusters.clone(), self.control.clone());
        let (settings, admits) = (
            config.clone(),
            api == Api::Openshift && self.shadow.is_none(),
        );
        let connecting = async move {
            let client = k8s::connect_with(&*clusters, &control, F::Machine::RESOURCE).await?;
            if admits {
                openshift::webhooks::serve(&settings, client.clone()).await?;
            }
            // It is not asked anything yet: VMs must be deletable while their cluster is down.
            let target = match &settings.policy.gardener.target {
                Target::Apart(kubeconfig) => Some(clusters.client(kubeconfig).await?.0),
                Target::Control | Target::None => None,
            };
            Ok((client, target))
        };
        let Some((client, target)) = self.unless_stopped(connecting).await? else {
            return Ok(());
        };
        let context = context(client.clone(), target, &config, self.metrics, &self.edges);
        let gate = context.gate.clone();
        if let Some(report) = self.shadow {
            gate.enter_shadow_mode(Arc::new(Shadow::new(report, &config.policy.timeouts)));
        }
        let host = self.edges.host_name();
        let elector = elect(&context, &client, &self.control, api, &config, host).await?;
        let (_unopposed, alone) = watch::channel(Leadership::of(config.policy.controllers));
        let leadership = elector.as_ref().map_or(alone, |it| it.leadership.clone());
        // Nothing is done until `steer` has heard from the election.
        let standby = ActiveConfig::new(&Config::default(), &Leadership::of(Controllers::NONE));
        context.active.send_replace(Rc::new(standby));

        let panicked = ExitOnPanic::intercept();
        let running = spawn_local(async move {
            let leadership = match api {
                Api::Gardener => deployment::follow(&context, client, leadership),
                Api::Openshift | Api::ClusterApi => leadership,
            };
            let drivers = self.edges.drivers(config.clone());
            let clouds = Clouds::new(context.clone(), config, drivers);
            let machines = context.watch(context.namespace.clone());
            let nodes = match F::HAS_NODES {
                true => context.watch(None),
                false => Informer::new(),
            };
            let engine = Engine::<F>::start(context, clouds, machines, nodes);
            controllers(&engine);
            if let Some(shadow) = engine.context.gate.shadow() {
                spawn_critical(shadow::compare(engine.clone(), shadow));
            }
            spawn_critical(beat(engine.clone()));
            spawn_critical(serve_debug_endpoint(engine.clone()));
            let outcome = steer(&engine, reloads, self.stop, leadership).await;
            wind_down(&engine).await;
            outcome
        });
        let ended = panicked.run_until_cancelled(running).await;
        gate.close();
        if let Some(elector) = elector {
            elector.resign().await;
        }
        let outcome = ended.and_then(Result::ok);
        outcome.unwrap_or(Err(StartError::Crashed))
    }
}

/// Shows the probes that the actors' thread is running.
async fn beat<F: Reconciler>(engine: Rc<Engine<F>>) {
    loop {
        let listed = engine.machines.is_synced() && (engine.nodes.is_synced() || !F::HAS_NODES);
        engine.context.metrics.health.beat(listed);
        tokio::time::sleep(Duration::from_millis(if listed { 20_000 } else { 50 })).await;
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
