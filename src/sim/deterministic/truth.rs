//! What the oracle records, to check drover against.

use std::rc::Rc;

use super::store::Stored;
use crate::model::{Limits, Time};

/// What has truly happened to one Machine.
#[derive(Default)]
pub struct Life {
    pub versions: Vec<Rc<Stored>>,
    /// Its spec was edited, so it may be refused.
    pub spoilt: bool,
    /// Its VM was destroyed from outside.
    pub bereft: bool,
    /// It is a copy, with the original's providerID.
    pub borrows_id: bool,
    /// Until when its kubelet is out of reach.
    pub cut_off: Time,
    pub paused_since: Option<Time>,
    pub lost_at: Option<Time>,
}

/// Measures one account's calls, and shares no code with the limiter.
pub struct Meter {
    limits: Limits,
    tokens: f64,
    at: Time,
    in_flight: usize,
}

impl Meter {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limits: limits.clone(),
            tokens: 0.0,
            at: Time::EPOCH,
            in_flight: 0,
        }
    }

    /// Returns the limit that this call breaks, if any.
    pub fn begin(&mut self, now: Time) -> Option<&'static str> {
        let limit = self.limits.overall;
        let earned = (now - self.at).as_secs_f64() * limit.per_second;
        self.tokens = (self.tokens + earned).min(limit.burst.into()) - 1.0;
        (self.at, self.in_flight) = (now, self.in_flight + 1);
        if self.tokens < -1e-6 {
            Some("calls exceed the rate limit")
        } else if self.in_flight > self.limits.max_in_flight {
            Some("too many calls are in flight")
        } else {
            None
        }
    }

    pub fn end(&mut self) {
        self.in_flight -= 1;
    }
}
