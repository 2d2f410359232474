//! Access tokens: whose they are, and keeping one until shortly before it expires.

mod credential;
mod grant;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use self::credential::{Credential, Origin};
use self::grant::Granter;
use super::exchange::Line;
use crate::cloud::DriverContext;
use crate::model::{CloudError, ErrorClass, Secret, Text};

/// Where OpenShift, Cluster API and Gardener keep the credential file in a Secret.
const SECRET_KEYS: [&str; 5] = [
    "service_account.json",
    "credentials",
    "serviceAccountJSON",
    "serviceaccount.json",
    "credentialsConfig",
];
const RENEW_BEFORE: Duration = Duration::from_secs(225);

pub struct Auth {
    source: Source,
    /// Locked during a renewal, so that one call renews for all.
    current: Mutex<Option<Held>>,
}

enum Source {
    Secret(Arc<Credential>),
    /// Read at each renewal, as a mounted file is replaced when its key is rotated.
    File(PathBuf),
    Metadata,
}

struct Held {
    value: String,
    renew_at: Instant,
    expires_at: Instant,
}

pub struct Token {
    pub value: String,
    /// Whether it was obtained for an earlier call.
    pub reused: bool,
}

impl Auth {
    /// With no Secret, these are Google's application default credentials.
    pub fn new(secret: Option<&Secret>, context: &DriverContext) -> Result<Self, CloudError> {
        let source = match secret {
            Some(secret) => from_secret(secret, context)
                .map(|credential| Source::Secret(credential.into()))
                .map_err(|problem| unusable(format!("secret {}: {problem}", secret.key)))?,
            None => default_file(context).map_or(Source::Metadata, Source::File),
        };
        let current = Mutex::default();
        Ok(Self { source, current })
    }

    pub async fn token(&self, line: Line<'_>) -> Result<Token, CloudError> {
        let reuse = |held: &Held| Token {
            value: held.value.clone(),
            reused: true,
        };
        let mut current = self.current.lock().await;
        let now = Instant::now();
        if let Some(held) = current.as_ref().filter(|held| now < held.renew_at) {
            return Ok(reuse(held));
        }
        let granter = Granter(line);
        let granted = match self.credential(line.context).await {
            Ok(Some(credential)) => granter.token(&credential).await,
            Ok(None) => granter.metadata_token().await,
            Err(error) => Err(error),
        };
        match (granted, current.as_mut()) {
            (Ok((value, lifetime)), _) => {
                *current = Some(Held {
                    value: value.clone(),
                    renew_at: now + (lifetime - RENEW_BEFORE.min(lifetime / 2)),
                    expires_at: now + lifetime,
                });
                let reused = false;
                Ok(Token { value, reused })
            }
            // The old token outlasts a short outage of the token service.
            (Err(_), Some(held)) if Instant::now() < held.expires_at => {
                held.renew_at = now + (held.expires_at - now) / 4;
                Ok(reuse(held))
            }
            (Err(error), _) => Err(error),
        }
    }

    pub async fn forget(&self, refused: &Token) {
        let mut current = self.current.lock().await;
        current.take_if(|held| held.value == refused.value);
    }

    /// The project that the credentials belong to.
    pub async fn project(&self, line: Line<'_>) -> Result<Text, CloudError> {
        let project = match self.credential(line.context).await? {
            Some(credential) => credential.project.clone(),
            None => Granter(line).metadata_project().await?,
        };
        match project.is_empty() {
            true => Err(unusable(
                "no project is named; set projectID in the providerSpec (OpenShift) or the Secret, \
                 or project_id in the credential file",
            )),
            false => Ok(project),
        }
    }

    async fn credential(
        &self,
        context: &DriverContext,
    ) -> Result<Option<Arc<Credential>>, CloudError> {
        match &self.source {
            Source::Secret(credential) => Ok(Some(credential.clone())),
            Source::Metadata => Ok(None),
            Source::File(path) => {
                let read = tokio::fs::read(path).await.map_err(|e| e.to_string());
                read.and_then(|bytes| Credential::parse(&bytes, Origin::Operator, context))
                    .map(|credential| Some(credential.into()))
                    .map_err(|problem| unusable(format!("{}: {problem}", path.display())))
            }
        }
    }
}

fn from_secret(secret: &Secret, context: &DriverContext) -> Result<Credential, String> {
    let entry = |name: &str| {
        let alike = secret
            .data
            .iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case(name));
        let mut values = secret
            .data
            .get(name)
            .into_iter()
            .chain(alike.map(|(_, value)| value));
        values.find(|value| !value.expose().trim_ascii().is_empty())
    };
    let file = SECRET_KEYS.into_iter().find_map(entry);
    let file =
        file.ok_or_else(|| format!("none of the keys {} has a value", SECRET_KEYS.join(", ")))?;
    let mut credential = Credential::parse(file.expose(), Origin::Secret, context)?;
    if credential.project.is_empty()
        && let Some(project) = entry("projectID")
    {
        let project = String::from_utf8_lossy(project.expose());
        credential.project = project.trim_start_matches('\u{feff}').trim().into();
    }
    Ok(credential)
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

fn unusable(message: impl Into<String>) -> CloudError {
    CloudError::new(ErrorClass::Auth, "BadCredentials", message)
}
