//! Towards one VM, and never two.

use super::*;

#[test]
fn no_create_is_sent_before_a_look_the_intent_and_the_finalizer() {
    let mut machine = Machine::default();
    assert!(!machine.run().checked);
    machine.show(&[]);
    machine.intent = machine.run().intent;
    assert_eq!((machine.asked(), &machine.intent), (None, &Some(intent(1))));
    assert!(machine.run().checked);
    assert_eq!(machine.asked(), None);
    machine.has_finalizer = true;
    let Some(Request::Create(launch)) = machine.next() else {
        panic!("all is stored");
    };
    assert_eq!(launch.token, intent(1).token());
    assert_eq!(machine.step(|it| it.intent()), intent(1));
}

#[test]
fn a_first_look_that_fails_counts_as_a_check_and_as_no_refusal() {
    let mut machine = Machine::default();
    machine.run();
    machine.hear(error(ErrorClass::Auth));
    let progress = machine.run();
    assert_eq!((progress.checked, progress.refusals), (true, None));
}

#[test]
fn an_intent_on_a_copied_manifest_is_not_the_copys() {
    let annotations = Tags::from([(Intent::ANNOTATION.into(), intent(1).annotation().into())]);
    assert_eq!(Intent::stored(&annotations, "uid"), Some(intent(1).into()));
    assert_eq!(Intent::stored(&annotations, "copy"), None);
}

#[test]
fn only_a_machine_that_no_controller_has_held_may_rely_on_a_sweep() {
    for (history, way) in [
        (History::Fresh, LookupKind::Survey(Time::EPOCH)),
        (History::Settled, LookupKind::ByName),
    ] {
        let mut machine = Machine {
            history,
            ..Machine::default()
        };
        machine.sees(&[]);
        assert_eq!(machine.looks, [way]);
    }
}

#[test]
fn after_a_restart_a_create_is_in_doubt_unless_the_object_shows_how_it_ended() {
    for (history, attempt, had_vm, may_exist) in [
        (History::Fresh, 0, false, false),
        (History::Fresh, 1, false, true),
        (History::Fresh, 1, true, false),
        (History::Settled, 1, false, false),
        (History::Inherited(START + HOUR), 0, false, true),
    ] {
        let mut machine = Machine {
            history,
            had_vm,
            ..Machine::attempted(attempt)
        };
        let found = machine.step(|it| it.find().may_exist());
        assert_eq!(found, may_exist, "{history:?}, {attempt}, {had_vm}");
    }
    assert!(Machine::running().vm(Vm::may_exist));
}

#[test]
fn a_machine_that_another_controller_takes_up_meanwhile_waits_for_its_create() {
    let mut machine = Machine::default();
    machine.sees(&[]);
    let until = START + machine.timeouts.lag_window;
    (machine.has_finalizer, machine.history) = (true, History::Inherited(until));
    assert!(is_create(machine.watch(&[], HOUR)));
    assert_eq!(machine.now, until);
}

#[test]
fn a_vm_that_was_promised_and_never_shows_is_searched_for_by_name_before_the_next_attempt() {
    let mut machine = Machine::creating();
    machine.hear(Ok(Outcome::Created("i-1".into())));
    assert!(is_create(machine.watch(&[], HOUR)));
    assert_eq!(machine.now, START + machine.timeouts.lag_window);
    assert!(
        machine
            .looks
            .ends_with(&[LookupKind::ById, LookupKind::ByName])
    );
    assert_eq!(machine.intent, Some(intent(2)));
}

#[test]
fn a_starting_vm_that_slips_out_of_reads_is_not_made_again_within_the_lag_window() {
    let mut own = Machine::creating();
    own.hear(Ok(Outcome::Created("i-1".into())));
    for mut machine in [own, Machine::inherited(START)] {
        machine.sees(&[starting()]);
        assert!(is_create(machine.watch(&[], HOUR)));
        assert!(machine.now >= START + machine.timeouts.lag_window);
    }
}

#[test]
fn of_several_vms_the_one_that_runs_is_recorded() {
    let stopped = Instance {
        power: Power::Stopped,
        started: START + SECOND,
        ..ours("i-2")
    };
    let mut machine = Machine::attempted(1);
    machine.sees(&[ours("i-1"), stopped, broken("i-3")]);
    assert_eq!(
        machine.run().presence,
        Presence::Present(ours("i-1").into())
    );
}

#[test]
fn a_vm_that_never_ran_is_the_machines_until_it_has_been_deleted() {
    let mut machine = Machine::creating();
    machine.hear(Ok(Outcome::Created("i-1".into())));
    for (answer, kept) in [
        (error(ErrorClass::Busy), true),
        (Ok(Outcome::Deleted), false),
    ] {
        assert_eq!(machine.watch(&[broken("i-1")], HOUR), delete("i-1"));
        machine.hear(answer);
        machine.run();
        assert_eq!(machine.step(|it| it.instance().is_some()), kept);
    }
}

