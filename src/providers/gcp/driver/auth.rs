//! Obtains access tokens: for a credential file, or from the metadata server.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::rand::SystemRandom;
use ring::signature::RSA_PKCS1_SHA256;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::credentials::{Credential, Key, Origin, Proof, SCOPE, SignIn};
use super::errors::{token_refusal, unusable};
use super::exchange::{address, exchange, from_json};
use super::universe::Universe;
use crate::cloud::DriverContext;
use crate::cloud::credential_cache::{CredentialCache, Grant};
use crate::cloud::transport::Sender;
use crate::model::{CloudResult, Secret, Text, Time};
use crate::system;

const AUDIENCE: &str = "https://oauth2.googleapis.com/token";
const LIFETIME: u32 = 3600;
const RENEW_BEFORE: Duration = Duration::from_secs(225);

pub struct Auth {
    source: Source,
    universe: OnceCell<Universe>,
    pub tokens: CredentialCache<String>,
}

enum Source {
    Secret(Arc<Credential>),
    /// Read at each renewal, as a mounted file is replaced when its key is rotated. A blank
    /// one leaves it to the metadata server.
    File(PathBuf),
    Metadata,
}

#[derive(Deserialize)]
struct OauthReply {
    access_token: String,
    expires_in: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IamReply {
    access_token: String,
    expire_time: Time,
}

impl Auth {
    /// With no Secret, these are Google's application default credentials.
    pub fn new(secret: Option<&Secret>, context: &DriverContext) -> CloudResult<Self> {
        let source = match secret {
            Some(secret) => Credential::of_secret(secret, context)
                .map(|credential| Source::Secret(credential.into()))
                .map_err(|error| error.prefixed(&format!("secret {}:", secret.key)))?,
            None => default_file(context).map_or(Source::Metadata, Source::File),
        };
        let tokens = CredentialCache::new(RENEW_BEFORE);
        Ok(Self {
            source,
            universe: OnceCell::new(),
            tokens,
        })
    }

    /// A token, and whether it was obtained for this very call.
    pub async fn token(&self, sender: Sender<'_>) -> CloudResult<(Arc<String>, bool)> {
        let mut is_new = false;
        let grant = async { self.grant(sender).await.inspect(|_| is_new = true) };
        Ok((self.tokens.get(grant).await?, is_new))
    }

    /// The project that the credentials belong to.
    pub async fn project(&self, sender: Sender<'_>) -> CloudResult<Text> {
        let text = |body: &[u8]| Some(str::from_utf8(body).ok()?.trim().into());
        let project = match self.credential(sender.context()).await? {
            Some(credential) => credential.project.clone(),
            None => metadata(sender, "project/project-id", text).await?,
        };
        let none = "no project is named; set projectID in the providerSpec (OpenShift) or the \
                    Secret, or project_id in the credential file";
        let named = Some(project).filter(|project| !project.is_empty());
        named.ok_or_else(|| unusable(none))
    }

    /// The universe that the credentials belong to, and so the one that is called.
    pub async fn universe(&self, context: &DriverContext) -> CloudResult<&Universe> {
        let find = || async {
            match self.credential(context).await? {
                Some(credential) => Ok(credential.universe.clone()),
                None => Universe::configured(context).map(Option::unwrap_or_default),
            }
        };
        self.universe.get_or_try_init(find).await
    }

    async fn credential(&self, context: &DriverContext) -> CloudResult<Option<Arc<Credential>>> {
        match &self.source {
            Source::Secret(credential) => Ok(Some(credential.clone())),
            Source::Metadata => Ok(None),
            Source::File(path) => match tokio::fs::read(path).await {
                Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(None),
                Ok(bytes) => {
                    Credential::parse(&bytes, Origin::Operator, context).map(|it| Some(it.into()))
                }
                Err(_) if is_in_empty_mount(path).await => Ok(None),
                Err(error) => Err(unusable(error.to_string())),
            }
            .map_err(|error| error.prefixed(&format!("{}:", path.display()))),
        }
    }

