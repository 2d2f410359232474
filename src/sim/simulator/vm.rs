//! A simulated VM.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::Value;

use crate::system;

thread_local! {
    /// The next serial, on a thread that must not depend on what other threads do.
    static OWN_SERIAL: Cell<Option<u64>> = const { Cell::new(None) };
}

/// From here on this thread numbers its VMs by itself, from a start that `fastrand` picks.
pub(super) fn number_apart() {
    OWN_SERIAL.set(Some(first_serial()));
}

/// Simulators on ports share one sequence, as their Nodes may meet in one API server.
fn next_serial() -> u64 {
    static SHARED: LazyLock<AtomicU64> = LazyLock::new(|| first_serial().into());
    let own = OWN_SERIAL.replace(OWN_SERIAL.get().map(|serial| serial + 1));
    own.unwrap_or_else(|| SHARED.fetch_add(1, Ordering::Relaxed))
}

fn first_serial() -> u64 {
    fastrand::u64(1 << 48..1 << 52)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmState {
    Pending,
    Starting,
    Running,
    Stopping,
    Stopped,
    /// It never ran, and stays until it is deleted.
    Failed,
    /// Still listed, and soon gone.
    Deleting,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    /// Rises with each VM, so it serves as a page cursor.
    pub serial: u64,
    pub id: String,
    pub name: String,
    /// What its kubelet calls the Node.
    pub host_name: String,
    /// What its kubelet writes on the Node.
    pub provider_id: String,
    pub account: String,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub ip: Ipv4Addr,
    pub public_ip: Option<Ipv4Addr>,
    pub tags: BTreeMap<String, String>,
    pub state: VmState,
    /// Deletion protection.
    pub protected: bool,
    /// The cloud has given notice that it will take this spot VM back.
    pub interrupted: bool,
    /// It has lost its network, and so has no Node, though it may run.
    pub is_offline: bool,
    /// Why its boot is to fail, or has failed.
    pub fault: Option<String>,
    pub created: Timestamp,
    /// The parameters that it was created with, in the cloud's own shape.
    pub parameters: Arc<Value>,
}

impl Vm {
    /// A VM with a serial, ID and address of its own. They start at random, so another process is
    /// unlikely to meet them either.
    pub fn new(account: &str, region: &str, name: &str) -> Self {
        let serial = next_serial();
        let [.., second, third, fourth] = serial.to_be_bytes();
        Self {
            serial,
            id: serial.to_string(),
            name: name.into(),
            host_name: name.into(),
            provider_id: String::new(),
            account: account.into(),
            region: region.into(),
            zone: String::new(),
            instance_type: String::new(),
            ip: Ipv4Addr::new(10, second, third, fourth),
            public_ip: None,
            tags: BTreeMap::new(),
            state: VmState::Pending,
            protected: false,
            interrupted: false,
            is_offline: false,
            fault: None,
            created: system::now(),
            parameters: Arc::default(),
        }
    }

    #[must_use]
    pub fn with_tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Adds a public address, as unique as the private one, from a reserved range.
    #[must_use]
    pub fn with_public_ip(mut self) -> Self {
        let [_, second, third, fourth] = self.ip.octets();
        self.public_ip = Some(Ipv4Addr::new(240, second, third, fourth));
        self
    }

    /// A top-level text parameter of the call that made it, such as `SystemDisk.Size` on ECS.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name)?.as_str()
    }
}

#[derive(Clone, Debug)]
pub enum VmEvent {
    Running(Arc<Vm>),
    /// It was Running, and is no longer.
    Stopped(Arc<Vm>),
    Gone(Arc<Vm>),
}

/// A VM before and after a change. It has no `old` when new, and no `new` when gone.
#[derive(Clone, Debug)]
pub struct VmChange {
    pub old: Option<Arc<Vm>>,
    pub new: Option<Arc<Vm>>,
    /// It is the effect of a call, and not of time passing or of a change from outside.
    pub by_call: bool,
}

impl VmChange {
    pub(super) fn event(&self) -> Option<VmEvent> {
        let Some(new) = &self.new else {
            return self.old.clone().map(VmEvent::Gone);
        };
        let runs = |vm: &Vm| vm.state == VmState::Running && !vm.is_offline;
        match (self.old.as_deref().is_some_and(runs), runs(new)) {
            (false, true) => Some(VmEvent::Running(new.clone())),
            (true, false) => Some(VmEvent::Stopped(new.clone())),
            _ => None,
        }
    }
}
