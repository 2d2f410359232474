//! What drover has lately done to each pool of one fleet. It outlives the process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fleet::backoff::Streak;
use crate::fleet::brake::Cause;
use crate::fleet::pool::{Peer, Pools};
use crate::fleet::trial::{Pace, Trial};
use crate::model::{Text, Time};

/// Each map is by pool.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    trials: BTreeMap<Text, Trial>,
    streaks: BTreeMap<Text, Streak>,
}

/// A fleet's entry in the ledger.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// By UID.
    grants: BTreeMap<Text, Time>,
    #[serde(flatten)]
    history: History,
}

impl History {
    /// `None` if there is nothing to keep.
    pub fn stored(&self, grants: BTreeMap<Text, Time>) -> Option<Stored> {
        let is_empty = grants.is_empty() && self.trials.is_empty() && self.streaks.is_empty();
        (!is_empty).then(|| Stored {
            grants,
            history: self.clone(),
        })
    }

    /// What this process has done stands. Returns the grants.
    pub fn restore(&mut self, Stored { grants, history }: Stored) -> BTreeMap<Text, Time> {
        let mut own = std::mem::replace(self, history);
        self.trials.append(&mut own.trials);
        self.streaks.append(&mut own.streaks);
        grants
    }

    pub fn has_trials(&self) -> bool {
        !self.trials.is_empty()
    }

    pub fn expire(&mut self, now: Time) {
        self.streaks.retain(|_, streak| !streak.is_over(now));
    }

    pub fn lose_sight(&mut self) {
        self.trials.values_mut().for_each(Trial::lose_sight);
    }

    /// Follows each trial, and ends those that nothing waits for.
    pub fn observe(&mut self, pools: &Pools<'_>, pace: Pace) {
        let troubled = pools.names_with(|peer| peer.suspect);
        self.trials.retain(|name, trial| {
            trial.observe(pools.get(name), pace.now);
            let is_healed = trial.has_succeeded(pace) && !troubled.contains(name);
            let is_idle = trial.is_overdue(pace) && troubled.is_empty();
            !is_healed && !is_idle
        });
    }

    /// Begins a trial with this Machine, if every other allows it.
    pub fn try_one(
        &mut self,
        (machine, cause): (&Peer<'_>, Cause),
        pools: &Pools<'_>,
        pace: Pace,
    ) -> bool {
        let own = &machine.standing.pool;
        let admits = |(name, trial): (&Text, &Trial)| match name == own {
            true => trial.admits(machine, pace),
            // Nothing replaces a Machine of no pool, so its trial would prove nothing.
            false => name.is_empty() || trial.admits_pool(own, pools, pace),
        };
        let is_retry = self
            .trials
            .get(own)
            .is_some_and(|it| it.retries(machine, pace));
        let admitted = is_retry || self.trials.iter().all(admits);
        if admitted {
            let (last, troubled) = (self.trials.get(own), pools.names_with(|peer| peer.suspect));
            let trial = Trial::begin((machine, cause), pools.get(own), last, troubled, pace.now);
            self.trials.insert(own.clone(), trial);
        }
        admitted
    }

    /// Whether a Machine that costs no budget may be replaced now. If so, it is counted.
    pub fn pace(
        &mut self,
        machine: &Peer<'_>,
        pools: &Pools<'_>,
        now: Time,
        notes: &mut Vec<String>,
    ) -> bool {
        let name = &machine.standing.pool;
        let last = self.streaks.get(name);
        match last.map(|last| last.next_round(machine)) {
            Some(None) => return true,
            Some(Some(at)) if now < at => return false,
            _ => {}
        }
        let streak = Streak::after(last, pools.get(name), now);
        notes.extend(last.map(|_| {
            format!(
                "the new Machines of pool {name:?} in {} keep failing, so the next is not replaced for {}",
                machine.standing.namespace,
                humantime::format_duration(streak.wait())
            )
        }));
        self.streaks.insert(name.clone(), streak);
        true
    }
}
