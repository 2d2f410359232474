//! Makes the clients that a run and a read-only command both need.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::error::StartError;
use crate::cloud::{self, DriverContext};
use crate::config::Config;
use crate::engine::{ActiveConfig, Connect, Context};
use crate::k8s::lease::Leadership;
use crate::k8s::{Client, Clock, Events, Gate};
use crate::model::Time;
use crate::telemetry::Metrics;

/// `target` is where the Nodes are, if that is another cluster.
pub fn context(
    client: kube::Client,
    target: Option<kube::Client>,
    config: &Config,
    metrics: Arc<Metrics>,
    io: Handle,
) -> Rc<Context> {
    let (gate, timeout) = (Gate::default(), config.policy.timeouts.kubernetes_call);
    let limits = (config.kubernetes.rate, config.kubernetes.max_in_flight);
    let limited = |client| {
        let metrics = metrics.clone();
        let observer = Box::new(move |method: &str, outcome, held| {
            metrics.kubernetes_request(method, outcome, held)
        });
        Client::new(client, limits, timeout, gate.clone(), io.clone(), observer)
    };
    let cluster = limited(client);
    let active = ActiveConfig::new(config, &Leadership::of(config.policy.controllers));
    Rc::new(Context {
        target: target.map_or_else(|| cluster.clone(), limited),
        contact: Cell::new(Some(Time::EPOCH)),
        policy: config.policy.clone(),
        active: watch::Sender::new(Rc::new(active)),
        clouds_in_use: watch::Sender::default(),
        namespace: config.namespace.clone(),
        events: Events::start(cluster.clone()),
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
        let context = DriverContext {
            http: http.clone(),
            timeout: config.policy.timeouts.cloud_call,
            settings: config.cloud(scope.place.cloud).settings,
            environment: Arc::clone(&environment),
        };
        crate::providers::connect(scope, context)
    }))
}
