//! Freezes all but deletions while an API server is away: no kubelet can report, so no timeout may run.

use std::rc::Rc;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::api::Target;
use crate::api::gardener::machine::Machine;
use crate::api::gardener::node::TargetNode;
use crate::engine::Context;
use crate::k8s::Lane;
use crate::model::Object;
use crate::telemetry::incumbents::Queue;

#[derive(Debug, thiserror::Error)]
#[error("only deletions go on, until {0} can be listed again ({1})")]
struct Frozen(&'static str, String);

pub async fn run(context: Rc<Context>) {
    let (policy, mut failing_since) = (&context.policy.gardener, None);
    loop {
        sleep(policy.api_check_period).await;
        let _work = context.metrics.incumbents.begin(Queue::ApiCheck);
        let asked = context.now();
        let mut answer = probe::<Machine>(&context, context.namespace.as_deref()).await;
        if answer.is_ok() && policy.target != Target::None {
            answer = probe::<TargetNode>(&context, None).await;
        }
        failing_since = failing_since.or(Some(asked)).filter(|_| answer.is_err());
        let is_overdue =
            failing_since.is_some_and(|at| context.now() - at >= policy.api_check_timeout);
        match (&answer, context.contact.get()) {
            (Ok(()), None) => {
                info!("the API servers answer again; creation and health timeouts start afresh")
            }
            (Err(frozen), Some(_)) if is_overdue => warn!("frozen: {frozen}"),
            _ => continue,
        }
        context.contact.set(answer.is_ok().then(|| context.now()));
        if let Some(mcm) = context.metrics.incumbents.mcm.get() {
            mcm.set_frozen(answer.is_err());
        }
        context.wake_all();
    }
}

/// A listing, because a server that has lost its etcd still tells its version.
async fn probe<T: Object>(context: &Context, namespace: Option<&str>) -> Result<(), Frozen> {
    let cluster = context.cluster_of::<T>();
    let all = cluster.api(Lane::Events, T::RESOURCE, namespace.unwrap_or_default());
    match timeout(context.policy.gardener.api_check_timeout, all.version()).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(Frozen(T::RESOURCE.plural, error.to_string())),
        Err(_) => Err(Frozen(T::RESOURCE.plural, "no answer in time".into())),
    }
}
