//! The settings that every API shares.

use std::time::Duration;

use smart_default::SmartDefault;

use super::{Backoff, Text};

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct Timeouts {
    /// `refresh_period`: How often settled Machines are checked against the cloud.
    #[default(Duration::from_secs(60))]
    pub refresh_period: Duration,
    /// `lag_window`: How long after a create its VM may be missing from reads. Twice this is the
    /// deadline of a cloud operation. Too short a window leaks VMs.
    #[default(Duration::from_mins(5))]
    pub lag_window: Duration,
    /// `boot`: How long a new VM may take to start before it is recorded as it is.
    #[default(Duration::from_secs(30))]
    pub boot: Duration,
    /// `stop`: How long a VM may take to stop before it is deleted as it is.
    #[default(Duration::from_mins(5))]
    pub stop: Duration,
    /// `poll`: How often a VM that is changing state is looked at.
    #[default(Duration::from_secs(1))]
    pub poll: Duration,
    /// `batch_window`: How long a batch of cloud calls waits to fill. One that can take over 100
    /// VMs, and has five, waits four times as long.
    #[default(Duration::from_millis(500))]
    pub batch_window: Duration,
    /// `lookup_cache`: How long images, networks and instance types are remembered.
    #[default(Duration::from_mins(10))]
    pub lookup_cache: Duration,
    /// `timeouts.retry_min`, `timeouts.retry_max`: The wait after a failure doubles between these.
    #[default(Backoff { min: Duration::from_secs(1), max: Duration::from_mins(2) })]
    pub retry: Backoff,
    /// `cloud_call`, `kubernetes_call`: The time allowed for one call.
    #[default(Duration::from_secs(30))]
    pub cloud_call: Duration,
    #[default(Duration::from_secs(30))]
    pub kubernetes_call: Duration,
    /// `shutdown`: How long calls in flight may take to finish after SIGTERM or SIGINT. A second
    /// signal exits at once.
    #[default(Duration::from_secs(3))]
    pub shutdown: Duration,
}

impl Timeouts {
    /// By how much a rollout divides the waits for a poll and for a batch.
    pub const URGENCY: u32 = 20;
}

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct DrainPolicy {
    /// `drain.deadline`: This long after a drain starts, the VM goes even if pods remain.
    pub deadline: Option<Duration>,
    /// `volume_wait`: How long a Ready Node's volumes may take to detach once its pods have left.
    #[default(Some(Self::VOLUME_WAIT))]
    pub volume_wait: Option<Duration>,
    /// `max_concurrent`: How many Nodes may be draining at once.
    pub max_concurrent: Option<usize>,
    /// `drain.retry_min`, `drain.retry_max`: The wait between attempts at a blocked drain.
    #[default(Backoff { min: Duration::from_secs(1), max: Duration::from_secs(60) })]
    pub retry: Backoff,
}

impl DrainPolicy {
    pub const VOLUME_WAIT: Duration = Duration::from_mins(5);
}

/// How much of a fleet drover may fail or remediate before it suspects itself.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct BrakePolicy {
    /// `max_percent`: The share of a fleet that drover may fail or remediate freely. Past it,
    /// Machines go one at a time. At 100 the brake never holds.
    #[default(20)]
    pub max_percent: u32,
    /// `min_machines`: Allowed whatever the share, so that a small fleet can replace a Machine.
    #[default(2)]
    pub min_machines: usize,
    /// `brake.window`: How long a failed or remediated Machine counts, and how long the brake
    /// waits for a replacement that does not come up.
    #[default(Duration::from_mins(30))]
    pub window: Duration,
}

/// `machine`, `node-link`, `machine-set`, `health-check`: Whether this process does that job.
/// Switch off one that another controller still does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Controllers {
    pub machine: bool,
    pub node_link: bool,
    pub machine_set: bool,
    pub health_check: bool,
}

impl Default for Controllers {
    fn default() -> Self {
        Self::all(true)
    }
}

impl Controllers {
    pub const NONE: Self = Self::all(false);

    const fn all(on: bool) -> Self {
        Self {
            machine: on,
            node_link: on,
            machine_set: on,
            health_check: on,
        }
    }

    pub fn and(self, other: Self) -> Self {
        self.zip(other, |one, other| one && other)
    }

    pub fn or(self, other: Self) -> Self {
        self.zip(other, |one, other| one || other)
    }

    fn zip(self, other: Self, join: fn(bool, bool) -> bool) -> Self {
        Self {
            machine: join(self.machine, other.machine),
            node_link: join(self.node_link, other.node_link),
            machine_set: join(self.machine_set, other.machine_set),
            health_check: join(self.health_check, other.health_check),
        }
    }
}

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct Election {
    /// `leader_election.enabled`: Act only while holding the Go controller's Leases.
    #[default(true)]
    pub enabled: bool,
    /// `leader_election.namespace`: Where the Leases are; the Go controller's if unset.
    pub namespace: Option<Text>,
    /// `lease_duration`: How long others wait for a leader that has gone silent.
    #[default(Duration::from_secs(15))]
    pub lease_duration: Duration,
    /// `renew_deadline`: How long a leader that cannot renew goes on acting. It is two thirds of
    /// `lease_duration` if unset, and at most nine tenths of that is used.
    pub renew_deadline: Option<Duration>,
    /// `retry_period`: The time between renewals. It is a fifth of `renew_deadline` if unset, and
    /// at most half of that is used.
    pub retry_period: Option<Duration>,
}

/// The three times may come from a file and from flags, so their order is enforced here.
impl Election {
    /// A change passes the gate before it connects, so this is less than the usual time between
    /// the renew deadline and the Lease's end.
    pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

    /// How long after a renewal was sent the leader may act. It ends well before the Lease does.
    pub fn renew_deadline(&self) -> Duration {
        let usual = self.lease_duration * 2 / 3;
        let stated = self.renew_deadline.unwrap_or(usual);
        stated.min(self.lease_duration * 9 / 10)
    }

    pub fn retry_period(&self) -> Duration {
        let deadline = self.renew_deadline();
        self.retry_period.unwrap_or(deadline / 5).min(deadline / 2)
    }
}

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct OrphanPolicy {
    /// `orphans.delete`: Whether leaked VMs are deleted, or only reported.
    #[default(true)]
    pub delete: bool,
    /// `orphans.period`: How often drover looks for leaked VMs.
    #[default(Duration::from_mins(15))]
    pub period: Duration,
    /// `orphans.min_age`: A younger VM is never collected.
    #[default(Duration::from_mins(30))]
    pub min_age: Duration,
}
