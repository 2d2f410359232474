//! VMs and interfaces that Azure accepts, and then fails to make.

use drover::sim::fleet::{Stage, gardener};
use drover::sim::simulator::VmState;

use super::*;
use crate::machine_set::add_set;
use crate::support::{on_each, text};

#[tokio::test(start_paused = true)]
async fn a_failed_vm_is_never_recorded_and_is_made_again_once_there_is_stock() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        world.scenario.simulator.set_stock_out(true);
        let name = world.add_machine_with("a", &with_all_parts(&world)).await;
        world.tells(&name, "ZonalAllocationFailed").await;
        if pair.is_gardener() {
            world.tells(&name, "ResourceExhausted").await;
        }
        world
            .until_true("it is tried again", || {
                world.cloud().count("virtualMachines.put") > 2
            })
            .await;
        assert_eq!(text(&world.machine(&name).await, "/spec/providerID"), "");
        world.scenario.simulator.set_stock_out(false);
        world.reaches(&name, Stage::Running).await;
        assert_eq!(
            (world.made_and_left(), resources(&world).len()),
            ((1, 1), 4)
        );
        remove_whole(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_never_got_its_vm_waits_for_its_reserved_interface() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        world.arm().options(|it| it.quota = Some(0));
        let name = world.add_machine_with("a", &with_all_parts(&world)).await;
        world.tells(&name, "quota").await;
        assert_eq!(world.cloud().count("networkInterfaces.put"), 1);
        remove_whole(&world, &name).await;
        assert!(world.cloud().count("networkInterfaces.delete") > 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_interface_is_sent_again() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        world.arm().options(|it| it.failing_interfaces = 2);
        world.add_running_machine("a").await;
        assert_eq!(
            ["networkInterfaces.put", "virtualMachines.put"].map(|it| world.cloud().count(it)),
            [3, 1]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_size_that_is_sold_out_or_refused_gives_way_to_the_next() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        world.arm().options(|it| {
            (it.sold_out, it.restricted) =
                (vec![azure::SIZE.into()], vec!["Standard_D8s_v3".into()])
        });
        let annotations =
            json!({"drover.io/fallback-instance-types": "Standard_D8s_v3,Standard_D4s_v5"});
        if pair.is_gardener() {
            let classes = world.scenario.objects(&world.client, "MachineClass");
            classes
                .patch(
                    gardener::CLASS,
                    &json!({"metadata": {"annotations": annotations}}),
                )
                .await
                .unwrap();
            world.add_machine("a").await;
        } else {
            add_set(&world, "a", 1, |set: &mut Value| {
                set["metadata"]["annotations"] = annotations.clone()
            })
            .await;
        }
        world.all_running(1).await;
        assert_eq!(world.cloud().vms()[0].instance_type, "Standard_D4s_v5");
        assert_eq!(
            (world.made_and_left(), resources(&world).len()),
            ((1, 1), 2)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_go_controllers_failed_vm_is_replaced_though_it_leaves_its_disk() {
    on_each(BOTH, async |pair| {
        let world = prepare(pair, Table::new()).await;
        let mut vm = go_vm(&world, &world.name("a"));
        vm.fault = Some("AllocationFailed: There is no room.".into());
        let failed = vm.serial;
        world
            .cloud()
            .store(|store| store.plant_as(vm, VmState::Failed));
        let name = add_inherited(&world, "a").await;
        world.start_controller();
        world.reaches(&name, Stage::Running).await;
        assert_ne!(world.vm(&name).serial, failed);
        assert_eq!(resources(&world).len(), 2);
        remove_whole(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_kept_disk_of_a_failed_vm_does_not_stop_the_next() {
    let world = start(ON_OPENSHIFT).await;
    world.scenario.simulator.set_stock_out(true);
    let disk = json!({"nameSuffix": "own", "diskSizeGB": 4, "deletionPolicy": "Detach"});
    let name = world
        .add_machine_with("a", &json!({ "dataDisks": [disk] }))
        .await;
    world.tells(&name, "ZonalAllocationFailed").await;
    world.scenario.simulator.set_stock_out(false);
    world.reaches(&name, Stage::Running).await;
    world.remove(&name).await;
    assert_eq!(
        resources(&world),
        [format!("{name}_own"), format!("{name}_own-retry1")]
    );
}

#[tokio::test(start_paused = true)]
async fn an_interface_that_waits_for_its_vm_follows_an_edit_of_the_spec() {
    let disk =
        |policy| json!([{"nameSuffix": "d", "lun": 0, "diskSizeGB": 4, "deletionPolicy": policy}]);
    let edits = [
        (
            "acceleratedNetworking",
            json!(true),
            json!(false),
            "/properties/enableAcceleratedNetworking",
        ),
        (
            "securityGroup",
            json!(""),
            json!(azure::SECURITY_GROUP),
            "/properties/networkSecurityGroup",
        ),
        (
            "internalLoadBalancer",
            json!(""),
            json!(azure::INTERNAL_BALANCER),
            "/properties/ipConfigurations/0/properties/loadBalancerBackendAddressPools",
        ),
        (
            "applicationSecurityGroups",
            json!([]),
            json!([azure::APPLICATION_GROUP]),
            "/properties/ipConfigurations/0/properties/applicationSecurityGroups",
        ),
        (
            "dataDisks",
            disk("Delete"),
            disk("Detach"),
            "/tags/drover-disks",
        ),
    ];
    on_each(&edits, async |(field, before, after, path)| {
        let world = start(ON_OPENSHIFT).await;
        world.arm().options(|it| it.quota = Some(0));
        let name = world
            .add_machine_with("a", &json!({ *field: before }))
            .await;
        world.tells(&name, "quota").await;
        let setting = || {
            let interface = world
                .arm()
                .resource(Kind::Interface, &format!("{name}-nic"));
            interface.unwrap().pointer(path).cloned()
        };
        let old = setting();
        let patch = json!({"spec": {"providerSpec": {"value": { *field: after }}}});
        world.machines().patch(&name, &patch).await.unwrap();
        world.idle(4).await;
        world.arm().options(|it| it.quota = None);
        world.reaches(&name, Stage::Running).await;
        assert_ne!(setting(), old);
        assert_eq!(world.cloud().count("networkInterfaces.put"), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_missing_availability_set_fails_its_machine_whatever_its_name() {
    on_each(["workers", "workers-as"], async |set| {
        let world = start(ON_OPENSHIFT).await;
        let fields = json!({"zone": "", "availabilitySet": set});
        let name = world.add_machine_with("a", &fields).await;
        world.reaches(&name, Stage::Failed).await;
        world.tells(&name, set).await;
        remove_whole(&world, &name).await;
    })
    .await;
}
