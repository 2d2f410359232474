//! Twins, shortages, and servers that fail, hide or are locked.

use drover::sim::simulator::{Vm, VmState};

use super::*;
use crate::fallback::ANNOTATION;
use crate::machine_set::{add_set, scale};
use crate::rollout::annotate;

#[tokio::test(start_paused = true)]
async fn a_twin_is_removed_and_takes_no_port_of_the_other() {
    let novas_port = json!({"subnetID": ""});
    let cases = [
        (ON_OPENSHIFT, &json!({})),
        (ON_GARDENER, &json!({})),
        (ON_GARDENER, &novas_port),
    ];
    on_each(cases, async |(pair, fields)| {
        // Gardener leaves a twin to the search for leaks.
        let config = pair.is_gardener().then(eager).unwrap_or_default();
        let world = prepare(setup(pair, config)).await;
        world.start_controller();
        let gate = world.hold(CREATE, Fault::HangAfterEffect);
        let name = &add(&world, "a", fields).await;
        world.until_held(&gate, 1).await;
        world.kill_controller();
        let twin = Vm {
            tags: world.vm(name).tags,
            ..sim::instance(name)
        };
        world
            .cloud()
            .store(|it| it.plant_as(twin, VmState::Stopped));
        world.start_controller();
        world.reaches(name, Stage::Running).await;
        world
            .until_true("the twin has gone", || left(&world) == [1, 1, 0, 0])
            .await;
        assert!(world.points_at_its_vm(&world.machine(name).await));
        assert_eq!(
            stack(&world).all(Kind::Port)[0]["device_id"],
            world.vm(name).id
        );
        remove_and_find_nothing(&world, name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn two_builds_that_race_for_a_port_end_in_one_server_that_holds_it() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        slow_down(&world);
        world.cloud().script(CREATE, 1, Fault::Repeat);
        let name = &world.add_machine("a").await;
        world.reaches(name, Stage::Running).await;
        world.idle(20).await;
        assert_eq!(left(&world), [1, 1, 0, 0]);
        assert_eq!(
            stack(&world).all(Kind::Port)[0]["device_id"],
            world.vm(name).id
        );
        assert!(world.points_at_its_vm(&world.machine(name).await));
        remove_and_find_nothing(&world, name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_no_list_shows_is_neither_made_again_nor_given_up() {
    on_each(
        itertools::iproduct!(BOTH, [true, false]),
        async |(pair, is_tagged)| {
            let world = start(pair).await;
            world.scenario.simulator.set_lists_nothing(true);
            let gate = world.hold(CREATE, Fault::HangAfterEffect);
            let name = &world.add_machine("a").await;
            world.until_held(&gate, 1).await;
            world.kill_controller();
            // A port with its tag leads to it.
            if !is_tagged {
                let port = stack(&world).all(Kind::Port).remove(0);
                stack(&world).amend(Kind::Port, text(&port, "/id"), json!({"tags": []}));
            }
            world.start_controller();
            if !is_tagged {
                world.tells(name, "still holds port").await;
                world.scenario.simulator.set_lists_nothing(false);
            }
            world.reaches(name, Stage::Running).await;
            world.scenario.simulator.set_lists_nothing(true);
            world.idle(10).await;
            world.reaches(name, Stage::Running).await;
            remove_and_find_nothing(&world, name).await;
            assert_eq!(world.cloud().count(CREATE), 1);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_server_in_error_is_removed_with_its_reason_shown_and_its_ports_serve_the_next() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        slow_down(&world);
        stack(&world).options(|it| it.build_fault = Some("The image is corrupt".into()));
        let name = &add(&world, "a", &with_parts(pair)).await;
        world.tells(name, "The image is corrupt").await;
        world
            .until_true("it is tried again", || world.cloud().count(CREATE) > 1)
            .await;
        stack(&world).options(|it| it.build_fault = None);
        world.reaches(name, Stage::Running).await;
        assert_eq!(left(&world), whole(pair));
        assert_eq!(world.cloud().count("ports.create"), whole(pair)[1]);
        remove_and_find_nothing(&world, name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_shortage_of_any_kind_is_shown_fails_no_machine_and_leaves_nothing() {
    type Cause = fn(&mut sim::Options);
    let shortages: [(Cause, &str); 6] = [
        (|it| it.all_sold_out = true, "No valid host"),
        (
            |it| it.quotas.instances = Some(0),
            "Quota exceeded for instances",
        ),
        (|it| it.quotas.ports = Some(0), "OverQuota"),
        (|it| it.quotas.volumes = Some(0), "VolumeLimitExceeded"),
        (|it| it.out_of_addresses = true, "No more IP addresses"),
        (|it| it.volumes_fail = true, "Cinder could not make"),
    ];
    on_each(
        itertools::iproduct!(BOTH, shortages),
        async |(pair, (cause, words))| {
            let world = start(pair).await;
            slow_down(&world);
            stack(&world).options(cause);
            let name = &add(&world, "a", &with_parts(pair)).await;
            world.tells(name, words).await;
            if pair.is_gardener() && !words.starts_with("Cinder") {
                world.tells(name, "ResourceExhausted").await;
            }
            world.idle(6).await;
            assert_eq!(world.failed().await, [""; 0]);
            assert!(left(&world)[3] <= 2 * whole(pair)[3], "volumes pile up");
            remove_and_find_nothing(&world, name).await;
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_set_falls_back_past_flavors_that_are_sold_out_or_missing() {
    let world = start(ON_OPENSHIFT).await;
    world.scenario.simulator.set_sold_out(&[sim::FLAVOR]);
    let set = add_set(&world, "set", 0, |_| {}).await;
    annotate(
        &world,
        &set,
        json!({ANNOTATION: "No Such Flavor, m1.xlarge"}),
    )
    .await;
    scale(&world, &set, 1).await;
    world.all_running(1).await;
    assert_eq!(world.cloud().vms()[0].instance_type, "m1.xlarge");
    assert_eq!(left(&world), [1, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_locked_server_keeps_its_machine_and_its_parts_until_it_is_unlocked() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        let name = &add(&world, "a", &with_parts(pair)).await;
        world.reaches(name, Stage::Running).await;
        let id = world.vm(name).id;
        world.cloud().edit(&id, |vm| vm.protected = true);
        world.machines().delete(name).await.unwrap();
        world.tells(name, "protection").await;
        assert_eq!(left(&world), whole(pair));
        world.cloud().edit(&id, |vm| vm.protected = false);
        world.gone(name).await;
        assert_eq!(left(&world), [0; 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_crowd_makes_its_server_group_once() {
    let world = prepare(setup(ON_OPENSHIFT, Table::new())).await;
    world
        .cloud()
        .configure(|it| it.latency = Duration::from_millis(50));
    for number in 0..10 {
        add(
            &world,
            &number.to_string(),
            &json!({"serverGroupName": "g"}),
        )
        .await;
    }
    world.start_controller();
    world.all_running(10).await;
    let groups = stack(&world).all(Kind::ServerGroup);
    assert_eq!(
        (groups.len(), groups[0]["members"].as_array().unwrap().len()),
        (1, 10)
    );
}

#[tokio::test(start_paused = true)]
async fn a_cloud_with_no_cinder_and_small_pages_serves_a_whole_life() {
    on_each(BOTH, async |pair| {
        let world = prepare(setup(pair, Table::new())).await;
        stack(&world).options(|it| (it.volume_service, it.page_size) = (None, 2));
        world.start_controller();
        world.add_machines(7).await;
        world.all_running(7).await;
        world.machines().delete_all().await.unwrap();
        world.all_running(0).await;
        assert_eq!((world.made_and_left(), left(&world)), ((7, 0), [0; 4]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_volume_whose_size_is_rounded_up_is_made_once() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        slow_down(&world);
        stack(&world).options(|it| it.volume_step_gib = 8);
        let name = &add(&world, "a", &with_parts(pair)).await;
        world.reaches(name, Stage::Running).await;
        assert_eq!(world.cloud().count("volumes.create"), whole(pair)[3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn parts_that_wait_for_their_server_follow_an_edit_of_the_spec() {
    let world = start(ON_OPENSHIFT).await;
    slow_down(&world);
    stack(&world).options(|it| it.quotas.instances = Some(0));
    let name = &add(&world, "a", &with_parts(ON_OPENSHIFT)).await;
    world.tells(name, "Quota exceeded").await;
    let mut edit = with_parts(ON_OPENSHIFT);
    edit["ports"][0]["vnicType"] = json!("direct");
    edit["rootVolume"]["diskSize"] = json!(15);
    edit["networks"] = json!([{"uuid": sim::SECOND_NETWORK_ID}]);
    let patch = json!({"spec": {"providerSpec": {"value": edit}}});
    world.machines().patch(name, &patch).await.unwrap();
    world.idle(2).await;
    stack(&world).options(|it| it.quotas.instances = None);
    world.reaches(name, Stage::Running).await;

    assert_eq!(left(&world), whole(ON_OPENSHIFT));
    assert_eq!(
        stack(&world).all(Kind::Port)[1]["binding:vnic_type"],
        "direct"
    );
    assert_eq!(stack(&world).all(Kind::Volume)[1]["size"], 15);
    let made = ["ports.create", "volumes.create"].map(|it| world.cloud().count(it));
    assert_eq!(made, [4, 3]);
}
