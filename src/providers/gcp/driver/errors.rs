//! Google's error codes, as the classes that the engine acts on.

use std::iter::once;

use serde::Deserialize;
use serde_json::Value;

use crate::cloud::errors::{Classes, class_of, fits};
use crate::model::ErrorClass::{self, *};
use crate::model::{CloudError, Text};

const MAX_MESSAGE: usize = 1000;
/// How many characters a quote is recognised by.
const QUOTE_START: usize = 16;

/// Only codes with one meaning are here. `INTERNAL_ERROR` and `UNSUPPORTED_OPERATION`, which is also
/// the end of a Spot VM that was preempted as it started, may both leave a VM.
const CLASSES: Classes = &[
    (
        Throttled(None),
        "rateLimitExceeded userRateLimitExceeded RATE_LIMIT_EXCEEDED \
         CONCURRENT_OPERATIONS_QUOTA_EXCEEDED RESOURCE_OPERATION_RATE_EXCEEDED",
    ),
    (
        Busy,
        "resourceNotReady RESOURCE_NOT_READY resourceInUseByAnotherResource \
         RESOURCE_IN_USE_BY_ANOTHER_RESOURCE IP_IN_USE_BY_ANOTHER_RESOURCE",
    ),
    (
        Capacity,
        "insufficientCapacity RESOURCE_POOL_EXHAUSTED ZONE_RESOURCE_POOL_EXHAUSTED \
         ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS IP_SPACE_EXHAUSTED \
         IP_SPACE_EXHAUSTED_WITH_DETAILS",
    ),
    (Quota, "quotaExceeded QUOTA_EXCEEDED dailyLimitExceeded"),
    (
        Auth,
        "authError forbidden insufficientPermissions accessNotConfigured PERMISSION_DENIED \
         IAM_PERMISSION_DENIED PERMISSIONS_ERROR ACCESS_TOKEN_SCOPE_INSUFFICIENT SERVICE_DISABLED \
         BILLING_DISABLED CONSUMER_SUSPENDED SECURITY_POLICY_VIOLATED SERVICE_ACCOUNT_ACCESS_DENIED",
    ),
    // A new service account is missing for some minutes.
    (Auth, "EXTERNAL_RESOURCE_NOT_FOUND"),
    (NotFound, "notFound NOT_FOUND RESOURCE_NOT_FOUND"),
    (AlreadyUsed, "alreadyExists RESOURCE_ALREADY_EXISTS"),
    (
        InvalidConfig,
        "invalid invalidParameter invalidResourceUsage badRequest required parseError \
         fieldSizeTooLarge conditionNotMet CONDITION_NOT_MET INVALID_ARGUMENT INVALID_FIELD_VALUE \
         INVALID_USAGE",
    ),
];

