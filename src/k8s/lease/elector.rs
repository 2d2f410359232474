//! Runs the election on a thread and a connection of its own, and past the rate limit, so that no
//! backlog can delay a renewal.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::info;

use super::candidate::{Candidate, CloudsInUse, Leadership};
use super::lock::{JobLease, LeaseApi, LeaseLock};
use super::record::PREFIX;
use crate::k8s::connect::Connector;
use crate::k8s::gate::Gate;
use crate::model::{Controllers, Election, Kubeconfig, Text};
use crate::system::{self, Pool};

/// An exit waits no longer than this for an API server that is away.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

/// What a process contends for.
pub struct Candidacy {
    pub cluster: Kubeconfig,
    pub namespace: Text,
    /// In the order in which replicas contend for them.
    pub leases: Vec<JobLease>,
    pub in_use: watch::Receiver<CloudsInUse>,
    pub election: Election,
    /// Part of its identity.
    pub host: String,
}

pub struct Elector {
    pub leadership: watch::Receiver<Leadership>,
    resign: oneshot::Sender<()>,
}

impl Elector {
    /// Shuts the gate until a Lease is won.
    pub async fn start(
        candidacy: Candidacy,
        gate: Gate,
        connector: Arc<dyn Connector>,
        pool: &Pool,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        gate.lease_until(Instant::now());
        let (news, leadership) = watch::channel(Leadership::of(Controllers::NONE));
        let ((resign, resigned), (connected, connection)) =
            (oneshot::channel(), oneshot::channel());
        pool.spawn_apart("drover-lease", async move {
            let client = match connector.client(&candidacy.cluster).await {
                Ok((client, _)) => client,
                Err(error) => return drop(connected.send(Err(error))),
            };
            let _ = connected.send(Ok(()));
            let mut candidate = candidacy.into_candidate(client, gate, news);
            tokio::select! {
                () = candidate.contend() => {}
                _ = resigned => {}
            }
            let _ = timeout(HANDOVER_PATIENCE, candidate.hand_over()).await;
        })?;
        connection.await??;
        Ok(Self { leadership, resign })
    }

    /// Leaves the Leases to the next drover. The gate must be closed by now.
    pub async fn resign(mut self) {
        drop(self.resign);
        // The news ends with the candidate.
        while self.leadership.changed().await.is_ok() {}
    }
}

impl Candidacy {
    fn into_candidate(
        self,
        client: kube::Client,
        gate: Gate,
        news: watch::Sender<Leadership>,
    ) -> Candidate {
        let (namespace, election) = (self.namespace, self.election);
        let me = format!("{PREFIX}{}_{}", self.host, system::random_id());
        info!("contending for Leases in namespace {namespace} as {me}");
        let api = kube::Api::namespaced(client, &namespace);
        Candidate {
            api: LeaseApi { api, me, election },
            locks: self.leases.into_iter().map(LeaseLock::new).collect(),
            in_use: self.in_use,
            is_alone: false,
            knows_clouds: false,
            gate,
            news,
        }
    }
}
