//! Brings one set to its size through a watch that lags and replies that get lost.
//!
//! Growing: drover names each Machine itself and counts it until the watch shows it. A create whose
//! outcome is unknown is sent again under the same name, so it can take effect only once. Before the
//! first create, the watch must show every member of a live list: orphans may be on their way.
//!
//! Shrinking: who goes is chosen from a live list. An autoscaler marks a Machine and then lowers
//! the replicas, and the watch may show the second before the first.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{repeat, repeat_with};
use std::time::Duration;

use itertools::{Itertools, chain};

use super::machine_set::SetSpec;
use super::member::Member;
use crate::model::{Text, Time};

/// A step doubles up to this size while all goes well, so a refused template costs few calls.
const LARGEST_STEP: usize = 256;
/// A Machine can come and go unseen while a watch is broken. After this long it is sent again.
const PATIENCE: Duration = Duration::from_mins(1);
/// A live list that disagrees with the watch is not repeated sooner.
const LIST_PAUSE: Duration = Duration::from_secs(5);
/// How long an orphan is left alone after its adoption failed.
const ADOPTION_PAUSE: Duration = Duration::from_secs(30);

/// One step runs at a time. Its results are reported before the next is asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Adopt(Vec<Member>),
    /// List the Machines live, and report the members to [`Scaler::expect`].
    ListMembers,
    /// Machines of these names.
    Create(Vec<Text>),
    /// List the Machines live, and report [`SetSpec::surplus`] to [`Scaler::set_surplus`].
    ListSurplus,
    Delete(Vec<Member>),
}

/// Whether the watch has caught up with a live list.
#[derive(Debug, Default)]
enum Watch {
    #[default]
    Unproven,
    /// The UIDs that it must show. Members can leave, so the list holds only until then.
    Behind(BTreeSet<Text>, Time),
    CaughtUp,
}

#[derive(Debug, Default)]
pub struct Scaler {
    watch: Watch,
    /// By name, the creates that the watch has not shown. Each that succeeded counts until its time.
    unseen: BTreeMap<Text, Option<Time>>,
    /// By UID, those chosen to go, each with its place in the order.
    surplus: BTreeMap<Text, usize>,
    next_list: Option<Time>,
    /// By UID, the version of each orphan that an adoption has made out of date.
    adopted: BTreeMap<Text, u64>,
    /// By UID, the orphans whose adoption failed, each with the end of its pause while that lasts.
    refused: BTreeMap<Text, Option<Time>>,
    /// By UID, the deletes that the watch has not shown. Each counts until its time, as a restore of
    /// etcd may have undone it.
    deleted: BTreeMap<Text, Time>,
    /// Writes that succeeded since one failed.
    streak: usize,
}

impl Scaler {
    pub fn next(
        &mut self,
        spec: &SetSpec,
        members: &[&Member],
        now: Time,
        fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        let is_going = |it: &&Member| self.deleted.get(&it.meta.uid).is_some_and(|end| now < *end);
        let (going, staying): (Vec<_>, Vec<_>) = members.iter().copied().partition(is_going);
        let going = BTreeSet::from_iter(going.iter().map(|member| &member.meta.uid));
        self.deleted.retain(|uid, _| going.contains(uid));
        let timers = chain(self.unseen.values_mut(), self.refused.values_mut());
        for timer in timers.chain([&mut self.next_list]) {
            timer.take_if(|end| *end <= now);
        }
        if let Watch::Behind(uids, until) = &self.watch {
            let shown = members.iter().filter(|it| uids.contains(&it.meta.uid));
            if shown.count() == uids.len() {
                self.watch = Watch::CaughtUp;
            } else if *until <= now {
                self.watch = Watch::Unproven;
            }
        }
        let adoption = self.adoption(&staying).map(Step::Adopt);
        // A failure puts off the set's next step, so an adoption that may fail again goes last.
        if adoption.is_some() && self.refused.is_empty() {
            return adoption;
        }
        self.scale(spec, &staying, fresh_name).or(adoption)
    }

