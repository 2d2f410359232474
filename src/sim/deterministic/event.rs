//! What can be seen of a history from outside drover.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::history::Step;
use crate::sim::apiserver::Change;
use crate::sim::simulator::VmChange;

pub enum Event {
    /// With the time at which it ends.
    Step(Step, Duration),
    /// Anything but the renewal of a Lease.
    Object(Change),
    /// The objects as they are after a restore of etcd.
    Restored(Vec<Arc<Value>>),
    Vm(VmChange),
    /// A request leaves the process of this name.
    Sent(Arc<str>, Sent),
    /// A process has ended by itself.
    Exit(Arc<str>, Result<(), String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sent {
    /// To the API server, and not of a Lease.
    Write,
    /// The same to a workload cluster of Cluster API, whose rate is fixed.
    WorkloadWrite,
    CloudRead,
    CloudCreate,
    CloudChange,
}
