//! When calls may go while a cloud accepts them: evenly at the measured rate, and then ever faster,
//! to find out whether it allows more.

use std::time::Duration;

use crate::model::Time;

/// The steady pace, as a share of the measured rate.
const STEADY: f64 = 0.99;
/// Each rise ends in a refusal, so there are this many steady calls before it. They are fewer if
/// the measured rate has just changed by more than [`SETTLED`], as it is then in doubt.
const STEADY_CALLS: f64 = 60.0;
const SETTLED: f64 = 0.1;
const LONGEST_STEADY: Duration = Duration::from_secs(40);
/// Above this rate a rise costs more refusals, as more calls are in flight, so it comes no sooner.
pub const FAST: f64 = 20.0;
/// A rise doubles the pace in this time, and grows sixteenfold in twice that.
const DOUBLING: Duration = Duration::from_secs(8);
const LONGEST_RISE: Duration = Duration::from_secs(18);
/// A rise to this multiple of the measured rate shows that the measurement is out of date.
const FAR: f64 = 1.2;
/// After so many stray refusals, a lone one does not end a rise. Else none would get far.
const MANY_STRAYS: u32 = 4;
/// What a stray refusal costs, as a share of a call's turn.
const STRAY_COST: f64 = 0.36;
/// Calls that a late timer or a pause has held up for no longer than this are made up for.
const CATCH_UP: Duration = Duration::from_millis(750);

#[derive(Clone, Copy)]
pub struct Schedule {
    pub since: Time,
    pub next_call: Time,
    /// Whether the measured rate agrees with the one before it.
    pub is_settled: bool,
    /// In calls a second.
    measured: f64,
    last_call: Time,
    rises: Time,
    strays: u32,
}

impl Schedule {
    pub const SLOWEST: f64 = 0.2;

    pub fn new(measured: f64, earlier: Option<Self>, since: Time) -> Self {
        let measured = measured.max(Self::SLOWEST);
        let change = earlier.map_or(1.0, |it| (measured / it.measured).ln().abs());
        let longest = Duration::from_secs_f64(STEADY_CALLS / measured.min(FAST));
        let steady = longest
            .min(LONGEST_STEADY)
            .mul_f64(SETTLED / change.max(SETTLED));
        Self {
            since,
            next_call: since,
            is_settled: change < SETTLED,
            measured,
            last_call: since,
            rises: since + steady,
            strays: 0,
        }
    }

    /// The same, if `calls` have gone since the allowance was used up at `empty`.
    pub fn counted_from(self, calls: f64, empty: Time) -> Self {
        let next_call = empty + self.interval().mul_f64(calls + 1.0);
        Self { next_call, ..self }
    }

    /// Between calls at the measured rate.
    pub fn interval(&self) -> Duration {
        Duration::from_secs_f64(self.measured.recip())
    }

    /// In calls a second, or `None` once it has risen for so long that the limit must be gone.
    pub fn rate(&self, now: Time) -> Option<f64> {
        let rising = now - self.rises;
        let doublings = rising.div_duration_f64(DOUBLING).powi(2);
        (rising < LONGEST_RISE).then(|| STEADY * self.measured * doublings.exp2())
    }

    /// The least that a rough measurement may bring the rate down to. One that is too high costs a
    /// few refusals at these rates, and one that is far too low costs a long rise.
    pub fn least_after(&self) -> f64 {
        self.measured.min(FAST) / 2.0
    }

    pub fn has_risen_far(&self, now: Time) -> bool {
        self.rate(now).is_none_or(|it| it > FAR * self.measured)
    }

    /// Whether the refusal of a call of this time is the one that a rise was looking for.
    pub fn ends_rise(&self, sent: Time) -> bool {
        self.rises < sent && self.strays < MANY_STRAYS
    }

    pub fn after_call(mut self, now: Time) -> Option<Self> {
        self.last_call = self.next_call + (now - (self.next_call + CATCH_UP));
        self.next_call = self.last_call + Duration::from_secs_f64(self.rate(now)?.recip());
        Some(self)
    }

    /// The refused call has most of its turn back. That costs little if the refusal was a stray one,
    /// and if the pace is too high it brings on the refusals that show it.
    pub fn after_stray(self) -> Self {
        Self {
            strays: self.strays.saturating_add(1),
            next_call: self.last_call + self.interval().mul_f64(STRAY_COST),
            ..self
        }
    }

    /// Steady again, and no slower than before, as the one refusal may have been a stray.
    pub fn after_rise(self, mean: f64, now: Time) -> Self {
        Self {
            strays: self.strays,
            ..Self::new(self.measured.max(mean), Some(self), now)
        }
    }
}
