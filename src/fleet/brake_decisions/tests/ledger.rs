//! What is stored, and what a restart or another process's write changes.

use super::*;

#[test]
fn a_ledger_is_read_once_a_machine_of_its_namespace_is_due() {
    let mut world = World::default();
    world.put("a0", Stage::Running);
    world.say("a0", Suspicion::Pending, SILENT);
    assert!(world.consents.namespaces().is_empty());
    world.ask("a0", SILENT);
    assert_eq!(Vec::from_iter(world.consents.namespaces()), ["ns"]);
}

#[test]
fn a_machine_that_was_held_before_a_restart_waits_for_calm() {
    let mut world = World::of(&[("a", 10, 1)]);
    world.consents.resume_hold(&"a0".into(), at(0));
    assert_eq!(world.run(299), NONE);
    assert_eq!(world.run(1), ["a0"]);
}

#[test]
fn a_consent_that_was_told_stays_counted_whatever_another_process_wrote() {
    let mut world = World::of(&[("a", 10, 2)]);
    assert_eq!(world.tick(), ["a0", "a1"]);
    let before = world.ledger();
    world.consents.adopt(&"ns".into(), "{}").unwrap();
    assert_eq!(world.ledger(), before);
}

#[test]
fn only_a_consent_that_rested_on_the_old_ledger_is_decided_again() {
    for (terms, stands) in [(SILENT, false), (EXEMPT, true), (RELEASED, true)] {
        let mut world = World::of(&[("a", 10, 0)]);
        world.ask("a0", terms);
        let settings = crate::api::Policy::default().for_brake();
        world.consents.judge(at(1), &settings, false);
        world.consents.adopt(&"ns".into(), "{}").unwrap();
        assert_eq!(world.consents.news(|_| true).len(), usize::from(stands));
    }
}

#[test]
fn ten_quiet_minutes_end_a_pools_back_off() {
    let mut world = World::of(&[("a", 2, 0)]);
    world.ask("a0", EXEMPT);
    assert_eq!(world.run(600), ["a0"]);
    assert_ne!(world.ledger(), "{}");
    world.run(1);
    assert_eq!(world.ledger(), "{}");
}
