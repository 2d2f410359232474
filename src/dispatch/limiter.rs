//! The rate limit of one account in one region: the configured ceilings, and below them the
//! paces that the cloud's throttling sets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::bucket::Bucket;
use super::slots::Slots;
use super::throttling::Throttling;
use crate::model::{Action, Few, Limits, Text, Time};

/// Stands for the limit over all actions, where an action's name is expected.
pub const OVERALL: Action = "all";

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
    groups: BTreeMap<Text, Vec<Action>>,
    throttling: Throttling,
    slots: Slots,
}

impl Limiter {
    pub fn new(limits: &Limits, now: Time) -> Self {
        let mut limiter = Self {
            overall: Bucket::new(limits.overall, now),
            actions: BTreeMap::new(),
            instances: BTreeMap::new(),
            groups: BTreeMap::new(),
            throttling: Throttling::default(),
            slots: Slots::default(),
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
        self.groups.clone_from(&limits.groups);
        self.slots.max = limits.max_in_flight;
    }

    /// Takes a slot for a job of a queue that holds `held` already, and the token for its first
    /// call if that is known.
    pub fn begin(&mut self, action: Option<Action>, held: usize, now: Time) -> Result<(), Refusal> {
        if !self.slots.has_room(held, now) {
            let (until, limit) = (now + SLOT_RECHECK, "in_flight");
            return Err(Refusal { until, limit });
        }
        action.map_or(Ok(()), |action| self.admit(action, now))?;
        self.slots.take(now);
        Ok(())
    }

    pub fn end(&mut self) {
        self.slots.free();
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
        let paced = self.throttling.next_call(action).filter(|at| *at > now);
        let limits = self.limits_of(action);
        let own = limits.iter().map(|it| {
            (
                self.actions
                    .get_mut(*it)
                    .and_then(|bucket| bucket.wait(now)),
                *it,
            )
        });
        let others = [
            (self.overall.wait(now), OVERALL),
            (paced.map(|at| at - now), "throttled"),
        ];
        let ends = own
            .chain(others)
            .filter_map(|(wait, limit)| Some((now + wait?, limit)));
        if let Some((until, limit)) = ends.max() {
            return Err(Refusal { until, limit });
        }
        self.overall.take(1, now);
        for limit in limits {
            if let Some(bucket) = self.actions.get_mut(limit) {
                bucket.take(1, now);
            }
        }
        self.throttling.take(action, now);
        Ok(())
    }

    /// The action itself, and its groups.
    pub fn limits_of(&self, action: Action) -> Few<Action> {
        let groups = self.groups.get(action).into_iter().flatten();
        groups.copied().chain([action]).collect()
    }

    /// The cloud's own bucket for this limit holds no more than `calls`, as others spend it too.
    pub fn lower(&mut self, limit: Action, calls: u32, now: Time) {
        if let Some(bucket) = self.actions.get_mut(limit) {
            let excess = bucket.level(u32::MAX, now).saturating_sub(calls);
            bucket.take(excess, now);
        }
    }

    /// The cloud throttled a call that was admitted at `sent`.
    pub fn throttled(&mut self, action: Action, sent: Time, hint: Option<Duration>, now: Time) {
        self.throttling.refused(action, sent, hint, now);
    }

    /// Calls a second, configured and current, for [`OVERALL`] and each action that was used.
    /// Actions that share a pace each show all of it, and so does [`OVERALL`].
    pub fn rates(&self, now: Time) -> Vec<(Action, f64, f64)> {
        let shared = (OVERALL, self.throttling.shared_rate(now));
        let row = |(action, pace): (Action, Option<f64>)| {
            let ceiling = self.ceiling(action);
            (action, ceiling, pace.unwrap_or(ceiling).min(ceiling))
        };
        let each = self.throttling.rates(now).into_iter();
        each.chain([shared]).map(row).collect()
    }

    /// In calls a second.
    fn ceiling(&self, action: Action) -> f64 {
        let own = self
            .limits_of(action)
            .into_iter()
            .filter_map(|it| self.actions.get(it));
        own.fold(self.overall.limit.per_second, |least, it| {
            least.min(it.limit.per_second)
        })
    }
}

fn tokens(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
