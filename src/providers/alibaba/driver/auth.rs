//! Keeps a key at hand, renewing a temporary one before it expires.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

use super::action::{ASSUME_ROLE, ASSUME_ROLE_WITH_OIDC};
use super::credentials::{Key, Role, Source, is_role_name};
use super::errors::{blame_credentials, refused};
use super::gateway::Gateway;
use super::parameters::Parameters;
use crate::cloud::RatePermit;
use crate::cloud::http::{NO_REPLY, UNREACHABLE, unreadable};
use crate::model::{CloudError, ErrorClass, Time};

/// How long before its expiry a key is renewed, unless that is over half its life.
const MARGIN: Duration = Duration::from_mins(15);
/// The pause between failed renewals while the old key still works.
const PAUSE: Duration = Duration::from_secs(10);
const ROLES_PATH: &str = "/latest/meta-data/ram/security-credentials/";

pub struct Auth {
    source: Source,
    session: Mutex<Option<Session>>,
    /// Held for a renewal. Keeps the last one that got no answer, and when it gave up.
    renewal: tokio::sync::Mutex<Option<(Time, CloudError)>>,
}

#[derive(Clone)]
struct Session {
    key: Arc<Key>,
    renew: Time,
    expires: Time,
}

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

impl Auth {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            session: Mutex::default(),
            renewal: tokio::sync::Mutex::default(),
        }
    }

    /// Stands in for the account's ID where the cloud will not tell it.
    pub fn principal(&self) -> &str {
        match &self.source {
            Source::Fixed(key) => &key.id,
            Source::AssumedRole(_, role) | Source::Oidc { role, .. } => &role.arn,
            Source::InstanceRole(name) => name.as_deref().unwrap_or("instance-role"),
        }
    }

    /// One caller renews. The others go on with the old key, or wait if it has expired.
    pub async fn key(
        &self,
        gateway: &Gateway,
        permit: &dyn RatePermit,
    ) -> Result<Arc<Key>, CloudError> {
        let asked = now();
        if let Some(key) = self.key_before(|session| session.renew) {
            return Ok(key);
        }
        let mut unanswered = match (
            self.renewal.try_lock(),
            self.key_before(|session| session.expires),
        ) {
            (Ok(guard), _) => guard,
            (Err(_), Some(key)) => return Ok(key),
            (Err(_), None) => self.renewal.lock().await,
        };
        if let Some(key) = self.key_before(|session| session.renew) {
            return Ok(key);
        }
        // Those who queued behind a timeout share it, or each would sit through its own.
        if let Some((_, error)) = unanswered.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(error.clone());
        }
        match self
            .open_session(gateway, permit)
            .await
            .map_err(blame_credentials)
        {
            Ok(session) => Ok(self.session.lock().insert(session).key.clone()),
            Err(error) => {
                let silent = [NO_REPLY, UNREACHABLE].contains(&error.code.as_str());
                *unanswered = silent.then(|| (now(), error.clone()));
                if let Some(session) = self.session.lock().as_mut() {
                    session.renew = session.expires.min(now() + PAUSE);
                }
                self.key_before(|session| session.expires).ok_or(error)
            }
        }
    }

    /// Drops a temporary key that the cloud has refused. If it merely expired early, as it may in
    /// a long queue or by a wrong clock, the call is worth another try.
    pub fn note_refusal(&self, key: &Arc<Key>, error: &mut CloudError) {
        let stale = ["InvalidSecurityToken", "InvalidAccessKeyId"];
        if matches!(self.source, Source::Fixed(_))
            || !stale.iter().any(|code| error.code.starts_with(code))
        {
            return;
        }
        self.session
            .lock()
            .take_if(|session| Arc::ptr_eq(&session.key, key));
        if error.class == ErrorClass::Auth && error.code.ends_with(".Expired") {
            error.class = ErrorClass::Busy;
        }
    }

    fn key_before(&self, deadline: fn(&Session) -> Time) -> Option<Arc<Key>> {
        let session = self.session.lock();
        let current = session
            .as_ref()
            .filter(|session| now() < deadline(session))?;
        Some(current.key.clone())
    }

    async fn open_session(
        &self,
        gateway: &Gateway,
        permit: &dyn RatePermit,
    ) -> Result<Session, CloudError> {
        let issued = match &self.source {
            Source::Fixed(key) => {
                let never = Time::from(Timestamp::MAX);
                return Ok(Session {
                    key: Arc::new(key.clone()),
                    renew: never,
                    expires: never,
                });
            }
            Source::AssumedRole(key, role) => {
                let parameters = assume(role).with_some("ExternalId", role.external_id.as_ref());
                gateway
                    .call::<Assumed>(ASSUME_ROLE, &parameters, Some(key), permit)
                    .await?
                    .credentials
            }
            Source::Oidc {
                role,
                provider_arn,
                token_file,
            } => {
                // The kubelet replaces the file, so it is read each time.
                let token = tokio::fs::read_to_string(token_file)
                    .await
                    .map_err(|error| {
                        refused(format!(
                            "cannot read the OIDC token {}: {error}",
                            token_file.display()
                        ))
                    })?;
                let parameters = assume(role)
                    .with("OIDCProviderArn", provider_arn)
                    .with("OIDCToken", token.trim());
                gateway
                    .call::<Assumed>(ASSUME_ROLE_WITH_OIDC, &parameters, None, permit)
                    .await?
                    .credentials
            }
            Source::InstanceRole(name) => instance_role(name.as_deref(), gateway, permit).await?,
        };
        let (start, expires) = (now(), issued.expiration);
        let life = expires - start;
        Ok(Session {
            key: Arc::new(Key {
                id: issued.access_key_id,
                secret: issued.access_key_secret,
                token: Some(issued.security_token),
            }),
            renew: start + life.saturating_sub(MARGIN).max(life / 2),
            expires,
        })
    }
}

fn assume(role: &Role) -> Parameters {
    Parameters::default()
        .with("RoleArn", &role.arn)
        .with("RoleSessionName", &role.session_name)
        .with("DurationSeconds", role.seconds)
        .with_some("Policy", role.policy.as_ref())
}

async fn instance_role(
    name: Option<&str>,
    gateway: &Gateway,
    permit: &dyn RatePermit,
) -> Result<Issued, CloudError> {
    let lifetime = ("x-aliyun-ecs-metadata-token-ttl-seconds", "21600");
    let token = match gateway
        .metadata(Method::PUT, "/latest/api/token", Some(lifetime), permit)
        .await
    {
        // A service that hands out no tokens asks for none.
        Err(error) if error.class == ErrorClass::Auth => None,
        token => Some(token?),
    };
    let header = token
        .as_deref()
        .map(|token| ("x-aliyun-ecs-metadata-token", token));
    let name = match name {
        Some(name) => name.to_owned(),
        None => {
            gateway
                .metadata(Method::GET, ROLES_PATH, header, permit)
                .await?
        }
    };
    if !is_role_name(&name) {
        return Err(refused("the instance that drover runs on has no RAM role"));
    }
    let json = gateway
        .metadata(Method::GET, &format!("{ROLES_PATH}{name}"), header, permit)
        .await?;
    serde_json::from_str(&json).map_err(|_| unreadable("holds no key for the instance's RAM role"))
}

fn now() -> Time {
    Timestamp::now().into()
}
