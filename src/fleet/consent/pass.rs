//! The answers to one fleet's Machines, at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::History;
use super::suspect::{Answer, Suspect, Terms};
use super::trial::Timing;
use crate::fleet::brake::{Brake, Cause, Hold, Settings};
use crate::fleet::pool::{Peer, Pools, Standing};
use crate::model::{Text, Time};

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
        self.history
            .observe(&self.pools, self.timing(Duration::MAX));
        // One that has consent keeps its pool's turn, as the watch says too late that it is going.
        let has_turn = |suspect: &Suspect| suspect.terms.in_turn && suspect.is_granted();
        let going = suspects.iter().filter(|(_, suspect)| has_turn(suspect));
        let mut taken = self.pools.changing(&going.map(|(key, _)| &key.0).collect());
        for (key, pool) in waiting {
            if let Some(machine) = self.pools.find(pool, &key.0)
                && let Some(suspect) = suspects.get_mut(&key)
            {
                let waits = suspect.terms.in_turn && taken.contains(pool);
                suspect.answer = self.answer(&machine, key.1, suspect.terms, waits);
                taken.extend(has_turn(suspect).then(|| pool.clone()));
            }
        }
    }

    fn answer(&mut self, machine: &Peer<'_>, cause: Cause, terms: Terms, waits: bool) -> Answer {
        let (uid, now, policy) = (machine.uid, self.now, &self.settings.brake);
        if let Some(what) = self.settings.hold.on_remediation() {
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
        if (waits && !exceeded) || self.brake.ask(uid, terms.calm, now, policy) {
            return (!waits).then_some(Ok(()));
        }
        let may_try =
            exceeded && !waits && !terms.unseen && !self.brake.is_recovering(uid, terms.calm, now);
        let (Standing { fleet, pool, .. }, timing) = (machine.standing, self.timing(terms.calm));
        if !(may_try && self.history.try_one(machine, cause, &self.pools, timing)) {
            return Some(Err(Hold::Fleet(fleet.clone())));
        }
        self.brake.count_grant(fleet, uid, now);
        self.notes.push(format!(
            "the fleet brake holds {fleet}, and lets one Machine of pool {pool:?} through; \
             the next goes when its replacement is healthy"
        ));
        Some(Ok(()))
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
