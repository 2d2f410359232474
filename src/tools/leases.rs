//! Who holds the Leases, from one reading of each.

use std::fmt;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use super::session::Session;
use crate::k8s::lease::{PREFIX, SUCCESSOR};
use crate::manager::leases;
use crate::model::{Controllers, ObjectKey, Text, Time};

#[derive(Clone, Serialize)]
pub struct Tenure {
    pub lease: String,
    #[serde(flatten)]
    pub holder: Holder,
    pub renewed: Option<Time>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(tag = "state", content = "holder", rename_all = "snake_case")]
pub enum Holder {
    Absent,
    Free,
    /// By this computer's clock.
    Expired(String),
    Drover(String),
    Foreign(String),
    Unreadable(String),
}

/// Where a controller that manages `managed` keeps its Leases.
pub async fn namespace(session: &Session, managed: Option<&Text>) -> Result<Text, String> {
    let election = &session.config.leader_election;
    let found = leases::namespace(&session.client, session.family.api, election, managed).await;
    found.map_err(|error| format!("cannot tell where the Leases are: {error}"))
}

pub async fn read(session: &Session, namespace: &Text, jobs: Controllers) -> Vec<Tenure> {
    let api = kube::Api::<Lease>::namespaced(session.client.clone(), namespace);
    let (mut tenures, seats) = (Vec::new(), leases::seats(session.family.api, jobs));
    for name in seats.iter().flat_map(|seat| &seat.leases) {
        let patience = session.policy.timeouts.kubernetes_call;
        let (holder, renewed) = match tokio::time::timeout(patience, api.get_opt(name)).await {
            Ok(Ok(Some(lease))) => judge(lease, session.visit.now()),
            Ok(Ok(None)) => (Holder::Absent, None),
            Ok(Err(kube::Error::Api(status))) => (Holder::Unreadable(status.message), None),
            _ => (
                Holder::Unreadable("the API server did not answer".into()),
                None,
            ),
        };
        let lease = ObjectKey::new(namespace.clone(), *name).to_string();
        tenures.push(Tenure {
            lease,
            holder,
            renewed,
        });
    }
    tenures
}

fn judge(lease: Lease, now: Time) -> (Holder, Option<Time>) {
    let spec = lease.spec.unwrap_or_default();
    let renewed = spec
        .renew_time
        .and_then(|time| time.0.as_millisecond().try_into().ok());
    let renewed = renewed.map(|millis| Time::EPOCH + Duration::from_millis(millis));
    let term = spec
        .lease_duration_seconds
        .unwrap_or_default()
        .try_into()
        .unwrap_or(0);
    let holder = match spec.holder_identity.unwrap_or_default() {
        name if name.is_empty() || name == SUCCESSOR => Holder::Free,
        name if renewed.unwrap_or_default() + Duration::from_secs(term) < now => {
            Holder::Expired(name)
        }
        name if name.starts_with(PREFIX) => Holder::Drover(name),
        name => Holder::Foreign(name),
    };
    (holder, renewed)
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("does not exist yet"),
            Self::Free => f.write_str("is free"),
            Self::Expired(name) => write!(f, "has run out; {name} held it last"),
            Self::Drover(name) => write!(f, "is held by {name}"),
            Self::Foreign(name) => write!(f, "is held by {name}, which is not drover"),
            Self::Unreadable(reason) => write!(f, "cannot be read: {reason}"),
        }
    }
}
