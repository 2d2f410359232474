//! The answers to one fleet's Machines, at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::suspect::{Answer, Suspect, Terms};
use super::trial::{Timing, Trial};
use crate::fleet::brake::{Brake, Cause, Hold, Settings};
use crate::fleet::pool::{Peer, PoolStatus, Pools, Stage, Watermark};
use crate::model::{Backoff, Sabotage, Text, Time};

/// As for a container that keeps crashing.
const BACKOFF: Backoff = Backoff {
    min: Duration::from_secs(10),
    max: Duration::from_mins(5),
};

/// What drover has lately done to one fleet. It outlives the process, in the ledger.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// By UID. Filled only in the ledger, as the brake keeps them while drover runs.
    pub grants: BTreeMap<Text, Time>,
    /// By pool.
    pub trials: BTreeMap<Text, Trial>,
    pub streaks: BTreeMap<Text, Streak>,
}

/// A pool's replacements in a row, of those that cost no budget.
#[derive(Clone, Serialize, Deserialize)]
pub struct Streak {
    rounds: u32,
    at: Time,
    before: Watermark,
}

impl History {
    pub fn expire(&mut self, now: Time) {
        self.streaks.retain(|_, it| now < it.at + BACKOFF.max * 2);
    }
}

pub struct Pass<'a> {
    pub pools: Pools<'a>,
    pub brake: &'a mut Brake,
    pub history: &'a mut History,
    pub notes: &'a mut Vec<String>,
    pub settings: &'a Settings,
    pub now: Time,
}

/// A Machine's UID, and why it is a suspect.
type Key = (Text, Cause);

