//! How long the queues of one account in one region will take to empty.

use std::collections::BTreeMap;
use std::time::Duration;

use super::dispatcher::{Dispatcher, JobId};
use super::limiter::{Limiter, OVERALL};
use super::queue::{Entry, Queue};
use crate::model::{Action, Limits, Recent, Time, Verb};

/// So many requests at the head of a queue show how many of all can share a call.
const SAMPLE: usize = 100;
/// An action with less than this many seconds of calls queued keeps up with its requests.
const KEEPS_UP_SECONDS: f64 = 5.0;
/// The queues get at least this share of a limit that all actions share.
const LEAST_SHARE: f64 = 0.25;

/// What waits in one queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backlog {
    /// `None` where the calls vary, so that only the overall limit is known to apply.
    pub action: Option<Action>,
    pub calls: usize,
    pub vms: usize,
}

/// The calls that an account has lately made.
#[derive(Default)]
pub struct Traffic {
    pub calls: Recent<Action>,
    /// For how long a job takes up a slot.
    pub latency: Duration,
}

impl Dispatcher {
    /// The sweep counts only while a create or a delete waits for it.
    pub fn backlog(&self) -> Vec<Backlog> {
        let queued = self.lanes.iter().filter(|(_, lane)| !lane.queue.is_empty());
        let lanes = queued.map(|(&verb, lane)| Backlog {
            action: self.action(verb),
            calls: calls(&lane.queue, self.most(verb)),
            vms: lane.queue.len(),
        });
        let sweep = (!self.sweep.urgent.is_empty()).then(|| Backlog {
            action: self.action(Verb::List),
            calls: self.sweep.inventory.len() / self.most(Verb::List).max(1) + 1,
            vms: 0,
        });
        lanes.chain(sweep).collect()
    }

    pub fn start_of(&self, job: JobId) -> Option<Time> {
        self.jobs.get(&job).map(|job| job.started)
    }
}

/// A request that is like no other costs a call, and the rest go in full batches.
fn calls(queue: &Queue, batch: usize) -> usize {
    if batch <= 1 {
        return queue.len();
    }
    let sample = Vec::from_iter(queue.entries().take(SAMPLE));
    let is_alone =
        |one: &Entry| !(sample.iter()).any(|it| it.ticket != one.ticket && it.can_join(one));
    let alone = sample.iter().filter(|it| is_alone(it)).count() * queue.len() / sample.len().max(1);
    alone + (queue.len() - alone).div_ceil(batch)
}

/// The longest that any one limit needs for its part of `backlog`, which has the queues of all the
/// scopes that share `limiter`. It takes no token.
pub fn seconds_to_empty(
    backlog: &[Backlog],
    limits: &Limits,
    limiter: &mut Limiter,
    traffic: &Traffic,
    now: Time,
) -> f64 {
    let rates = limiter.rates(now).into_iter();
    let rates = BTreeMap::from_iter(rates.map(|(action, _, current)| (action, current)));
    let overall = rates.get(OVERALL).copied();
    let overall = overall.unwrap_or(limits.overall.per_second);
    let mut queued = BTreeMap::<Action, (f64, usize)>::new();
    for (action, it) in backlog.iter().filter_map(|it| Some((it.action?, it))) {
        for limit in limiter.limits_of(action) {
            let (calls, vms) = queued.entry(limit).or_default();
            (*calls, *vms) = (*calls + it.calls as f64, *vms + it.vms);
        }
    }

    let all_calls = backlog.iter().map(|it| it.calls).sum::<usize>() as f64;
    let shared = overall.min(limits.max_in_flight as f64 / traffic.latency.as_secs_f64());
    let mut longest = all_calls / (shared - background(&queued, traffic)).max(shared * LEAST_SHARE);
    for (&action, &(calls, vms)) in &queued {
        let configured = limits.actions.get(action).map(|it| it.per_second);
        let rate = rates.get(action).copied().or(configured).unwrap_or(overall);
        longest = longest.max(calls / rate);
        if let Some(limit) = limits.instances.get(action) {
            let at_once = limiter.room(Some(action), vms, now).ok().flatten();
            let later = vms.saturating_sub(at_once.unwrap_or_default());
            longest = longest.max(later as f64 / limit.per_second);
        }
    }
    longest
}

/// The calls a second that never show in a queue and will go on, such as the polls of new VMs.
fn background(queued: &BTreeMap<Action, (f64, usize)>, traffic: &Traffic) -> f64 {
    let calls = |action| queued.get(action).map_or(0.0, |it| it.0);
    let longest = queued
        .keys()
        .max_by(|a, b| calls(**a).total_cmp(&calls(**b)));
    let others = traffic.calls.each().filter(|it| Some(&it.0) != longest);
    let unqueued = others.map(|(action, rate)| (rate - calls(action) / KEEPS_UP_SECONDS).max(0.0));
    unqueued.sum()
}
