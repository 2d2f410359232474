//! What drover has lately done to each pool of one fleet. It outlives the process, in the ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::trial::{Timing, Trial};
use crate::fleet::brake::Cause;
use crate::fleet::pool::{Peer, Pools, Watermark};
use crate::model::{Backoff, Text, Time};

/// As for a container that keeps crashing.
const BACKOFF: Backoff = Backoff {
    min: Duration::from_secs(10),
    max: Duration::from_mins(5),
};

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

    /// Follows each trial, and ends those that nothing waits for.
    pub fn observe(&mut self, pools: &Pools<'_>, timing: Timing) {
        self.trials.retain(|name, trial| {
            trial.observe(pools.get(name), timing.now);
            let is_healed = trial.has_succeeded(timing) && !pools.troubled.contains(name);
            let is_idle = trial.is_overdue(timing) && pools.troubled.is_empty();
            !is_healed && !is_idle
        });
    }

    /// Begins a trial with this Machine, if every other allows it.
    pub fn try_one(
        &mut self,
        peer: &Peer<'_>,
        cause: Cause,
        pools: &Pools<'_>,
        timing: Timing,
    ) -> bool {
        let own = &peer.standing.pool;
        let admits = |(name, trial): (&Text, &Trial)| match name == own {
            true => trial.admits(peer, timing),
            // Nothing replaces a Machine of no pool, so its trial would prove nothing.
            false => name.is_empty() || trial.admits_pool(own, pools, timing),
        };
        let last = self.trials.get(own);
        let is_retry = last.is_some_and(|last| last.retries(peer, timing));
        let admitted = is_retry || self.trials.iter().all(admits);
        if admitted {
            let trial = Trial::begin(peer, cause, pools, last, timing.now);
            self.trials.insert(own.clone(), trial);
        }
        admitted
    }

    /// Whether a Machine that costs no budget may be replaced now. If so, it is counted.
    ///
    /// What a pool had goes at once, however many. A Machine made since then waits, longer each
    /// time, as its successor will likely fare the same.
    pub fn pace(
        &mut self,
        machine: &Peer<'_>,
        pools: &Pools<'_>,
        at: Time,
        notes: &mut Vec<String>,
    ) -> bool {
        let name = &machine.standing.pool;
        let rounds = match self.streaks.get(name) {
            Some(last) if !last.before.is_new(machine) => return true,
            Some(last) if at < last.at + BACKOFF.after(last.rounds) => return false,
            last => last.map_or(1, |last| last.rounds.saturating_add(1)),
        };
        if rounds > 1 {
            notes.push(format!(
                "the new Machines of pool {name:?} in {} keep failing, so the next is not replaced for {}",
                machine.standing.namespace,
                humantime::format_duration(BACKOFF.after(rounds))
            ));
        }
        let before = Watermark::of(pools.get(name));
        self.streaks
            .insert(name.clone(), Streak { rounds, at, before });
        true
    }
}
