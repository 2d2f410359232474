//! Times requests as Gardener's sidecar times the methods of its driver.

use crate::api::gardener::{self, class::error_code};
use crate::engine::context::Context;
use crate::engine::messages::ReplyTo;
use crate::model::{Answer, Cloud, CloudError, LookupKind, Outcome, Request};

pub fn timed(
    context: &Context,
    cloud: Cloud,
    request: &Request,
    reply_to: ReplyTo<Answer>,
) -> ReplyTo<Answer> {
    let driver = context
        .metrics
        .incumbents
        .mcm
        .get()
        .and_then(|_| gardener::driven(cloud));
    let Some((driver, operation)) = driver.zip(operation(request)) else {
        return reply_to;
    };
    let ([provider, _], metrics, clock) =
        (driver.metric_labels, context.metrics.clone(), context.clock);
    let asked = clock.now();
    Box::new(move |answer| {
        let outcome = match &answer {
            Ok(Outcome::Revoked) => None,
            Ok(_) => Some(Ok(clock.now() - asked)),
            Err(error) => code(error).map(Err),
        };
        if let Some((mcm, outcome)) = metrics.incumbents.mcm.get().zip(outcome) {
            mcm.driver_request([provider, operation], outcome);
        }
        reply_to(answer);
    })
}

fn operation(request: &Request) -> Option<&'static str> {
    match request {
        Request::Create(_) => Some("create_machine"),
        Request::Delete(_) => Some("delete_machine"),
        Request::Census(..) => Some("list_machine"),
        // It only waits for the next sweep.
        Request::Exists(lookup) if matches!(lookup.way, LookupKind::Sweep(_)) => None,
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
