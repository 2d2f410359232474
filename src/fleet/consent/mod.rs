//! Which Machines drover may fail or remediate now. It hears of every Machine and every suspect, and
//! answers those that are due: by the brake's budget, by a trial while that holds, or by the back-off.

mod history;
mod round;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::history::History;
use self::round::Round;
use super::brake::Settings;
use super::brake::{Brake, Cause, Hold};
use super::pool::{Peer, Pools, Stage, Standing};
use crate::model::{Shared, Text, Time};

/// How near drover is to giving a Machine up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Suspicion {
    #[default]
    None,
    /// It will ask when a timer ends.
    Pending,
    /// It asks the brake for consent.
    Due,
}

/// On what terms a suspect may be given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// How long the fleet must have been calm before a hold ends.
    pub calm: Duration,
    /// Only while no other Machine of its pool is coming or going.
    pub in_turn: bool,
    /// An operator has let it past the brake.
    pub released: bool,
    /// It never had a VM, or the cloud is taking its spot VM back. No mistake of drover's is in that.
    pub exempt: bool,
    /// The cloud has not lately said how its VM is.
    pub unseen: bool,
}

/// `None` while it waits for its turn or its back-off, and once it no longer asks.
pub type Answer = Option<Result<(), Hold>>;

type Asker = ((Text, Cause), Shared<Standing>);

#[derive(Default)]
pub struct Consents {
    brake: Brake,
    /// By UID, each with when it was created.
    members: BTreeMap<Text, (Shared<Standing>, Time)>,
    suspects: BTreeMap<(Text, Cause), Suspect>,
    /// By namespace and then by fleet. A namespace is here once its ledger has been read.
    histories: BTreeMap<Text, BTreeMap<Text, History>>,
}

#[derive(Default)]
struct Suspect {
    since: Time,
    terms: Terms,
    due: bool,
    /// It has its pool's turn. The watch says too late that it is going.
    has_turn: bool,
    answer: Answer,
    told: Answer,
}

impl Consents {
    /// `lost_at` is when the Machine says that it was given up.
    pub fn enrol(&mut self, uid: &Text, standing: Standing, created: Time, lost_at: Option<Time>) {
        self.brake.enrol(&standing.fleet, uid);
        self.members
            .insert(uid.clone(), (Shared::new(standing), created));
        if let Some(at) = lost_at {
            self.brake.remember(uid, at);
        }
        // Suspects and Machines are reported by different actors, in either order.
        for cause in Cause::ALL {
            self.count(uid, cause);
        }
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
        terms: Terms,
        now: Time,
    ) -> bool {
        let key = (uid.clone(), cause);
        let old = self.suspects.remove(&key);
        let withdraws = suspicion != Suspicion::Due && old.as_ref().is_some_and(|old| old.due);
        if suspicion == Suspicion::None {
            old.iter().for_each(|old| self.note_recovery(uid, old, now));
        } else {
            let (since, due) = (
                old.as_ref().map_or(now, |old| old.since),
                suspicion == Suspicion::Due,
            );
            let kept = old.filter(|_| due).unwrap_or_default();
            let is_granted = kept.answer == Some(Ok(()));
            let suspect = Suspect {
                since,
                terms: if is_granted { kept.terms } else { terms },
                due,
                ..kept
            };
            self.suspects.insert(key, suspect);
        }
        self.count(uid, cause);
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
        let fleets = self.histories.get(namespace).into_iter().flatten();
        let fleets = fleets.filter_map(|(fleet, history)| {
            let stored = history.stored(self.brake.grants(fleet))?;
            Some((fleet, stored))
        });
        serde_json::to_string(&BTreeMap::from_iter(fleets)).unwrap_or_default()
    }

    /// Adds what an earlier process stored. Even if that is unreadable, the namespace is answered from now on.
    pub fn restore(&mut self, namespace: &Text, ledger: &str) -> serde_json::Result<()> {
        let fleets = self.histories.entry(namespace.clone()).or_default();
        for (fleet, stored) in serde_json::from_str::<BTreeMap<Text, _>>(ledger)? {
            let history = fleets.entry(fleet.clone()).or_default();
            self.brake.restore(&fleet, history.restore(stored));
        }
        Ok(())
    }

