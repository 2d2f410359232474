//! Trades a credential for an access token.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use reqwest::RequestBuilder;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::credential::{Credential, Impersonation, OAUTH_URL, Proof};
use super::unusable;
use crate::cloud::http::is_loopback;
use crate::model::{Action, CloudError, ErrorClass, Text};
use crate::providers::gcp::driver::client::address;
use crate::providers::gcp::driver::errors::{self, recast};
use crate::providers::gcp::driver::exchange::Line;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const LIFETIME: u32 = 3600;

/// A token and how long it lasts.
type Grant = (String, Duration);

pub struct Granter<'a>(pub Line<'a>);

#[derive(Deserialize)]
struct OauthReply {
    access_token: String,
    expires_in: Option<u32>,
}

impl From<OauthReply> for Grant {
    fn from(reply: OauthReply) -> Self {
        let seconds = reply.expires_in.unwrap_or(LIFETIME);
        (reply.access_token, Duration::from_secs(seconds.into()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IamReply {
    access_token: String,
    expire_time: Timestamp,
}

impl Granter<'_> {
    pub async fn token(&self, credential: &Credential) -> Result<Grant, CloudError> {
        let mut grant = self.prove(&credential.proof).await?;
        for target in &credential.impersonate {
            grant = self.impersonate(target, &grant.0).await?;
        }
        Ok(grant)
    }

    async fn prove(&self, proof: &Proof) -> Result<Grant, CloudError> {
        let post = |url: &Url| self.0.context.http.post(url.clone());
        let request = match proof {
            Proof::Key {
                url,
                email,
                key_id,
                key,
            } => post(url).form(&[
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", &assertion(email, key_id, key)?),
            ]),
            Proof::Federation {
                url,
                audience,
                token_type,
                file,
                field,
            } => post(url).form(&[
                (
                    "grant_type",
                    "urn:ietf:params:oauth:grant-type:token-exchange",
                ),
                (
                    "requested_token_type",
                    "urn:ietf:params:oauth:token-type:access_token",
                ),
                ("audience", audience),
                ("scope", SCOPE),
                ("subject_token_type", token_type),
                (
                    "subject_token",
                    &subject_token(file, field.as_deref()).await?,
                ),
            ]),
            Proof::User {
                url,
                client_id,
                client_secret,
                refresh_token,
            } => post(url).form(&[
                ("grant_type", "refresh_token"),
                ("client_id", client_id),
                ("client_secret", client_secret),
                ("refresh_token", refresh_token),
            ]),
        };
        Ok(self.send::<OauthReply>("token", request).await?.into())
    }

    async fn impersonate(&self, target: &Impersonation, token: &str) -> Result<Grant, CloudError> {
        let lifetime = format!("{LIFETIME}s");
        let body = json!({"scope": [SCOPE], "lifetime": lifetime, "delegates": target.delegates});
        let request = self.0.context.http.post(target.url.clone());
        let request = request.bearer_auth(token).json(&body);
        let reply: IamReply = self.send("generateAccessToken", request).await?;
        let left = Timestamp::now().duration_until(reply.expire_time);
        let left = Duration::try_from(left).unwrap_or_default();
        let asked = Duration::from_secs(LIFETIME.into());
        Ok((reply.access_token, left.min(asked)))
    }

    pub async fn metadata_token(&self) -> Result<Grant, CloudError> {
        let request = self.metadata("instance/service-accounts/default/token")?;
        let reply = self.send::<OauthReply>("metadata", request).await;
        Ok(reply.map_err(no_default)?.into())
    }

    pub async fn metadata_project(&self) -> Result<Text, CloudError> {
        let request = self.metadata("project/project-id")?;
        let read = |body: &[u8]| Some(str::from_utf8(body).ok()?.trim().into());
        let reply = self.0.send("metadata", request, read, refusal);
        reply.await.map_err(unsent).map_err(no_default)
    }

    fn metadata(&self, path: &str) -> Result<RequestBuilder, CloudError> {
        let settings = &self.0.context.settings;
        let loopback = settings.endpoint.as_ref().filter(|url| is_loopback(url));
        let endpoint = settings.metadata_endpoint.as_ref().or(loopback);
        let host = self.0.context.environment.get("GCE_METADATA_HOST");
        let host = host.map_or("metadata.google.internal", String::as_str);
        let url = address(
            &format!("http://{host}/computeMetadata/v1/{path}"),
            endpoint,
        )?;
        Ok(self
            .0
            .context
            .http
            .get(url)
            .header("Metadata-Flavor", "Google"))
    }

    async fn send<T: DeserializeOwned>(
        &self,
        action: Action,
        request: RequestBuilder,
    ) -> Result<T, CloudError> {
        let reply = self.0.json(action, request, refusal).await;
        reply.map_err(unsent)
    }
}

/// Without a token, the call that wanted one was certainly not made.
fn unsent(error: CloudError) -> CloudError {
    recast(ErrorClass::OutcomeUnknown, ErrorClass::Busy)(error)
}

fn no_default(error: CloudError) -> CloudError {
    let message = format!(
        "no credentials Secret is named, GOOGLE_APPLICATION_CREDENTIALS is unset, and the \
         metadata server failed: {}",
        error.message
    );
    CloudError { message, ..error }
}

#[derive(Deserialize)]
struct OauthRefusal {
    error: Text,
    #[serde(default)]
    error_description: String,
}

fn refusal(status: u16, body: &[u8]) -> CloudError {
    let error = errors::immediate(status, body);
    if matches!(
        error.class,
        ErrorClass::Throttled(_) | ErrorClass::OutcomeUnknown
    ) {
        return error;
    }
    let (code, message) = match serde_json::from_slice::<OauthRefusal>(body) {
        Ok(refusal) => (refusal.error, refusal.error_description),
        Err(_) => (error.code, error.message),
    };
    let message = format!("no access token was granted: {message}");
    // Codes of Compute Engine's, such as `forbidden`, are read as being about a resource.
    CloudError::new(ErrorClass::Auth, format!("Token.{code}"), message)
}

fn assertion(email: &str, key_id: &str, key: &RsaKeyPair) -> Result<String, CloudError> {
    let now = Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": key_id});
    let expiry = now + i64::from(LIFETIME);
    let claims = json!({"iss": email, "scope": SCOPE, "aud": OAUTH_URL, "iat": now, "exp": expiry});
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = signed.join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &SystemRandom::new(),
        signed.as_bytes(),
        &mut signature,
    )
    .map_err(|_| unusable("private_key cannot sign"))?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

async fn subject_token(file: &Path, field: Option<&str>) -> Result<String, CloudError> {
    let failed = |problem: &str| unusable(format!("token file {}: {problem}", file.display()));
    let text = tokio::fs::read_to_string(file).await;
    let text = text.map_err(|error| failed(&error.to_string()))?;
    let Some(field) = field else {
        return Ok(text.trim().into());
    };
    let json: Value = serde_json::from_str(&text).unwrap_or_default();
    let token = json.get(field).and_then(Value::as_str).map(String::from);
    token.ok_or_else(|| failed("it is not JSON with the field that subject_token_field_name names"))
}