#[derive(Default, Deserialize)]
struct Body {
    error: Refusal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    message: String,
    status: Text,
    errors: Vec<Reason>,
    details: Vec<Reason>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reason {
    reason: Text,
}

/// The error of a reply that was not a success.
pub fn immediate(status: u16, body: &[u8]) -> CloudError {
    let Body { error } = serde_json::from_slice(body).unwrap_or_default();
    let reasons = error.errors.iter().chain(&error.details);
    let mut codes = Vec::from_iter(reasons.map(|it| &it.reason).filter(|it| !it.is_empty()));
    // The canonical status only restates the HTTP one, so it cannot vouch for an unknown reason.
    if codes.is_empty() && !error.status.is_empty() {
        codes.push(&error.status);
    }
    // Known codes come first, and a detail may name the passing cause of a general refusal.
    let classes = codes.iter().map(|code| (class_of(code, CLASSES), *code));
    let rank = |class: Option<_>| (class.is_none(), matches!(class, Some(Auth | InvalidConfig)));
    let best = classes.min_by_key(|(class, _)| rank(*class));
    let class = match (status, best.and_then(|(class, _)| class)) {
        (_, Some(class @ (Capacity | Throttled(_)))) => class,
        (408 | 500.., _) => OutcomeUnknown,
        (_, Some(class)) => class,
        (429, None) => Throttled(None),
        (401, None) => Auth,
        (_, None) => Unrecognised,
    };
    let code = best.map_or_else(|| format!("Http{status}"), |(_, code)| code.to_string());
    refusal(class, &code, shorten(&error.message))
}

/// The error that an operation ended with. The same request ID would only replay it, so it is never
/// `Throttled` or `OutcomeUnknown`.
pub fn late(operation_type: &str, code: &str, message: &str) -> CloudError {
    let is_insert = operation_type == "insert";
    let class = match class_of(code, CLASSES) {
        Some(NotFound) if is_insert => InvalidConfig,
        // An organisation policy forbids the VM, or another writer changed the resource first.
        _ if code == "CONDITION_NOT_MET" && !is_insert => Busy,
        Some(Throttled(_)) => Busy,
        class => class.unwrap_or(Unrecognised),
    };
    // The insert is no longer at hand, so any value that is said to be its metadata is cut off.
    match message.split_once("resource.metadata") {
        Some((before, _)) => refusal(class, code, shorten(before) + "resource.metadata [hidden]"),
        None => refusal(class, code, shorten(message)),
    }
}

/// Google has several codes for quota. Only its message tells of a type that a zone lacks.
fn refusal(class: ErrorClass, code: &str, message: String) -> CloudError {
    let names_type = message.contains("/machineTypes/") || message.contains("/acceleratorTypes/");
    let lacks_type = message.contains("does not exist in zone")
        || (names_type && class_of(code, CLASSES) == Some(NotFound));
    let mut error = CloudError::new(class, code, message);
    error.unavailable |= lacks_type || code.contains("QUOTA");
    error
}

#[derive(Deserialize)]
struct OauthRefusal {
    error: Text,
    error_description: Option<String>,
}

/// The error of a token service.
pub fn token_refusal(status: u16, body: &[u8]) -> CloudError {
    let error = immediate(status, body);
    let (code, message) = match serde_json::from_slice::<OauthRefusal>(body) {
        _ if matches!(error.class, Throttled(_) | OutcomeUnknown) => return error,
        Ok(refusal) => (refusal.error, refusal.error_description.unwrap_or_default()),
        Err(_) => (error.code, error.message),
    };
    // Codes of Compute Engine's, such as `forbidden`, are read as being about a resource.
    CloudError::new(Auth, format!("Token.{code}"), message).prefixed("no access token was granted:")
}

pub fn invalid(message: impl Into<String>) -> CloudError {
    CloudError::new(InvalidConfig, "InvalidConfiguration", message)
}

pub fn unusable(message: impl Into<String>) -> CloudError {
    CloudError::new(Auth, "BadCredentials", message)
}

/// Whether the credentials are sound, and may not make this one call.
pub fn is_denial(error: &CloudError) -> bool {
    let codes = "forbidden insufficientPermissions accessNotConfigured PERMISSION_DENIED \
                 IAM_PERMISSION_DENIED ACCESS_TOKEN_SCOPE_INSUFFICIENT SERVICE_DISABLED \
                 SECURITY_POLICY_VIOLATED";
    error.class == Auth && fits(codes, &error.code)
}

/// For a change decided from a read: if another writer came between, it is read again.
pub fn lost_race(error: CloudError) -> CloudError {
    let codes = "conditionNotMet memberAlreadyExists memberNotFound alreadyExists";
    match fits(codes, &error.code) {
        true => error.with_class(Busy),
        false => error,
    }
}

/// Google quotes a value that it refuses, and the metadata of an insert holds the user data. The
/// quote may be cut short, so the message ends where the start of any such value appears.
pub fn hide_metadata(mut error: CloudError, insert: &Value) -> CloudError {
    let items = insert.pointer("/metadata/items").and_then(Value::as_array);
    let quotes = items.into_iter().flatten().filter_map(|item| {
        let value = item.get("value")?.as_str().filter(|it| !it.is_empty())?;
        let start = String::from_iter(once('\'').chain(value.chars().take(QUOTE_START)));
        error.message.find(&start)
    });
    if let Some(first) = quotes.min() {
        error.message.replace_range(first.., "[hidden]");
    }
    error
}

fn shorten(message: &str) -> String {
    match message.trim() {
        "" => "Google Cloud gave no reason".into(),
        message => message.chars().take(MAX_MESSAGE).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reason_outranks_the_status() {
        for (status, reason, class) in [
            (403, "rateLimitExceeded", Throttled(None)),
            (403, "quotaExceeded", Quota),
            (403, "forbidden", Auth),
            (429, "QUOTA_EXCEEDED", Quota),
            (429, "somethingNew", Throttled(None)),
            (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", Capacity),
            (503, "backendError", OutcomeUnknown),
            (400, "resourceNotReady", Busy),
            (400, "invalid", InvalidConfig),
            (409, "alreadyExists", AlreadyUsed),
            (503, "insufficientCapacity", Capacity),
            (400, "resourceInUseByAnotherResource", Busy),
            (412, "conditionNotMet", InvalidConfig),
            (413, "fieldSizeTooLarge", InvalidConfig),
            (500, "notFound", OutcomeUnknown),
            (400, "somethingNew", Unrecognised),
            (403, "somethingNew", Unrecognised),
            (412, "somethingNew", Unrecognised),
        ] {
            let body = json!({"error": {"message": "m", "errors": [{"reason": reason}]}});
            let error = immediate(status, body.to_string().as_bytes());
            assert_eq!((error.class, error.code.as_str()), (class, reason));
        }
    }

    #[test]
    fn the_most_telling_code_decides() {
        let class = |status, error: Value| {
            immediate(status, json!({"error": error}).to_string().as_bytes()).class
        };
        let because = |reason| json!([{"reason": reason}]);
        let novel = json!({"status": "INVALID_ARGUMENT", "errors": because("somethingNew")});
        assert_eq!(class(400, novel), Unrecognised);
        assert_eq!(class(403, json!({"status": "PERMISSION_DENIED"})), Auth);
        let both =
            json!({"errors": because("forbidden"), "details": because("RATE_LIMIT_EXCEEDED")});
        assert_eq!(class(403, both), Throttled(None));
    }

    #[test]
    fn a_page_from_a_proxy_neither_fails_a_machine_nor_loses_a_vm() {
        for status in [400, 403, 404] {
            assert_eq!(immediate(status, b"<html>").class, Unrecognised);
        }
    }

    #[test]
    fn a_failed_operation_quotes_no_metadata() {
        let message = "Invalid value for field 'resource.metadata.items[0].value': 'secret'";
        let error = late("insert", "INVALID_FIELD_VALUE", message);
        assert_eq!(
            error.message,
            "Invalid value for field 'resource.metadata [hidden]"
        );
    }

    #[test]
    fn a_failed_operation_is_never_resent_as_it_was() {
        for (operation, code, class) in [
            ("insert", "RESOURCE_OPERATION_RATE_EXCEEDED", Busy),
            ("insert", "RESOURCE_NOT_FOUND", InvalidConfig),
            ("delete", "RESOURCE_NOT_FOUND", NotFound),
            ("insert", "CONDITION_NOT_MET", InvalidConfig),
            ("setLabels", "CONDITION_NOT_MET", Busy),
            ("insert", "INTERNAL_ERROR", Unrecognised),
            ("insert", "UNSUPPORTED_OPERATION", Unrecognised),
        ] {
            assert_eq!(late(operation, code, "").class, class, "{code}");
        }
    }
}
