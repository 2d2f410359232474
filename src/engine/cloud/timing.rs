//! Times requests as Gardener's sidecar times the methods of its driver.

use crate::api::gardener::{self, class::error_code};
use crate::engine::context::Context;
use crate::engine::messages::Requester;
use crate::model::{Answer, Cloud, CloudError, Outcome, Request};

pub fn note(context: &Context, cloud: Cloud, about: &Requester, answer: &Answer) {
    let (Some(mcm), Some(driver), Some((operation, asked))) = (
        context.metrics.incumbents.mcm.get(),
        gardener::driven(cloud),
        about.timed,
    ) else {
        return;
    };
    let outcome = match answer {
        Ok(Outcome::Revoked) => None,
        Ok(_) => Some(Ok(context.now() - asked)),
        Err(error) => code(error).map(Err),
    };
    if let (Some(outcome), [provider, _]) = (outcome, driver.metric_labels) {
        mcm.driver_request([provider, operation], outcome);
    }
}

pub fn operation(request: &Request) -> Option<&'static str> {
    match request {
        Request::Create(_) => Some("create_machine"),
        Request::Delete(_) => Some("delete_machine"),
        Request::Census(..) => Some("list_machine"),
        Request::Exists(_) => Some("get_machine_status"),
        _ => None,
    }
}

/// The number of its `errorCode`, unless the cloud was never asked.
fn code(error: &CloudError) -> Option<&'static str> {
    (error.code != CloudError::NOT_SENT).then(|| match error_code(error) {
        "ResourceExhausted" => "8",
        "Unavailable" => "14",
        _ => "13",
    })
}
