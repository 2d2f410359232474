mod ledger;
mod terms;
mod trials;

use std::time::Duration;

use super::*;
use crate::fleet::member::samples::at;

/// One namespace, in which a Machine's pool is its name up to the first digit.
#[derive(Default)]
struct World {
    consents: BrakeDecisions,
    machines: BTreeMap<Text, (PoolStatus, Time)>,
    asking: BTreeMap<Text, Terms>,
    second: u64,
    blind: bool,
}

const SILENT: Terms = Terms {
    calm: Duration::from_mins(5),
    in_turn: false,
    released: false,
    exempt: false,
    unseen: false,
};
const EXEMPT: Terms = Terms {
    exempt: true,
    ..SILENT
};
const IN_TURN: Terms = Terms {
    in_turn: true,
    ..SILENT
};
const RELEASED: Terms = Terms {
    released: true,
    ..SILENT
};
const NONE: [&str; 0] = [];

impl World {
    /// Pools by name, size and the number of their Machines that are due.
    fn of(pools: &[(&str, usize, usize)]) -> Self {
        let mut world = Self::default();
        world.consents.restore(&"ns".into(), "{}").unwrap();
        for (pool, size, lost) in pools {
            (0..*size).for_each(|n| world.put(&format!("{pool}{n}"), Stage::Running));
            (0..*lost).for_each(|n| world.ask(&format!("{pool}{n}"), SILENT));
        }
        world
    }

    fn put(&mut self, name: &str, stage: Stage) {
        self.put_in("zone", name, stage);
    }

    fn put_in(&mut self, zone: &str, name: &str, stage: Stage) {
        let status = PoolStatus {
            namespace: "ns".into(),
            fleet: "fleet".into(),
            pool: name.trim_end_matches(char::is_numeric).into(),
            zone: zone.into(),
            stage,
        };
        let created = self.machines.get(name).map_or(at(self.second), |it| it.1);
        self.machines.insert(name.into(), (status.clone(), created));
        self.consents.register(&name.into(), status, created, None);
    }

    fn say(&mut self, name: &str, suspicion: Suspicion, terms: Terms) {
        let key = (&name.into(), Cause::Unhealthy);
        self.consents
            .suspect(key, suspicion, terms, at(self.second));
    }

    fn ask(&mut self, name: &str, terms: Terms) {
        self.asking.insert(name.into(), terms);
        self.say(name, Suspicion::Due, terms);
    }

    fn recover(&mut self, name: &str) {
        self.asking.remove(name);
        self.say(name, Suspicion::None, SILENT);
    }

    fn remove(&mut self, name: &str) {
        self.machines.remove(name);
        self.asking.remove(name);
        self.consents.forget(&name.into());
    }

    /// Lets time pass, deletes each Machine that gets consent, and returns those.
    fn run(&mut self, seconds: u64) -> Vec<Text> {
        let mut deleted = Vec::new();
        for _ in 0..seconds {
            for uid in self.tick() {
                self.remove(&uid);
                deleted.push(uid);
            }
        }
        deleted
    }

    fn tick(&mut self) -> Vec<Text> {
        self.second += 1;
        self.consents.judge(
            at(self.second),
            &crate::api::Policy::default().for_brake(),
            self.blind,
        );
        let news = self.consents.news(|_| true).into_iter();
        Vec::from_iter(news.filter(|it| it.2 == Some(Ok(()))).map(|it| it.0))
    }

    fn ledger(&self) -> String {
        self.consents.ledger(&"ns".into())
    }

    /// Suspects are declared before Machines, the harder order.
    fn restart(&mut self) {
        let ledger = std::mem::take(&mut self.consents).ledger(&"ns".into());
        for (name, terms) in self.asking.clone() {
            self.ask(&name, terms);
        }
        for (uid, (status, created)) in self.machines.clone() {
            self.consents.register(&uid, status, created, None);
        }
        assert_eq!(self.tick(), NONE, "the ledger is not read yet");
        self.consents.restore(&"ns".into(), &ledger).unwrap();
    }
}

#[test]
fn a_real_loss_heals_one_machine_at_a_time_also_across_restarts() {
    let mut world = World::of(&[("a", 8, 3)]);
    for n in 0..3 {
        assert_eq!(world.run(120), [format!("a{n}")]);
        let replacement = format!("a1{n}");
        for stage in [Stage::Creating, Stage::Booting] {
            world.restart();
            assert_eq!(world.run(120), NONE);
            world.put(&replacement, stage);
        }
        assert_eq!((world.run(120), world.consents.held()), (vec![], 2 - n));
        world.put(&replacement, Stage::Running);
    }
    world.run(120);
    // A replacement is a Machine like any other, once the trouble is over.
    world.ask("a10", SILENT);
    assert_eq!(world.run(1), ["a10"]);
    world.run(3600);
    assert_eq!(world.ledger(), "{}");
}

