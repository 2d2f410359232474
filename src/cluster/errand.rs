//! Carries out a flow's errand.

use super::paced_drain::{detach, paced_pass};
use super::{Cluster, ClusterError, Lane, path};
use crate::api::{Call, Errand, Method, Reply};
use crate::model::{ObjectKey, Sensitive, Time};

pub async fn run_errand(control: &Cluster, target: &Cluster, errand: Errand, now: Time) -> Reply {
    let result = match errand {
        Errand::Call(call) => send(if call.in_target { target } else { control }, call).await,
        Errand::Detach(node) => detach(target, &node).await.map(|()| String::new()),
        Errand::Drain(node, mut state, mut pacing) => {
            let report = paced_pass(target, &node, &mut state, &mut pacing, now).await;
            return Reply::Drained(report, state, pacing);
        }
    };
    match result {
        Ok(body) => Reply::Done(Sensitive::new(body)),
        Err(ClusterError::NotFound(_)) => Reply::NotFound,
        Err(ClusterError::Conflict(_)) => Reply::Conflict,
        Err(error) => Reply::Failed(error.to_string()),
    }
}

async fn send(cluster: &Cluster, call: Call) -> Result<String, ClusterError> {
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
