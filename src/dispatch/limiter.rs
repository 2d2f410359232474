//! The rate limit of one account in one region: the configured ceilings, and below them a pace
//! per action that the cloud's throttling sets.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::bucket::Bucket;
use crate::model::{Action, Limits, Text, Time};

/// Stands for the limit over all actions, where an action's name is expected.
pub const OVERALL: Action = "all";

/// A throttled action goes on at this share of the rate that the cloud just accepted.
const EASE: f64 = 0.85;
const SLOWEST_PER_SECOND: f64 = 0.5;
/// The pace first doubles this many seconds after throttling. It rises slowly while it is near the
/// rate that was refused, and ever faster once that proves to be no longer the limit.
const DOUBLING_SECONDS: f64 = 6.0;
const LONGEST_HINT: Duration = Duration::from_mins(10);
const SECOND: Duration = Duration::from_secs(1);
/// A slot may be freed by another scope, which does not wake this one.
const SLOT_RECHECK: Duration = Duration::from_millis(50);

/// Why a call must wait, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    pub until: Time,
    /// [`OVERALL`], an action, `in_flight` or `throttled`.
    pub limit: &'static str,
}

pub struct Limiter {
    overall: Bucket,
    actions: BTreeMap<Text, Bucket>,
    instances: BTreeMap<Text, Bucket>,
    paces: BTreeMap<Action, Pace>,
    max_in_flight: usize,
    in_flight: usize,
}

impl Limiter {
    pub fn new(limits: &Limits, now: Time) -> Self {
        let mut limiter = Self {
            overall: Bucket::new(limits.overall, now),
            actions: BTreeMap::new(),
            instances: BTreeMap::new(),
            paces: BTreeMap::new(),
            max_in_flight: 0,
            in_flight: 0,
        };
        limiter.configure(limits, now);
        limiter
    }

    /// An unchanged bucket keeps its level, so that a reload hands out no extra burst.
    pub fn configure(&mut self, limits: &Limits, now: Time) {
        if self.overall.limit != limits.overall {
            self.overall = Bucket::new(limits.overall, now);
        }
        for (buckets, limits) in [
            (&mut self.actions, &limits.actions),
            (&mut self.instances, &limits.instances),
        ] {
            let mut old = std::mem::take(buckets);
            for (action, limit) in limits {
                let kept = old.remove(action).filter(|it| it.limit == *limit);
                let bucket = kept.unwrap_or_else(|| Bucket::new(*limit, now));
                buckets.insert(action.clone(), bucket);
            }
        }
        self.max_in_flight = limits.max_in_flight;
    }

    /// Takes a slot for a job, and the token for its first call if that is known.
    pub fn begin(&mut self, action: Option<Action>, now: Time) -> Result<(), Refusal> {
        if self.in_flight >= self.max_in_flight {
            let (until, limit) = (now + SLOT_RECHECK, "in_flight");
            return Err(Refusal { until, limit });
        }
        action.map_or(Ok(()), |action| self.admit(action, now))?;
        self.in_flight += 1;
        Ok(())
    }

