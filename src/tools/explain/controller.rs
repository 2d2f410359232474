//! Who leads, and what the Machine's actor says of itself if it can be reached.

use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use url::Url;

use super::Question;
use crate::cloud::http::{install_crypto, is_loopback};
use crate::config::Api;
use crate::model::{Controllers, Meta, Wait};
use crate::telemetry::debug_endpoint::{ActorState, Duty};
use crate::tools::family::Machine;
use crate::tools::leases::{self, Holder, Tenure};
use crate::tools::session::Session;

const PATIENCE: Duration = Duration::from_secs(6);
const MAX_REPLY: usize = 1 << 20;

#[derive(Clone, Default, Serialize)]
pub struct Controller {
    /// Empty if the config turns leader election off.
    pub leases: Vec<Tenure>,
    pub actor: Option<ActorState>,
    /// Why there is no `actor`.
    pub unreached: Option<String>,
}

pub async fn find(session: &Session, machine: &Machine, question: &Question) -> Controller {
    let actor = match &question.controller {
        Some(url) => ask(url, question.token.as_deref(), &machine.meta).await,
        None => Err("give its metrics address with --controller".to_owned()),
    };
    Controller {
        leases: tenures(session, &machine.meta).await,
        unreached: actor.as_ref().err().cloned(),
        actor: actor.ok(),
    }
}

/// With no config to say so, the controller may manage every namespace or just the Machine's.
async fn tenures(session: &Session, machine: &Meta) -> Vec<Tenure> {
    let (config, own) = (&session.config, Some(&machine.key.namespace));
    let guesses = match config.namespace.as_ref() {
        _ if !config.leader_election.enabled => vec![],
        None if session.family.api != Api::Gardener => vec![None, own],
        named => vec![named.or(own)],
    };
    let (mut first, job) = (
        None,
        Controllers {
            machine: true,
            ..Controllers::NONE
        },
    );
    for managed in guesses {
        let Ok(namespace) = leases::namespace(session, managed).await else {
            continue;
        };
        let found = leases::read(session, &namespace, job).await;
        if found.iter().any(|tenure| tenure.holder != Holder::Absent) {
            return found;
        }
        first.get_or_insert(found);
    }
    first.unwrap_or_default()
}

async fn ask(base: &Url, token: Option<&str>, machine: &Meta) -> Result<ActorState, String> {
    let (mut url, key) = (base.clone(), &machine.key);
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty()
            .extend(["machines", &key.namespace, &key.name]);
    }
    let origin = base.origin().ascii_serialization();
    let unreached = |_| format!("nothing answers at {origin}");
    let is_refusal = |status| matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    let mut reply = get(url.clone(), None).await.map_err(unreached)?;
    // A token travels only over TLS.
    if is_refusal(reply.status()) && token.is_some() && url.set_scheme("https").is_ok() {
        let untrusted = |_| {
            format!(
                "{origin} has no certificate that SSL_CERT_FILE or the system trusts; use kubectl port-forward"
            )
        };
        reply = get(url, token).await.map_err(untrusted)?;
    }
    if is_refusal(reply.status()) {
        let status = reply.status();
        return Err(format!(
            "{origin} answers {status}; give --controller-token-file, for a user who may get /machines/*"
        ));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreached)?
        && body.len() < MAX_REPLY
    {
        body.extend(chunk);
    }
    match serde_json::from_slice::<ActorState>(&body) {
        Ok(state) if state.uid == machine.uid => Ok(state),
        Ok(_) => Err(format!("{origin} knows another Machine of this name")),
        Err(_) => Err(format!("{origin} has no actor for it ({})", reply.status())),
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
    let request = client.get(url).timeout(PATIENCE);
    match token {
        Some(token) => request.bearer_auth(token).send().await,
        None => request.send().await,
    }
}

impl Controller {
    pub fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        let is_vacant = |it: &Tenure| {
            matches!(
                it.holder,
                Holder::Absent | Holder::Free | Holder::Expired(_)
            )
        };
        let acts = self
            .actor
            .as_ref()
            .is_some_and(|actor| actor.duty != Duty::Standby);
        if let Some(Tenure { lease, .. }) = self.leases.first()
            && self.leases.iter().all(is_vacant)
            && !acts
        {
            let since = self.leases.iter().filter_map(|tenure| tenure.renewed).max();
            waits.push(
                Wait::new("NoLeader", format!("no controller holds Lease {lease}")).since(since),
            );
        }
        let Some(actor) = &self.actor else {
            return waits;
        };
        waits.extend(actor.blocked.clone());
        if actor.duty == Duty::Excluded {
            waits.push(Wait::new(
                "Excluded",
                "act_on in drover's config does not match its labels",
            ));
        }
        if let Some(request) = &actor.request
            && let (Some(place), Some(limit)) = (request.place, &request.limited_by)
        {
            let action = &request.action;
            let message = format!(
                "it is number {place} in the queue for {action}, behind the limit {limit:?}"
            );
            waits.push(Wait::new("RateLimit", message).since(Some(request.since)));
        }
        if actor.failed_writes > 0 {
            let message = format!(
                "the last {} writes of the Machine failed",
                actor.failed_writes
            );
            waits.push(Wait::new("WriteFailed", message));
        }
        waits
    }
}
