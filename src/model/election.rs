//! The settings of leader election.

use std::time::Duration;

use super::Text;

#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub enabled: bool,
    /// Where the Leases are. The incumbent's namespace if unset.
    pub namespace: Option<Text>,
    pub lease_duration: Duration,
    pub renew_deadline: Option<Duration>,
    pub retry_period: Option<Duration>,
}

impl Default for Election {
    fn default() -> Self {
        Self {
            enabled: true,
            namespace: None,
            lease_duration: Duration::from_secs(15),
            renew_deadline: None,
            retry_period: None,
        }
    }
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
