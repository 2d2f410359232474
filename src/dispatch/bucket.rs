//! A governor token bucket that is told the time, and can be asked without being spent.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::StateStore;
use governor::{Quota, RateLimiter};

use crate::model::{RateLimit, Sabotage, Time};

/// A call must pass several buckets, and may spend from none of them unless it passes all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Peek,
    Take,
}

#[derive(Default)]
struct State(Cell<Option<Nanos>>);

impl StateStore for State {
    type Key = Purpose;

    fn measure_and_replace<T, F, E>(&self, purpose: &Purpose, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (decision, next) = decide(self.0.get())?;
        if *purpose == Purpose::Take {
            self.0.set(Some(next));
        }
        Ok(decision)
    }
}

pub struct Bucket {
    pub limit: RateLimit,
    governor: RateLimiter<Purpose, State, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    clock_shows: Time,
}

impl Bucket {
    pub fn new(limit: RateLimit, now: Time) -> Self {
        let quota = Quota::with_period(limit.interval())
            .unwrap_or(Quota::per_second(NonZeroU32::MAX))
            .allow_burst(NonZeroU32::new(limit.burst).unwrap_or(NonZeroU32::MIN));
        let governor = RateLimiter::new(quota, State::default(), FakeRelativeClock::default());
        Self {
            limit,
            governor,
            clock_shows: now,
        }
    }

    /// How long until there is a token, if there is none now.
    pub fn wait(&mut self, now: Time) -> Option<Duration> {
        self.wait_for(1, now)
    }

    /// The same for so many tokens, which must not be more than the burst.
    pub fn wait_for(&mut self, tokens: u32, now: Time) -> Option<Duration> {
        let wait = self.check(Purpose::Peek, tokens, now);
        wait.filter(|_| !Sabotage::NoRateLimit.is_on())
    }

    pub fn take(&mut self, tokens: u32, now: Time) {
        self.check(Purpose::Take, tokens, now);
    }

    pub fn give_back(&mut self, tokens: u32) {
        let earned = self.limit.interval().saturating_mul(tokens);
        self.governor.clock().advance(earned);
    }

    /// How many of `wanted` tokens there are.
    pub fn level(&mut self, wanted: u32, now: Time) -> u32 {
        let (mut there, mut most) = (0, wanted.min(self.limit.burst));
        while there < most {
            let middle = (there + most).div_ceil(2);
            match self.wait_for(middle, now) {
                None => there = middle,
                Some(_) => most = middle - 1,
            }
        }
        there
    }

    fn check(&mut self, purpose: Purpose, tokens: u32, now: Time) -> Option<Duration> {
        let clock = self.governor.clock();
        clock.advance(now - self.clock_shows);
        self.clock_shows = self.clock_shows.max(now);
        let refusal = self
            .governor
            .check_key_n(&purpose, NonZeroU32::new(tokens)?)
            .ok()?
            .err()?;
        Some(refusal.wait_time_from(clock.now()))
    }
}
