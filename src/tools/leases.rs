//! Who holds the Leases, from one reading of each.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use super::error::ToolError;
use super::session::Session;
use crate::k8s::lease::{JobLease, PREFIX, SUCCESSOR};
use crate::manager::leases;
use crate::model::{Text, Time};

#[derive(Serialize)]
pub struct LeaseStatus {
    pub lease: String,
    #[serde(flatten)]
    pub holder: Holder,
    pub renewed: Option<Time>,
}

#[derive(Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "state", content = "holder", rename_all = "snake_case")]
pub enum Holder {
    #[error("does not exist yet")]
    Absent,
    #[error("is free")]
    Free,
    /// By this computer's clock.
    #[error("has run out; {0} held it last")]
    Expired(String),
    #[error("is held by {0}")]
    Drover(String),
    #[error("is held by {0}, which is not drover")]
    Foreign(String),
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

/// Where a controller that manages `managed` keeps its Leases.
pub async fn namespace(session: &Session, managed: Option<&Text>) -> Result<Text, ToolError> {
    let (api, election) = (session.choice.api(), &session.config.leader_election);
    let found = leases::namespace(&session.kube, api, election, managed).await;
    found.map_err(|error| ToolError::LeaseNamespace(error.into()))
}

pub async fn read(session: &Session, namespace: &Text, leases: &[JobLease]) -> Vec<LeaseStatus> {
    let read = |lease: &JobLease| read_one(session, namespace, lease.name);
    futures::future::join_all(leases.iter().map(read)).await
}

pub async fn read_one(session: &Session, namespace: &Text, name: &str) -> LeaseStatus {
    let api = kube::Api::<Lease>::namespaced(session.kube.clone(), namespace);
    let unreadable = |reason| (Holder::Unreadable(reason), None);
    let timeout = session.policy.timeouts.kubernetes_call;
    let (holder, renewed) = match tokio::time::timeout(timeout, api.get_opt(name)).await {
        Ok(Ok(Some(lease))) => judge(lease, session.clients.now()),
        Ok(Ok(None)) => (Holder::Absent, None),
        Ok(Err(kube::Error::Api(status))) => unreadable(status.message),
        _ => unreadable("the API server did not answer".into()),
    };
    LeaseStatus {
        lease: format!("{namespace}/{name}"),
        holder,
        renewed,
    }
}

fn judge(lease: Lease, now: Time) -> (Holder, Option<Time>) {
    let spec = lease.spec.unwrap_or_default();
    let millis = spec.renew_time.map(|time| time.0.as_millisecond());
    let renewed =
        millis.and_then(|it| Some(Time::EPOCH + Duration::from_millis(it.try_into().ok()?)));
    let seconds = spec.lease_duration_seconds.unwrap_or(0).try_into();
    let expiry = renewed.unwrap_or_default() + Duration::from_secs(seconds.unwrap_or(0));
    let holder = match spec.holder_identity.unwrap_or_default() {
        name if name.is_empty() || name == SUCCESSOR => Holder::Free,
        name if expiry < now => Holder::Expired(name),
        name if name.starts_with(PREFIX) => Holder::Drover(name),
        name => Holder::Foreign(name),
    };
    (holder, renewed)
}
