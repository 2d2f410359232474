//! Obtains the key that signs calls.

use std::time::Duration;

use reqwest::Client;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::credentials::Source;
use super::gateway::Gateway;
use super::service::Service;
use crate::cloud::credential_cache::Grant;
use crate::cloud::errors::{refused, unreadable};
use crate::cloud::fields::Key;
use crate::cloud::metadata::{self, MetadataService};
use crate::cloud::transport::Sender;
use crate::model::{CloudResult, Time};
use crate::system;

pub const RENEW_BEFORE: Duration = Duration::from_mins(15);

pub const METADATA: MetadataService = MetadataService {
    origin: "http://169.254.169.254",
    lifetime_header: "x-aws-ec2-metadata-token-ttl-seconds",
    token_header: "x-aws-ec2-metadata-token",
    roles_path: "/latest/meta-data/iam/security-credentials/",
    termination_path: "/latest/meta-data/spot/termination-time",
    role: "IAM role",
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: String,
    expiration: Time,
}

#[derive(Deserialize)]
struct Assumed {
    #[serde(rename = "AssumeRoleWithWebIdentityResult")]
    result: Role,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Role {
    credentials: Issued,
}

pub async fn grant(source: &Source, gateway: Gateway<'_>) -> Grant<Key> {
    let issued = match source {
        // Renewing it costs nothing, so any life will do.
        Source::Fixed(key) => return Ok((key.clone(), Duration::from_hours(24))),
        Source::WebIdentity {
            file,
            role,
            session,
        } => {
            let parameters = json!({"RoleArn": role, "RoleSessionName": session, "WebIdentityToken": token(file).await?});
            let action = (Service::Sts, "AssumeRoleWithWebIdentity");
            let assumed: Assumed = gateway.call(action, parameters.into(), None).await?;
            assumed.result.credentials
        }
        Source::Pod { agent, file } => {
            from_json(&ask_agent(agent, file.as_deref(), gateway.sender).await?)?
        }
        Source::Instance => from_json(&METADATA.role_key(None, gateway.sender).await?)?,
    };
    let key = Key {
        id: issued.access_key_id,
        secret: issued.secret_access_key,
        token: Some(issued.session_token),
    };
    Ok((key, issued.expiration - Time::from(system::now())))
}

/// The kubelet replaces the file, so it is read each time.
async fn token(file: &str) -> CloudResult<String> {
    let token = tokio::fs::read_to_string(file).await;
    let unread = |error| refused(format!("cannot read the token {file}: {error}"));
    Ok(token.map_err(unread)?.trim().to_owned())
}

async fn ask_agent(agent: &Url, file: Option<&str>, sender: Sender<'_>) -> CloudResult<String> {
    let token = match file {
        Some(file) => Some(token(file).await?),
        None => None,
    };
    let build = |client: &Client| match token {
        Some(token) => client.get(agent.clone()).header("authorization", token),
        None => client.get(agent.clone()),
    };
    let remedy = "check the Pod Identity association of drover's service account";
    sender
        .send("Metadata", build, |it| {
            metadata::text(it, agent.path(), remedy)
        })
        .await
}

fn from_json(json: &str) -> CloudResult<Issued> {
    serde_json::from_str(json).map_err(|_| unreadable("holds no key for drover's IAM role"))
}
