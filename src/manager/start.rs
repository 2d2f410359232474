//! Starts the engine on this thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::System;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::choice::{Choice, choose};
use super::leadership::{beat, elect, steer, wind_down};
use crate::api::cluster_api::ClusterApiReconciler;
use crate::api::gardener::GardenerReconciler;
use crate::api::inspect::Inspect;
use crate::api::openshift::OpenshiftReconciler;
use crate::api::{Api, Target};
use crate::cloud;
use crate::config::Config;
use crate::controllers::gardener::deployment;
use crate::controllers::{cluster_api, gardener, openshift, shadow};
use crate::engine::active_config::ActiveConfig;
use crate::engine::cloud::router::{Clouds, Connect};
use crate::engine::context::{Clock, Context, Vital};
use crate::engine::informer::Informer;
use crate::engine::shared::Engine;
use crate::k8s::lease::{Elector, Leadership};
use crate::k8s::{self, Client, ConnectError, Events, Gate, Reporter, Shadow};
use crate::model::{Controllers, Kubeconfig, Object, Time};
use crate::telemetry::Metrics;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Cluster(#[from] ConnectError),
    #[error("the cluster has the CRDs of {0}; {1}")]
    UnclearApi(String, &'static str),
    #[error(
        "Gardener keeps each cluster's Machines in one namespace; set namespace in the config file"
    )]
    NoNamespace,
    #[error("the config file has [gardener] settings and another api; remove one or the other")]
    StrayGardenerKeys,
    #[error("cannot set up HTTPS for cloud calls: {0}")]
    Http(#[from] reqwest::Error),
    #[error("stopped after an internal error; the log above has the cause")]
    Crashed,
    #[error("cannot begin the leader election: {0}")]
    Election(String),
    #[error(
        "Lease {0} has passed to another holder, so drover stops; it stands by when it is started again"
    )]
    LostLease(&'static str),
}

impl StartError {
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::Cluster(ConnectError::NoConfig(_) | ConnectError::BadConfig(..))
                | Self::UnclearApi(..)
                | Self::NoNamespace
                | Self::StrayGardenerKeys
        )
    }
}

/// Blocks until `stop` turns true.
pub fn run(
    control: Kubeconfig,
    shadow: Option<Reporter>,
    config: watch::Receiver<Arc<Config>>,
    metrics: Arc<Metrics>,
    io: Handle,
    stop: watch::Receiver<bool>,
) -> Result<(), StartError> {
    let (settings, mut stopping) = (config.borrow().clone(), stop.clone());
    let chosen = io.block_on(async {
        tokio::select! {
            chosen = choose(&control, &settings) => chosen.map(Some),
            _ = stopping.wait_for(|stop| *stop) => Ok(None),
        }
    });
    let Some(chosen) = chosen? else { return Ok(()) };
    let run = Run {
        control,
        shadow: shadow.map(|report| Arc::new(Shadow::new(report, &settings.policy.timeouts))),
        api: chosen.api(),
        reloads: config,
        metrics,
        io,
        stop,
    };
    let per_machine = !settings.aggregate_metrics;
    match chosen {
        Choice::ClusterApiV1beta1 => run.reconciler::<ClusterApiReconciler<1>>(cluster_api::start),
        Choice::ClusterApiV1beta2 => run.reconciler::<ClusterApiReconciler<2>>(cluster_api::start),
        Choice::Gardener => {
            run.reconciler::<GardenerReconciler>(move |engine| gardener::start(engine, per_machine))
        }
        Choice::Openshift => run
            .reconciler::<OpenshiftReconciler>(move |engine| openshift::start(engine, per_machine)),
    }
}

struct Run {
    /// The cluster with the Machines and the Leases.
    control: Kubeconfig,
    shadow: Option<Arc<Shadow>>,
    api: Api,
    reloads: watch::Receiver<Arc<Config>>,
    metrics: Arc<Metrics>,
    io: Handle,
    stop: watch::Receiver<bool>,
}

