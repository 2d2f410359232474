//! The answers to one fleet's Machines, at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::History;
use super::{Answer, Asker, Suspect, Terms};
use crate::fleet::brake::Settings;
use crate::fleet::brake::{Brake, Cause, Hold};
use crate::fleet::pool::{Peer, Pools, Standing};
use crate::fleet::trial::Pace;
use crate::model::{Text, Time};

pub(super) struct Round<'a> {
    pub pools: Pools<'a>,
    pub brake: &'a mut Brake,
    pub suspects: &'a mut BTreeMap<(Text, Cause), Suspect>,
    pub history: &'a mut History,
    pub notes: &'a mut Vec<String>,
    pub policy: &'a Settings,
    pub now: Time,
}

impl Round<'_> {
    pub fn run<'k>(mut self, asking: impl Iterator<Item = &'k Asker>) {
        let pace = self.pace(Duration::MAX);
        self.history.observe(&self.pools, pace);
        let mut taken = self.turns_taken();
        for (key, standing) in asking {
            let machine = self.pools.find(&standing.pool, &key.0);
            let Some((machine, terms)) = machine.zip(self.suspects.get(key).map(|it| it.terms))
            else {
                continue;
            };
            let waits = terms.in_turn && taken.contains(&standing.pool);
            let answer = self.answer(&machine, key.1, terms, waits);
            let has_turn = terms.in_turn && answer == Some(Ok(()));
            taken.extend(has_turn.then(|| standing.pool.clone()));
            if let Some(suspect) = self.suspects.get_mut(key) {
                (suspect.answer, suspect.has_turn) = (answer, has_turn);
            }
        }
    }

    fn answer(&mut self, machine: &Peer<'_>, cause: Cause, terms: Terms, waits: bool) -> Answer {
        let (uid, now, policy) = (machine.uid, self.now, &self.policy.brake);
        if let Some(what) = self.policy.hold.on_remediation() {
            return Some(Err(Hold::Operator(what)));
        }
        if terms.released {
            return (!waits).then_some(Ok(()));
        }
        if terms.exempt {
            let goes = !waits && self.history.pace(machine, &self.pools, now, self.notes);
            return goes.then_some(Ok(()));
        }
        // A Machine that is held stays with the brake, which must hear how long the trouble lasts.
        let exceeded = self.brake.is_exceeded(uid, policy);
        if waits && !exceeded {
            return None;
        }
        let Err(hold) = self.brake.ask(uid, terms.calm, now, policy) else {
            return (!waits).then_some(Ok(()));
        };
        let may_try =
            exceeded && !waits && !terms.unseen && !self.brake.is_recovering(uid, terms.calm, now);
        let pace = self.pace(terms.calm);
        if !(may_try && self.history.try_one((machine, cause), &self.pools, pace)) {
            return Some(Err(hold));
        }
        self.brake.remember(uid, now);
        let Standing { fleet, pool, .. } = machine.standing;
        self.notes.push(format!(
            "the fleet brake holds {fleet}, and lets one Machine of pool {pool:?} through; \
             the next goes when its replacement is healthy"
        ));
        Some(Ok(()))
    }

    /// By default a refresh period outlasts the time in which a Node's silence is noticed.
    fn pace(&self, calm: Duration) -> Pace {
        Pace {
            now: self.now,
            probation: calm.min(self.policy.refresh_period),
            window: self.policy.brake.window,
        }
    }

    /// The pools in which a Machine is coming or going.
    fn turns_taken(&self) -> BTreeSet<Text> {
        let holders = self.suspects.iter().filter(|(_, it)| it.has_turn);
        let holders = BTreeSet::from_iter(holders.map(|((uid, _), _)| uid));
        self.pools
            .names_with(|peer| !peer.is_settled() || holders.contains(peer.uid))
    }
}
