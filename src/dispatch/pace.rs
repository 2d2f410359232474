//! What drover has learnt of one of a cloud's limits, and the pace that it keeps below it.
//!
//! ```text
//!          three refusals         a trial call is not refused
//! unpaced ───────────────▶ paused ──────────────────────────▶ steady ───────▶ rising ──▶ unpaced
//!                             ▲         three refusals         │  ▲ one refusal │
//!                             └────────────────────────────────┘  └─────────────┘
//! ```
//!
//! At a refusal that is no stray one the allowance is used up, be it a bucket or a window. So the
//! calls that were accepted from one such refusal to the next give the cloud's rate.

use std::collections::VecDeque;
use std::time::Duration;

use super::pause::Pause;
use super::schedule::{FAST, Schedule};
use crate::model::Time;

const SECOND: Duration = Duration::from_secs(1);
/// Each refusal counts one, and each call takes a little off. So three refusals close together are
/// more than this, and stray ones seldom are.
const STRAY_REFUSALS: f64 = 2.0;
const FORGIVEN_BY_A_CALL: f64 = 0.045;
/// A shorter tally is too rough to stand alone.
const SHORTEST_TALLY: Duration = Duration::from_secs(2);
/// The first pace is that of the last second, or this share of it if that is still fast. Those calls
/// hold the cloud's burst too, and a fast pace that is too high costs many refusals.
const FIRST_PACE_IF_FAST: f64 = 0.5;

#[derive(Default)]
pub struct Pace {
    refusals: f64,
    last_call: Time,
    /// When the last second's calls were sent, but for those that were refused.
    recent: VecDeque<Time>,
    since_used_up: Tally,
    since_pause: Tally,
    pause: Option<Pause>,
    schedule: Option<Schedule>,
}

/// The calls since some time that were not refused.
#[derive(Clone, Copy, Default)]
struct Tally {
    calls: f64,
    since: Time,
}

impl Pace {
    /// In calls a second, if there is a pace.
    pub fn rate(&self, now: Time) -> Option<f64> {
        match self.pause.as_ref().map(|it| (it, it.ended(now))) {
            Some((pause, Some(end))) => self.schedule_after(pause, end).rate(now),
            Some((pause, None)) => Some(self.measure(pause)),
            None => self.schedule.as_ref()?.rate(now),
        }
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.pause
            .as_ref()
            .is_some_and(|it| it.ended(now).is_none())
    }

    /// Whether it is paused, or has been kept to the cloud's limit in the last second.
    pub fn is_at_limit(&self, now: Time) -> bool {
        let met = match &self.pause {
            Some(pause) => pause.ended(now).or(Some(now)),
            None => self.schedule.as_ref().map(|it| it.since.max(it.next_call)),
        };
        met.is_some_and(|at| now - at < SECOND)
    }

    pub fn next_call(&self) -> Option<Time> {
        let trial = self.pause.as_ref().map(|it| it.next_call);
        trial.or(self.schedule.as_ref().map(|it| it.next_call))
    }

    pub fn take(&mut self, now: Time) {
        self.resume(now);
        // Time with nothing to send says nothing of the cloud's rate.
        let due = self.next_call().unwrap_or_default().max(self.last_call);
        let idle = self.pause.map_or(now - (due + SECOND), |_| Duration::ZERO);
        for tally in [&mut self.since_used_up, &mut self.since_pause] {
            tally.calls += 1.0;
            tally.since = tally.since + idle;
        }
        if let Some(pause) = &mut self.pause {
            pause.take(now);
        } else {
            self.schedule = self.schedule.and_then(|it| it.after_call(now));
            self.refusals = (self.refusals - FORGIVEN_BY_A_CALL).max(0.0);
            let old = self.recent.partition_point(|at| *at + SECOND <= now);
            self.recent.drain(..old);
        }
        self.last_call = now;
        self.recent.push_back(now);
    }

