//! Makes the context that a run and a read-only command both need.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::edges::Edges;
use crate::config::Config;
use crate::engine::{ActiveConfig, Context};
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
    edges: &Edges,
) -> Rc<Context> {
    let (gate, timeout) = (Gate::default(), config.policy.timeouts.kubernetes_call);
    let limits = (config.kubernetes.rate, config.kubernetes.max_in_flight);
    let limited = |client| {
        // The metrics hold a client in turn, for their callers' reviews.
        let metrics = Arc::downgrade(&metrics);
        let observer = Box::new(move |method: &str, outcome, held| {
            if let Some(metrics) = metrics.upgrade() {
                metrics.kubernetes_request(method, outcome, held);
            }
        });
        Client::new(
            client,
            limits,
            timeout,
            gate.clone(),
            edges.io.clone(),
            observer,
        )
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
        io: edges.io.clone(),
        connector: edges.clusters.clone(),
        metrics,
        clock: Clock::start(),
        timers: Default::default(),
        directory: OnceCell::new(),
    })
}
