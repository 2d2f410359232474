//! One look at the cluster.

use std::time::Duration;

pub struct Pass {
    pub now: Duration,
    /// When another is due, even if nothing changes.
    pub next: Option<Duration>,
}

impl Pass {
    pub fn has_come(&mut self, time: Duration) -> bool {
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }
}
