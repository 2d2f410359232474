//! When an answer is believed, given that credentials may reach another account.

use super::*;

#[test]
fn a_machine_for_which_nothing_was_made_follows_its_credentials_to_another_account() {
    let mut refused = Machine::creating();
    refused.hear(error(ErrorClass::Quota));
    let unsent = Machine {
        intent: Some(intent(0)),
        ..Machine::inherited(START)
    };
    for mut machine in [refused, unsent] {
        machine.switch_account();
        assert!(is_create(machine.watch(&[], HOUR)));
        assert_eq!(machine.intent.unwrap().account.unwrap(), "other");
    }
}

#[test]
fn no_create_is_sent_while_a_write_that_names_another_account_may_land() {
    let mut machine = Machine::creating();
    machine.hear(Ok(Outcome::Revoked));
    let home = machine.scope.clone();
    let ask_to_store = |machine: &mut Machine| {
        machine.sees(&[]);
        let intent = machine.run().intent.unwrap();
        assert_eq!(machine.asked(), None);
        (intent.attempt, intent.account.unwrap())
    };
    machine.switch_account();
    assert_eq!(ask_to_store(&mut machine), (2, "other".into()));
    (machine.account, machine.scope) = ("home", home);
    assert_eq!(ask_to_store(&mut machine), (2, "home".into()));
}

#[test]
fn the_account_of_a_found_vm_is_stored_unless_another_controller_has_recorded_it() {
    let elsewhere = Intent {
        account: Some("other".into()),
        ..intent(1)
    };
    for (stored, stored_id, is_due) in [
        (None, None, true),
        (None, Some("i-1"), false),
        (Some(intent(1)), None, false),
        (Some(elsewhere), Some("i-1"), true),
    ] {
        let mut machine = Machine {
            intent: stored.clone(),
            stored_id: stored_id.map(Into::into),
            ..Machine::inherited(START)
        };
        machine.sees(&[ours("i-1")]);
        machine.run();
        let account = machine.step(|it| it.corrected_intent()?.account);
        assert_eq!(account, is_due.then(|| "home".into()), "{stored:?}");
    }
}

#[test]
fn a_vm_that_was_seen_is_not_given_up_in_another_account_whatever_networks_that_has() {
    let mut machine = Machine {
        deleting: true,
        ..Machine::running()
    };
    machine.switch_account();
    assert_eq!(machine.watch(&[], HOUR), None);
    assert!(!machine.is_gone());
    assert_eq!(machine.step(|it| it.intent()).account.unwrap(), "home");
}

#[test]
fn another_account_is_believed_if_it_shows_our_vm_or_its_unique_id() {
    // An ID that is also the name recurs in other accounts.
    for (id, uid, is_believed) in [
        ("mine", "uid", true),
        ("i-1", "uid-live", true),
        ("mine", "uid-live", false),
    ] {
        let mut machine = Machine {
            deleting: true,
            ..Machine::recorded(id)
        };
        machine.switch_account();
        machine.sees(&[instance(id, "mine", Some(uid))]);
        assert_eq!(machine.vm(Vm::looked).is_some(), is_believed, "{id}, {uid}");
    }
}

/// Deleted, with a VM that drover has never seen.
fn adopted() -> Machine {
    Machine {
        intent: None,
        deleting: true,
        ..Machine::recorded("i-1")
    }
}

#[test]
fn an_account_that_has_other_vms_of_the_cluster_is_believed() {
    let mut machine = Machine {
        knows_cluster: true,
        ..adopted()
    };
    assert_eq!(machine.watch(&[], HOUR), None);
    assert!(machine.is_gone());
}

#[test]
fn an_empty_account_is_believed_only_if_it_holds_what_the_spec_names() {
    let wrong = Blocked::WrongAccount("home".into());
    for (answer, blocked) in [
        (Ok(Outcome::Resolved(spec("small"))), None),
        (error(ErrorClass::InvalidConfig), Some(wrong)),
    ] {
        let mut machine = adopted();
        let check = Some(Request::Check(spec("small")));
        assert_eq!(machine.watch(&[], HOUR), check);
        machine.hear(answer);
        assert_eq!(machine.vm(|vm| vm.blocked().cloned()), blocked);
        assert_eq!(machine.watch(&[], HOUR), blocked.as_ref().and(check));
        assert_eq!(machine.is_gone(), blocked.is_none());
    }
}
