//! Google's error codes, as the classes that the engine acts on.

use std::iter::once;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{CloudError, ErrorClass, Text};

const MAX_MESSAGE: usize = 1000;
/// How many characters a quote is recognised by.
const QUOTE_START: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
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
    use ErrorClass::*;
    let Body { error } = serde_json::from_slice(body).unwrap_or_default();
    let reasons = error.errors.iter().chain(&error.details);
    let mut codes = Vec::from_iter(reasons.map(|each| &each.reason));
    codes.retain(|code| !code.is_empty());
    // The canonical status only restates the HTTP one, so it cannot vouch for an unknown reason.
    if codes.is_empty() && !error.status.is_empty() {
        codes.push(&error.status);
    }
    let known = codes
        .iter()
        .filter_map(|code| Some((class_of(code)?, *code)));
    // A detail may name the passing cause of a general refusal.
    let known = known.min_by_key(|(class, _)| matches!(class, Auth | InvalidConfig));
    let class = match (status, known.map(|(class, _)| class)) {
        (_, Some(class @ (Capacity | Throttled(_)))) => class,
        (408 | 500.., _) => OutcomeUnknown,
        (_, Some(class)) => class,
        (429, None) => Throttled(None),
        (401, None) => Auth,
        (_, None) => Unrecognised,
    };
    let code = known.map(|(_, code)| code).or(codes.first().copied());
    let code = code.map_or_else(|| format!("Http{status}").into(), Text::clone);
    refusal(class, &code, shorten(&error.message))
}

/// The error that an operation ended with. The same request ID would only replay it, so it is never
/// `Throttled` or `OutcomeUnknown`.
pub fn late(operation_type: &str, code: &str, message: &str) -> CloudError {
    let is_insert = operation_type == "insert";
    let class = match class_of(code) {
        Some(ErrorClass::NotFound) if is_insert => ErrorClass::InvalidConfig,
        // An organisation policy forbids the VM, or another writer changed the resource first.
        _ if code == "CONDITION_NOT_MET" && !is_insert => ErrorClass::Busy,
        Some(ErrorClass::Throttled(_)) => ErrorClass::Busy,
        class => class.unwrap_or(ErrorClass::Unrecognised),
    };
    // The insert is no longer at hand, so any value that is said to be its metadata is cut off.
    match message.split_once("resource.metadata") {
        Some((before, _)) => refusal(class, code, shorten(before) + "resource.metadata [hidden]"),
        None => refusal(class, code, shorten(message)),
    }
}

/// Google has no code of its own for a type that a zone lacks, and several for quota.
fn refusal(class: ErrorClass, code: &str, message: String) -> CloudError {
    let mut error = CloudError::new(class, code, message);
    error.unavailable |= code.contains("QUOTA") || error.message.contains("does not exist in zone");
    error
}

/// Only codes with one meaning are here. `INTERNAL_ERROR` and `UNSUPPORTED_OPERATION`, which is also
/// the end of a Spot VM that was preempted as it started, may both leave a VM.
fn class_of(code: &str) -> Option<ErrorClass> {
    Some(match code {
        "rateLimitExceeded"
        | "userRateLimitExceeded"
        | "RATE_LIMIT_EXCEEDED"
        | "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
        | "RESOURCE_OPERATION_RATE_EXCEEDED" => ErrorClass::Throttled(None),
        "resourceNotReady"
        | "RESOURCE_NOT_READY"
        | "resourceInUseByAnotherResource"
        | "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"
        | "IP_IN_USE_BY_ANOTHER_RESOURCE" => ErrorClass::Busy,
        "insufficientCapacity"
        | "RESOURCE_POOL_EXHAUSTED"
        | "ZONE_RESOURCE_POOL_EXHAUSTED"
        | "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"
        | "IP_SPACE_EXHAUSTED"
        | "IP_SPACE_EXHAUSTED_WITH_DETAILS" => ErrorClass::Capacity,
        "quotaExceeded" | "QUOTA_EXCEEDED" | "dailyLimitExceeded" => ErrorClass::Quota,
        "authError"
        | "forbidden"
        | "insufficientPermissions"
        | "accessNotConfigured"
        | "PERMISSION_DENIED"
        | "IAM_PERMISSION_DENIED"
        | "PERMISSIONS_ERROR"
        | "ACCESS_TOKEN_SCOPE_INSUFFICIENT"
        | "SERVICE_DISABLED"
        | "BILLING_DISABLED"
        | "CONSUMER_SUSPENDED"
        | "SECURITY_POLICY_VIOLATED"
        | "SERVICE_ACCOUNT_ACCESS_DENIED"
        // A new service account is missing for some minutes.
        | "EXTERNAL_RESOURCE_NOT_FOUND" => ErrorClass::Auth,
        "notFound" | "NOT_FOUND" | "RESOURCE_NOT_FOUND" => ErrorClass::NotFound,
        "alreadyExists" | "RESOURCE_ALREADY_EXISTS" => ErrorClass::AlreadyUsed,
        "invalid"
        | "invalidParameter"
        | "invalidResourceUsage"
        | "badRequest"
        | "required"
        | "parseError"
        | "fieldSizeTooLarge"
        | "conditionNotMet"
        | "CONDITION_NOT_MET"
        | "INVALID_ARGUMENT"
        | "INVALID_FIELD_VALUE"
        | "INVALID_USAGE" => ErrorClass::InvalidConfig,
        _ => return None,
    })
}

pub fn invalid(message: impl Into<String>) -> CloudError {
    CloudError::new(ErrorClass::InvalidConfig, "InvalidConfiguration", message)
}

/// Gives an error of class `from` the class `to`, for calls on which a code means something else.
pub fn recast(from: ErrorClass, to: ErrorClass) -> impl Fn(CloudError) -> CloudError {
    move |error| CloudError {
        class: if error.class == from { to } else { error.class },
        ..error
    }
}

/// Google quotes a value that it refuses, and the metadata of this insert holds the user data. The
/// quote may be cut short, so the message ends where the start of any such value appears.
pub fn hide_metadata(insert: &Value) -> impl FnOnce(CloudError) -> CloudError + use<> {
    let items = insert.pointer("/metadata/items").and_then(Value::as_array);
    let values = items.into_iter().flatten();
    let values = values.filter_map(|item| item.get("value")?.as_str());
    let quoted = |value: &str| once('\'').chain(value.chars().take(QUOTE_START)).collect();
    let starts: Vec<String> = values
        .filter(|value| !value.is_empty())
        .map(quoted)
        .collect();
    move |mut error| {
        let quotes = starts.iter().filter_map(|start| error.message.find(start));
        if let Some(first) = quotes.min() {
            error.message.replace_range(first.., "[hidden]");
        }
        error
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match result {
        Err(error) if error.class == ErrorClass::NotFound => Ok(None),
        other => other.map(Some),
    }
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

    use super::ErrorClass::*;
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
