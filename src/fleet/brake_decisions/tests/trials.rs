//! What lets the next Machine go while the brake holds.

use super::*;

#[test]
fn an_old_machine_that_fails_during_a_trial_does_not_spoil_it() {
    let mut world = World::of(&[("a", 10, 4)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Running);
    world.ask("a9", SILENT);
    assert_eq!(world.run(70), ["a1"]);
}

#[test]
fn a_replacement_that_names_no_zone_counts() {
    let mut world = World::of(&[("a", 8, 4)]);
    assert_eq!(world.run(1), ["a0"]);
    world.put_in("", "a10", Stage::Running);
    assert_eq!(world.run(70), ["a1"]);
}

#[test]
fn a_machine_that_is_repaired_or_preserved_needs_no_replacement() {
    let fates: [fn(&mut World); 2] = [
        |world| world.recover("a0"),
        |world| world.put("a0", Stage::Preserved),
    ];
    for fate in fates {
        let mut world = World::of(&[("a", 8, 4)]);
        assert_eq!(world.tick(), ["a0"]);
        fate(&mut world);
        assert_eq!(world.run(70), ["a1"]);
    }
}

#[test]
fn a_healthy_replacement_passes_the_turn_to_a_pool_that_was_lost_with_it() {
    let mut world = World::of(&[("a", 4, 1), ("b", 3, 1)]);
    world.say("a1", Suspicion::Pending, SILENT);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Running);
    assert_eq!(world.run(60), NONE);
    assert_eq!(world.run(10), ["b0"]);
}

#[test]
fn a_replacement_that_gets_no_vm_holds_up_only_a_pool_that_is_cut_off_and_for_one_window() {
    for (size, wait) in [(3, 0), (1, 1799)] {
        let mut world = World::of(&[("a", 4, 4), ("b", size, 1)]);
        assert_eq!(world.run(1), ["a0"]);
        world.put("a10", Stage::Refused);
        assert_eq!(world.run(wait), NONE);
        assert_eq!(world.run(1), ["b0"]);
    }
}

#[test]
fn a_retry_waits_for_a_machine_that_is_coming_and_not_for_one_that_the_brake_holds() {
    let mut world = World::of(&[("a", 8, 4)]);
    world.put("a7", Stage::Booting);
    assert_eq!(world.run(1), ["a0"]);
    world.put("a10", Stage::Running);
    world.ask("a10", IN_TURN);
    assert_eq!(world.run(1900), NONE);
    world.ask("a7", SILENT);
    assert_eq!(world.run(2), ["a10"]);
}