    /// `in_doubt` says that the refusal may come from another limit than this one.
    pub fn refused(&mut self, sent: Time, now: Time, in_doubt: bool) {
        for tally in [&mut self.since_used_up, &mut self.since_pause] {
            tally.calls -= f64::from(sent >= tally.since);
        }
        if let Some(position) = self.recent.iter().rposition(|at| *at <= sent) {
            self.recent.remove(position);
        }
        if let Some(pause) = &mut self.pause {
            return pause.refused(sent, now);
        }
        // It left at an earlier pace, and says nothing of this one.
        if self.schedule.is_some_and(|it| sent < it.since) {
            return;
        }
        self.refusals += 1.0;
        let is_lone = self.refusals <= STRAY_REFUSALS;
        match self.schedule {
            None if is_lone => {}
            Some(it) if is_lone && (in_doubt || !it.ends_rise(sent)) => {
                self.schedule = Some(it.after_stray());
            }
            Some(it) if is_lone && !it.has_risen_far(now) => {
                let steady = it.after_rise(self.mean(self.since_used_up, sent), now);
                self.schedule = Some(steady.counted_from(self.tally_from(sent).calls, sent));
                self.used_up(sent);
            }
            schedule => {
                let interval = schedule.map_or(Duration::ZERO, |it| it.interval());
                self.pause = Some(Pause::new(interval, sent, now));
            }
        }
    }

    /// Takes on the calls of `other`, which turns out to be the same limit.
    pub fn absorb(&mut self, other: Self) {
        self.schedule = None;
        self.since_pause.calls += other.since_pause.calls;
        self.since_pause.since = self.since_pause.since.min(other.since_pause.since);
        self.recent.extend(other.recent);
        self.recent.make_contiguous().sort();
    }

    /// A pace for `share` of these calls, which turn out to have a limit of their own.
    pub fn part(&self, share: f64, now: Time) -> Self {
        let schedule = |rate| Schedule::new(share * rate, None, now);
        Self {
            last_call: now,
            since_used_up: self.tally_from(now),
            since_pause: self.tally_from(now),
            schedule: self.rate(now).map(schedule),
            ..Self::default()
        }
    }

    fn resume(&mut self, now: Time) {
        let Some((pause, end)) = self.pause.and_then(|it| Some((it, it.ended(now)?))) else {
            return;
        };
        let schedule = self.schedule_after(&pause, end);
        self.since_pause = self.tally_from(pause.empty());
        self.used_up(pause.empty());
        (self.schedule, self.pause, self.refusals) = (Some(schedule), None, 0.0);
    }

    fn used_up(&mut self, at: Time) {
        if self.schedule.is_none() || at - self.since_used_up.since > SHORTEST_TALLY {
            self.since_used_up = self.tally_from(at);
        }
    }

    fn schedule_after(&self, pause: &Pause, end: Time) -> Schedule {
        let schedule = Schedule::new(self.measure(pause), self.schedule, end);
        // To make up for the pause at a rate that is in doubt would only bring more refusals.
        let from = if schedule.is_settled {
            pause.empty()
        } else {
            end
        };
        schedule.counted_from(self.tally_from(from).calls, from)
    }

    /// The cloud's rate, in calls a second.
    fn measure(&self, pause: &Pause) -> f64 {
        let last_second = self.recent.partition_point(|at| *at <= pause.since) as f64;
        let mean = |tally| self.mean(tally, pause.empty());
        let is_short = pause.empty() - self.since_used_up.since < SHORTEST_TALLY;
        let rate = match self.schedule {
            // Only a tally that holds the whole of a long window shows its rate.
            _ if pause.is_long() => mean(self.since_pause),
            None => last_second.min(FAST.max(FIRST_PACE_IF_FAST * last_second)),
            Some(schedule) if schedule.has_risen_far(pause.since) => last_second,
            Some(schedule) if is_short => mean(self.since_pause).max(schedule.least_after()),
            Some(_) => mean(self.since_used_up),
        };
        rate.max(Schedule::SLOWEST)
    }

    /// The rate of a tally's calls until a recent time.
    fn mean(&self, tally: Tally, until: Time) -> f64 {
        let calls = (tally.calls - self.tally_from(until).calls).max(1.0);
        calls / (until - tally.since).max(SECOND / 20).as_secs_f64()
    }

    /// The calls after a recent time.
    fn tally_from(&self, since: Time) -> Tally {
        let calls = self.recent.iter().filter(|at| **at > since).count() as f64;
        Tally { calls, since }
    }
}
