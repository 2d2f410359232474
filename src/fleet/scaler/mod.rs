//! Brings one set to its size through a watch that lags and replies that get lost.
//!
//! Growing: drover names each Machine itself and counts it until the watch shows it. A create whose
//! outcome is unknown is sent again under the same name, so it can take effect only once. Before the
//! first create, the watch must show every member of a live list: orphans may be on their way.
//!
//! Shrinking: who goes is chosen from a live list. An autoscaler marks a Machine and then lowers
//! the replicas, and the watch may show the second before the first.
//!
//! Rolling: a [`Rollout`] says how many come and who goes. That changes with every Node, so it is
//! planned from the watch, and a recent live list only adds the marks and deletions that it missed.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{repeat, repeat_with};
use std::time::Duration;

use itertools::{Itertools, chain};

use super::machine_set::SetSpec;
use super::member::Member;
use super::rollout::{Rollout, Unseen};
use crate::model::{Text, Time};

/// A step doubles up to this size while all goes well, so a refused template costs few calls.
const LARGEST_STEP: usize = 256;
/// A Machine can come and go unseen while a watch is broken. After this long it is sent again.
const PATIENCE: Duration = Duration::from_mins(1);
/// A live list that disagrees with the watch is not repeated sooner.
const LIST_PAUSE: Duration = Duration::from_secs(5);
/// How long a rollout deletes on the word of one live list. It is shorter than a Lease, so another
/// leader's deletes are always listed.
const LIST_LIFE: Duration = Duration::from_secs(10);
/// A large surge comes in this many steps, with this pause after a full one. All at once, its Machines
/// would stay together, and queue behind one another at the API server in every round.
const SURGE_STEPS: usize = 25;
const SURGE_PAUSE: Duration = Duration::from_millis(200);
/// How long a Machine is left alone after a patch of it failed.
const PATCH_PAUSE: Duration = Duration::from_secs(30);

/// One step runs at a time. Its results are reported before the next is asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Adopt those that are orphans, and update the others in place.
    Patch(Vec<Member>),
    /// List the Machines live, and report the members to [`Scaler::expect`].
    ListMembers,
    /// Machines of these names.
    Create(Vec<Text>),
    /// The same, beyond the replicas.
    Surge(Vec<Text>),
    /// List the Machines live, and report [`SetSpec::surplus`] to [`Scaler::set_surplus`].
    ListSurplus,
    /// List the Machines live, and report to [`Scaler::set_listing`].
    ListForRollout,
    Delete(Vec<Member>),
    PauseRollout,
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
    next_surge: Option<Time>,
    /// For a rollout: the UIDs of the marked Machines in a live list, and until when that is recent.
    listing: Option<(Vec<Text>, Time)>,
    /// By UID, the version of each Machine that a patch has made out of date.
    patched: BTreeMap<Text, u64>,
    /// By UID, the Machines whose patch failed, each with the end of its pause while that lasts.
    refused: BTreeMap<Text, Option<Time>>,
    /// By UID, the deletes that the watch has not shown. Each counts until its time, as a restore of
    /// etcd may have undone it.
    deleted: BTreeMap<Text, Time>,
    /// Writes that succeeded since one failed.
    streak: usize,
    /// When the next Machine that was sold out is due to be replaced.
    next_retry: Option<Time>,
}

impl Scaler {
    pub fn next(
        &mut self,
        spec: &SetSpec,
        members: &[&Member],
        rollout: Option<&Rollout>,
        now: Time,
        fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        let is_going = |it: &&Member| self.deleted.get(&it.meta.uid).is_some_and(|end| now < *end);
        let (going, staying): (Vec<_>, Vec<_>) = members.iter().copied().partition(is_going);
        let going = BTreeSet::from_iter(going.iter().map(|member| &member.meta.uid));
        self.deleted.retain(|uid, _| going.contains(uid));
        let timers = chain(self.unseen.values_mut(), self.refused.values_mut());
        for timer in timers.chain([&mut self.next_list, &mut self.next_surge]) {
            timer.take_if(|end| *end <= now);
        }
        self.listing.take_if(|(_, end)| *end <= now);
        if let Watch::Behind(uids, until) = &self.watch {
            let shown = members.iter().filter(|it| uids.contains(&it.meta.uid));
            if shown.count() == uids.len() {
                self.watch = Watch::CaughtUp;
            } else if *until <= now {
                self.watch = Watch::Unproven;
            }
        }
        let (patch, retry) = (self.patch(&staying, rollout), self.retry(&staying, now));
        // A failure puts off the set's next step, so a patch that may fail again goes last. So does
        // an update in place, which may be for every Machine.
        let is_adoption = patch.iter().flatten().any(|it| it.controller.is_none());
        if is_adoption && self.refused.is_empty() {
            return patch.map(Step::Patch);
        }
        let step = match rollout.filter(|it| it.is_underway()) {
            Some(rollout) => self.roll(spec, &staying, rollout, fresh_name),
            None => self.scale(spec, &staying, fresh_name),
        };
        step.or(patch.map(Step::Patch)).or(retry.map(Step::Delete))
    }

