//! Towards no VM: what must come before each change, and before the finalizer goes.

use super::*;

/// Deleted, and it has just seen its VM so.
fn deleted(power: Power) -> Machine {
    let mut machine = Machine {
        deleting: true,
        ..Machine::recorded("i-1")
    };
    machine.sees(&[Instance {
        power,
        ..ours("i-1")
    }]);
    machine
}

#[test]
fn a_delete_needs_both_the_apis_consent_and_a_live_read() {
    for (agrees, confirmed) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut machine = Machine {
            confirmed,
            ..deleted(Power::Running)
        };
        machine.step(|it| _ = it.remove(false, |_| agrees));
        assert_eq!(
            machine.asked(),
            delete("i-1").filter(|_| agrees && confirmed)
        );
        assert_eq!(machine.orders.confirm, agrees && !confirmed);
    }
}

#[test]
fn a_vm_whose_nodes_may_not_all_be_known_goes_only_after_a_live_listing() {
    for (is_covered, listing, goes) in [
        (true, Absence::Loading, true),
        (false, Absence::Loading, false),
        (false, Absence::Doubtful("refused".into()), false),
        (false, Absence::Confirmed, true),
    ] {
        let (mut machine, mut drains) = (deleted(Power::Running), Drains::default());
        machine.step(|it| it.remove_drained(false, &mut drains, |_| is_covered, |_| listing));
        assert_eq!(machine.asked(), delete("i-1").filter(|_| goes));
    }
}

#[test]
fn a_vm_that_the_cloud_kept_running_for_long_is_drained_again() {
    for (power, goes) in [(Power::Running, false), (Power::Stopped, true)] {
        let (mut machine, mut drains) = (deleted(power), Drains::default());
        drains.finish(&"node".into());
        drains.note_obstacle(START);
        machine.now = START + HOUR;
        machine.step(|it| it.remove_drained(false, &mut drains, |_| true, |_| Absence::Confirmed));
        assert_eq!(machine.asked(), delete("i-1").filter(|_| goes));
        assert_eq!(drains.is_done(&"node".into()), goes);
    }
}

#[test]
fn after_a_hold_nothing_is_deleted_on_the_old_sighting() {
    let mut machine = deleted(Power::Running);
    machine.step(|it| it.hold());
    machine.sees(&[ours("i-1")]);
    assert_eq!(machine.next(), delete("i-1"));
}

#[test]
fn a_delete_that_failed_is_sent_again_after_a_wait_and_a_new_look() {
    let mut machine = deleted(Power::Running);
    assert_eq!(machine.next(), delete("i-1"));
    machine.hear(error(ErrorClass::Busy));
    machine.sees(&[ours("i-1")]);
    assert!(machine.now > START);
    assert_eq!(machine.next(), delete("i-1"));
}

#[test]
fn a_change_that_was_withdrawn_is_not_taken_as_made() {
    let mut machine = Machine {
        stops_first: true,
        ..deleted(Power::Running)
    };
    for (outcome, verb) in [(Outcome::Revoked, None), (Outcome::Done, Some(Verb::Stop))] {
        assert_eq!(
            machine.next(),
            Some(Request::Update("i-1".into(), Change::Stop))
        );
        assert_eq!(machine.hear(Ok(outcome)), verb);
    }
}

#[test]
fn a_vm_that_will_not_stop_is_deleted_when_its_time_is_up() {
    let mut machine = Machine {
        stops_first: true,
        ..deleted(Power::Stopping)
    };
    let stopping = [Instance {
        power: Power::Stopping,
        ..ours("i-1")
    }];
    assert_eq!(machine.watch(&stopping, HOUR), delete("i-1"));
    let Timeouts {
        stop,
        refresh_period,
        ..
    } = machine.timeouts;
    assert!((stop..stop + refresh_period).contains(&(machine.now - START)));
}

#[test]
fn the_finalizer_stays_until_a_search_for_namesakes_that_began_after_the_deletion() {
    let mut machine = Machine {
        deleting: true,
        now: START + HOUR,
        ..Machine::running()
    };
    machine.sees(&[]);
    assert_eq!(machine.watch(&[], HOUR), None);
    assert_eq!(
        machine.looks.last(),
        Some(&LookupKind::Survey(START + HOUR))
    );
    assert!(machine.is_gone());
}

#[test]
fn a_machine_whose_cloud_cannot_be_asked_goes_only_if_it_can_have_no_vm() {
    let nowhere = || Blocked::Invalid("no such region".into());
    let adopted = Machine {
        intent: None,
        ..Machine::recorded("i-1")
    };
    for (machine, blocked, gone_at, case) in [
        (
            Machine::attempted(0),
            no_secret(),
            Some(START),
            "drover sent no create",
        ),
        (Machine::attempted(1), nowhere(), None, "drover sent one"),
        (adopted, nowhere(), None, "it had a VM"),
        (
            Machine::inherited(START),
            no_secret(),
            None,
            "another may have sent one",
        ),
        (
            Machine::inherited(START + HOUR),
            nowhere(),
            Some(START + HOUR),
            "none can have",
        ),
    ] {
        let mut machine = Machine {
            scope: Err(blocked),
            deleting: true,
            ..machine
        };
        assert_eq!(machine.next(), None);
        assert_eq!(machine.is_gone().then_some(machine.now), gone_at, "{case}");
    }
}

#[test]
fn another_controllers_machine_goes_unsearched_only_if_its_place_stays_invalid() {
    for (class, gone) in [
        (ErrorClass::InvalidConfig, [false, false, true]),
        (ErrorClass::Auth, [false; 3]),
    ] {
        let mut machine = Machine {
            deleting: true,
            ..Machine::inherited(START)
        };
        for is_gone in gone {
            assert!(matches!(machine.next(), Some(Request::Exists(_))));
            machine.hear(error(class));
            machine.advance();
            assert_eq!(machine.is_gone(), is_gone, "{class:?}");
        }
    }
}