impl Pass<'_> {
    /// Answers those that are `waiting`, in order. Each comes with its pool.
    pub fn run(mut self, waiting: Vec<(Key, &Text)>, suspects: &mut BTreeMap<Key, Suspect>) {
        let (pools, timing) = (&self.pools, self.timing(Duration::MAX));
        self.history.trials.retain(|name, trial| {
            trial.observe(pools.get(name), timing.now);
            let is_healed = trial.has_succeeded(timing) && !pools.troubled.contains(name);
            let is_idle = trial.is_overdue(timing) && pools.troubled.is_empty();
            // Only the process that began it can tell that the trouble is over.
            !(is_healed || is_idle) || !trial.cause.is_known_to(self.settings.jobs)
        });
        // One that has consent keeps its pool's turn, as the watch says too late that it is going.
        let has_turn = |suspect: &Suspect| suspect.terms.in_turn && suspect.is_granted();
        let going = suspects.iter().filter(|(_, suspect)| has_turn(suspect));
        let going = BTreeSet::from_iter(going.map(|(key, _)| &key.0));
        let is_unsettled = |it: &Peer<'_>| {
            !matches!(it.status.stage, Stage::Running | Stage::Preserved) || going.contains(it.uid)
        };
        let mut taken = pools.names_with(is_unsettled);
        // One that the brake holds goes nowhere, so a trial that waited for it would wait for ever.
        let is_held = |suspect: &Suspect| matches!(suspect.answer, Some(Err(Hold::Fleet(_))));
        let held = suspects.iter().filter(|(_, suspect)| is_held(suspect));
        let held = BTreeSet::from_iter(held.map(|(key, _)| &key.0));
        let mut moving = pools.names_with(|it| is_unsettled(it) && !held.contains(it.uid));
        for (key, pool) in waiting {
            if let Some(machine) = self.pools.find(pool, &key.0)
                && let Some(suspect) = suspects.get_mut(&key)
            {
                let waits = [&taken, &moving].map(|it| suspect.terms.in_turn && it.contains(pool));
                suspect.answer = self.answer(&machine, key.1, suspect.terms, waits);
                if has_turn(suspect) {
                    taken.insert(pool.clone());
                    moving.insert(pool.clone());
                }
            }
        }
    }

    /// It `waits` for its pool's turn, and `trial_waits` if that is so even for a trial.
    fn answer(
        &mut self,
        machine: &Peer<'_>,
        cause: Cause,
        terms: Terms,
        [waits, trial_waits]: [bool; 2],
    ) -> Answer {
        let (uid, now, policy) = (machine.uid, self.now, &self.settings.brake);
        if let Some(what) = self.settings.hold.on_remediation() {
            return Some(Err(Hold::Operator(what)));
        }
        if terms.released {
            return (!waits).then_some(Ok(()));
        }
        if terms.exempt {
            return (!waits && self.take_replacement(machine)).then_some(Ok(()));
        }
        // A Machine that is held stays with the brake, which must hear how long the trouble lasts.
        let exceeded = self.brake.is_exceeded(uid, policy);
        if (waits && !exceeded) || self.brake.ask(uid, terms.calm, now, policy) {
            return (!waits).then_some(Ok(()));
        }
        let may_try = exceeded
            && !trial_waits
            && !terms.unseen
            && !self.brake.is_recovering(uid, terms.calm, now);
        let PoolStatus { fleet, pool, .. } = machine.status;
        if !(may_try && self.begin_trial(machine, cause, terms.calm)) {
            return Some(Err(Hold::Fleet(fleet.clone())));
        }
        self.brake.count_grant(fleet, uid, now);
        self.notes.push(format!(
            "the fleet brake holds {fleet}, and lets one Machine of pool {pool:?} through; \
             the next goes when its replacement is healthy"
        ));
        Some(Ok(()))
    }

    /// Begins a trial with this Machine, if every other trial allows it.
    fn begin_trial(&mut self, machine: &Peer<'_>, cause: Cause, calm: Duration) -> bool {
        if Sabotage::BrakeHoldsAll.is_on() || Sabotage::NoExemptions.is_on() {
            return false;
        }
        let (own, timing) = (&machine.status.pool, self.timing(calm));
        let admits = |(name, trial): (&Text, &Trial)| match name == own {
            true => trial.admits(machine, timing),
            // Nothing replaces a Machine of no pool, so its trial would prove nothing.
            false => name.is_empty() || trial.admits_pool(own, &self.pools, timing),
        };
        let last = self.history.trials.get(own);
        let is_retry = last.is_some_and(|last| last.retries(machine, timing));
        let admitted = is_retry || self.history.trials.iter().all(admits);
        if admitted {
            let trial = Trial::begin(machine, cause, &self.pools, last, self.now);
            self.history.trials.insert(own.clone(), trial);
        }
        admitted
    }

    /// Whether a Machine that costs no budget may be replaced now. If so, it is counted.
    ///
    /// What a pool had goes at once, however many. A Machine made since then waits, longer each
    /// time, as its successor will likely fare the same.
    fn take_replacement(&mut self, machine: &Peer<'_>) -> bool {
        let (name, streaks, at) = (&machine.status.pool, &mut self.history.streaks, self.now);
        let rounds = match streaks.get(name) {
            Some(last) if !last.before.is_new(machine) => return true,
            Some(last) if at < last.at + BACKOFF.after(last.rounds) => return false,
            last => last.map_or(1, |last| last.rounds.saturating_add(1)),
        };
        if rounds > 1 {
            self.notes.push(format!(
                "the new Machines of pool {name:?} in {} keep failing, so the next is not replaced for {}",
                machine.status.namespace,
                humantime::format_duration(BACKOFF.after(rounds))
            ));
        }
        let before = Watermark::of(self.pools.get(name));
        streaks.insert(name.clone(), Streak { rounds, at, before });
        true
    }

    /// By default a refresh period outlasts the time in which a Node's silence is noticed.
    fn timing(&self, calm: Duration) -> Timing {
        Timing {
            now: self.now,
            probation: calm.min(self.settings.refresh_period),
            window: self.settings.brake.window,
        }
    }
}
