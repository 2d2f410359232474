//! The instance metadata service, which asks for a token with every read, and the Pod Identity agent.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use super::defaults::{AGENT_PATH, IDENTITY_TOKEN, ROLE};
use super::identity::AccessKey;
use super::signature::header;
use crate::sim::simulator::{Call, Core, Refusal, Request, Response, Store};
use crate::system;

const TOKEN: &str = "simulated-metadata-token";
const TOKEN_PATH: &str = "/latest/api/token";
const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
const TERMINATION: &str = "/latest/meta-data/spot/termination-time";
pub const NOTICE: Duration = Duration::from_mins(2);

/// As the VM with this ID sees it. Calls are logged as `MetadataToken` and `MetadataCredentials`.
pub async fn serve(
    core: &Core,
    request: &Request,
    id: &str,
    issue_key: impl Fn() -> AccessKey,
) -> Option<Response> {
    let path = request.uri().path();
    let action = if path == TOKEN_PATH {
        "MetadataToken"
    } else {
        "MetadataCredentials"
    };
    let refuse = |status| Err(Refusal::new(status, "Refused", ""));
    let key = || Ok(Value::from_iter(issue_key().fields("Token")).to_string());
    let work = |store: &mut Store| match path {
        AGENT_PATH if header(request, "authorization") == Some(IDENTITY_TOKEN) => key(),
        TOKEN_PATH => match header(request, "x-aws-ec2-metadata-token-ttl-seconds")
            .and_then(|it| it.parse().ok())
        {
            Some(1..=21_600) if request.method() == Method::PUT => Ok(TOKEN.into()),
            _ => refuse(400),
        },
        _ if header(request, "x-aws-ec2-metadata-token") != Some(TOKEN) => refuse(401),
        TERMINATION if store.get(id).is_some_and(|vm| vm.interrupted) => Ok(format!(
            "{:.0}",
            system::now().checked_add(NOTICE).unwrap_or(Timestamp::MAX)
        )),
        ROLES => Ok(ROLE.into()),
        _ if path.strip_prefix(ROLES) == Some(ROLE) => key(),
        _ => refuse(404),
    };
    let answer = core
        .call(Call::new(action, "", "", Arc::default()), work)
        .await?;
    let mut response = Response::new(answer.clone().unwrap_or_default().into());
    *response.status_mut() =
        StatusCode::from_u16(answer.map_or_else(|it| it.status, |_| 200)).ok()?;
    Some(response)
}
