//! When the controller's calls changed VMs, as the cloud saw it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::sim::simulator::{Core, VmChange, VmState};

#[derive(Default)]
pub struct VmTimes {
    /// When each VM was made, in order.
    pub made: Vec<Instant>,
    /// By name, when each was first stopped or deleted.
    pub ended: HashMap<String, Instant>,
    /// When each went, in order.
    pub gone: Vec<Instant>,
}

impl VmTimes {
    pub fn follow(cloud: &Core) -> Arc<Mutex<Self>> {
        let times = Arc::<Mutex<Self>>::default();
        let shared = times.clone();
        cloud.on_change(move |change| shared.lock().note(change, Instant::now()));
        times
    }

    fn note(&mut self, change: &VmChange, now: Instant) {
        match (&change.old, &change.new) {
            (_, None) => self.gone.push(now),
            _ if !change.by_call => {}
            (None, Some(_)) => self.made.push(now),
            (_, Some(vm)) if matches!(vm.state, VmState::Stopping | VmState::Deleting) => {
                self.ended.entry(vm.name.clone()).or_insert(now);
            }
            _ => {}
        }
    }
}
