//! Brings one set to its size through a watch that lags and replies that get lost.
//!
//! Growing: drover names each Machine itself and counts it until the watch shows it. A create whose
//! outcome is unknown is sent again under the same name, so it can take effect only once. Before the
//! first create, the watch must show every member of a live list: orphans may be on their way.
//!
//! Shrinking: who goes is chosen from a live list. An autoscaler marks a Machine and then lowers
//! the replicas, and the watch may show the second before the first.

use std::collections::{BTreeMap, BTreeSet};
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
    /// By UID, the deletes that the watch has not shown.
    deleted: BTreeSet<Text>,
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
        let is_going = |member: &&Member| self.deleted.contains(&member.meta.uid);
        let (going, staying): (Vec<_>, Vec<_>) = members.iter().copied().partition(is_going);
        self.deleted = going.iter().map(|member| member.meta.uid.clone()).collect();
        for timer in chain!(
            self.unseen.values_mut(),
            self.refused.values_mut(),
            [&mut self.next_list]
        ) {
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
            .chain(std::iter::repeat_with(fresh_name))
            .take((spec.replicas - size).min(self.step_size()))
            .collect_vec();
        self.unseen
            .extend(names.iter().map(|it| (it.clone(), None)));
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

    pub fn deleted(&mut self, uid: Text) {
        self.streak += 1;
        self.deleted.insert(uid);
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
        chain!(timers.copied(), self.next_list, watch).min()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::super::member::samples::{at, member};
    use super::*;

    /// An API server, a late watch on it, and calls that fail before or after they take effect.
    #[derive(Default)]
    struct World {
        stored: BTreeMap<Text, Member>,
        watched: BTreeMap<Text, Member>,
        events: VecDeque<(Text, Option<Member>)>,
        scaler: Scaler,
        made: usize,
    }

    impl World {
        fn turn(&mut self, spec: &SetSpec, now: Time, random: &mut fastrand::Rng) {
            let arrived = if random.u8(..40) == 0 {
                random.usize(..=self.events.len())
            } else {
                0
            };
            for (name, machine) in self.events.drain(..arrived) {
                self.scaler.saw(|unseen| *unseen == name);
                self.watched.remove(&name);
                self.watched.extend(machine.map(|machine| (name, machine)));
            }
            let members: Vec<&Member> = self.watched.values().collect();
            match self
                .scaler
                .next(spec, &members, now, || random.u64(..).to_string().into())
            {
                Some(Step::Create(names)) => {
                    for name in names {
                        let fate = random.u8(..10);
                        if fate > 0 && self.stored.insert(name.clone(), member(&name)).is_none() {
                            self.made += 1;
                            self.events.push_back((name.clone(), Some(member(&name))));
                        }
                        if fate > 1 {
                            self.scaler.created(&name, now)
                        } else {
                            self.scaler.failed()
                        }
                    }
                }
                Some(Step::Delete(doomed)) => {
                    for uid in doomed.into_iter().map(|member| member.meta.uid) {
                        let fate = random.u8(..10);
                        if fate > 0 && self.stored.remove(&uid).is_some() {
                            self.events.push_back((uid.clone(), None));
                        }
                        if fate > 1 {
                            self.scaler.deleted(uid)
                        } else {
                            self.scaler.failed()
                        }
                    }
                }
                Some(Step::ListSurplus) => {
                    let live = Vec::from_iter(self.stored.values().cloned());
                    self.scaler.set_surplus(spec.surplus(&live), now);
                }
                Some(Step::ListMembers) => self
                    .scaler
                    .expect(self.stored.keys().cloned().collect(), now),
                Some(Step::Adopt(_)) => panic!("there are no orphans"),
                None => {}
            }
        }
    }

    #[test]
    fn lag_and_lost_replies_never_make_or_delete_one_too_many() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut world = World::default();
            let mut spec = SetSpec {
                uid: "set".into(),
                ..SetSpec::default()
            };
            for second in 0..800 {
                spec.replicas = (3 + second as usize).min(40);
                world.turn(&spec, at(second), &mut random);
                assert!(world.made <= spec.replicas, "seed {seed}");
            }
            assert_eq!(world.stored.len(), 40, "seed {seed}");

            // The watch never shows this mark.
            let mut last = world.stored.last_entry().unwrap();
            last.get_mut().marked = true;
            let marked = last.key().clone();
            spec.replicas = 10;
            for second in 800..1600 {
                world.turn(&spec, at(second), &mut random);
                assert!(world.stored.len() >= 10, "seed {seed}");
            }
            assert_eq!((world.stored.len(), world.made), (10, 40), "seed {seed}");
            assert!(!world.stored.contains_key(&marked), "seed {seed}");
        }
    }

    fn set_of(replicas: usize) -> SetSpec {
        SetSpec {
            replicas,
            ..SetSpec::default()
        }
    }

    #[test]
    fn the_order_of_the_surplus_holds_when_the_watch_shows_less_and_lapses_with_a_failure() {
        let [failed, marked] = ["failed", "marked"].map(member);
        let mut scaler = Scaler::default();
        let next = |scaler: &mut Scaler, second| {
            scaler.next(&set_of(1), &[&failed, &marked], at(second), Text::default)
        };
        scaler.set_surplus(vec!["marked".into(), "failed".into()], at(0));
        assert_eq!(
            next(&mut scaler, 0),
            Some(Step::Delete(vec![marked.clone()]))
        );
        scaler.failed();
        assert_eq!(next(&mut scaler, 60), Some(Step::ListSurplus));
    }

    #[test]
    fn nothing_is_created_until_the_watch_shows_every_live_member() {
        let (mut scaler, late) = (Scaler::default(), member("late"));
        let next = |scaler: &mut Scaler, members: &[&Member], second| {
            scaler.next(&set_of(2), members, at(second), || "new".into())
        };
        assert_eq!(next(&mut scaler, &[], 0), Some(Step::ListMembers));
        scaler.expect(vec!["late".into(), "leaves".into()], at(0));
        assert_eq!(next(&mut scaler, &[&late], 4), None);
        assert_eq!(scaler.deadline(), Some(at(5)));
        assert_eq!(next(&mut scaler, &[&late], 5), Some(Step::ListMembers));
        scaler.expect(vec!["late".into()], at(5));
        assert_eq!(
            next(&mut scaler, &[&late], 5),
            Some(Step::Create(vec!["new".into()]))
        );
    }

    #[test]
    fn a_refused_adoption_holds_up_neither_scaling_nor_other_orphans_and_is_tried_again() {
        let [bad, good] = ["bad", "good"].map(|name| Member {
            controller: None,
            ..member(name)
        });
        let next = |scaler: &mut Scaler, second| {
            scaler.next(&set_of(3), &[&bad, &good], at(second), || "new".into())
        };
        let adopt = |orphan: &Member| Some(Step::Adopt(vec![orphan.clone()]));
        let mut scaler = Scaler::default();
        scaler.expect(Vec::new(), at(0));
        assert_eq!(next(&mut scaler, 0), adopt(&bad));
        scaler.adoption_failed("bad".into(), at(0));
        assert_eq!(next(&mut scaler, 1), Some(Step::Create(vec!["new".into()])));
        scaler.created(&"new".into(), at(1));
        assert_eq!(next(&mut scaler, 2), adopt(&good));
        scaler.adopted("good".into(), 0);
        assert_eq!(
            (next(&mut scaler, 3), scaler.deadline()),
            (None, Some(at(30)))
        );
        assert_eq!(next(&mut scaler, 30), adopt(&bad));
    }

    #[test]
    fn a_machine_that_the_watch_never_shows_is_sent_again_under_its_name() {
        let spec = SetSpec {
            replicas: 1,
            ..SetSpec::default()
        };
        let mut scaler = Scaler::default();
        scaler.expect(Vec::new(), at(0));
        let first = scaler.next(&spec, &[], at(0), || "a".into());
        scaler.created(&"a".into(), at(0));
        assert_eq!(scaler.next(&spec, &[], at(59), || "b".into()), None);
        assert_eq!(scaler.deadline(), Some(at(60)));
        assert_eq!(scaler.next(&spec, &[], at(60), || "b".into()), first);
    }
}
