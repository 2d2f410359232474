use super::*;
use crate::fleet::member::samples::{at, member};

/// A name says what a Machine is: `old` or `new`, and then any of the other words.
fn machine(name: &str) -> (Member, Standing) {
    let has = |word| name.contains(word);
    let member = Member {
        node: (!has("booting") && !has("failed")).then(|| name.into()),
        failed: has("failed"),
        errored: has("failed"),
        marked: has("marked"),
        surge: has("surge"),
        ..member(name)
    };
    let standing = Standing {
        outdated: has("old"),
        available: member.node.is_some() && !has("silent"),
        has_node: member.node.is_some(),
        since: at(0),
    };
    (member, standing)
}

struct Case {
    spec: SetSpec,
    rollout: Rollout,
    members: Vec<Member>,
}

fn case((replicas, surge, unavailable): (usize, u32, u32), names: &[impl AsRef<str>]) -> Case {
    let all = Vec::from_iter(names.iter().map(|it| machine(it.as_ref())));
    let members = all.iter().map(|it| it.0.clone());
    let (leaving, members) = members.partition(|it| it.meta.uid.contains("leaving"));
    let rollout = Rollout {
        strategy: Strategy {
            max_surge: Amount::Count(surge),
            max_unavailable: Amount::Count(unavailable),
            deadline: Duration::from_secs(600),
        },
        halt: None,
        is_autoscaled: false,
        standings: HashMap::from_iter(all.iter().map(|it| (it.0.meta.uid.clone(), it.1))),
        leaving,
        to_update: HashSet::default(),
        now: at(1),
    };
    let spec = SetSpec {
        replicas,
        ..SetSpec::default()
    };
    Case {
        spec,
        rollout,
        members,
    }
}

impl Case {
    fn plan(&self) -> Plan<'_> {
        (self.rollout).plan(
            &self.spec,
            &Vec::from_iter(&self.members),
            Unseen::default(),
        )
    }

    fn steps(&self) -> (usize, Vec<&str>) {
        let plan = self.plan();
        (
            plan.create,
            plan.delete.iter().map(|it| &*it.meta.uid).collect(),
        )
    }

    fn progress(&self) -> Progress {
        self.rollout
            .progress(&self.spec, &Vec::from_iter(&self.members))
    }
}

#[track_caller]
fn assert_plan(bounds: (usize, u32, u32), names: &[&str], create: usize, delete: &[&str]) {
    assert_eq!(case(bounds, names).steps(), (create, delete.to_vec()));
}

#[test]
fn an_old_machine_goes_once_a_new_one_is_ready_and_counts_until_it_has_gone() {
    assert_plan((2, 1, 0), &["old1", "old2"], 1, &[]);
    assert_plan((2, 1, 0), &["old1", "old2", "new-booting"], 0, &[]);
    assert_plan((2, 1, 0), &["old1", "old2", "new"], 0, &["old1"]);
    assert_plan((2, 1, 0), &["old1-leaving", "old2", "new"], 0, &[]);
    assert_plan((2, 0, 1), &["old1", "old2"], 0, &["old1"]);
    assert_plan((2, 0, 1), &["old1-leaving", "old2"], 0, &[]);
}

#[test]
fn an_unhealthy_old_machine_goes_first_and_only_one_that_cannot_be_working_goes_unreplaced() {
    assert_plan((2, 1, 0), &["old1", "old2-silent", "new-booting"], 0, &[]);
    assert_plan(
        (2, 1, 0),
        &["old1", "old2-silent", "new"],
        0,
        &["old2-silent"],
    );
    assert_plan(
        (2, 1, 0),
        &["old1", "old2-failed", "new-booting"],
        0,
        &["old2-failed"],
    );
    // An undo, while one of those that stay is unwell.
    assert_plan(
        (2, 1, 0),
        &["new1", "new2-silent", "old-surge-booting"],
        0,
        &["old-surge-booting"],
    );
    assert_plan((2, 1, 0), &["old1", "old2-booting", "new-booting"], 0, &[]);
}

#[test]
fn a_marked_machine_goes_first_and_what_others_delete_is_replaced_at_once() {
    assert_plan(
        (2, 1, 0),
        &["old1", "old2", "new-marked"],
        0,
        &["new-marked"],
    );
    assert_plan((2, 1, 0), &["old1", "old2-marked", "new-booting"], 0, &[]);
    assert_plan(
        (1, 1, 0),
        &["old1", "old2-marked", "new-booting"],
        0,
        &["old2-marked"],
    );
    assert_plan((2, 1, 0), &["old1-leaving", "old2-leaving", "new"], 1, &[]);
    assert_plan(
        (0, 1, 0),
        &["old", "new-booting"],
        0,
        &["old", "new-booting"],
    );
}