    /// Decides on all that are due. Returns lines for the log.
    pub fn judge(&mut self, now: Time, policy: &Settings, blind: bool) -> Vec<String> {
        self.brake.tick(now, &policy.brake);
        if blind {
            let histories = self.histories.values_mut().flat_map(BTreeMap::values_mut);
            histories.for_each(History::lose_sight);
            return Vec::new();
        }
        let asking = self.asking();
        let mut notes = Vec::new();
        for (namespace, fleets) in &mut self.histories {
            let asking = asking.iter().filter(|(_, it)| it.namespace == *namespace);
            for (_, standing) in asking.clone() {
                fleets.entry(standing.fleet.clone()).or_default();
            }
            for (fleet, history) in fleets {
                let asking = asking.clone().filter(|(_, it)| it.fleet == *fleet);
                history.expire(now);
                if asking.clone().next().is_none() && !history.has_trials() {
                    continue;
                }
                let round = Round {
                    pools: pools(&self.members, &self.suspects, fleet),
                    brake: &mut self.brake,
                    suspects: &mut self.suspects,
                    history,
                    notes: &mut notes,
                    policy,
                    now,
                };
                round.run(asking);
            }
        }
        notes
    }

    /// The answers that have changed. A consent is kept back until its namespace's ledger is stored.
    pub fn news(&mut self, is_stored: impl Fn(&Text) -> bool) -> Vec<(Text, Cause, Answer)> {
        let mut news = Vec::new();
        for ((uid, cause), suspect) in &mut self.suspects {
            let is_safe = || {
                let member = self.members.get(uid);
                suspect.answer != Some(Ok(()))
                    || member.is_some_and(|(standing, _)| is_stored(&standing.namespace))
            };
            if suspect.answer != suspect.told && is_safe() {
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

    /// Those that wait for consent. First comes the one that has been a suspect for longest, of
    /// those that something would replace.
    fn asking(&self) -> Vec<Asker> {
        let waiting = self.suspects.iter();
        let waiting = waiting.filter(|(_, it)| it.due && it.answer != Some(Ok(())));
        let mut asking =
            Vec::from_iter(waiting.filter_map(|(key, suspect)| {
                Some((suspect.since, key, &self.members.get(&key.0)?.0))
            }));
        asking.sort_by_key(|(since, _, standing)| (standing.pool.is_empty(), *since));
        Vec::from_iter(
            asking
                .into_iter()
                .map(|(_, key, standing)| (key.clone(), standing.clone())),
        )
    }

    fn count(&mut self, uid: &Text, cause: Cause) {
        match self.suspects.get(&(uid.clone(), cause)) {
            Some(suspect) if !suspect.terms.exempt => self.brake.suspect(uid, cause),
            _ => self.brake.clear(uid, cause),
        }
    }

    /// A Machine that comes back after so long is a sign that a partition is healing.
    fn note_recovery(&mut self, uid: &Text, old: &Suspect, now: Time) {
        let was_overdue = match &old.answer {
            Some(answer) => answer.is_err(),
            None => now - old.since >= old.terms.calm,
        };
        let runs = |(standing, _): &(Shared<Standing>, _)| standing.stage == Stage::Running;
        if was_overdue && !old.terms.exempt && self.members.get(uid).is_some_and(runs) {
            self.brake.note_recovery(uid, now);
        }
    }
}

fn pools<'a>(
    members: &'a BTreeMap<Text, (Shared<Standing>, Time)>,
    suspects: &BTreeMap<(Text, Cause), Suspect>,
    fleet: &Text,
) -> Pools<'a> {
    let counted = suspects.iter().filter(|(_, it)| !it.terms.exempt);
    let counted = BTreeSet::from_iter(counted.map(|((uid, _), _)| uid));
    let members = members.iter().filter(|(_, it)| it.0.fleet == *fleet);
    Pools::of(members.map(|(uid, (standing, created))| Peer {
        uid,
        created: *created,
        standing,
        suspect: counted.contains(uid),
    }))
}
