//! Gardener's watch over its two clusters: the freeze while one is away, and Nodes with no Machine.

use std::collections::HashSet;
use std::rc::Rc;

use http::Method;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::api::Target;
use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::machine::Machine;
use crate::api::gardener::node::TargetNode;
use crate::engine::context::{Context, Vital};
use crate::engine::shared::Engine;
use crate::k8s::{Lane, path};
use crate::model::{Object, ObjectKey, Text};

pub fn start(engine: &Rc<Engine<GardenerReconciler>>) {
    let policy = &engine.context.policy;
    actix::spawn(keep_contact(engine.context.clone()));
    if policy.gardener.target != Target::None && policy.controllers.node_link {
        actix::spawn(disown_strays(engine.clone()));
    }
}

/// While an API server is away no kubelet can report, so no timeout may run.
async fn keep_contact(context: Rc<Context>) {
    let _vital = Vital;
    let policy = &context.policy.gardener;
    let mut lost = None;
    loop {
        sleep(policy.api_check_period).await;
        let asked = context.now();
        let mut answer = probe::<Machine>(&context, context.namespace.clone()).await;
        if answer.is_ok() && policy.target != Target::None {
            answer = probe::<TargetNode>(&context, None).await;
        }
        let frozen = context.contact.get().is_none();
        match answer {
            Ok(()) => {
                lost = None;
                if !frozen {
                    continue;
                }
                info!("the API servers answer again; creation and health timeouts start afresh");
                context.contact.set(Some(context.now()));
            }
            Err(cause) => {
                if frozen || context.now() - *lost.get_or_insert(asked) < policy.api_check_timeout {
                    continue;
                }
                warn!("frozen: only deletions go on, until {cause}");
                context.contact.set(None);
            }
        }
        if let Some(mcm) = context.metrics.incumbents.mcm.get() {
            mcm.set_frozen(context.contact.get().is_none());
        }
        context.wake_all();
    }
}

/// A listing, because a server that has lost its etcd still tells its version.
async fn probe<T: Object>(context: &Context, namespace: Option<Text>) -> Result<(), String> {
    let all = path(
        T::RESOURCE,
        &ObjectKey::new(namespace.unwrap_or_default(), ""),
        None,
    );
    let (cluster, patience) = (
        context.cluster_of::<T>().clone(),
        context.policy.gardener.api_check_timeout,
    );
    let listing = async move {
        timeout(
            patience,
            cluster.send(Lane::Events, Method::GET, format!("{all}?limit=1"), None),
        )
        .await
    };
    let cause = match context.io.spawn(listing).await {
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
async fn disown_strays(engine: Rc<Engine<GardenerReconciler>>) {
    let _vital = Vital;
    let (context, nodes) = (
        &engine.context,
        engine.related.informer::<TargetNode>(&Text::default()),
    );
    context.in_charge().await;
    loop {
        sleep(context.policy.timeouts.refresh_period).await;
        // A Node with no Machine has no labels that could select it.
        if !context.active().act_on.is_empty() {
            continue;
        }
        let Some(nodes) = nodes
            .as_ref()
            .filter(|_| engine.machines.is_synced() && context.contact.get().is_some())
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
                    && context.now() - meta.created > context.policy.gardener.creation_timeout
            };
            let strays = nodes.iter().filter(|(_, node)| is_stray(node));
            strays
                .filter_map(|(key, node)| Some((key.clone(), node.disown()?)))
                .collect()
        };
        for (key, patch) in patches {
            let (target, gate) = (context.target.clone(), context.gate.clone());
            let writing = context.io.spawn(async move {
                if let Err(error) = target.patch::<TargetNode>(Lane::Intake, &key, false, &patch).await && gate.is_open() {
                    warn!(node = %key, "cannot mark the Node as no Machine's, and will try again: {error}");
                }
            });
            let _ = writing.await;
        }
    }
}
