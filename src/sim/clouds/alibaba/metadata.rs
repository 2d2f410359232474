//! The instance metadata service, in its hardened mode: every read needs a token.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use super::identity::TIME_FORMAT;
use super::parameters::header;
use super::{REGION, ROLE};
use crate::sim::simulator::{Call, Core, Refusal, Request, Response, Store, Vm};
use crate::system;

const TOKEN: &str = "simulated-metadata-token";
const ROLES: &str = "/latest/meta-data/ram/security-credentials/";
const TERMINATION: &str = "/latest/meta-data/instance/spot/termination-time";
pub const NOTICE: Duration = Duration::from_mins(5);
const KEY_LIFETIME: Duration = Duration::from_secs(6 * 3600);

/// Calls are logged as the actions `MetadataToken` and, for any read, `MetadataCredentials`.
pub async fn serve(
    core: &Core,
    request: &Request,
    id: &str,
    issue_key: impl Fn(Duration) -> Value,
) -> Option<Response> {
    let wants_token = request.uri().path() == "/latest/api/token";
    let action = if wants_token {
        "MetadataToken"
    } else {
        "MetadataCredentials"
    };
    let call = Call::new(action, "", "", Arc::default());
    let work = |store: &mut Store| {
        if wants_token {
            token(request)
        } else {
            read(request, store.get(id), &issue_key)
        }
    };
    Some(match core.call(call, work).await? {
        Ok(text) => Response::new(text.into()),
        Err(refusal) => {
            let mut response = Response::new(refusal.message.into());
            *response.status_mut() = StatusCode::from_u16(refusal.status).ok()?;
            response
        }
    })
}

fn token(request: &Request) -> Result<String, Refusal> {
    let seconds = header(request, "x-aliyun-ecs-metadata-token-ttl-seconds");
    match seconds.and_then(|seconds| seconds.parse().ok()) {
        Some(1..=21_600) if request.method() == Method::PUT => Ok(TOKEN.into()),
        _ => Err(Refusal::new(
            400,
            "BadRequest",
            "PUT with a lifetime of 1 to 21600 seconds",
        )),
    }
}

fn read(
    request: &Request,
    vm: Option<&Vm>,
    issue_key: impl Fn(Duration) -> Value,
) -> Result<String, Refusal> {
    if header(request, "x-aliyun-ecs-metadata-token") != Some(TOKEN) {
        return Err(Refusal::new(
            403,
            "Forbidden",
            "a metadata token is required",
        ));
    }
    match request.uri().path() {
        "/latest/meta-data/region-id" => Ok(REGION.into()),
        TERMINATION if vm.is_some_and(|vm| vm.interrupted) => {
            let time = system::now().checked_add(NOTICE).unwrap_or(Timestamp::MAX);
            Ok(time.strftime(TIME_FORMAT).to_string())
        }
        ROLES => Ok(ROLE.into()),
        path if path.strip_prefix(ROLES) == Some(ROLE) => {
            let mut fields = issue_key(KEY_LIFETIME);
            if let Some(fields) = fields.as_object_mut() {
                fields.insert("Code".into(), "Success".into());
            }
            Ok(fields.to_string())
        }
        _ => Err(Refusal::new(404, "NotFound", "not found")),
    }
}
