//! A Machine that has its VM: twins, groups, and what proves that the VM has gone.

use super::*;

fn twins() -> [Instance; 2] {
    let started = START + SECOND;
    [
        ours("i-1"),
        Instance {
            started,
            ..ours("i-2")
        },
    ]
}

fn pool(name: &str) -> Group {
    Group::TargetPool(name.into())
}

#[test]
fn the_twin_that_goes_is_the_one_not_recorded_and_only_after_a_live_read() {
    let mut machine = Machine {
        confirmed: false,
        ..Machine::recorded("i-1")
    };
    assert_eq!(machine.watch(&twins(), HOUR), None);
    assert!(machine.orders.confirm);
    assert_eq!(machine.step(|it| it.instance().unwrap().id.clone()), "i-1");
    assert_eq!(
        machine.vm(|vm| Vec::from_iter(vm.duplicates().cloned())),
        ["i-2"]
    );
    machine.confirmed = true;
    assert_eq!(machine.next(), delete("i-2"));
}

#[test]
fn a_twin_whose_delete_failed_is_tried_again_unless_a_node_has_joined_since() {
    for (has_nodes, late) in [
        (false, Duration::ZERO),
        (true, Duration::ZERO),
        (true, SECOND),
    ] {
        let mut machine = Machine::recorded("i-1");
        assert_eq!(machine.watch(&twins(), HOUR), delete("i-2"));
        machine.hear(error(ErrorClass::Busy));
        machine.run();
        let wake = machine.orders.wake.unwrap();
        assert!(wake <= START + SECOND);
        (machine.now, machine.others) = (wake + late, Others { has_nodes });
        assert_eq!(machine.next() == delete("i-2"), !has_nodes);
    }
}

#[test]
fn a_twin_that_outlives_its_delete_is_deleted_again_after_each_refresh_period() {
    let mut machine = Machine::recorded("i-1");
    assert_eq!(machine.watch(&twins(), HOUR), delete("i-2"));
    for _ in 0..2 {
        let deleted = machine.now;
        machine.hear(Ok(Outcome::Done));
        assert_eq!(machine.watch(&twins(), HOUR), delete("i-2"));
        assert!(machine.now > deleted + machine.timeouts.refresh_period);
    }
}

#[test]
fn a_vm_has_joined_once_it_is_in_every_group() {
    let groups = vec![pool("api"), pool("ingress")];
    let mut machine = Machine {
        groups: groups.clone(),
        ..Machine::running()
    };
    for group in groups {
        assert!(!machine.step(|it| it.has_joined(&ours("i-1"))));
        let join = Request::Update("i-1".into(), Change::Join(group));
        assert_eq!(machine.next(), Some(join));
        machine.hear(Ok(Outcome::Done));
    }
    assert!(machine.step(|it| it.has_joined(&ours("i-1"))));
}

/// A sweep has left its VM out, and so has the direct look that followed.
fn missed_once(mut machine: Machine) -> Machine {
    machine.looks.clear();
    machine.sees(&[]);
    machine.sees(&[]);
    assert!(matches!(
        machine.looks[..],
        [LookupKind::Sweep(_), LookupKind::ById | LookupKind::ByName]
    ));
    assert_eq!(machine.run().presence, Presence::Missing { proven: false });
    machine
}

#[test]
fn a_miss_is_forgotten_when_the_vm_shows_again() {
    let mut machine = missed_once(Machine::recorded("i-1"));
    machine.sees(&[ours("i-1")]);
    missed_once(machine);
}

#[test]
fn a_machine_that_had_a_vm_and_stored_no_id_is_missing_after_two_searches_by_name() {
    let mut machine = missed_once(Machine {
        had_vm: true,
        ..Machine::attempted(1)
    });
    assert_eq!(machine.watch(&[], HOUR), None);
    assert_eq!(machine.run().presence, Presence::Missing { proven: true });
}

#[test]
fn a_vm_that_turns_out_to_be_anothers_is_not_missing() {
    let mut machine = missed_once(Machine::running());
    assert!(!machine.vm(Vm::is_anothers));
    machine.sees(&[instance("i-1", "mine", Some("uid-live"))]);
    assert_eq!(machine.run().presence, Presence::Unknown);
    assert!(machine.vm(Vm::is_anothers));
}

#[test]
fn searches_from_before_an_id_was_stored_do_not_show_that_its_vm_has_gone() {
    let mut machine = Machine {
        spec: Err(no_secret()),
        ..Machine::attempted(1)
    };
    assert_eq!(machine.watch(&[], HOUR), None);
    (machine.stored_id, machine.groups) = (Some("i-1".into()), vec![pool("api")]);
    machine.step(|it| it.deregister());
    assert_eq!(machine.asked(), None);
    assert_eq!(machine.run().presence, Presence::Unknown);
}

#[test]
fn a_vanished_vm_leaves_its_pool_though_its_twin_is_in_sight() {
    let mut machine = Machine::running();
    machine.sees(&[ours("i-2")]);
    machine.sees(&[ours("i-2")]);
    machine.groups = vec![pool("api")];
    machine.step(|it| it.deregister());
    let leave = Request::Update("i-1".into(), Change::Leave(pool("api")));
    assert_eq!(machine.asked(), Some(leave));
}

#[test]
fn addresses_from_an_old_look_are_not_used_to_find_nodes() {
    let address = Address {
        kind: AddressKind::InternalIp,
        address: "10.0.0.1".into(),
    };
    let addressed = Instance {
        addresses: [address].into(),
        ..ours("i-1")
    };
    let mut machine = Machine {
        now: START + HOUR,
        ..Machine::recorded("i-1")
    };
    machine.sees(std::slice::from_ref(&addressed));
    let seen = machine.now;
    assert_eq!(
        machine.vm(|vm| (vm.looked(), vm.changed())),
        (Some(seen), seen)
    );
    for (since, found) in [(seen, addressed), (seen + SECOND, ours("i-1"))] {
        assert_eq!(machine.vm(|vm| vm.found_since(since)), [found.into()]);
    }
}