    fn adoption(&mut self, members: &[&Member]) -> Option<Vec<Member>> {
        let orphans = members.iter().copied().filter(|it| it.controller.is_none());
        let uids = BTreeSet::from_iter(orphans.clone().map(|it| &it.meta.uid));
        self.adopted.retain(|uid, _| uids.contains(uid));
        self.refused.retain(|uid, _| uids.contains(uid));
        let due = orphans.filter(|it| self.adopted.get(&it.meta.uid) != Some(&it.meta.version));
        let refusal = |orphan: &Member| self.refused.get(&orphan.meta.uid);
        let untried = self.batch(due.clone().filter(|it| refusal(it).is_none()));
        untried.or_else(|| self.batch(due.filter(|it| refusal(it) == Some(&None))))
    }

    fn step_size(&self) -> usize {
        (self.streak + 1).min(LARGEST_STEP)
    }

    fn batch<'m>(&self, members: impl Iterator<Item = &'m Member>) -> Option<Vec<Member>> {
        let chosen = members.filter(|it| !it.hands_off).take(self.step_size());
        Some(chosen.cloned().collect_vec()).filter(|chosen| !chosen.is_empty())
    }

    fn scale(
        &mut self,
        spec: &SetSpec,
        staying: &[&Member],
        fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        let arriving = self.unseen.values().flatten().count();
        let size = staying.len() + arriving;
        if size > spec.replicas {
            // The watch may show a smaller surplus than the list did, so the order matters.
            let place = |member: &&Member| self.surplus.get(&member.meta.uid);
            let chosen = staying.iter().copied().filter(|it| place(it).is_some());
            let first = chosen.sorted_by_key(place).take(size - spec.replicas);
            let batch = self.batch(first.filter(|it| it.controller.is_some()));
            let may_list = arriving == 0 && self.next_list.is_none();
            return (batch.map(Step::Delete)).or(may_list.then_some(Step::ListSurplus));
        }
        self.forget_surplus();
        match self.watch {
            Watch::Unproven => return (size < spec.replicas).then_some(Step::ListMembers),
            Watch::Behind(..) => return None,
            Watch::CaughtUp => {}
        }
        let unknown = self.unseen.iter().filter(|(_, until)| until.is_none());
        let names = (unknown.map(|(name, _)| name.clone()))
            .chain(repeat_with(fresh_name))
            .take((spec.replicas - size).min(self.step_size()))
            .collect_vec();
        self.unseen.extend(names.iter().cloned().zip(repeat(None)));
        (!names.is_empty()).then_some(Step::Create(names))
    }

    /// `shown` says whether the watch has shown a Machine of a name, whatever its state or owner.
    pub fn saw(&mut self, shown: impl Fn(&Text) -> bool) {
        self.unseen.retain(|name, _| !shown(name));
    }

    /// The orphan was adopted, or has changed since this version.
    pub fn adopted(&mut self, uid: Text, version: u64) {
        self.streak += 1;
        self.adopted.insert(uid, version);
    }

    pub fn adoption_failed(&mut self, uid: Text, now: Time) {
        self.refused.insert(uid, Some(now + ADOPTION_PAUSE));
    }

    /// The UIDs of the members that a live list had.
    pub fn expect(&mut self, uids: Vec<Text>, now: Time) {
        self.watch = Watch::Behind(uids.into_iter().collect(), now + LIST_PAUSE);
    }

    /// The create succeeded, or the name was taken already.
    pub fn created(&mut self, name: &Text, now: Time) {
        self.streak += 1;
        if let Some(until) = self.unseen.get_mut(name) {
            *until = Some(now + PATIENCE);
        }
    }

    pub fn deleted(&mut self, uid: Text, now: Time) {
        self.streak += 1;
        self.deleted.insert(uid, now + PATIENCE);
    }

    /// The next try may be long in coming, and a Machine may be marked by then.
    pub fn failed(&mut self) {
        self.streak = 0;
        self.surplus.clear();
    }

    pub fn set_surplus(&mut self, uids: Vec<Text>, now: Time) {
        self.surplus = uids.into_iter().zip(0..).collect();
        self.next_list = Some(now + LIST_PAUSE);
    }

    /// Drops the choice of who goes, as is due when the set's spec changes.
    pub fn forget_surplus(&mut self) {
        self.surplus.clear();
        self.next_list = None;
    }

    /// When to ask again if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let watch = match self.watch {
            Watch::Behind(_, until) => Some(until),
            Watch::Unproven | Watch::CaughtUp => None,
        };
        let timers = chain(self.unseen.values(), self.refused.values()).flatten();
        let timers = timers.chain(self.deleted.values());
        chain!(timers.copied(), self.next_list, watch).min()
    }
}
