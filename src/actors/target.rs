//! Gardener's watch over its two clusters: the freeze while one is away, and Nodes with no Machine.

use std::collections::HashSet;
use std::rc::Rc;

use http::Method;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::engine::Engine;
use super::hub::{Hub, Vital};
use crate::api::Object;
use crate::api::gardener::GardenerFlow;
use crate::api::gardener::machine::Machine;
use crate::api::gardener::node::TargetNode;
use crate::cluster::{Lane, path};
use crate::model::{ObjectKey, Target, Text};

pub fn start(engine: &Rc<Engine<GardenerFlow>>) {
    let policy = &engine.hub.policy;
    actix::spawn(keep_contact(engine.hub.clone()));
    if policy.gardener.target != Target::None && policy.controllers.node_link {
        actix::spawn(disown_strays(engine.clone()));
    }
}

/// While an API server is away no kubelet can report, so no timeout may run.
async fn keep_contact(hub: Rc<Hub>) {
    let _vital = Vital;
    let policy = &hub.policy.gardener;
    let mut lost = None;
    loop {
        sleep(policy.api_check_period).await;
        let asked = hub.now();
        let mut answer = probe::<Machine>(&hub, hub.namespace.clone()).await;
        if answer.is_ok() && policy.target != Target::None {
            answer = probe::<TargetNode>(&hub, None).await;
        }
        let frozen = hub.contact.get().is_none();
        match answer {
            Ok(()) => {
                lost = None;
                if !frozen {
                    continue;
                }
                info!("the API servers answer again; creation and health timeouts start afresh");
                hub.contact.set(Some(hub.now()));
            }
            Err(cause) => {
                if frozen || hub.now() - *lost.get_or_insert(asked) < policy.api_check_timeout {
                    continue;
                }
                warn!("frozen: only deletions go on, until {cause}");
                hub.contact.set(None);
            }
        }
        if let Some(mcm) = hub.metrics.incumbents.mcm.get() {
            mcm.set_frozen(hub.contact.get().is_none());
        }
        hub.wake_all();
    }
}

/// A listing, because a server that has lost its etcd still tells its version.
async fn probe<T: Object>(hub: &Hub, namespace: Option<Text>) -> Result<(), String> {
    let all = path(
        T::RESOURCE,
        &ObjectKey::new(namespace.unwrap_or_default(), ""),
        None,
    );
    let (cluster, patience) = (
        hub.cluster_of::<T>().clone(),
        hub.policy.gardener.api_check_timeout,
    );
    let listing = async move {
        timeout(
            patience,
            cluster.send(Lane::Events, Method::GET, format!("{all}?limit=1"), None),
        )
        .await
    };
    let cause = match hub.io.spawn(listing).await {
        Ok(Ok(Ok(_))) => return Ok(()),
        Ok(Ok(Err(error))) => error.to_string(),
        _ => "no answer in time".to_owned(),
    };
    Err(format!(
        "{} can be listed again ({cause})",
        T::RESOURCE.plural
    ))
}

/// A Node with no Machine is marked, and loses the finalizer that nobody else would remove.
async fn disown_strays(engine: Rc<Engine<GardenerFlow>>) {
    let _vital = Vital;
    let (hub, nodes) = (
        &engine.hub,
        engine.related.mirror::<TargetNode>(&Text::default()),
    );
    hub.in_charge().await;
    loop {
        sleep(hub.policy.timeouts.refresh_period).await;
        // A Node with no Machine has no labels that could select it.
        if !hub.mandate().act_on.is_empty() {
            continue;
        }
        let Some(nodes) = nodes
            .as_ref()
            .filter(|_| engine.machines.is_synced() && hub.contact.get().is_some())
        else {
            continue;
        };
        let patches: Vec<_> = {
            let (machines, nodes) = (engine.machines.objects(), nodes.objects());
            let owned: HashSet<_> = machines
                .values()
                .filter_map(|machine| machine.node_name())
                .collect();
            let is_stray = |node: &TargetNode| {
                let meta = node.meta();
                let named = node
                    .machine
                    .as_ref()
                    .is_some_and(|name| !engine.machines.named(name).is_empty());
                !named
                    && !owned.contains(&meta.key.name)
                    && hub.now() - meta.created > hub.policy.gardener.creation_timeout
            };
            let strays = nodes.iter().filter(|(_, node)| is_stray(node));
            strays
                .filter_map(|(key, node)| Some((key.clone(), node.disown()?)))
                .collect()
        };
        for (key, patch) in patches {
            let (target, gate) = (hub.target.clone(), hub.gate.clone());
            let writing = hub.io.spawn(async move {
                if let Err(error) = target.patch::<TargetNode>(Lane::Intake, &key, false, &patch).await && gate.is_open() {
                    warn!(node = %key, "cannot mark the Node as no Machine's, and will try again: {error}");
                }
            });
            let _ = writing.await;
        }
    }
}
