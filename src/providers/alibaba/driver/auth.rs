//! Obtains the key that signs calls.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::credentials::{Key, Source, is_role_name};
use super::gateway::Gateway;
use crate::cloud::credential_cache::Grant;
use crate::cloud::errors::{refused, unreadable};
use crate::model::{CloudResult, ErrorClass, Time};
use crate::system;

pub const RENEW_BEFORE: Duration = Duration::from_mins(15);
const ROLES_PATH: &str = "/latest/meta-data/ram/security-credentials/";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    access_key_secret: String,
    security_token: String,
    expiration: Time,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Issued,
}

pub async fn grant(source: &Source, gateway: Gateway<'_>) -> Grant<Key> {
    let issued = match source {
        // Renewing it costs nothing, so any life will do.
        Source::Fixed(key) => return Ok((key.clone(), Duration::from_hours(24))),
        Source::AssumedRole(key, role) => {
            let reply = gateway.call::<Assumed>("AssumeRole", role.parameters.clone(), Some(key));
            reply.await?.credentials
        }
        Source::Oidc(file, role) => {
            // The kubelet replaces the file, so it is read each time.
            let token = tokio::fs::read_to_string(file).await;
            let unread = |error| refused(format!("cannot read the OIDC token {file}: {error}"));
            let proof = json!({"OIDCToken": token.map_err(unread)?.trim()});
            let parameters = role.parameters.clone().with(proof);
            let reply = gateway.call::<Assumed>("AssumeRoleWithOIDC", parameters, None);
            reply.await?.credentials
        }
        Source::InstanceRole(name) => instance_role(name.clone(), gateway).await?,
    };
    let key = Key {
        id: issued.access_key_id,
        secret: issued.access_key_secret,
        token: Some(issued.security_token),
    };
    Ok((key, issued.expiration - Time::from(system::now())))
}

async fn instance_role(name: Option<String>, gateway: Gateway<'_>) -> CloudResult<Issued> {
    let lifetime = ("x-aliyun-ecs-metadata-token-ttl-seconds", "21600");
    let token = gateway.metadata(Method::PUT, "/latest/api/token", Some(lifetime));
    let token = match token.await {
        // A service that hands out no tokens asks for none.
        Err(error) if error.class == ErrorClass::Auth => None,
        token => Some(token?),
    };
    let header = Some("x-aliyun-ecs-metadata-token").zip(token.as_deref());
    let name = match name {
        Some(name) => name,
        None => gateway.metadata(Method::GET, ROLES_PATH, header).await?,
    };
    if !is_role_name(&name) {
        return Err(refused("the instance that drover runs on has no RAM role"));
    }
    let path = format!("{ROLES_PATH}{name}");
    let json = gateway.metadata(Method::GET, &path, header).await?;
    serde_json::from_str(&json).map_err(|_| unreadable("holds no key for the instance's RAM role"))
}
