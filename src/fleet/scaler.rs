//! Brings one set to its size through a watch that lags and replies that get lost.
//!
//! Growing: drover names each Machine itself and counts it until the watch shows it. A create in
//! doubt is sent again under the same name, so it can take effect only once. Before the first
//! create, the watch must show every member of a live list: orphans may be on their way.
//!
//! Shrinking: who goes is chosen from a live list. An autoscaler marks a Machine and then lowers
//! the replicas, and the watch may show the second before the first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::machine_set::SetSpec;
use super::member::Member;
use crate::model::{Text, Time};

/// A step doubles up to this size while all goes well, so a refused template costs few calls.
const LARGEST_STEP: usize = 256;
/// A Machine can come and go unseen while a watch is broken. After this long it is in doubt.
const PATIENCE: Duration = Duration::from_mins(1);
/// A survey is a whole listing, so one that disagrees with the watch is not repeated sooner.
const SURVEY_PAUSE: Duration = Duration::from_secs(5);
/// How long an orphan is left alone after its adoption failed.
const ADOPTION_PAUSE: Duration = Duration::from_secs(30);

/// One step runs at a time. Its results are reported before the next is asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Adopt(Vec<Member>),
    /// List the Machines live, and report the members to [`Scaler::expect`].
    RollCall,
    /// Machines of these names.
    Create(Vec<Text>),
    /// List the Machines live, and report [`SetSpec::surplus`] to [`Scaler::condemn`].
    Survey,
    Delete(Vec<Member>),
}

#[derive(Debug, Default)]
enum Roll {
    #[default]
    Uncalled,
    /// The UIDs that the watch must show. Members can leave, so the list holds only until then.
    Awaited(BTreeSet<Text>, Time),
    Complete,
}

