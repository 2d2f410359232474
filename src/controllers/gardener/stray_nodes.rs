//! Marks each Node that has no Machine, and takes off the finalizer that nobody else would remove.

use std::rc::Rc;

use tokio::time::sleep;
use tracing::warn;

use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::orphans::is_stray;
use crate::engine::Engine;
use crate::k8s::Lane;
use crate::model::Text;
use crate::telemetry::incumbents::Queue;

pub async fn run(engine: Rc<Engine<GardenerReconciler>>) {
    let context = &engine.context;
    let Some(nodes) = engine.related.informer::<TargetNode>(&Text::default()) else {
        return;
    };
    context.in_charge().await;
    loop {
        sleep(context.policy.timeouts.refresh_period).await;
        let can_tell = engine.machines.is_synced() && context.contact.get().is_some();
        // A Node with no Machine has no labels that `act_on` could select.
        if !can_tell || !context.active().act_on.is_empty() {
            continue;
        }
        let _work = context.metrics.incumbents.begin(Queue::Node);
        let patches = {
            let (machines, nodes) = (engine.machines.objects(), nodes.objects());
            let is_stray = is_stray(machines.values(), &context.policy, context.now());
            let strays = nodes.values().filter(|node| is_stray(node));
            Vec::from_iter(
                strays.filter_map(|node| Some((node.core.meta.key.clone(), node.disown()?))),
            )
        };
        for (key, patch) in patches {
            let marked =
                engine.patch_node::<TargetNode>(&context.target, Lane::Intake, &key, patch);
            if let Some(error) = marked.await.err().filter(|_| context.gate.is_open()) {
                warn!(node = %key, "cannot mark the Node as no Machine's, and will try again: {error}");
            }
        }
    }
}
