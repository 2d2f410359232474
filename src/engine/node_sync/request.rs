//! Carries out a reconciler's [`KubeRequest`].

use crate::api::{Call, KubeRequest, Method, Reply};
use crate::engine::context::Context;
use crate::engine::messages::ReplyTo;
use crate::k8s::{Client, ExitOnPanic, KubeError, Lane, detach, paced_pass};
use crate::model::{Object, Sensitive};
use crate::node::Node;

pub fn is_about_a_node(request: &KubeRequest) -> bool {
    !matches!(request, KubeRequest::Call(call) if call.resource != Node::RESOURCE)
}

/// It changes a Node only with node sync's own client.
pub fn send(
    context: &Context,
    cluster: Client,
    lane: Lane,
    request: KubeRequest,
    reply_to: ReplyTo<Result<Reply, KubeError>>,
) {
    let now = context.now();
    context.io.spawn(async move {
        let _exit_on_panic = ExitOnPanic;
        let body = match request {
            KubeRequest::Call(it) => call(&cluster, lane, it).await,
            KubeRequest::Detach(node) => detach(&cluster, &node).await.map(|()| String::new()),
            KubeRequest::Drain(node, mut state, mut pacing) => {
                let report = paced_pass(&cluster, &node, &mut state, &mut pacing, now).await;
                return reply_to(Ok(Reply::Drained(report, state, pacing)));
            }
        };
        reply_to(body.map(Sensitive::new).map(Reply::Done));
    });
}

async fn call(cluster: &Client, lane: Lane, call: Call) -> Result<String, KubeError> {
    let api = cluster.api(lane, call.resource, &call.key.namespace);
    match (&call.method, &call.key.name) {
        (Method::Get, name) => api.get(name).await,
        (Method::Create(object), _) => api.create(object).await,
        (Method::Patch(patch), name) => api.patch(name, false, patch).await,
        (Method::PatchStatus(patch), name) => api.patch(name, true, patch).await,
        (Method::Delete(options), name) => api.delete(name, options).await,
    }
}
