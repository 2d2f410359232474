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
    let Body { error } = serde_json::from_slice(body).unwrap_or_default();
    let reasons = error.errors.iter().chain(&error.details);
    let mut codes = reasons.map(|each| &each.reason).chain([&error.status]);
    let known = codes.clone().find_map(|code| Some((class_of(code)?, code)));
    if let Some((class, code)) = known {
        return CloudError::new(class, code.clone(), shorten(&error.message));
    }
    let code = codes.find(|code| !code.is_empty());
    let class = match (status, code) {
        (429, _) => ErrorClass::Throttled(None),
        (408 | 500.., _) => ErrorClass::OutcomeUnknown,
        (401 | 403, _) => ErrorClass::Auth,
        (400 | 412 | 413, Some(_)) => ErrorClass::InvalidConfig,
        // A bare 400 or 404 may come from a proxy, and says nothing about a VM or its spec.
        _ => ErrorClass::Unrecognised,
    };
    let code = code
        .cloned()
        .unwrap_or_else(|| format!("Http{status}").into());
    CloudError::new(class, code, shorten(&error.message))
}

/// The error that an operation ended with. It is definite: the same request ID would only replay
/// it, so it is never `OutcomeUnknown`.
pub fn late(operation_type: &str, code: &str, message: &str) -> CloudError {
    let class = match class_of(code) {
        Some(ErrorClass::NotFound) if operation_type == "insert" => ErrorClass::InvalidConfig,
        Some(ErrorClass::Throttled(_)) => ErrorClass::Busy,
        Some(class) => class,
        None if code == "INTERNAL_ERROR" => ErrorClass::Busy,
        None => ErrorClass::Unrecognised,
    };
    // The insert is no longer at hand, so any value that is said to be its metadata is cut off.
    match message.split_once("resource.metadata") {
        Some((before, _)) => {
            CloudError::new(class, code, shorten(before) + "resource.metadata [hidden]")
        }
        None => CloudError::new(class, code, shorten(message)),
    }
}

fn class_of(code: &str) -> Option<ErrorClass> {
    Some(match code {
        "rateLimitExceeded"
        | "userRateLimitExceeded"
        | "RATE_LIMIT_EXCEEDED"
        | "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
        | "RESOURCE_OPERATION_RATE_EXCEEDED" => ErrorClass::Throttled(None),
        "resourceNotReady" | "RESOURCE_NOT_READY" => ErrorClass::Busy,
        "quotaExceeded" | "QUOTA_EXCEEDED" => ErrorClass::Quota,
        "SERVICE_ACCOUNT_ACCESS_DENIED" | "PERMISSIONS_ERROR" => ErrorClass::Auth,
        "notFound" | "NOT_FOUND" | "RESOURCE_NOT_FOUND" => ErrorClass::NotFound,
        "alreadyExists" | "RESOURCE_ALREADY_EXISTS" => ErrorClass::AlreadyUsed,
        "INVALID_FIELD_VALUE" | "INVALID_USAGE" => ErrorClass::InvalidConfig,
        _ if code.contains("RESOURCE_POOL_EXHAUSTED") => ErrorClass::Capacity,
        _ if code.starts_with("IP_SPACE_EXHAUSTED") => ErrorClass::Capacity,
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
        ] {
            let body = json!({"error": {"message": "m", "errors": [{"reason": reason}]}});
            let error = immediate(status, body.to_string().as_bytes());
            assert_eq!((error.class, error.code.as_str()), (class, reason));
        }
    }

    #[test]
    fn a_page_from_a_proxy_neither_fails_a_machine_nor_loses_a_vm() {
        for status in [400, 404] {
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
        for code in ["INTERNAL_ERROR", "RESOURCE_OPERATION_RATE_EXCEEDED"] {
            assert_eq!(late("insert", code, "").class, Busy);
        }
        assert_eq!(
            late("insert", "RESOURCE_NOT_FOUND", "").class,
            InvalidConfig
        );
        assert_eq!(late("delete", "RESOURCE_NOT_FOUND", "").class, NotFound);
    }
}
