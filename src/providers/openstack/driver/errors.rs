//! OpenStack's refusals, as the classes that the engine acts on. Nova and Cinder have no codes
//! finer than the status, so their messages are read too.

use serde_json::Value;

use crate::cloud::errors::scrub;
use crate::cloud::transport::Response;
use crate::model::ErrorClass::{self, *};
use crate::model::{CloudError, Origin};
use crate::system::headers::retry_after;

/// `hidden` are the secrets of the request.
pub fn refusal(reply: &Response, hidden: &[&str]) -> CloudError {
    let status = reply.status.as_u16();
    let Some((code, message, is_known)) = read(&reply.body) else {
        // A gateway's 400 or 404 says nothing of the spec or of the server.
        let class = match status {
            400 | 404 | 409 | 413 => Unrecognised,
            _ => classify(reply, "", ""),
        };
        let message = format!("the cloud answered {}", reply.status);
        return CloudError::new(class, format!("Http{status}"), message);
    };
    let class = match status {
        400 | 403 | 404 | 409 if !is_known => Unrecognised,
        _ => classify(reply, &code, &message),
    };
    CloudError::new(class, code, tidy(&message, hidden))
}

/// The body has one key. Nova and Cinder make it the code, and the others put that inside.
/// Returns the code, the message, and whether one of those services would have written it so.
fn read(body: &[u8]) -> Option<(String, String, bool)> {
    const NEUTRON_WORDS: [&str; 14] = [
        "NotFound",
        "BadRequest",
        "Invalid",
        "AddressPair",
        "PortSecurity",
        "NotAuthorized",
        "Forbidden",
        "OverQuota",
        "InUse",
        "Conflict",
        "Already",
        "Duplicate",
        "IpAddress",
        "Trunk",
    ];
    const KEYS: [&str; 6] = [
        "badRequest",
        "forbidden",
        "itemNotFound",
        "conflictingRequest",
        "computeFault",
        "error",
    ];
    let body: Value = serde_json::from_slice(body).ok()?;
    let (key, fault) = body.as_object()?.iter().find(|it| it.1.is_object())?;
    let inner = ["type", "title"].map(|it| fault.get(it).and_then(Value::as_str));
    let code = inner.into_iter().flatten().next().unwrap_or(key);
    let is_known = match key.as_str() {
        "NeutronError" => NEUTRON_WORDS.iter().any(|it| code.contains(it)),
        key => KEYS.contains(&key),
    };
    let code = code.chars().filter(char::is_ascii_alphanumeric).take(64);
    let message = fault.get("message")?.as_str()?.into();
    Some((code.collect(), message, is_known))
}

fn classify(reply: &Response, code: &str, message: &str) -> ErrorClass {
    let says = |words: &[&str]| words.iter().any(|it| message.to_lowercase().contains(it));
    let is_quota = says(&[
        "quota",
        "maximum number of",
        "limitexceeded",
        "exceedslimit",
    ]);
    match (reply.status.as_u16(), code) {
        (408 | 500.., _) => OutcomeUnknown,
        (_, "OverQuota") => Quota,
        (403 | 413, _) if is_quota => Quota,
        (413 | 429, _) => Throttled(retry_after(&reply.headers)),
        (401 | 403, _) => Auth,
        (409, "IpAddressGenerationFailure") => Capacity,
        (409, _) if says(&["is locked"]) => DeleteBlocked,
        (409 | 412, _) => Busy,
        (400, _) => InvalidConfig,
        // Neutron's answer for a path that it does not have.
        (404, "HTTPNotFound") => Unrecognised,
        (404, _) => NotFound,
        _ => Unrecognised,
    }
}

/// Nova quotes a request that fails its schema, and passes on other services' request IDs.
pub fn tidy(message: &str, hidden: &[&str]) -> String {
    let message = match message.split_once("user_data") {
        Some((before, _)) => format!("{before}user_data [hidden]"),
        None => message.to_owned(),
    };
    let words = message.split(' ');
    let words = words.filter(|it| !it.contains("Request-ID") && !it.starts_with("req-"));
    scrub(&Vec::from_iter(words).join(" "), hidden.iter().copied())
}

/// Whether a server's fault says that no host had room for it.
pub fn is_shortage(fault: &str) -> bool {
    let signs = ["No valid host", "Exceeded maximum number of retries"];
    signs.iter().any(|it| fault.contains(it))
}

/// Whether the credentials are sound, and may not make this one call.
pub fn is_denial(error: &CloudError) -> bool {
    error.class == Auth && ["forbidden", "PolicyNotAuthorized"].contains(&error.code.as_str())
}

pub fn busy(code: &str, message: impl Into<String>) -> CloudError {
    CloudError::new(Busy, code, message)
}

/// A server holds a part that was made for this one. It may be an earlier create's, out of sight, so
/// the Machine has to search again.
pub fn taken(error: CloudError) -> CloudError {
    error.with_class(AlreadyUsed)
}

/// For a step that comes before the server is asked for.
pub fn preparing(error: CloudError) -> CloudError {
    let origin = match error.class {
        AlreadyUsed => error.origin,
        _ => Origin::Preparation,
    };
    CloudError { origin, ..error }
}
