//! A rollout goes at the pace of each Machine's waits. So while one runs, calls that the limits have
//! room for are spent on shorter waits.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Time, Timeouts, Verb};

/// How long an urgent request, or a call that was held back, is borne in mind.
const MEMORY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Urgency {
    until: Time,
    calm_until: BTreeMap<Verb, Time>,
}

impl Urgency {
    pub fn ask(&mut self, now: Time) {
        self.until = now + MEMORY;
    }

    pub fn held_back(&mut self, verb: Verb, now: Time) {
        self.calm_until.insert(verb, now + MEMORY);
    }

    pub fn applies(&self, verb: Verb, now: Time) -> bool {
        now < self.until && self.calm_until.get(&verb).is_none_or(|end| *end <= now)
    }

    /// What is left of a wait before a call of this verb.
    pub fn shorten(&self, wait: Duration, verb: Verb, now: Time) -> Duration {
        match self.applies(verb, now) {
            true => wait / Timeouts::URGENCY,
            false => wait,
        }
    }
}
