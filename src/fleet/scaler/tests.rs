use std::collections::VecDeque;

use super::*;
use crate::fleet::member::samples::{at, member};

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
        match self.scaler.next(spec, &members, None, now, || {
            random.u64(..).to_string().into()
        }) {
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
                        self.scaler.deleted(uid, now)
                    } else {
                        self.scaler.failed()
                    }
                }
            }
            Some(Step::ListSurplus) => {
                let live = Vec::from_iter(self.stored.values().cloned());
                self.scaler.set_surplus(spec.surplus(&live, |_| true), now);
            }
            Some(Step::ListMembers) => self
                .scaler
                .expect(self.stored.keys().cloned().collect(), now),
            Some(step) => panic!("{step:?} with no orphan and no rollout"),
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
        scaler.next(
            &set_of(1),
            &[&failed, &marked],
            None,
            at(second),
            Text::default,
        )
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
        scaler.next(&set_of(2), members, None, at(second), || "new".into())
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
        scaler.next(&set_of(3), &[&bad, &good], None, at(second), || {
            "new".into()
        })
    };
    let adopt = |orphan: &Member| Some(Step::Patch(vec![orphan.clone()]));
    let mut scaler = Scaler::default();
    scaler.expect(Vec::new(), at(0));
    assert_eq!(next(&mut scaler, 0), adopt(&bad));
    scaler.patch_failed("bad".into(), at(0));
    assert_eq!(next(&mut scaler, 1), Some(Step::Create(vec!["new".into()])));
    scaler.created(&"new".into(), at(1));
    assert_eq!(next(&mut scaler, 2), adopt(&good));
    scaler.patched("good".into(), 0);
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
    let first = scaler.next(&spec, &[], None, at(0), || "a".into());
    scaler.created(&"a".into(), at(0));
    assert_eq!(scaler.next(&spec, &[], None, at(59), || "b".into()), None);
    assert_eq!(scaler.deadline(), Some(at(60)));
    assert_eq!(scaler.next(&spec, &[], None, at(60), || "b".into()), first);
}

#[test]
fn a_delete_that_the_watch_never_shows_stops_counting() {
    let (mut scaler, [undone, other]) = (Scaler::default(), ["undone", "other"].map(member));
    let next = |scaler: &mut Scaler, second| {
        scaler.next(
            &set_of(1),
            &[&undone, &other],
            None,
            at(second),
            Text::default,
        )
    };
    scaler.deleted("undone".into(), at(0));
    assert_eq!(next(&mut scaler, 59), None);
    assert_eq!(scaler.deadline(), Some(at(60)));
    assert_eq!(next(&mut scaler, 60), Some(Step::ListSurplus));
    assert_eq!(scaler.deadline(), None);
}