    fn patch(&mut self, members: &[&Member], rollout: Option<&Rollout>) -> Option<Vec<Member>> {
        let orphans = members.iter().filter(|it| it.controller.is_none());
        let lacks = |it: &&&Member| rollout.is_some_and(|all| all.to_update.contains(&it.meta.uid));
        let behind = members
            .iter()
            .filter(|it| it.controller.is_some())
            .filter(lacks);
        let wanting = orphans.chain(behind).copied();
        let uids = BTreeSet::from_iter(wanting.clone().map(|it| &it.meta.uid));
        self.patched.retain(|uid, _| uids.contains(uid));
        self.refused.retain(|uid, _| uids.contains(uid));
        let due = wanting.filter(|it| self.patched.get(&it.meta.uid) != Some(&it.meta.version));
        let refusal = |member: &Member| self.refused.get(&member.meta.uid);
        let untried = self.batch(due.clone().filter(|it| refusal(it).is_none()));
        untried.or_else(|| self.batch(due.filter(|it| refusal(it) == Some(&None))))
    }

    fn retry(&mut self, staying: &[&Member], now: Time) -> Option<Vec<Member>> {
        let own = staying.iter().copied().filter(|it| it.controller.is_some());
        let dues = own.clone().filter_map(Member::retry_at);
        self.next_retry = dues.filter(|it| now < *it).min();
        self.batch(own.filter(|it| it.retry_at().is_some_and(|due| due <= now)))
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
        self.grow(spec.replicas - size, Step::Create, fresh_name)
    }

    fn roll(
        &mut self,
        spec: &SetSpec,
        staying: &[&Member],
        rollout: &Rollout,
        fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        (self.surplus, self.next_list) = (BTreeMap::new(), None);
        let unseen = Unseen {
            created: self.unseen.values().flatten().count(),
            deleted: self.deleted.len(),
            marked: self.listing.as_ref().map_or(&[], |(marked, _)| marked),
        };
        let plan = rollout.plan(spec, staying, unseen);
        let size = staying.len() + unseen.created;
        if plan.must_pause {
            return Some(Step::PauseRollout);
        }
        // The surge comes first, but creates that keep failing must not hold up a scale-down.
        let may_delete = plan.create == 0 || size > spec.replicas;
        if let Some(batch) = self.batch(plan.delete.into_iter()).filter(|_| may_delete) {
            let is_listed = self.listing.is_some();
            return Some(if is_listed {
                Step::Delete(batch)
            } else {
                Step::ListForRollout
            });
        }
        match spec.replicas.saturating_sub(size) {
            0 if self.next_surge.is_some() => None,
            0 => {
                let (surge, _) = rollout.strategy.bounds(spec.replicas);
                let most = surge.div_ceil(SURGE_STEPS).max(4);
                let step = self.grow(plan.create.min(most), Step::Surge, fresh_name);
                if let Some(Step::Surge(names)) = &step {
                    let share = names.len() as f64 / most as f64;
                    self.next_surge = Some(rollout.now + SURGE_PAUSE.mul_f64(share));
                }
                step
            }
            lacking => self.grow(plan.create.min(lacking), Step::Create, fresh_name),
        }
    }

    fn grow(
        &mut self,
        count: usize,
        step: fn(Vec<Text>) -> Step,
        fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        match self.watch {
            Watch::Unproven => return (count > 0).then_some(Step::ListMembers),
            Watch::Behind(..) => return None,
            Watch::CaughtUp => {}
        }
        let unknown = self.unseen.iter().filter(|(_, until)| until.is_none());
        let names = (unknown.map(|(name, _)| name.clone()))
            .chain(repeat_with(fresh_name))
            .take(count.min(self.step_size()))
            .collect_vec();
        self.unseen.extend(names.iter().cloned().zip(repeat(None)));
        (!names.is_empty()).then(|| step(names))
    }

    /// `shown` says whether the watch has shown a Machine of a name, whatever its state or owner.
    pub fn saw(&mut self, shown: impl Fn(&Text) -> bool) {
        self.unseen.retain(|name, _| !shown(name));
    }

    /// The Machine was patched, or has changed since this version.
    pub fn patched(&mut self, uid: Text, version: u64) {
        self.streak += 1;
        self.patched.insert(uid, version);
    }

    pub fn patch_failed(&mut self, uid: Text, now: Time) {
        self.refused.insert(uid, Some(now + PATCH_PAUSE));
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
        (self.streak, self.listing) = (0, None);
        self.surplus.clear();
    }

    pub fn set_surplus(&mut self, uids: Vec<Text>, now: Time) {
        self.surplus = uids.into_iter().zip(0..).collect();
        self.next_list = Some(now + LIST_PAUSE);
    }

    /// Of a live list: the UIDs of the marked members, and of those that only the watch still has.
    pub fn set_listing(&mut self, marked: Vec<Text>, gone: Vec<Text>, now: Time) {
        self.deleted
            .extend(gone.into_iter().zip(repeat(now + PATIENCE)));
        self.listing = Some((marked, now + LIST_LIFE));
    }

    /// Drops the choice of who goes, as is due when the set's spec changes.
    pub fn forget_surplus(&mut self) {
        self.surplus.clear();
        (self.next_list, self.listing) = (None, None);
    }

    /// When to ask again if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let watch = match self.watch {
            Watch::Behind(_, until) => Some(until),
            Watch::Unproven | Watch::CaughtUp => None,
        };
        let timers = chain(self.unseen.values(), self.refused.values()).flatten();
        let timers = timers.chain(self.deleted.values());
        let pauses = chain!(self.next_list, self.next_surge, self.next_retry);
        chain!(timers.copied(), pauses, watch).min()
    }
}
