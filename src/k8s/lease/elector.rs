//! Runs the election on a thread and a connection of its own, and past the rate limit, so that no
//! backlog can delay a renewal.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::info;

use super::candidate::{Candidate, CloudsInUse, Leadership};
use super::lock::{JobLease, LeaseApi, LeaseLock};
use super::record::PREFIX;
use crate::k8s::connect::client;
use crate::k8s::gate::Gate;
use crate::model::{Controllers, Election, Kubeconfig, Text};

/// An exit waits no longer than this for an API server that is away.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Elector {
    pub leadership: watch::Receiver<Leadership>,
    resign: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Elector {
    /// Shuts the gate until a Lease is won. Replicas contend for `leases` in their order.
    pub fn start(
        cluster: &Kubeconfig,
        namespace: Text,
        leases: Vec<JobLease>,
        in_use: watch::Receiver<CloudsInUse>,
        election: Election,
        gate: Gate,
    ) -> io::Result<Self> {
        gate.lease_until(Instant::now());
        let (news, leadership) = watch::channel(Leadership::of(Controllers::NONE));
        let (resign, resigned) = oneshot::channel();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let (client, _) = (runtime.block_on(client(cluster))).map_err(io::Error::other)?;
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let me = format!("{PREFIX}{host}_{}", uuid::Uuid::new_v4());
        info!("contending for Leases in namespace {namespace} as {me}");
        let api = kube::Api::namespaced(client, &namespace);
        let mut candidate = Candidate {
            api: LeaseApi { api, me, election },
            locks: leases.into_iter().map(LeaseLock::new).collect(),
            in_use,
            is_alone: false,
            gate,
            news,
        };
        let contend = async move {
            tokio::select! {
                () = candidate.contend() => {}
                _ = resigned => {}
            }
            let _ = timeout(HANDOVER_PATIENCE, candidate.hand_over()).await;
        };
        let thread = std::thread::Builder::new().name("drover-lease".into());
        let thread = thread.spawn(move || runtime.block_on(contend))?;
        Ok(Self {
            leadership,
            resign,
            thread,
        })
    }

    /// Leaves the Leases to the next drover. The gate must be closed by now.
    pub fn resign(self) {
        drop(self.resign);
        let _ = self.thread.join();
    }
}