impl Run {
    /// `companions` starts the API's other controllers.
    fn reconciler<F: Inspect>(
        mut self,
        companions: impl FnOnce(&Rc<Engine<F>>) + 'static,
    ) -> Result<(), StartError> {
        let config = self.reloads.borrow_and_update().clone();
        let (connect, control) = (connector(config.clone())?, &self.control);
        let client = self.io.block_on(async {
            tokio::select! {
                client = k8s::connect_with(control, F::Machine::RESOURCE) => client.map(Some),
                _ = self.stop.wait_for(|stop| *stop) => Ok(None),
            }
        });
        let Some(client) = client? else { return Ok(()) };
        // It is not asked anything yet: VMs must be deletable while their cluster is down.
        let target = match &config.policy.gardener.target {
            Target::Apart(kubeconfig) => Some(self.io.block_on(k8s::client(kubeconfig))?.0),
            Target::Control | Target::None => None,
        };
        let context = context(
            client.clone(),
            target,
            &config,
            self.metrics.clone(),
            self.io.clone(),
        );
        self.shadow
            .iter()
            .for_each(|ledger| context.gate.cast(ledger.clone()));
        let elector = self.io.block_on(elect(
            &client,
            control,
            self.api,
            &config,
            context.gate.clone(),
        ))?;
        let (_unopposed, alone) = watch::channel(Leadership::of(config.policy.controllers));
        let leadership = elector.as_ref().map_or(alone, |it| it.leadership.clone());

        let (system, (report, outcome)) = (System::new(), std::sync::mpsc::channel());
        Vital::on_panic(|| System::current().stop_with_code(1));
        system.runtime().spawn(async move {
            let _vital = Vital;
            // Nothing is done until `steer` has heard from the election.
            context.active.send_replace(Rc::new(ActiveConfig::new(
                &Config::default(),
                &Leadership::of(Controllers::NONE),
            )));
            let leadership = match self.api {
                Api::Gardener => deployment::follow(&context, client, leadership),
                Api::Openshift | Api::ClusterApi => leadership,
            };
            let clouds = Clouds::new(context.clone(), config, connect);
            let machines = Informer::watch(&context, context.namespace.clone());
            let nodes = match F::HAS_NODES {
                true => Informer::watch(&context, None),
                false => Informer::new(),
            };
            let engine = Engine::<F>::start(context, clouds, machines, nodes);
            companions(&engine);
            if let Some(ledger) = self.shadow.clone() {
                k8s::spawn_vital(shadow::compare(engine.clone(), ledger));
            }
            actix::spawn(beat(engine.clone()));
            actix::spawn(crate::engine::debug_endpoint::serve(engine.clone()));
            let _ = report.send(
                steer(
                    &engine.context,
                    &engine.clouds,
                    self.reloads,
                    self.stop,
                    leadership,
                )
                .await,
            );
            wind_down(&engine.context, &engine.clouds).await;
            System::current().stop();
        });
        let ended = system.run().map_err(|_| StartError::Crashed);
        elector.into_iter().for_each(Elector::resign);
        ended.and(outcome.try_recv().unwrap_or(Ok(())))
    }
}

pub fn context(
    client: kube::Client,
    target: Option<kube::Client>,
    config: &Config,
    metrics: Arc<Metrics>,
    io: Handle,
) -> Rc<Context> {
    let (gate, limits) = (Gate::default(), config.kubernetes);
    let limited = |client| {
        let observed = metrics.clone();
        let observer = Box::new(move |method: &http::Method, outcome: &'static str, held| {
            observed.kubernetes_request(method.as_str(), outcome, held)
        });
        let timeout = config.policy.timeouts.kubernetes_call;
        Client::new(
            client,
            limits.rate,
            limits.max_in_flight,
            timeout,
            gate.clone(),
            observer,
        )
        .on(io.clone())
    };
    let cluster = limited(client);
    Rc::new(Context {
        target: target.map_or_else(|| cluster.clone(), limited),
        contact: Cell::new(Some(Time::EPOCH)),
        policy: config.policy.clone(),
        active: watch::Sender::new(Rc::new(ActiveConfig::new(
            config,
            &Leadership::of(config.policy.controllers),
        ))),
        namespace: config.namespace.clone(),
        events: Events::start(cluster.clone(), &io),
        cluster,
        gate,
        io,
        metrics,
        clock: Clock::start(),
        directory: RefCell::default(),
    })
}

pub fn connector(config: Arc<Config>) -> Result<Connect, StartError> {
    let http = cloud::client()?;
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.to_str()?.into(), value.into_string().ok()?)));
    let environment = Arc::new(variables.collect());
    Ok(Box::new(move |scope| {
        let settings = config.cloud(scope.place.cloud).settings;
        let timeout = config.policy.timeouts.cloud_call;
        crate::providers::connect(
            scope,
            cloud::DriverContext {
                http: http.clone(),
                timeout,
                settings,
                environment: Arc::clone(&environment),
            },
        )
    }))
}
