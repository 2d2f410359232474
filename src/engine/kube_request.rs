//! Carries out a reconciler's kube_request.

use crate::api::{Call, KubeRequest, Method, Reply};
use crate::k8s::paced_drain::{detach, paced_pass};
use crate::k8s::{Client, KubeError, Lane, path};
use crate::model::{ObjectKey, Sensitive, Time};

pub async fn send_request(
    control: &Client,
    target: &Client,
    kube_request: KubeRequest,
    now: Time,
) -> Reply {
    let result = match kube_request {
        KubeRequest::Call(call) => send(if call.in_target { target } else { control }, call).await,
        KubeRequest::Detach(node) => detach(target, &node).await.map(|()| String::new()),
        KubeRequest::Drain(node, mut state, mut pacing) => {
            let report = paced_pass(target, &node, &mut state, &mut pacing, now).await;
            return Reply::Drained(report, state, pacing);
        }
    };
    match result {
        Ok(body) => Reply::Done(Sensitive::new(body)),
        Err(KubeError::NotFound(_)) => Reply::NotFound,
        Err(KubeError::Conflict(_)) => Reply::Conflict,
        Err(error) => Reply::Failed(error.to_string()),
    }
}

async fn send(cluster: &Client, call: Call) -> Result<String, KubeError> {
    let Call {
        method,
        resource,
        key,
        ..
    } = call;
    let object = path(resource, &key, None);
    let (method, url, body) = match method {
        Method::Get => (http::Method::GET, object, None),
        Method::Create(body) => (
            http::Method::POST,
            path(resource, &ObjectKey::new(key.namespace, ""), None),
            Some(body),
        ),
        Method::Patch(body) => (http::Method::PATCH, object, Some(body)),
        Method::PatchStatus(body) => (
            http::Method::PATCH,
            path(resource, &key, Some("status")),
            Some(body),
        ),
        Method::Delete(body) => (http::Method::DELETE, object, Some(body)),
    };
    cluster.send(Lane::State, method, url, body.as_ref()).await
}