    async fn grant(&self, sender: Sender<'_>) -> Grant<String> {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let read = |it: OauthReply| (it.access_token, seconds(it.expires_in.unwrap_or(LIFETIME)));
        let Some(credential) = self.credential(sender.context()).await? else {
            let path = "instance/service-accounts/default/token";
            return metadata(sender, path, from_json).await.map(read);
        };
        if credential.universe != *self.universe(sender.context()).await? {
            let problem = "the credential file has a new universe_domain; restart drover";
            return Err(unusable(problem));
        }
        let http = &sender.context().http;
        let mut grant = match &credential.sign_in {
            SignIn::SelfSigned(key) => (jwt(key, ("sub", &key.email))?, seconds(LIFETIME)),
            SignIn::Trade(url, form, proof) => {
                let mut form = form.clone();
                form.push(match proof {
                    Proof::Key(key) => ("assertion", jwt(key, ("aud", AUDIENCE))?),
                    Proof::TokenFile(file, field) => {
                        ("subject_token", subject_token(file, field).await?)
                    }
                    Proof::RefreshToken(token) => ("refresh_token", token.clone()),
                });
                let request = http.post(url.clone()).form(&form);
                read(exchange(sender, "token", request, from_json, token_refusal).await?)
            }
        };
        for (url, delegates) in &credential.impersonate {
            let (action, lifetime) = ("generateAccessToken", format!("{LIFETIME}s"));
            let body = json!({"scope": [SCOPE], "lifetime": lifetime, "delegates": delegates});
            let request = http.post(url.clone()).bearer_auth(&grant.0).json(&body);
            let iam: IamReply = exchange(sender, action, request, from_json, token_refusal).await?;
            let left = iam.expire_time - Time::from(system::now());
            grant = (iam.access_token, left.min(seconds(LIFETIME)));
        }
        Ok(grant)
    }
}

fn default_file(context: &DriverContext) -> Option<PathBuf> {
    let variable = |name: &str| context.environment.get(name).filter(|v| !v.is_empty());
    let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    named.or_else(|| {
        // A developer's own login is never offered to a stand-in for Google.
        let home = variable("HOME").filter(|_| context.settings.endpoint.is_none())?;
        let login = PathBuf::from(home).join(".config/gcloud/application_default_credentials.json");
        login.exists().then_some(login)
    })
}

/// The kubelet mounts an optional Secret that is absent as a folder with only its own `..` entries.
/// Any other missing file is an error, so that a slip never changes whose credentials are used.
async fn is_in_empty_mount(file: &Path) -> bool {
    let Ok(mut entries) = tokio::fs::read_dir(file.with_file_name("")).await else {
        return false;
    };
    loop {
        match entries.next_entry().await {
            Ok(Some(entry)) if entry.file_name().as_encoded_bytes().starts_with(b"..") => {}
            end => return matches!(end, Ok(None)),
        }
    }
}

async fn metadata<T>(via: Sender<'_>, path: &str, parse: fn(&[u8]) -> Option<T>) -> CloudResult<T> {
    let context = via.context();
    let host = context.environment.get("GCE_METADATA_HOST");
    let host = host.map_or("metadata.google.internal", String::as_str);
    let url = format!("http://{host}/computeMetadata/v1/{path}");
    let url = address(&url, context.settings.metadata_service())?;
    let request = context.http.get(url).header("Metadata-Flavor", "Google");
    let why = "no credentials Secret is named, GOOGLE_APPLICATION_CREDENTIALS is unset or empty, \
               and the metadata server failed:";
    let reply = exchange(via, "metadata", request, parse, token_refusal).await;
    reply.map_err(|error| error.harmless().prefixed(why))
}

/// One to be traded names its audience, and one that is itself the token names its subject.
fn jwt(Key { email, id, pair }: &Key, (claim, value): (&str, &str)) -> CloudResult<String> {
    let now = system::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": id});
    let expiry = now + i64::from(LIFETIME);
    let claims = json!({"iss": email, "scope": SCOPE, claim: value, "iat": now, "exp": expiry});
    let [header, claims] = [header, claims].map(|part| BASE64.encode(part.to_string()));
    let (signed, rng) = (format!("{header}.{claims}"), SystemRandom::new());
    let mut signature = vec![0; pair.public().modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &rng, signed.as_bytes(), &mut signature)
        .map_err(|_| unusable("private_key cannot sign"))?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

async fn subject_token(file: &Path, field: &Option<String>) -> CloudResult<String> {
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
