//! Releases, turns, and Machines that stop asking.

use super::*;

#[test]
fn a_released_machine_passes_the_brake_and_still_waits_for_its_turn() {
    let mut world = World::of(&[("a", 10, 6)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Booting);
    world.ask("a1", RELEASED);
    world.ask(
        "a2",
        Terms {
            in_turn: true,
            ..RELEASED
        },
    );
    assert_eq!(world.run(60), ["a1"]);
}

#[test]
fn waiting_for_a_turn_earns_no_grant_and_does_not_hide_a_partition() {
    let mut world = World::of(&[("a", 9, 0)]);
    world.put("a9", Stage::Booting);
    for (name, held) in [("a0", 0), ("a1", 0), ("a2", 3)] {
        world.ask(name, IN_TURN);
        assert_eq!((world.run(1), world.consents.held()), (vec![], held));
        assert_eq!(world.ledger(), "{}");
    }
}

#[test]
fn an_answer_is_withdrawn_when_its_machine_is_no_longer_due() {
    let (mut consents, uid) = (BrakeDecisions::default(), Text::from("a0"));
    for (suspicion, withdraws) in [
        (Suspicion::Pending, false),
        (Suspicion::Due, false),
        (Suspicion::Due, false),
        (Suspicion::Pending, true),
        (Suspicion::None, false),
    ] {
        let key = (&uid, Cause::Unhealthy);
        assert_eq!(consents.suspect(key, suspicion, SILENT, at(0)), withdraws);
    }
}

#[test]
fn only_a_running_machine_that_was_long_away_is_a_sign_of_a_partition_that_heals() {
    for (away, terms, stage, is_sign) in [
        (300, SILENT, Stage::Running, true),
        (10, SILENT, Stage::Running, false),
        (300, EXEMPT, Stage::Running, false),
        (300, SILENT, Stage::Deleting, false),
    ] {
        let mut world = World::of(&[("a", 10, 5)]);
        world.say("a9", Suspicion::Pending, terms);
        world.second += away;
        world.put("a9", stage);
        world.recover("a9");
        assert_eq!(
            world.run(1).is_empty(),
            is_sign,
            "{away}, {terms:?}, {stage:?}"
        );
    }
}
