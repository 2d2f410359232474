//! The wait until a cloud accepts calls again, in which one trial call goes at a time.

use std::time::Duration;

use crate::model::{Backoff, Time};

const TRIALS: Backoff = Backoff {
    min: Duration::from_millis(50),
    max: Duration::from_secs(5),
};
/// A trial has passed if it is not refused in a little more time than the other refusals took. Its
/// own reply is not awaited, as an accepted call may take far longer or hang.
const ROUND_TRIPS: f64 = 1.2;
const MARGIN: Duration = Duration::from_millis(20);
const LONG: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Pause {
    pub since: Time,
    /// When the latest of the refused calls was sent.
    last_refused: Time,
    pub next_call: Time,
    /// Trials are no closer together than the calls before the pause.
    interval: Duration,
    round_trip: Duration,
    failures: u32,
    /// When the trial was sent, if one is out.
    trial: Option<Time>,
}

impl Pause {
    /// Begins at the refusal of a call that was sent at `sent`.
    pub fn new(interval: Duration, sent: Time, now: Time) -> Self {
        let mut pause = Self {
            since: now,
            last_refused: sent,
            next_call: now,
            interval,
            round_trip: Duration::ZERO,
            failures: 0,
            trial: Some(sent),
        };
        pause.refused(sent, now);
        pause
    }

    /// When the trial was sent, if it has passed.
    pub fn ended(&self, now: Time) -> Option<Time> {
        self.trial.filter(|_| now >= self.next_call)
    }

    /// Whether it has waited for a long window, or for the end of an outage.
    pub fn is_long(&self) -> bool {
        self.trial.unwrap_or(self.last_refused) - self.since > LONG + self.interval
    }

    /// The latest time at which the allowance was used up. After a long wait, which a retry hint
    /// may have set, the trial is nearer to that than the last refusal.
    pub fn empty(&self) -> Time {
        let trial = self.trial.filter(|_| self.is_long());
        trial.unwrap_or(self.last_refused)
    }

    pub fn take(&mut self, now: Time) {
        self.trial = Some(now);
        self.next_call = now + self.round_trip.mul_f64(ROUND_TRIPS) + MARGIN;
    }

    pub fn refused(&mut self, sent: Time, now: Time) {
        self.last_refused = self.last_refused.max(sent);
        self.round_trip = self.round_trip.max(now - sent).min(TRIALS.max);
        if self.trial.take_if(|at| *at <= sent).is_some() {
            self.failures = self.failures.saturating_add(1);
            self.next_call = (now + TRIALS.after(self.failures)).max(sent + self.interval);
        }
    }
}
