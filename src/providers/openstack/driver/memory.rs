//! What a driver remembers between calls. It saves calls, or tells when a further one is worth making.

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::model::{HashMap, Text};
use crate::system;

const LIFETIME: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Memory {
    /// The servers that are coming or going, each with a time since which it has changed.
    pub moving: Dated,
    /// The servers that this driver has deleted, and has seen go.
    pub gone: Dated,
    /// The UIDs of the Machines that have no server yet, and for which a port was asked for.
    pub ports_sent: Dated,
    pub volumes_sent: Dated,
    /// The UIDs of the Machines for which a server may have been made.
    pub servers_sent: Dated,
    /// The UIDs of the Machines of which a server has failed.
    pub failed: Dated,
    /// How many pages the project's servers filled in the last sweep.
    pub pages: AtomicUsize,
    /// The IDs of the server groups that were missing, by name. Locked while one is made.
    pub groups: tokio::sync::Mutex<HashMap<Text, Text>>,
}

impl Memory {
    pub fn drop_old(&self) {
        let now = system::now();
        for each in [
            &self.moving,
            &self.gone,
            &self.ports_sent,
            &self.volumes_sent,
            &self.servers_sent,
            &self.failed,
        ] {
            let mut all = each.0.lock();
            all.retain(|_, at| now.duration_since(*at).unsigned_abs() < LIFETIME);
            all.shrink_to_fit();
        }
    }
}

#[derive(Default)]
pub struct Dated(Mutex<HashMap<Text, Timestamp>>);

impl Dated {
    pub fn note(&self, key: &Text) {
        self.set(key, system::now());
    }

    pub fn set(&self, key: &Text, at: Timestamp) {
        self.0.lock().insert(key.clone(), at);
    }

    pub fn get(&self, key: &str) -> Option<Timestamp> {
        self.0.lock().get(key).copied()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn forget(&self, key: &str) {
        self.0.lock().remove(key);
    }
}
