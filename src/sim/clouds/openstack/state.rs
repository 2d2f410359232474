//! What the cloud holds besides its VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::options::Options;
use super::table::{Kind, Table};
use crate::sim::simulator::{Vm, VmState};

#[derive(Default)]
pub struct State {
    pub options: Options,
    /// The project of each token, which is empty if it has no scope, and when it expires.
    pub tokens: BTreeMap<String, (String, Instant)>,
    pub servers: BTreeMap<String, Server>,
    /// By serial. Only the latest are kept.
    pub deleted: BTreeMap<u64, (Arc<Vm>, Server)>,
    pub ports: Table,
    pub trunks: Table,
    pub floating_ips: Table,
    pub volumes: Table,
    pub server_groups: Table,
    /// Each with the ID of what it is about.
    pub timers: BTreeSet<(Instant, Timer, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    VolumeMade,
    VolumeDeleted,
    ServerReclaimed,
}

/// What Nova knows of a VM besides.
#[derive(Clone, Debug, Default)]
pub struct Server {
    pub updated: Timestamp,
    /// Rises with each change.
    pub revision: u64,
    pub launched: Option<Timestamp>,
    /// The state in which a delete found it.
    pub deleted_as: Option<VmState>,
    /// A status that the VM's state cannot tell, such as `PAUSED`.
    pub status: Option<&'static str>,
    /// The ports that it asked for.
    pub ports: Vec<String>,
    /// Those that Nova made.
    pub own_ports: Vec<String>,
    /// With whether each is deleted on termination.
    pub volumes: Vec<(String, bool)>,
    /// Its build has come far enough to take its ports and volumes.
    pub is_bound: bool,
}

impl Server {
    pub fn is_soft_deleted(&self) -> bool {
        self.status == Some("SOFT_DELETED")
    }
}

impl State {
    pub fn table(&mut self, kind: Kind) -> &mut Table {
        match kind {
            Kind::Port => &mut self.ports,
            Kind::Trunk => &mut self.trunks,
            Kind::FloatingIp => &mut self.floating_ips,
            Kind::Volume => &mut self.volumes,
            Kind::ServerGroup => &mut self.server_groups,
        }
    }

    pub fn start_timer(&mut self, wait: Duration, timer: Timer, id: &str) {
        let due = Instant::now().checked_add(wait);
        self.timers.extend(due.map(|due| (due, timer, id.into())));
    }

    /// Notes that the addresses of the server with this port have changed.
    pub fn touch_server_of(&mut self, port: &str) {
        let id = self.ports.get(port).map(|row| row.text("/device_id"));
        if let Some(server) = id.and_then(|id| self.servers.get_mut(id)) {
            server.revision += 1;
        }
    }
}
