//! Entra ID's token service, and what the instance metadata service tells a VM.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::defaults::*;
use super::request::{Answer, ApiCall, Reply, require};
use super::state::State;
use crate::sim::simulator::{Refusal, Store};
use crate::system;

pub const NOTICE: Duration = Duration::from_secs(30);
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// The subscription that the caller has a role in.
pub fn caller(state: &State, call: &ApiCall) -> Result<&'static str, Refusal> {
    let refuse = |code, message| Err(Refusal::new(401, code, message));
    let token = call.header("authorization").strip_prefix("Bearer ");
    match token.map(|it| state.tokens.get(it)) {
        Some(Some((expiry, subscription))) if Instant::now() < *expiry => Ok(subscription),
        Some(Some(_)) => refuse(
            "ExpiredAuthenticationToken",
            "The access token has expired.",
        ),
        Some(None) => refuse("InvalidAuthenticationToken", "The access token is invalid."),
        None => refuse(
            "AuthenticationFailed",
            "The 'Authorization' header is missing.",
        ),
    }
}

/// Microsoft's libraries read this before they ask for a token.
pub fn discover(_: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let tenant = format!("{}/{TENANT}", call.origin);
    let endpoints = json!({
        "issuer": format!("{tenant}/v2.0"),
        "authorization_endpoint": format!("{tenant}/oauth2/v2.0/authorize"),
        "token_endpoint": format!("{tenant}/oauth2/v2.0/token"),
    });
    Ok(Reply::new(200, &endpoints))
}

pub fn grant(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let is_ours = call.path.first().is_some_and(|it| it == TENANT);
    require(
        is_ours,
        400,
        "invalid_request",
        "AADSTS90002: Tenant not found.",
    )?;
    let is_for_app = call.parameter("grant_type") == "client_credentials";
    require(
        is_for_app,
        400,
        "unsupported_grant_type",
        "AADSTS70003: Unsupported grant type.",
    )?;
    let subscription = match call.parameter("client_id") {
        CLIENT => SUBSCRIPTION,
        OTHER_CLIENT => OTHER_SUBSCRIPTION,
        _ => {
            let message = "AADSTS700016: The application was not found in the directory.";
            return Err(Refusal::new(400, "unauthorized_client", message));
        }
    };
    let (is_proven, message) = match call.parameter("client_assertion") {
        "" => (
            call.parameter("client_secret") == CLIENT_SECRET,
            "AADSTS7000215: Invalid client secret provided.",
        ),
        assertion => (
            assertion == ASSERTION && call.parameter("client_assertion_type") == JWT_BEARER,
            "AADSTS700211: No matching federated identity record found for the assertion.",
        ),
    };
    require(is_proven, 401, "invalid_client", message)?;
    let resource = call.parameter("scope").strip_suffix("/.default");
    let is_known = resource.is_some_and(|it| is_resource_manager(it, call));
    require(
        is_known,
        400,
        "invalid_scope",
        "AADSTS70011: The scope is not valid.",
    )?;
    let (token, seconds) = issue(state, subscription);
    let reply = json!({ "token_type": "Bearer", "access_token": token, "expires_in": seconds });
    Ok(Reply::new(200, &reply))
}

/// Unlike Entra ID, it writes its numbers as text.
pub fn managed_identity(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_metadata_call(call)?;
    let is_assigned = matches!(call.parameter("client_id"), "" | CLIENT);
    require(is_assigned, 400, "invalid_request", "Identity not found")?;
    let resource = call.parameter("resource");
    let is_known = is_resource_manager(resource, call);
    require(
        is_known,
        400,
        "invalid_resource",
        "AADSTS500011: The resource was not found.",
    )?;
    let (token, seconds) = issue(state, SUBSCRIPTION);
    let reply = json!({
        "token_type": "Bearer",
        "access_token": token,
        "client_id": CLIENT,
        "resource": resource,
        "expires_in": seconds.to_string(),
        "expires_on": system::now().as_second().saturating_add_unsigned(seconds).to_string(),
    });
    Ok(Reply::new(200, &reply))
}

/// For the VM that the parameter `vm` names, which the server that it asked has filled in.
pub fn scheduled_events(_: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    check_metadata_call(call)?;
    let warned = store.get(call.parameter("vm")).filter(|vm| vm.interrupted);
    let events = Vec::from_iter(warned.map(|vm| {
        let due = system::now().checked_add(NOTICE).unwrap_or(vm.created);
        json!({
            "EventId": Uuid::from_u128(vm.serial.into()).to_string(),
            "EventStatus": "Scheduled",
            "EventType": "Preempt",
            "EventSource": "Platform",
            "ResourceType": "VirtualMachine",
            "Resources": [vm.name],
            "NotBefore": due.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
            "Description": "",
            "DurationInSeconds": -1,
        })
    }));
    let document = json!({ "DocumentIncarnation": events.len(), "Events": events });
    Ok(Reply::new(200, &document))
}

fn check_metadata_call(call: &ApiCall) -> Result<(), Refusal> {
    let is_meant = call.header("metadata").eq_ignore_ascii_case("true");
    require(
        is_meant,
        400,
        "invalid_request",
        "Required metadata header not specified",
    )?;
    let has_version = !call.parameter("api-version").is_empty();
    require(
        has_version,
        400,
        "invalid_request",
        "api-version was not specified",
    )
}

/// That of any of Azure's clouds, or this one.
fn is_resource_manager(resource: &str, call: &ApiCall) -> bool {
    resource.starts_with("https://management.") || resource.trim_end_matches('/') == call.origin
}

/// The token, and the seconds that it lasts.
fn issue(state: &mut State, subscription: &'static str) -> (String, u64) {
    let token = format!("simulated.{}", system::random_id().simple());
    let lifetime = state.options.token_lifetime;
    let grant = (Instant::now() + lifetime, subscription);
    state.tokens.insert(token.clone(), grant);
    (token, lifetime.as_secs())
}
