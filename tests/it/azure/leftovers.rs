//! What the Go controllers have made, availability sets, and parts that have leaked.

use drover::sim::fleet::Stage;
use drover::sim::simulator::Fault;
use toml::toml;

use super::*;
use crate::machine_set::add_set;
use crate::orphans::drop_object;
use crate::support::{name, on_each, provider_spec, text};

#[tokio::test(start_paused = true)]
async fn a_go_controllers_vm_is_adopted_unchanged_and_goes_with_all_its_parts() {
    on_each(BOTH, async |pair| {
        let world = prepare(pair, Table::new()).await;
        let vm = go_vm(&world, &world.name("a"));
        world.cloud().plant(if pair.is_gardener() {
            vm
        } else {
            vm.with_public_ip()
        });
        let name = add_inherited(&world, "a").await;
        world.start_controller();
        world.reaches(&name, Stage::Running).await;
        world.idle(4).await;
        assert!(
            world
                .cloud()
                .counts()
                .keys()
                .all(|it| !it.ends_with(".put") && !it.ends_with(".patch"))
        );
        remove_whole(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_go_controllers_half_made_parts_are_used_or_else_removed() {
    let cases = BOTH.into_iter().flat_map(|pair| {
        [
            (pair, true, true),
            (pair, true, false),
            (pair, false, true),
            (pair, false, false),
        ]
    });
    on_each(cases, async |(pair, is_tagged, is_deleted)| {
        let world = prepare(pair, Table::new()).await;
        let name = add_inherited(&world, "a").await;
        let fields = if is_tagged { marks(&world) } else { json!({}) };
        let plant = |kind, part: String| {
            world
                .arm()
                .plant_resource(kind, &part, Some(&name), &fields)
        };
        plant(Kind::Interface, format!("{name}-nic"));
        match pair.api {
            Api::Openshift => plant(Kind::Address, format!("sample-{name}")),
            _ => plant(Kind::Disk, format!("{name}-0-data-disk")),
        }
        if is_deleted {
            world.machines().delete(&name).await.unwrap();
        }
        world.start_controller();
        if !is_deleted {
            world.reaches(&name, Stage::Running).await;
            world.machines().delete(&name).await.unwrap();
        }
        world.gone(&name).await;
        assert_eq!(
            (world.made_and_left(), resources(&world)),
            ((usize::from(!is_deleted), 0), Vec::new())
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn parts_that_were_made_in_another_location_are_made_anew() {
    let world = prepare(ON_OPENSHIFT, Table::new()).await;
    let name = world.name("a");
    let mut elsewhere = marks(&world);
    elsewhere["location"] = json!("northeurope");
    let address = format!("sample-{name}");
    world
        .arm()
        .plant_resource(Kind::Address, &address, Some(&name), &elsewhere);
    let id = world.arm().resource(Kind::Address, &address).unwrap()["id"].take();
    elsewhere["properties"] =
        json!({"ipConfigurations": [{"properties": {"publicIPAddress": {"id": id}}}]});
    let interface = format!("{name}-nic");
    world
        .arm()
        .plant_resource(Kind::Interface, &interface, Some(&name), &elsewhere);
    world.start_controller();
    world
        .add_machine_with("a", &json!({"publicIP": true}))
        .await;
    world.reaches(&name, Stage::Running).await;
    let deletes = ["networkInterfaces.delete", "publicIPAddresses.delete"];
    assert_eq!(deletes.map(|it| world.cloud().count(it)), [1, 1]);
    remove_whole(&world, &name).await;
}

/// Adds a running Machine of which drover has stored nothing, and starts drover on it.
async fn take_over(pair: Pair) -> (World, String) {
    let world = start(pair).await;
    let name = world.add_running_machine("a").await;
    world.kill_controller();
    let bare = json!({"metadata": {"annotations": {"drover.io/create-intent": null}}});
    world.machines().patch(&name, &bare).await.unwrap();
    world.start_controller();
    world.idle(10).await;
    (world, name)
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_was_taken_over_is_deleted_though_its_class_names_another_group() {
    let (world, name) = take_over(ON_GARDENER).await;
    world.kill_controller();
    world.kubelets.allow_joining(false);
    let unheld = json!({"metadata": {"finalizers": null}});
    world.nodes().patch(&name, &unheld).await.unwrap();
    world.nodes().delete(&name).await.unwrap();
    let class = text(&world.machine(&name).await, "/spec/class/name").to_owned();
    let subnet = json!({"vnetResourceGroup": azure::GROUP});
    let moved =
        json!({"providerSpec": {"resourceGroup": azure::NETWORK_GROUP, "subnetInfo": subnet}});
    let classes = world.scenario.objects(&world.client, "MachineClass");
    classes.patch(&class, &moved).await.unwrap();
    world.start_controller();
    remove_whole(&world, &name).await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_was_taken_over_keeps_the_subscription_of_its_vm() {
    let (world, name) = take_over(ON_OPENSHIFT).await;
    let machine = world.machine(&name).await;
    let intent = text(&machine, "/metadata/annotations/drover.io~1create-intent");
    assert!(intent.contains(azure::SUBSCRIPTION), "{intent}");
}

#[tokio::test(start_paused = true)]
async fn a_strangers_public_address_that_may_not_be_read_fails_no_sweep() {
    let world = prepare(ON_GARDENER, Table::new()).await;
    let role = azure::permissions::gardener().without("Microsoft.Network/publicIPAddresses/read");
    world.cloud().permit(role);
    world
        .cloud()
        .plant(azure::instance("bastion").with_public_ip());
    world.start_controller();
    let name = world.add_running_machine("a").await;
    world.remove(&name).await;
    assert_eq!(world.cloud().count("publicIPAddresses.get"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_machine_goes_when_its_resource_group_has_gone() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        let name = world.add_running_machine("a").await;
        world.kill_controller();
        world.arm().options(|it| it.groups.clear());
        world.machines().delete(&name).await.unwrap();
        world.start_controller();
        world.gone(&name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn leaked_parts_are_collected_and_strangers_and_kept_disks_stay() {
    on_each(BOTH, async |pair| {
        let eager = toml! {
            orphans = { period = "200ms", min_age = "0s" }
            brake.max_percent = 100
        };
        let world = prepare(pair, eager).await;
        world.cloud().permit(Default::default());
        world.start_controller();
        let mut stays = Vec::new();
        if !pair.is_gardener() {
            let disk = json!({"nameSuffix": "own", "diskSizeGB": 4, "deletionPolicy": "Detach"});
            let name = world
                .add_machine_with("kept", &json!({ "dataDisks": [disk] }))
                .await;
            world.reaches(&name, Stage::Running).await;
            world.remove(&name).await;
            stays.push(format!("{name}_own"));
        }
        world.add_running_machine("alive").await;
        let (own, other) = (
            marks(&world),
            json!({"tags": {"kubernetes.io_cluster.other": "owned"}}),
        );
        let strangers = [
            (Kind::Interface, "theirs-nic", &other),
            (Kind::Interface, "untagged-nic", &json!({})),
            (Kind::Disk, "pvc-1234", &own),
            (Kind::Address, "sample-pip-v4", &own),
        ];
        for (kind, name, fields) in strangers {
            world.arm().plant_resource(kind, name, None, fields);
        }
        let before = resources(&world);
        assert!(stays.iter().all(|it| before.contains(it)));

        world
            .cloud()
            .script("virtualMachines.put", usize::MAX, Fault::DropRequest);
        let name = world
            .add_machine_with("leaked", &with_all_parts(&world))
            .await;
        world
            .until_true("two parts are made", || {
                resources(&world).len() == before.len() + 2
            })
            .await;
        world.kill_controller();
        drop_object(&world.machines(), &name).await;
        world.start_controller();
        world
            .until_true("they are collected", || resources(&world) == before)
            .await;
        world.idle(10).await;
        assert_eq!((world.cloud().vm_count(), resources(&world)), (1, before));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_availability_set_comes_with_its_first_vm_survives_a_race_and_goes_with_its_last() {
    let world = start(ON_OPENSHIFT).await;
    let users = json!({"location": azure::LOCATION_WITHOUT_ZONES, "tags": marks(&world)["tags"]});
    world
        .arm()
        .plant_resource(Kind::AvailabilitySet, "users-as", None, &users);
    let gate = world.hold("virtualMachines.put", Fault::HangBeforeEffect);
    let zoneless = |set: &mut Value| {
        let spec = provider_spec(set);
        (spec["location"], spec["zone"]) = (json!(azure::LOCATION_WITHOUT_ZONES), json!(""));
    };
    add_set(&world, "a", 2, zoneless).await;
    world.until_held(&gate, 2).await;
    let own = format!("sample_{}-as", world.name("a"));
    world.arm().remove_resource(Kind::AvailabilitySet, &own);
    gate.release();
    let machines = world.all_running(2).await;
    for machine in &machines {
        assert!(
            text(
                &world.vm(name(machine)).parameters,
                "/properties/availabilitySet/id"
            )
            .ends_with(&own)
        );
        assert_ne!(
            text(machine, "/metadata/labels/machine.openshift.io~1zone"),
            "",
            "the fault domain"
        );
    }
    let sets = world.scenario.objects(&world.client, "MachineSet");
    for (replicas, left) in [
        (1, vec![own, "users-as".into()]),
        (0, vec!["users-as".into()]),
    ] {
        sets.patch(&world.name("a"), &json!({"spec": {"replicas": replicas}}))
            .await
            .unwrap();
        world.all_running(replicas).await;
        assert_eq!(world.arm().names(Kind::AvailabilitySet), left);
    }
}
