//! What an infrastructure machine tells the brake.

use crate::api::cluster_api::{Infra, InfraMachine, Provider};
use crate::api::{FleetMember, PoolStatus, Stage};
use crate::model::{Text, Time};

/// The labels that name what would replace it, the first counting most.
const POOL_LABELS: [&str; 3] = [
    "cluster.x-k8s.io/deployment-name",
    "cluster.x-k8s.io/control-plane-name",
    "cluster.x-k8s.io/set-name",
];

impl FleetMember for InfraMachine {
    fn pool_status(&self) -> Option<PoolStatus> {
        let pool = POOL_LABELS.iter().find_map(|key| self.labels.get(*key));
        let place = Infra::parse_provider_id(&self.provider_id);
        Some(PoolStatus {
            namespace: self.meta.key.namespace.clone(),
            fleet: format!("{}/{}", self.meta.key.namespace, self.cluster).into(),
            pool: pool.cloned().unwrap_or_default(),
            zone: place.map_or_else(Text::default, |(place, _)| place.location),
            stage: match (self.is_provisioned(), self.status.failure_reason.is_some()) {
                (true, true) => Stage::Lost,
                (true, false) if self.status.ready => Stage::Running,
                (true, false) => Stage::Booting,
                (false, true) => Stage::Refused,
                (false, false) => Stage::Creating,
            },
        })
    }

    fn lost_at(&self) -> Option<Time> {
        self.vanished.filter(|_| !self.is_spot())
    }
}
