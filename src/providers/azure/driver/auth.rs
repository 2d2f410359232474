//! Obtains access tokens: from Microsoft Entra or AD FS, or from the metadata service.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::actions::{METADATA, TOKEN};
use super::credentials::{Identity, Proof};
use super::endpoints::{Endpoints, under};
use super::{errors, wire};
use crate::cloud::credential_cache::Grant;
use crate::cloud::errors::{refused, unreadable};
use crate::cloud::transport::{Response, Sender};
use crate::model::Action;

pub const RENEW_BEFORE: Duration = Duration::from_mins(5);
const METADATA_SERVICE: &str = "http://169.254.169.254";
const LONGEST_LIFE: u64 = 86_400;
const ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Deserialize)]
struct Token {
    access_token: String,
    /// Some services quote it.
    #[serde(default)]
    expires_in: Value,
}

pub async fn grant(
    identity: &Identity,
    endpoints: &Endpoints,
    sender: Sender<'_>,
) -> Grant<String> {
    let (context, audience) = (sender.context(), endpoints.audience.as_str());
    let (tenant, client, proof) = match identity {
        Identity::Application {
            tenant,
            client,
            proof,
        } => (tenant, client, proof),
        Identity::Managed { client } => {
            let origin = context
                .settings
                .metadata_service()
                .map_or(METADATA_SERVICE, Url::as_str);
            let url = format!(
                "{}/metadata/identity/oauth2/token",
                origin.trim_end_matches('/')
            );
            let query = [
                ("api-version", Some("2018-02-01")),
                ("resource", Some(audience)),
                ("client_id", client.as_deref()),
            ];
            let request = context
                .http
                .get(url)
                .query(&query)
                .header("Metadata", "true");
            let why = "no credentials Secret is named, the environment has neither AZURE_CLIENT_SECRET \
                       nor AZURE_FEDERATED_TOKEN_FILE, and the managed identity failed:";
            return exchange(sender, METADATA, request, "")
                .await
                .map_err(|it| it.prefixed(why));
        }
    };
    let scope = format!("{audience}/.default");
    let mut form = vec![
        ("grant_type", "client_credentials"),
        ("client_id", client),
        ("scope", &scope),
    ];
    let (field, secret) = match proof {
        Proof::Secret(secret) => ("client_secret", secret.clone()),
        Proof::TokenFile(file) => {
            let token = tokio::fs::read_to_string(file).await.map_err(|error| {
                let file = file.display();
                refused(format!(
                    "there is no client secret, and the token file {file} cannot be read: {error}"
                ))
            })?;
            form.push(("client_assertion_type", ASSERTION));
            ("client_assertion", token.trim().to_owned())
        }
    };
    form.push((field, &secret));
    form.extend(endpoints.is_adfs.then_some(("resource", audience)));
    let url = match endpoints.is_adfs {
        true => under(&endpoints.login, "/oauth2/token"),
        false => under(&endpoints.login, &format!("/{tenant}/oauth2/v2.0/token")),
    };
    exchange(sender, TOKEN, context.http.post(url).form(&form), &secret).await
}

async fn exchange(
    sender: Sender<'_>,
    action: Action,
    request: RequestBuilder,
    secret: &str,
) -> Grant<String> {
    let read = |reply: &mut Response| {
        if !reply.status.is_success() {
            return Err(errors::token_refusal(reply, &[secret]));
        }
        let token: Token =
            wire::parse(&reply.body).ok_or_else(|| unreadable("holds no access token"))?;
        let quoted = || token.expires_in.as_str()?.parse().ok();
        let seconds = token.expires_in.as_u64().or_else(quoted).unwrap_or(3600);
        Ok((
            token.access_token,
            Duration::from_secs(seconds.min(LONGEST_LIFE)),
        ))
    };
    sender.send(action, |_| request, read).await
}
