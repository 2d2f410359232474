//! Rate limits, as configured.

use std::collections::BTreeMap;
use std::time::Duration;

use smart_default::SmartDefault;

use super::{Action, Text};

/// A token bucket. The config reader keeps `per_second` within 0.001 to 1,000,000.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub per_second: f64,
    /// `burst`: Calls that may go at once. Left out beside a `per_second`, two seconds' worth.
    pub burst: u32,
}

impl RateLimit {
    pub const MAX_BURST: u32 = 1_000_000;

    pub fn new(per_second: f64) -> Self {
        let burst = ((per_second * 2.0).ceil() as u32).min(Self::MAX_BURST);
        Self { per_second, burst }
    }

    /// The time that one token takes to come back.
    pub fn interval(&self) -> Duration {
        Duration::try_from_secs_f64(self.per_second.recip()).unwrap_or(Duration::from_secs(1000))
    }
}

/// The limits of one account in one region.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct Limits {
    /// `per_second`: Calls a second for each account in each region, over all actions.
    #[default(RateLimit::new(20.0))]
    pub overall: RateLimit,
    /// Tighter limits, by the cloud's name for the action.
    pub actions: BTreeMap<Text, RateLimit>,
    /// Limits on the VMs that the calls of an action carry, where the cloud counts those too.
    pub instances: BTreeMap<Text, RateLimit>,
    /// The buckets that an action shares with others. Their rates stand in `actions`, by their names.
    pub groups: BTreeMap<Text, Vec<Action>>,
    /// `max_in_flight`: Calls that may wait for a reply at one time.
    #[default(64)]
    pub max_in_flight: usize,
}
