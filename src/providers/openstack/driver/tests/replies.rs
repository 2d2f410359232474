//! What OpenStack's replies mean.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::cloud::transport::Response;
use crate::model::CloudError;
use crate::model::ErrorClass::*;
use crate::providers::openstack::driver::errors::refusal;

fn error(status: u16, body: &Value) -> CloudError {
    let reply = Response {
        status: StatusCode::from_u16(status).unwrap(),
        headers: HeaderMap::from_iter([(http::header::RETRY_AFTER, 7.into())]),
        body: body.to_string().into(),
        request_id: None,
    };
    refusal(&reply, &["t0ken"])
}

fn nova(key: &str, message: &str) -> Value {
    json!({key: {"code": 0, "message": message}})
}

#[test]
fn each_refusal_has_its_class_and_a_gateways_proves_nothing() {
    let neutron = |kind| json!({"NeutronError": {"type": kind, "message": "No.", "detail": ""}});
    let (throttled, page) = (Throttled(Some(Duration::from_secs(7))), json!("<html>"));
    for (status, body, class) in [
        (
            403,
            nova("forbidden", "Quota exceeded for cores: Requested 8"),
            Quota,
        ),
        (
            403,
            nova("forbidden", "Maximum number of ports exceeded"),
            Quota,
        ),
        (403, nova("forbidden", "Policy doesn't allow this"), Auth),
        (
            413,
            nova(
                "overLimit",
                "VolumeLimitExceeded: Maximum number of volumes",
            ),
            Quota,
        ),
        (
            413,
            nova("overLimit", "This request was rate-limited."),
            throttled,
        ),
        (
            413,
            nova(
                "overLimit",
                "VolumeSizeExceedsLimit: Requested volume size 200G",
            ),
            Quota,
        ),
        (403, nova("brandNew", "No."), Unrecognised),
        (429, page.clone(), throttled),
        (409, neutron("OverQuota"), Quota),
        (409, neutron("IpAddressGenerationFailure"), Capacity),
        (409, neutron("PortInUse"), Busy),
        (400, neutron("InvalidIpForSubnet"), InvalidConfig),
        (400, neutron("BrandNew"), Unrecognised),
        (404, neutron("BrandNew"), Unrecognised),
        (412, neutron("RevisionNumberConstraintFailed"), Busy),
        (
            409,
            nova("conflictingRequest", "Instance a is locked"),
            DeleteBlocked,
        ),
        (
            400,
            nova("badRequest", "Invalid key_name provided."),
            InvalidConfig,
        ),
        (
            404,
            nova("itemNotFound", "Instance a could not be found."),
            NotFound,
        ),
        (404, neutron("PortNotFound"), NotFound),
        (500, nova("computeFault", "Quota exceeded"), OutcomeUnknown),
        (401, page.clone(), Auth),
        (404, neutron("HTTPNotFound"), Unrecognised),
        (404, page.clone(), Unrecognised),
        (400, page, Unrecognised),
        (418, nova("teapot", "No."), Unrecognised),
    ] {
        assert_eq!(error(status, &body).class, class, "{status} {body}");
    }
}

#[test]
fn a_message_holds_no_secret_and_reads_the_same_each_time() {
    let message =
        "Bad t0ken (Request-ID: req-1) at https://a.invalid/ in {'user_data': 'aHVudGVyMg=='}";
    let shown = error(400, &nova("badRequest", message)).to_string();
    assert_eq!(shown, "badRequest: Bad [hidden] at in {'user_data [hidden]");
}
