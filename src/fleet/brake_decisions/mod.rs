//! Which Machines drover may fail or remediate now. It hears of every Machine and every suspect, and
//! answers those that are due: by the brake's budget, by a trial while that holds, or by the back-off.

mod pass;
mod suspect;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use self::pass::{History, Pass};
use self::suspect::Suspect;
pub use self::suspect::{Answer, Suspicion, Terms};
use super::brake::{Brake, Cause, Settings};
use super::pool::{Peer, PoolStatus, Pools, Stage};
use crate::model::{Sabotage, Shared, Text, Time, grouped};

#[derive(Default)]
pub struct BrakeDecisions {
    brake: Brake,
    /// By UID, each with when it was created.
    members: BTreeMap<Text, (Shared<PoolStatus>, Time)>,
    suspects: BTreeMap<(Text, Cause), Suspect>,
    /// By namespace and then by fleet. A namespace is here once its ledger has been read.
    histories: BTreeMap<Text, BTreeMap<Text, History>>,
}

impl BrakeDecisions {
    /// `lost_at` is when the Machine says that it was given up.
    pub fn register(
        &mut self,
        uid: &Text,
        status: PoolStatus,
        created: Time,
        lost_at: Option<Time>,
    ) {
        self.brake.register(&status.fleet, uid);
        if let Some(at) = lost_at {
            self.brake.count_grant(&status.fleet, uid, at);
        }
        self.members.insert(uid.clone(), (status.into(), created));
        // Suspects and Machines are reported by different actors, in either order.
        self.count(uid);
    }

    pub fn resume_hold(&mut self, uid: &Text, now: Time) {
        self.brake.resume_hold(uid, now);
    }

    pub fn forget(&mut self, uid: &Text) {
        self.members.remove(uid);
        self.brake.forget(uid);
        for cause in Cause::ALL {
            self.suspects.remove(&(uid.clone(), cause));
        }
    }

    /// Returns whether this withdraws an answer that was given.
    pub fn suspect(
        &mut self,
        (uid, cause): (&Text, Cause),
        suspicion: Suspicion,
        mut terms: Terms,
        now: Time,
    ) -> bool {
        terms.exempt &= !Sabotage::NoExemptions.is_on();
        let (key, due) = ((uid.clone(), cause), suspicion == Suspicion::Due);
        let old = self.suspects.remove(&key);
        let withdraws = !due && old.as_ref().is_some_and(|old| old.due);
        if suspicion == Suspicion::None {
            old.iter().for_each(|old| self.note_recovery(uid, old, now));
        } else {
            let since = old.as_ref().map_or(now, |old| old.since);
            let mut suspect = old.filter(|_| due).unwrap_or_default();
            (suspect.since, suspect.due) = (since, due);
            if !suspect.is_granted() {
                suspect.terms = terms;
            }
            self.suspects.insert(key, suspect);
        }
        self.count(uid);
        withdraws
    }

    /// The namespaces that have a ledger, or a Machine that waits for one to be read.
    pub fn namespaces(&self) -> BTreeSet<Text> {
        let due = self.suspects.iter().filter(|(_, suspect)| suspect.due);
        let asking = due.filter_map(|((uid, _), _)| Some(&self.members.get(uid)?.0.namespace));
        asking.chain(self.histories.keys()).cloned().collect()
    }

    /// What a restart must not lose of a namespace, as JSON.
    pub fn ledger(&self, namespace: &Text) -> String {
        let mut fleets = self.histories.get(namespace).cloned().unwrap_or_default();
        fleets.retain(|fleet, history| {
            history.grants = self.brake.grants(fleet);
            !history.grants.is_empty() || !history.trials.is_empty() || !history.streaks.is_empty()
        });
        serde_json::to_string(&fleets).unwrap_or_default()
    }

    /// Adds what an earlier process stored to what this one has done. Even if that is unreadable, the
    /// namespace is answered from now on.
    pub fn restore(&mut self, namespace: &Text, ledger: &str) -> serde_json::Result<()> {
        let fleets = self.histories.entry(namespace.clone()).or_default();
        if Sabotage::ForgetGrants.is_on() {
            return Ok(());
        }
        for (fleet, mut stored) in serde_json::from_str::<BTreeMap<Text, History>>(ledger)? {
            for (uid, at) in std::mem::take(&mut stored.grants) {
                self.brake.count_grant(&fleet, &uid, at);
            }
            let own = fleets.remove(&fleet).unwrap_or_default();
            stored.trials.extend(own.trials);
            stored.streaks.extend(own.streaks);
            fleets.insert(fleet, stored);
        }
        Ok(())
    }

