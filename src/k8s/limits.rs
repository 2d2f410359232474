//! drover's own limits on its requests to one API server.
//!
//! Callers wait for a slot without bound, each with one request at most. A lane may hold only a
//! share of the slots, so a backlog in one never delays another by more than that share.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::model::RateLimit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Work on Machines and Nodes that is under way.
    State,
    /// Work that makes more work, such as taking on a new Machine. Holding it back lets the first
    /// VMs boot while the last Machines are still being read.
    Intake,
    /// A set's deletes, which also make more work, but must not wait for another's creates.
    ScaleDown,
    Drain,
    Events,
}

/// governor's own clock would not follow a paused one.
struct TokioClock;

impl governor::clock::Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

pub struct Limits {
    pub configured: (RateLimit, usize),
    /// Callers line up at the lock, so that only one of them polls the limiter.
    rate:
        Mutex<RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>>,
    slots: Semaphore,
    /// The share of each [`Lane`], in their order.
    shares: [Semaphore; 5],
}

impl Limits {
    pub fn new(rate: RateLimit, slots: usize) -> Self {
        let unlimited = Quota::per_second(NonZeroU32::MAX);
        let quota = Quota::with_period(rate.interval()).unwrap_or(unlimited);
        let burst = NonZeroU32::new(rate.burst).unwrap_or(NonZeroU32::MIN);
        let share = |parts: usize| Semaphore::new((slots / parts).max(1));
        Self {
            configured: (rate, slots),
            rate: Mutex::new(RateLimiter::direct_with_clock(
                quota.allow_burst(burst),
                TokioClock,
            )),
            slots: share(1),
            shares: [1, 4, 4, 2, 4].map(share),
        }
    }

    /// Waits for a slot, which is free again when the result is dropped.
    pub async fn slot(&self, lane: Lane) -> impl Send {
        let [state, intake, scale_down, drain, events] = &self.shares;
        let share = match lane {
            Lane::State => state,
            Lane::Intake => intake,
            Lane::ScaleDown => scale_down,
            Lane::Drain => drain,
            Lane::Events => events,
        };
        (share.acquire().await, self.slots.acquire().await)
    }

    /// Returns how long the rate limit held the whole line up for this request.
    pub async fn pace(&self) -> Duration {
        let rate = self.rate.lock().await;
        if rate.check().is_ok() {
            return Duration::ZERO;
        }
        let began = Instant::now();
        while let Err(refusal) = rate.check() {
            sleep_until(refusal.earliest_possible().into()).await;
        }
        began.elapsed()
    }

    pub fn is_idle(&self) -> bool {
        self.slots.available_permits() == self.configured.1
    }
}
