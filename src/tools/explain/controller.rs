//! Who leads, and what the Machine's actor says of itself if it can be reached.

use std::net::Ipv4Addr;
use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use url::Url;

use super::objects::excluded;
use crate::cloud::http::{install_crypto, is_loopback};
use crate::config::Api;
use crate::model::{Cloud, Controllers, Meta, Wait};
use crate::telemetry::debug_endpoint::{ActorState, Duty};
use crate::tools::leases::{self, Holder, LeaseStatus};
use crate::tools::session::Session;
use crate::tools::settings::Source;

const TIMEOUT: Duration = Duration::from_secs(6);
const MAX_REPLY: usize = 1 << 20;

#[derive(Serialize)]
pub struct Controller {
    /// Empty if the config turns leader election off.
    pub leases: Vec<LeaseStatus>,
    pub actor: Option<ActorState>,
    /// Why there is no `actor`.
    pub unreached: Option<String>,
}

/// Each with the server's origin.
#[derive(Debug, thiserror::Error)]
pub enum Unreached {
    #[error("give its metrics address with --controller")]
    NoAddress,
    #[error("nothing answers at {0}")]
    NoAnswer(String),
    #[error(
        "{0} has no certificate that SSL_CERT_FILE or the system trusts; use kubectl port-forward"
    )]
    Untrusted(String),
    #[error("{0} answers {1}; give --controller-token-file, for a user who may get /machines/*")]
    Refused(String, StatusCode),
    #[error("{0} knows another Machine of this name")]
    Namesake(String),
    #[error("{0} has no actor for it ({1})")]
    NoActor(String, StatusCode),
}

/// With no config to say so, the controller may manage every namespace or just the Machine's.
pub async fn leases(session: &Session, machine: &Meta, cloud: Option<Cloud>) -> Vec<LeaseStatus> {
    let (config, own) = (&session.config, Some(&machine.key.namespace));
    let is_known = session.settings.is_known();
    let guesses = match config.namespace.as_ref().filter(|_| is_known) {
        _ if !config.leader_election.enabled => vec![],
        None if session.choice.api() != Api::Gardener => vec![None, own],
        named => vec![named.or(own)],
    };
    let (mut first, mut jobs) = (None, Controllers::NONE);
    jobs.machine = true;
    let mut names = crate::manager::leases::of(session.choice.api(), jobs);
    // Another cloud's Lease says nothing of who acts on this Machine.
    names.retain(|lease| lease.cloud.zip(cloud).is_none_or(|(its, own)| its == own));
    for managed in guesses {
        if let Ok(namespace) = leases::namespace(session, managed).await {
            let found = leases::read(session, &namespace, &names).await;
            if found.iter().any(|it| it.holder != Holder::Absent) {
                return found;
            }
            first.get_or_insert(found);
        }
    }
    first.unwrap_or_default()
}

/// With no `url`, it tries the metrics address of `--config`. Any other is a pod's.
pub async fn ask(
    session: &Session,
    url: Option<&Url>,
    token: Option<&str>,
    machine: &Meta,
) -> Result<ActorState, Unreached> {
    let is_local = matches!(session.settings, Source::File(_));
    let configured = session
        .config
        .metrics_address
        .filter(|_| is_local)
        .and_then(|mut address| {
            if address.ip().is_unspecified() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            Url::parse(&format!("http://{address}")).ok()
        });
    let mut url = url.cloned().or(configured).ok_or(Unreached::NoAddress)?;
    let origin = url.origin().ascii_serialization();
    if let Ok(mut path) = url.path_segments_mut() {
        let route = ["machines", &machine.key.namespace, &machine.key.name];
        path.pop_if_empty().extend(route);
    }
    let no_answer = |_| Unreached::NoAnswer(origin.clone());
    let is_refusal = |status| matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    let mut reply = get(url.clone(), None).await.map_err(no_answer)?;
    // A token travels only over TLS.
    if is_refusal(reply.status()) && token.is_some() && url.set_scheme("https").is_ok() {
        let untrusted = |_| Unreached::Untrusted(origin.clone());
        reply = get(url, token).await.map_err(untrusted)?;
    }
    if is_refusal(reply.status()) {
        return Err(Unreached::Refused(origin, reply.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(no_answer)?
        && body.len() < MAX_REPLY
    {
        body.extend(chunk);
    }
    match serde_json::from_slice::<ActorState>(&body) {
        Ok(state) if state.uid == machine.uid => Ok(state),
        Ok(_) => Err(Unreached::Namesake(origin)),
        Err(_) => Err(Unreached::NoActor(origin, reply.status())),
    }
}

async fn get(url: Url, token: Option<&str>) -> reqwest::Result<reqwest::Response> {
    let client = match is_loopback(&url) {
        // A port-forward has proved its far end, whose certificate may be self-signed.
        true => {
            install_crypto();
            let builder = reqwest::Client::builder().no_proxy();
            let builder = builder.redirect(reqwest::redirect::Policy::none());
            builder.tls_danger_accept_invalid_certs(true).build()?
        }
        false => crate::cloud::client()?,
    };
    let request = client.get(url).timeout(TIMEOUT);
    match token {
        Some(token) => request.bearer_auth(token).send().await,
        None => request.send().await,
    }
}

pub fn no_leader(leases: &[LeaseStatus]) -> Option<Wait> {
    let is_vacant = |it: &_| matches!(it, Holder::Absent | Holder::Free | Holder::Expired(_));
    let first = leases
        .first()
        .filter(|_| leases.iter().all(|it| is_vacant(&it.holder)))?;
    let wait = Wait::new(
        "NoLeader",
        format!("no controller holds Lease {}", first.lease),
    );
    Some(wait.since(leases.iter().filter_map(|it| it.renewed).max()))
}

impl Controller {
    pub fn waits(&self) -> Vec<Wait> {
        let is_idle = self.actor.iter().all(|it| it.duty == Duty::Standby);
        let mut waits = Vec::from_iter(no_leader(&self.leases).filter(|_| is_idle));
        let Some(actor) = &self.actor else {
            return waits;
        };
        waits.extend(actor.blocked.clone());
        waits.extend((actor.duty == Duty::Excluded).then(excluded));
        if let Some(request) = &actor.request
            && let (Some(place), Some(limit)) = (request.place, &request.limited_by)
        {
            let queue = format!("the queue for {}", request.action);
            let message = format!("it is number {place} in {queue}, behind the limit {limit:?}");
            waits.push(Wait::new("RateLimit", message).since(Some(request.since)));
        }
        if let count @ 1.. = actor.failed_writes {
            let message = format!("the last {count} writes of the Machine failed");
            waits.push(Wait::new("WriteFailed", message));
        }
        waits
    }
}