#[test]
fn a_broken_vm_that_refused_its_delete_and_slips_out_of_reads_keeps_its_token() {
    let mut machine = Machine::creating();
    machine.hear(Ok(Outcome::Created("i-1".into())));
    assert_eq!(machine.watch(&[broken("i-1")], HOUR), delete("i-1"));
    machine.hear(error(ErrorClass::Busy));
    assert!(is_create(machine.watch(&[], HOUR)));
    assert_eq!(machine.intent, Some(intent(1)));
}

#[test]
fn a_faulty_spec_fails_a_machine_only_once_no_vm_can_come() {
    let unreachable = Machine {
        scope: Err(no_secret()),
        ..Machine::default()
    };
    for (mut machine, wait) in [
        (Machine::default(), Duration::ZERO),
        (unreachable, Duration::ZERO),
        (Machine::attempted(1), Timeouts::default().lag_window),
    ] {
        machine.spec = Err(Blocked::Invalid("fault".into()));
        assert_eq!(
            (machine.watch(&[], HOUR), machine.now),
            (None, START + wait)
        );
        assert_eq!(machine.run().presence, Presence::Invalid("fault".into()));
    }
}

fn refused(retry: Retry) -> Machine {
    let mut machine = Machine {
        retry,
        ..Machine::creating()
    };
    machine.hear(error(ErrorClass::InvalidConfig));
    let progress = machine.run();
    assert!(matches!(progress.presence, Presence::Invalid(_)));
    assert_eq!(progress.refusals, Some(1));
    machine
}

#[test]
fn a_spec_that_the_cloud_refused_is_tried_again_as_its_api_says() {
    assert_eq!(refused(Retry::Never).next(), None);
    for (retry, wait) in [
        (Retry::WithBackoff, SECOND / 2..=SECOND),
        (Retry::After(HOUR), HOUR..=HOUR),
    ] {
        let mut machine = refused(retry);
        assert!(is_create(machine.next()));
        assert!(wait.contains(&(machine.now - START)));
    }
}

#[test]
fn a_new_spec_does_not_wait_for_the_old_ones_retry() {
    for (retry, wait) in [
        (Retry::WithBackoff, Duration::ZERO..=Duration::ZERO),
        (Retry::After(HOUR), SECOND / 2..=SECOND),
    ] {
        let mut machine = Machine {
            spec: Ok(spec("large")),
            ..refused(retry)
        };
        assert!(is_create(machine.watch(&[], HOUR)));
        assert!(wait.contains(&(machine.now - START)));
    }
}

#[test]
fn a_passing_error_is_shown_only_when_it_keeps_coming() {
    for (class, shown) in [
        (ErrorClass::Busy, [false, false, true]),
        (ErrorClass::Quota, [true; 3]),
    ] {
        let mut machine = Machine::default();
        for is_shown in shown {
            assert!(is_create(machine.watch(&[], HOUR)));
            machine.hear(error(class));
            assert_eq!(machine.run().blocked.is_some(), is_shown, "{class:?}");
        }
    }
}

#[test]
fn on_hold_no_attempt_is_stored() {
    let mut machine = Machine::default();
    machine.hold.creates = true;
    assert_eq!(machine.watch(&[], HOUR), None);
    assert_eq!(
        (machine.run().blocked, machine.intent),
        (Some(Holds::CREATES), None)
    );
}

#[test]
fn a_queued_create_is_withdrawn_once_when_it_is_no_longer_wanted() {
    let changes: [fn(&mut Machine); 4] = [
        |machine| machine.hold.creates = true,
        |machine| machine.spec = Err(no_secret()),
        |machine| machine.deleting = true,
        Machine::switch_account,
    ];
    for change in changes {
        let mut machine = Machine::creating();
        machine.advance();
        assert_eq!(machine.orders.cloud, None);
        change(&mut machine);
        for order in [Some(CloudOrder::Revoke), None] {
            machine.advance();
            assert_eq!(machine.orders.cloud, order);
        }
    }
}

#[test]
fn a_look_is_not_withdrawn_by_a_step_that_only_looks() {
    let mut machine = Machine::default();
    machine.run();
    machine.step(|it| it.revoke());
    assert_eq!(machine.orders.cloud, Some(CloudOrder::Revoke));
    machine.step(|it| {
        it.revoke();
        it.find();
    });
    assert_eq!(machine.orders.cloud, None);
}

#[test]
fn a_machine_that_is_let_go_is_forgotten_only_once_its_create_was_answered() {
    let mut machine = Machine::creating();
    machine.step(|it| it.let_go());
    assert_eq!(machine.orders.cloud, Some(CloudOrder::Revoke));
    assert!(machine.vm(Vm::is_asking));
    machine.hear(Ok(Outcome::Revoked));
    machine.step(|it| it.let_go());
    assert!(machine.step(|it| it.vm().is_none()));
}
