//! Keystone's tokens. All the calls of a scope share one.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::catalog::{Catalog, Entry, is_version};
use super::errors::refusal;
use super::login::Login;
use crate::cloud::credential_cache::{CredentialCache, Grant};
use crate::cloud::errors::{blame_credentials, unreadable};
use crate::cloud::transport::{Response, Sender};
use crate::model::{CloudResult, Text, Time};
use crate::system;

pub const CREATE_TOKEN: &str = "tokens.create";
const RENEW_BEFORE: Duration = Duration::from_mins(2);

pub struct Auth {
    login: Login,
    pub sessions: CredentialCache<Session>,
}

/// Not `Debug`.
pub struct Session {
    pub token: String,
    pub project: Text,
    pub catalog: Catalog,
}

#[derive(Deserialize)]
struct Body {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<Time>,
    expires_at: Time,
    project: Project,
    #[serde(default)]
    catalog: Vec<Entry>,
}

#[derive(Deserialize)]
struct Project {
    id: Text,
}

impl Auth {
    pub fn new(login: Login) -> Self {
        let sessions = CredentialCache::new(RENEW_BEFORE);
        Self { login, sessions }
    }

    /// A session, and whether it was obtained for this very call.
    pub async fn session(&self, sender: Sender<'_>) -> CloudResult<(Arc<Session>, bool)> {
        let mut is_new = false;
        let grant = async { self.grant(sender).await.inspect(|_| is_new = true) };
        Ok((self.sessions.get(grant).await?, is_new))
    }

    async fn grant(&self, sender: Sender<'_>) -> Grant<Session> {
        let (login, replaced) = (&self.login, &sender.context().settings.token_endpoint);
        let mut url = replaced.as_ref().unwrap_or(&login.url).clone();
        let steps = url.path().split('/').filter(|it| !it.is_empty());
        let steps = steps.take_while(|it| !is_version(it));
        let path = Vec::from_iter(steps.chain(["v3/auth/tokens"])).join("/");
        url.set_path(&path);
        let read = |reply: &mut Response| {
            if !reply.status.is_success() {
                let error = blame_credentials(refusal(reply, &[&login.secret]));
                return Err(error.prefixed("Keystone granted no token:"));
            }
            let header = reply.headers.get("x-subject-token");
            let header = header.and_then(|it| Some(it.to_str().ok()?.to_owned()));
            let both = header.zip(serde_json::from_slice::<Body>(&reply.body).ok());
            both.ok_or_else(|| unreadable(format!("to {CREATE_TOKEN} is no project's token")))
        };
        let build = |client: &reqwest::Client| client.post(url).json(&login.body);
        let (token, Body { token: body }) = sender.send(CREATE_TOKEN, build, read).await?;
        // Keystone's clock may differ from ours.
        let life = body.expires_at - body.issued_at.unwrap_or(system::now().into());
        let session = Session {
            token,
            project: body.project.id,
            catalog: Catalog::new(body.catalog, login.interface.clone(), login.region.clone())?,
        };
        Ok((session, life))
    }
}