#[derive(Debug, Default)]
pub struct Scaler {
    roll: Roll,
    /// By name, the creates that the watch has not shown, with the time of each that succeeded.
    unseen: BTreeMap<Text, Option<Time>>,
    /// By UID, the last survey's choice, each with its place in the order.
    condemned: BTreeMap<Text, usize>,
    next_survey: Option<Time>,
    /// By UID, the version of each orphan that an adoption has overtaken.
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
        let (going, staying): (Vec<&Member>, Vec<&Member>) = members
            .iter()
            .partition(|member| self.deleted.contains(&member.meta.uid));
        self.deleted = going.iter().map(|member| member.meta.uid.clone()).collect();
        for created in self.unseen.values_mut() {
            created.take_if(|at| *at + PATIENCE <= now);
        }
        self.next_survey.take_if(|at| *at <= now);
        self.check_roll(members, now);
        let adoption = self.adoption(&staying, now);
        // A failure puts off the set's next step, so an adoption that may fail again goes last.
        if adoption.is_some() && self.refused.is_empty() {
            return adoption;
        }
        self.scale(spec, &staying, fresh_name).or(adoption)
    }

    fn check_roll(&mut self, members: &[&Member], now: Time) {
        if let Roll::Awaited(uids, until) = &self.roll {
            let shown = members.iter().filter(|m| uids.contains(&m.meta.uid));
            if shown.count() == uids.len() {
                self.roll = Roll::Complete;
            } else if *until <= now {
                self.roll = Roll::Uncalled;
            }
        }
    }

    fn adoption(&mut self, members: &[&Member], now: Time) -> Option<Step> {
        let orphans = members.iter().filter(|member| member.controller.is_none());
        let orphans: BTreeSet<&Text> = orphans.map(|member| &member.meta.uid).collect();
        self.adopted.retain(|uid, _| orphans.contains(uid));
        self.refused.retain(|uid, pause| {
            pause.take_if(|until| *until <= now);
            orphans.contains(uid)
        });
        let is_due = |member: &Member| {
            member.controller.is_none()
                && self.adopted.get(&member.meta.uid) != Some(&member.meta.version)
                && self
                    .refused
                    .get(&member.meta.uid)
                    .is_none_or(Option::is_none)
        };
        let untried =
            |member: &Member| is_due(member) && !self.refused.contains_key(&member.meta.uid);
        (self.choose(members, usize::MAX, untried))
            .or_else(|| self.choose(members, usize::MAX, is_due))
            .map(Step::Adopt)
    }

    fn step_size(&self) -> usize {
        (self.streak + 1).min(LARGEST_STEP)
    }

    fn choose(
        &self,
        members: &[&Member],
        limit: usize,
        test: impl Fn(&Member) -> bool,
    ) -> Option<Vec<Member>> {
        let chosen = members.iter().copied().filter(|m| !m.hands_off && test(m));
        let chosen = Vec::from_iter(chosen.take(limit.min(self.step_size())).cloned());
        (!chosen.is_empty()).then_some(chosen)
    }

    fn scale(
        &mut self,
        spec: &SetSpec,
        staying: &[&Member],
        mut fresh_name: impl FnMut() -> Text,
    ) -> Option<Step> {
        let arriving = self.unseen.values().flatten().count();
        let size = staying.len() + arriving;
        if size > spec.replicas {
            // The watch may show a smaller surplus than the survey did, so the order matters.
            let place = |member: &Member| self.condemned.get(&member.meta.uid);
            let mut first = Vec::from_iter(staying.iter().copied().filter(|m| place(m).is_some()));
            first.sort_by_key(|member| place(member));
            first.truncate(size - spec.replicas);
            let doomed = self.choose(&first, usize::MAX, |member| member.controller.is_some());
            let survey = (arriving == 0 && self.next_survey.is_none()).then_some(Step::Survey);
            return doomed.map(Step::Delete).or(survey);
        }
        self.reprieve();
        match self.roll {
            Roll::Uncalled => return (size < spec.replicas).then_some(Step::RollCall),
            Roll::Awaited(..) => return None,
            Roll::Complete => {}
        }
        let in_doubt = self.unseen.iter().filter(|(_, created)| created.is_none());
        let names: Vec<Text> = (in_doubt.map(|(name, _)| name.clone()))
            .chain(std::iter::repeat_with(&mut fresh_name))
            .take((spec.replicas - size).min(self.step_size()))
            .collect();
        self.unseen
            .extend(names.iter().map(|name| (name.clone(), None)));
        (!names.is_empty()).then_some(Step::Create(names))
    }

    /// `shown` says whether the watch has shown a Machine of a name, whatever its state or owner.
    pub fn saw(&mut self, shown: impl Fn(&Text) -> bool) {
        self.unseen.retain(|name, _| !shown(name));
    }

    /// The orphan was adopted, or has changed since this version.
    pub fn adopted(&mut self, uid: Text, version: u64) {
        self.succeeded();
        self.adopted.insert(uid, version);
    }

    pub fn adoption_failed(&mut self, uid: Text, now: Time) {
        self.refused.insert(uid, Some(now + ADOPTION_PAUSE));
    }

    /// The UIDs of the members that a roll call found.
    pub fn expect(&mut self, uids: Vec<Text>, now: Time) {
        self.roll = Roll::Awaited(uids.into_iter().collect(), now + SURVEY_PAUSE);
    }

    /// The create succeeded, or the name was taken already.
    pub fn created(&mut self, name: &Text, now: Time) {
        self.succeeded();
        if let Some(created) = self.unseen.get_mut(name) {
            *created = Some(now);
        }
    }

    pub fn deleted(&mut self, uid: Text) {
        self.succeeded();
        self.deleted.insert(uid);
    }

    fn succeeded(&mut self) {
        self.streak = (self.streak + 1).min(LARGEST_STEP);
    }

    /// The next try may be long in coming, and a Machine may be marked by then.
    pub fn failed(&mut self) {
        self.streak = 0;
        self.condemned.clear();
    }

    pub fn condemn(&mut self, uids: Vec<Text>, now: Time) {
        self.condemned = uids.into_iter().zip(0..).collect();
        self.next_survey = Some(now + SURVEY_PAUSE);
    }

    /// Drops the choice of who goes, as is due when the set's spec changes.
    pub fn reprieve(&mut self) {
        self.condemned.clear();
        self.next_survey = None;
    }

    /// When to ask again if nothing happens.
    pub fn deadline(&self) -> Option<Time> {
        let doubt = self
            .unseen
            .values()
            .flatten()
            .min()
            .map(|at| *at + PATIENCE);
        let roll_call = match self.roll {
            Roll::Awaited(_, until) => Some(until),
            Roll::Uncalled | Roll::Complete => None,
        };
        let adoption = self.refused.values().flatten().min().copied();
        [doubt, self.next_survey, roll_call, adoption]
            .into_iter()
            .flatten()
            .min()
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
                Some(Step::Survey) => {
                    let live = Vec::from_iter(self.stored.values().cloned());
                    self.scaler.condemn(spec.surplus(&live), now);
                }
                Some(Step::RollCall) => self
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
    fn the_surveys_order_holds_when_the_watch_shows_less_and_lapses_with_a_failure() {
        let [failed, marked] = ["failed", "marked"].map(member);
        let mut scaler = Scaler::default();
        let next = |scaler: &mut Scaler, second| {
            scaler.next(&set_of(1), &[&failed, &marked], at(second), Text::default)
        };
        scaler.condemn(vec!["marked".into(), "failed".into()], at(0));
        assert_eq!(
            next(&mut scaler, 0),
            Some(Step::Delete(vec![marked.clone()]))
        );
        scaler.failed();
        assert_eq!(next(&mut scaler, 60), Some(Step::Survey));
    }

    #[test]
    fn nothing_is_created_until_the_watch_shows_every_live_member() {
        let (mut scaler, late) = (Scaler::default(), member("late"));
        let next = |scaler: &mut Scaler, members: &[&Member], second| {
            scaler.next(&set_of(2), members, at(second), || "new".into())
        };
        assert_eq!(next(&mut scaler, &[], 0), Some(Step::RollCall));
        scaler.expect(vec!["late".into(), "leaves".into()], at(0));
        assert_eq!(next(&mut scaler, &[&late], 4), None);
        assert_eq!(scaler.deadline(), Some(at(5)));
        assert_eq!(next(&mut scaler, &[&late], 5), Some(Step::RollCall));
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
