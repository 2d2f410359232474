//! The settings of leader election.

use std::time::Duration;

use smart_default::SmartDefault;

use super::Text;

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
