//! What the scopes of one account in one region share: the limiter, and what is known of its use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::dispatch::{Backlog, Limiter, OVERALL, Traffic, seconds_to_empty};
use crate::model::{Action, Binding, LimitKind, Limits, Time};

/// The mean latency follows about this many jobs.
const LATENCY_JOBS: u32 = 16;

pub struct Allowance {
    pub limiter: RefCell<Limiter>,
    usage: RefCell<Usage>,
}

#[derive(Default)]
struct Usage {
    limits: Limits,
    binding: Binding<LimitKind>,
    traffic: Traffic,
    /// By the serial number of each scope that has any.
    backlogs: BTreeMap<u64, Vec<Backlog>>,
    sampled: Time,
}

impl Allowance {
    pub fn new(limits: Limits, now: Time) -> Self {
        Self {
            limiter: RefCell::new(Limiter::new(&limits, now)),
            usage: RefCell::new(Usage {
                limits,
                sampled: now,
                ..Usage::default()
            }),
        }
    }

    pub fn configure(&self, limits: Limits, now: Time) {
        self.limiter.borrow_mut().configure(&limits, now);
        self.usage.borrow_mut().limits = limits;
    }

    /// What stands behind a refusal that the limiter has just given.
    pub fn kind_of(&self, limit: &'static str, now: Time) -> LimitKind {
        let lacks_vms = || (self.limiter.borrow_mut().room(Some(limit), usize::MAX, now)).is_err();
        match limit {
            OVERALL => LimitKind::Overall,
            "in_flight" => LimitKind::InFlight,
            "throttled" => LimitKind::Throttled,
            action if lacks_vms() => LimitKind::Instances(action),
            action => LimitKind::Calls(action),
        }
    }

    pub fn note_held(&self, limit: LimitKind, time: Duration) {
        self.usage.borrow_mut().binding.held(limit, time);
    }

    pub fn note_call(&self, action: Action) {
        self.usage.borrow_mut().traffic.calls.add(action, 1.0);
    }

    pub fn note_job(&self, took: Duration) {
        let latency = &mut self.usage.borrow_mut().traffic.latency;
        *latency = *latency - *latency / LATENCY_JOBS + took / LATENCY_JOBS;
    }

    pub fn note_backlog(&self, scope: u64, backlog: Vec<Backlog>) {
        let backlogs = &mut self.usage.borrow_mut().backlogs;
        match backlog.is_empty() {
            true => backlogs.remove(&scope),
            false => backlogs.insert(scope, backlog),
        };
    }

    /// The binding limit, and the seconds until the queues of all the scopes are empty.
    pub fn sample(&self, now: Time) -> (Option<LimitKind>, f64) {
        let (it, limiter) = (
            &mut *self.usage.borrow_mut(),
            &mut *self.limiter.borrow_mut(),
        );
        let elapsed = now - std::mem::replace(&mut it.sampled, now);
        it.binding.advance(elapsed);
        it.traffic.calls.age(elapsed);
        let backlog = Vec::from_iter(it.backlogs.values().flatten().copied());
        let seconds = seconds_to_empty(&backlog, &it.limits, limiter, &it.traffic, now);
        (it.binding.current(), seconds)
    }
}