    pub fn end(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// How many of `wanted` VMs a call may carry, if they are counted. It waits for a second's worth,
    /// or an empty bucket would cost a call for each VM.
    pub fn room(
        &mut self,
        action: Option<Action>,
        wanted: usize,
        now: Time,
    ) -> Result<Option<usize>, Refusal> {
        let (Some(bucket), Some(limit)) = (self.instance_bucket(action), action) else {
            return Ok(None);
        };
        let (wanted, rate) = (tokens(wanted), bucket.limit);
        let least = wanted.min(rate.burst).min(rate.per_second.ceil() as u32);
        match bucket.wait_for(least, now) {
            Some(wait) => Err(Refusal {
                until: now + wait,
                limit,
            }),
            None => Ok(Some(bucket.level(wanted, now) as usize)),
        }
    }

    /// Counts the VMs of a call for which there was [`room`](Self::room).
    pub fn carry(&mut self, action: Option<Action>, vms: usize, now: Time) {
        if let Some(bucket) = self.instance_bucket(action) {
            bucket.take(tokens(vms), now);
        }
    }

    /// The cloud refused that call, and so has not counted its VMs.
    pub fn give_back(&mut self, action: Option<Action>, vms: usize) {
        if let Some(bucket) = self.instance_bucket(action) {
            bucket.give_back(tokens(vms));
        }
    }

    fn instance_bucket(&mut self, action: Option<Action>) -> Option<&mut Bucket> {
        self.instances.get_mut(action?)
    }

    /// Takes the token for one call.
    pub fn admit(&mut self, action: Action, now: Time) -> Result<(), Refusal> {
        let pace = self.paces.entry(action).or_default();
        let mut own = self.actions.get_mut(action);
        let waits = [
            (self.overall.wait(now), OVERALL),
            (own.as_mut().and_then(|bucket| bucket.wait(now)), action),
            (pace.wait(now), "throttled"),
        ];
        let ends = waits.map(|(wait, limit)| Some((now + wait?, limit)));
        if let Some((until, limit)) = ends.into_iter().flatten().max() {
            return Err(Refusal { until, limit });
        }
        self.overall.take(1, now);
        if let Some(bucket) = own {
            bucket.take(1, now);
        }
        pace.take(now);
        Ok(())
    }

    /// The cloud throttled a call that was admitted at `sent`.
    pub fn throttled(&mut self, action: Action, sent: Time, hint: Option<Duration>, now: Time) {
        let ceiling = self.ceiling(action);
        let pace = self.paces.entry(action).or_default();
        pace.slow(ceiling, sent, hint, now);
    }

    /// Calls a second, configured and current, for [`OVERALL`] and each action that was used.
    pub fn rates(&self, now: Time) -> Vec<(Action, f64, f64)> {
        let each = self.paces.iter().map(|(&action, pace)| {
            let ceiling = self.ceiling(action);
            (action, ceiling, pace.rate(now).min(ceiling))
        });
        let overall = self.overall.limit.per_second;
        each.chain([(OVERALL, overall, overall)]).collect()
    }

    /// In calls a second.
    fn ceiling(&self, action: Action) -> f64 {
        let own = self.actions.get(action).unwrap_or(&self.overall);
        own.limit.per_second.min(self.overall.limit.per_second)
    }
}

fn tokens(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

#[derive(Default)]
struct Pace {
    last_second: VecDeque<Time>,
    slowed: Option<Slowed>,
}

struct Slowed {
    at: Time,
    per_second: f64,
    /// The end of the cloud's retry hint, from which the rate recovers.
    resumes: Time,
    last_call: Time,
}

impl Pace {
    fn rate(&self, now: Time) -> f64 {
        self.slowed.as_ref().map_or(f64::INFINITY, |slowed| {
            let doublings = ((now - slowed.resumes).as_secs_f64() / DOUBLING_SECONDS).powi(2);
            slowed.per_second * doublings.exp2()
        })
    }

    fn interval(&self, now: Time) -> Duration {
        Duration::try_from_secs_f64(self.rate(now).recip()).unwrap_or_default()
    }

    fn wait(&self, now: Time) -> Option<Duration> {
        let slowed = self.slowed.as_ref()?;
        let next = slowed.resumes.max(slowed.last_call + self.interval(now));
        (next > now).then(|| next - now)
    }

    fn take(&mut self, now: Time) {
        let old = self.last_second.partition_point(|at| *at + SECOND < now);
        self.last_second.drain(..old);
        self.last_second.push_back(now);
        let interval = self.interval(now);
        if let Some(slowed) = &mut self.slowed {
            // Keeping to the schedule makes up for a timer that fired a little late.
            let due = slowed.last_call + interval;
            slowed.last_call = if now - due < interval { due } else { now };
        }
    }

    fn slow(&mut self, ceiling: f64, sent: Time, hint: Option<Duration>, now: Time) {
        // What remains of the last second is what the cloud accepted.
        self.last_second.pop_back();
        let accepted = self.last_second.len() as f64;
        let resumes = now + hint.unwrap_or_default().min(LONGEST_HINT);
        let lowered = |rate: f64| (EASE * rate).max(SLOWEST_PER_SECOND.min(ceiling / 2.0));
        let current = self.rate(now).min(ceiling);
        match &mut self.slowed {
            // This call left before the pace fell, so it is no sign that the new pace is too high.
            Some(slowed) if sent <= slowed.at => {
                slowed.per_second = slowed.per_second.min(lowered(accepted));
                slowed.resumes = slowed.resumes.max(resumes);
            }
            slowed => {
                *slowed = Some(Slowed {
                    at: now,
                    per_second: lowered(current.min(accepted)),
                    resumes,
                    last_call: now,
                })
            }
        }
    }
}