#[test]
fn a_halted_rollout_keeps_its_surge_and_follows_the_replicas() {
    let steps = |replicas, names: &[&str], expected: (usize, &[&str])| {
        let mut paused = case((replicas, 1, 1), names);
        paused.rollout.halt = Some(Halt::Paused);
        assert_eq!(paused.steps(), (expected.0, expected.1.to_vec()));
    };
    steps(2, &["old1", "old2"], (0, &[]));
    steps(2, &["old1", "old2", "new"], (0, &[]));
    steps(3, &["old1", "old2"], (1, &[]));
    steps(1, &["old1", "old2"], (0, &["old1"]));
    steps(1, &["old", "new-marked"], (0, &["new-marked"]));
}

#[test]
fn an_autoscaler_that_gives_up_on_the_surge_pauses_the_rollout() {
    for (name, must_pause) in [
        ("new-failed-marked", true),
        ("new-booting-marked", true),
        ("new-marked", false),
        ("new-failed", false),
    ] {
        let mut scaled = case((1, 1, 0), &["old1", "old2", name]);
        assert!(!scaled.plan().must_pause);
        scaled.rollout.is_autoscaled = true;
        assert_eq!(scaled.plan().must_pause, must_pause, "{name}");
    }
}

#[test]
fn an_autoscaled_set_risks_one_machine_of_its_surge_at_a_time() {
    let steps = |second, new: &[&str], expected: (usize, &[&str])| {
        let mut scaled = case((4, 3, 0), &[&["old1", "old2", "old3"], new].concat());
        (scaled.rollout.is_autoscaled, scaled.rollout.now) = (true, at(second));
        scaled.rollout.strategy.deadline = Duration::from_hours(1);
        assert_eq!(scaled.steps(), (expected.0, expected.1.to_vec()), "{new:?}");
    };
    steps(1, &["old4"], (1, &[]));
    steps(1, &["old4", "new-booting"], (0, &[]));
    steps(1, &["new"], (3, &[]));
    steps(1, &["new", "new1-failed"], (0, &[]));
    steps(
        1,
        &["new", "new1-failed", "new2-failed"],
        (0, &["new1-failed"]),
    );
    let booting = ["new", "new1-booting", "new2-booting", "new3-booting"];
    steps(599, &booting, (0, &[]));
    steps(600, &booting, (0, &["new1-booting", "new2-booting"]));
}

#[test]
fn it_has_stalled_only_when_nothing_else_can_happen() {
    for (names, second, state, words) in [
        (
            &["old1", "old2", "new-booting"][..],
            599,
            State::RollingOut,
            "0 of 2",
        ),
        (
            &["old1", "old2", "new-booting"],
            600,
            State::Stalled,
            "no Node has joined in 10m",
        ),
        (
            &["old1", "old2", "new-failed"],
            1,
            State::Stalled,
            "Machine new-failed did not",
        ),
        (
            &["old1", "new-failed"],
            1,
            State::RollingOut,
            "1 still to replace",
        ),
        (&["new1", "new2-silent"], 9999, State::Complete, ""),
    ] {
        let mut waiting = case((2, 1, 0), names);
        waiting.rollout.now = at(second);
        let progress = waiting.progress();
        assert!(
            progress.state == state && progress.message.contains(words),
            "{progress:?}"
        );
    }
}

#[test]
fn a_surge_rounds_up_and_the_unavailable_down() {
    let bounds = |max_surge, max_unavailable| {
        let deadline = Duration::ZERO;
        Strategy {
            max_surge,
            max_unavailable,
            deadline,
        }
        .bounds(15)
    };
    assert_eq!(bounds(Amount::Percent(10), Amount::Percent(10)), (2, 1));
    assert_eq!(bounds(Amount::Count(0), Amount::Percent(5)), (0, 1));
}

#[test]
fn whatever_comes_up_or_goes_first_the_bounds_hold_and_it_ends() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (replicas, surge) = (random.usize(1..12), random.u32(..4));
        let unavailable = random.u32(u32::from(surge == 0)..4);
        let health = ["", "", "", "-silent", "-failed"];
        let old = |number| format!("old{number}{}", random.choice(health).unwrap());
        let mut names = Vec::from_iter((0..replicas).map(old));
        let works = |it: &&String| machine(it).1.available && !it.contains("leaving");
        let (mut made, fewest) = (0, replicas.saturating_sub(unavailable as usize));
        for _ in 0..400 {
            let now = case((replicas, surge, unavailable), &names);
            let ((create, delete), working) = (now.steps(), names.iter().filter(works).count());
            for name in names.iter_mut().filter(|it| delete.contains(&it.as_str())) {
                name.push_str("-leaving");
            }
            names.extend((made..made + create).map(|it| format!("new{it}-booting")));
            made += create;
            assert!(names.len() <= replicas + surge as usize, "seed {seed}");
            assert!(
                names.iter().filter(works).count() >= fewest.min(working),
                "seed {seed}"
            );
            let next = random.usize(..names.len().max(1));
            match names.get(next) {
                Some(name) if name.contains("leaving") => _ = names.remove(next),
                Some(name) => names[next] = name.replace("-booting", ""),
                None => {}
            }
        }
        assert!(
            names.iter().all(|it| it.starts_with("new")),
            "seed {seed}: {names:?}"
        );
        assert_eq!((made, names.len()), (replicas, replicas), "seed {seed}");
    }
}