    /// Another process has written the ledger since this one saw it. The consents that rested on the
    /// old one, and so were not yet told, are decided again.
    pub fn adopt(&mut self, namespace: &Text, ledger: &str) -> serde_json::Result<()> {
        for ((uid, _), suspect) in &mut self.suspects {
            let is_untold = suspect.is_granted() && suspect.told != suspect.answer;
            let is_free = suspect.terms.exempt || suspect.terms.released;
            if let Some((status, _)) = self.members.get(uid).filter(|_| is_untold && !is_free)
                && status.namespace == *namespace
            {
                suspect.answer.clone_from(&suspect.told);
                // The grant of one that has failed was used long ago.
                if status.stage != Stage::Lost {
                    self.brake.withdraw_grant(uid);
                }
            }
        }
        let fleets = self.histories.entry(namespace.clone()).or_default();
        let trials = fleets
            .values_mut()
            .flat_map(|it| std::mem::take(&mut it.trials));
        let seen = BTreeMap::from_iter(trials.map(|(_, it)| (it.machine, it.seen)));
        self.restore(namespace, ledger)?;
        let fleets = self.histories.entry(namespace.clone()).or_default();
        for trial in fleets.values_mut().flat_map(|it| it.trials.values_mut()) {
            trial.seen = seen.get(&trial.machine).copied().flatten();
        }
        Ok(())
    }

    /// Decides on all that are due. Returns lines for the log.
    pub fn judge(&mut self, now: Time, settings: &Settings, blind: bool) -> Vec<String> {
        self.brake.tick(now, &settings.brake);
        if blind {
            let histories = self.histories.values_mut().flat_map(BTreeMap::values_mut);
            let trials = histories.flat_map(|history| history.trials.values_mut());
            trials.for_each(|trial| trial.seen = None);
            return Vec::new();
        }
        let is_waiting = |suspect: &Suspect| suspect.due && !suspect.is_granted();
        // First comes the longest-standing suspect, of those that something would replace.
        let waiting = (self.suspects.iter().filter(|(_, it)| is_waiting(it)))
            .filter_map(|(key, it)| Some((key.clone(), &*self.members.get(&key.0)?.0, it.since)))
            .sorted_by_key(|(_, status, since)| (status.pool.is_empty(), *since))
            .map(|(key, at, _)| ((at.namespace.clone(), at.fleet.clone()), (key, &at.pool)));
        let (mut waiting, mut notes) = (grouped(waiting), Vec::new());
        for (namespace, fleets) in &mut self.histories {
            for (_, fleet) in waiting.keys().filter(|key| key.0 == *namespace) {
                fleets.entry(fleet.clone()).or_default();
            }
            for (fleet, history) in fleets {
                history.expire(now);
                let waiting = waiting.remove(&(namespace.clone(), fleet.clone()));
                if waiting.is_none() && history.trials.is_empty() {
                    continue;
                }
                let members = self.members.iter().filter(|(_, it)| it.0.fleet == *fleet);
                let pools = Pools::of(members.map(|(uid, (status, created))| Peer {
                    uid,
                    created: *created,
                    status,
                    suspect: self.brake.is_suspect(fleet, uid),
                }));
                let pass = Pass {
                    pools,
                    brake: &mut self.brake,
                    history,
                    notes: &mut notes,
                    settings,
                    now,
                };
                pass.run(waiting.unwrap_or_default(), &mut self.suspects);
            }
        }
        notes
    }

    /// The answers that have changed. A consent is kept back until its namespace's ledger is stored.
    pub fn news(&mut self, is_stored: impl Fn(&Text) -> bool) -> Vec<(Text, Cause, Answer)> {
        let mut news = Vec::new();
        for ((uid, cause), suspect) in &mut self.suspects {
            let is_safe = |it: &(Shared<PoolStatus>, _)| is_stored(&it.0.namespace);
            let may_tell = || !suspect.is_granted() || self.members.get(uid).is_some_and(is_safe);
            if suspect.answer != suspect.told && may_tell() {
                suspect.told.clone_from(&suspect.answer);
                news.push((uid.clone(), *cause, suspect.answer.clone()));
            }
        }
        news
    }

    /// How many Machines were refused and are still waiting.
    pub fn held(&self) -> usize {
        self.brake.held()
    }

    fn count(&mut self, uid: &Text) {
        let own = Cause::ALL.map(|cause| self.suspects.get(&(uid.clone(), cause)));
        let counts = own.iter().flatten().any(|it| !it.terms.exempt);
        self.brake.set_suspect(uid, counts);
    }

    /// A Machine that comes back after so long is a sign that a partition is healing.
    fn note_recovery(&mut self, uid: &Text, old: &Suspect, now: Time) {
        let was_overdue = match &old.answer {
            Some(answer) => answer.is_err(),
            None => now - old.since >= old.terms.calm,
        };
        let stage = self.members.get(uid).map(|(status, _)| status.stage);
        if was_overdue && !old.terms.exempt && stage == Some(Stage::Running) {
            self.brake.note_recovery(uid, now);
        }
    }
}