#[test]
fn an_hours_partition_costs_one_machine_whatever_its_replacement_does() {
    type Fate = fn(&mut World, &str);
    let fates: [Fate; 3] = [
        |world, name| world.put(name, Stage::Booting),
        |world, name| {
            world.put(name, Stage::Booting);
            world.ask(name, SILENT);
        },
        |world, name| {
            world.put(name, Stage::Running);
            assert_eq!(world.run(50), NONE);
            world.ask(name, SILENT);
        },
    ];
    for fate in fates {
        let mut world = World::of(&[("a", 100, 100), ("b", 100, 0), ("c", 100, 0)]);
        assert_eq!(world.run(1), ["a0"]);
        fate(&mut world, "a100");
        assert_eq!(world.run(300), NONE);
        (0..200).for_each(|n| world.ask(&format!("{}{}", ["b", "c"][n % 2], n / 2), SILENT));
        world.restart();
        let mut successor = 100;
        for _ in 0..60 {
            world.second += 59;
            for retried in world.run(1) {
                assert_eq!(retried, format!("a{successor}"));
                successor += 1;
                fate(&mut world, &format!("a{successor}"));
            }
        }
        assert!(successor <= 102);
    }
}

#[test]
fn a_replacement_that_goes_silent_late_stops_the_rest() {
    let mut world = World::of(&[("a", 10, 10)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Running);
    assert_eq!(world.run(70), ["a1"]);
    world.put("a11", Stage::Running);
    world.ask("a10", SILENT);
    assert_eq!(world.run(1700), NONE);
    assert_eq!(world.run(120), ["a10"], "it may have died by itself");
}

#[test]
fn a_machine_in_another_zone_or_pool_proves_nothing_and_strands_nothing() {
    let mut world = World::of(&[("a", 8, 4)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put_in("elsewhere", "a10", Stage::Running);
    world.put("b0", Stage::Running);
    assert_eq!(world.run(1790), NONE);
    assert_eq!(world.run(60), ["a1"]);
}

#[test]
fn nothing_goes_through_while_drover_is_blind_or_nodes_are_returning() {
    let mut world = World::of(&[("a", 10, 6)]);
    let unseen = Terms {
        unseen: true,
        ..SILENT
    };
    (0..6).for_each(|n| world.ask(&format!("a{n}"), unseen));
    assert_eq!(world.run(600), NONE);
    world.blind = true;
    (0..6).for_each(|n| world.ask(&format!("a{n}"), SILENT));
    world.ask("a9", EXEMPT);
    assert_eq!(world.run(600), NONE);
    world.blind = false;
    world.recover("a5");
    assert_eq!(world.run(299), ["a9"]);
    assert_eq!(world.run(1), ["a0"]);
}

#[test]
fn pools_that_fail_together_go_one_at_a_time() {
    let mut world = World::of(&[("a", 3, 1), ("b", 3, 1), ("c", 3, 1)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Booting);
    assert_eq!(world.run(600), NONE);
    world.put("a10", Stage::Running);
    assert_eq!(world.run(600), ["b0"]);
}

#[test]
fn one_pools_trouble_does_not_hold_up_anothers_repair() {
    // Its Nodes died first, and their replacements do not join.
    let mut world = World::of(&[("a", 4, 4), ("b", 3, 0)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Booting);
    world.ask("b0", SILENT);
    assert_eq!(world.run(1), ["b0"]);

    // They died together, and its template is broken.
    let mut world = World::of(&[("a", 4, 4), ("b", 3, 1)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Refused);
    assert_eq!(world.run(3600), ["b0"]);

    // Its Machines never join.
    let mut world = World::of(&[("a", 4, 4), ("b", 3, 1)]);
    (0..4).for_each(|n| world.put(&format!("a{n}"), Stage::Booting));
    assert_eq!(world.run(1), ["a0", "b0"]);

    // The other pool is one Machine, and so has no healthy one once that dies.
    for stage in [Stage::Booting, Stage::Running] {
        let mut world = World::of(&[("a", 4, 4), ("b", 1, 0), ("c", 2, 0)]);
        (0..4).for_each(|n| world.put(&format!("a{n}"), stage));
        assert_eq!(world.run(1), ["a0"]);
        world.put("a10", Stage::Booting);
        world.ask("b0", SILENT);
        assert_eq!(world.run(1), ["b0"]);
    }

    // The first to ask is of no pool.
    let mut world = World::of(&[("", 3, 1), ("a", 4, 0)]);
    (0..2).for_each(|n| world.say(&format!("a{n}"), Suspicion::Pending, SILENT));
    assert_eq!(world.run(1), ["0"]);
    world.ask("a0", SILENT);
    assert_eq!(world.run(1), ["a0"]);
}

#[test]
fn a_machine_that_is_given_up_and_stays_holds_its_pool_for_one_window() {
    let mut world = World::of(&[("a", 8, 4)]);
    assert_eq!(world.tick(), ["a0"]);
    assert_eq!(world.run(1790), NONE);
    assert_eq!(world.run(60), ["a1"]);
}

#[test]
fn exempt_machines_cost_nothing_and_their_successors_back_off_across_restarts() {
    let mut world = World::of(&[("a", 2, 0), ("bad", 5, 0)]);
    (0..5).for_each(|n| world.ask(&format!("bad{n}"), EXEMPT));
    assert_eq!(world.run(1).len(), 5);
    for (n, wait) in (10..).zip([10, 20, 40, 80, 160, 300, 300]) {
        let name = format!("bad{n}");
        world.put(&name, Stage::Refused);
        world.ask(&name, EXEMPT);
        world.restart();
        assert_eq!((world.run(wait - 2), world.consents.held()), (vec![], 0));
        assert_eq!(world.run(1), [name]);
    }
    world.ask("a0", SILENT);
    world.ask("a1", SILENT);
    assert_eq!(world.run(1), ["a0", "a1"]);
}

#[test]
fn the_budget_stays_spent_across_a_restart() {
    let mut world = World::of(&[("a", 6, 2)]);
    assert_eq!(world.run(1), ["a0", "a1"]);
    world.ask("a2", SILENT);
    world.ask("a3", SILENT);
    world.restart();
    assert_eq!(world.run(60), ["a2"]);
}

#[test]
fn a_consent_is_told_only_once_it_is_stored() {
    let mut world = World::of(&[("a", 6, 1)]);
    world
        .consents
        .judge(at(1), &crate::api::Policy::default().for_brake(), false);
    assert_eq!(world.consents.news(|_| false), []);
    assert!(world.ledger().contains("a0"));
    assert_eq!(world.consents.news(|_| true).len(), 1);
    assert!(world.consents.restore(&"other".into(), "[").is_err());
}

#[test]
fn the_next_turn_comes_when_the_last_machine_has_gone_and_its_successor_has_settled() {
    let mut world = World::of(&[("a", 20, 0), ("b", 1, 0)]);
    for name in ["a0", "a1", "b0"] {
        world.ask(name, IN_TURN);
    }
    assert_eq!(world.tick(), ["a0", "b0"]);
    assert_eq!(world.tick(), NONE, "no watch shows it yet");
    world.put("a20", Stage::Booting);
    world.remove("a0");
    assert_eq!(world.tick(), NONE);
    world.put("a20", Stage::Running);
    assert_eq!(world.tick(), ["a1"]);
}

#[test]
fn a_stored_ledger_is_written_back_as_it_was() {
    let before =
        r#""at":"1970-01-01T00:00:09Z","before":{"newest":"1970-01-01T00:00:01Z","uids":["a1"]}"#;
    let ledger = format!(
        r#"{{"fleet":{{"grants":{{"a0":"1970-01-01T00:00:09Z"}},"trials":{{"a":{{"machine":"a0","cause":"Unhealthy","zone":"z",{before},"earlier":[],"alongside":["a"],"unjoined":false}}}},"streaks":{{"b":{{"rounds":2,{before}}}}}}}}}"#
    );
    let mut consents = BrakeDecisions::default();
    consents.restore(&"ns".into(), &ledger).unwrap();
    assert_eq!(consents.ledger(&"ns".into()), ledger);
}

/// What two processes do when one finds that the other has written the ledger first.
fn overtake(first: &mut World, second: &mut World) -> Vec<Text> {
    let (settings, ns) = (crate::api::Policy::default().for_brake(), "ns".into());
    second.consents.judge(at(second.second), &settings, false);
    let went = first.run(1);
    went.iter().for_each(|name| second.remove(name));
    second
        .consents
        .adopt(&ns, &first.consents.ledger(&ns))
        .unwrap();
    went
}

#[test]
fn two_processes_share_one_allowance_and_one_turn() {
    for (lost, allowed) in [(2, 2), (5, 1)] {
        let (mut one, mut other) = (World::of(&[("a", 10, lost)]), World::of(&[("a", 10, 0)]));
        (5..5 + lost).for_each(|n| other.ask(&format!("a{n}"), SILENT));
        assert_eq!(overtake(&mut one, &mut other).len(), allowed);
        // Past the allowance, only a trial may begin, and only if there is none.
        assert_eq!(other.run(600).len(), allowed - 1, "{lost}");
    }
}

#[test]
fn a_process_without_health_checks_never_ends_their_trial() {
    let (mut checks, mut machines) = (World::of(&[("a", 10, 5)]), World::of(&[("a", 10, 0)]));
    assert_eq!(overtake(&mut checks, &mut machines), ["a0"]);
    let mut settings = crate::api::Policy::default().for_brake();
    for has_checks in [false, true] {
        settings.jobs.health_check = has_checks;
        machines.consents.judge(at(7200), &settings, false);
        assert_eq!(machines.ledger() == "{}", has_checks);
    }
}
