//! Obtains the key that signs calls.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::credentials::Source;
use super::gateway::Gateway;
use crate::cloud::credential_cache::Grant;
use crate::cloud::errors::{refused, unreadable};
use crate::cloud::fields::Key;
use crate::cloud::metadata::MetadataService;
use crate::model::{CloudResult, Time};
use crate::system;

pub const RENEW_BEFORE: Duration = Duration::from_mins(15);

pub const METADATA: MetadataService = MetadataService {
    origin: "http://100.100.100.200",
    lifetime_header: "x-aliyun-ecs-metadata-token-ttl-seconds",
    token_header: "x-aliyun-ecs-metadata-token",
    roles_path: "/latest/meta-data/ram/security-credentials/",
    termination_path: "/latest/meta-data/instance/spot/termination-time",
    role: "RAM role",
};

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
    let json = METADATA.role_key(name, gateway.sender).await?;
    serde_json::from_str(&json).map_err(|_| unreadable("holds no key for the instance's RAM role"))
}
