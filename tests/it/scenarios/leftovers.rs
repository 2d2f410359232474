//! What a Machine that goes early could leave behind: a VM, or a Node.

use std::time::Duration;

use drover::sim::fleet::{CLUSTER, Stage, keeps_nodes};
use drover::sim::kubelet;
use drover::sim::simulator::{Fault, Gate};
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};
use toml::{Table, toml};

use super::behind_a_relay;
use crate::controls::reconfigure;
use crate::orphans::drop_object;
use crate::support::{Objects, PAIRS, WITH_NODES, World, name, on_each, text};

/// Has the API server drop a Machine, finalizer and all, while its create is at the gate.
async fn snatch(world: &World) -> (String, Gate) {
    let name = world.add_machine("a").await;
    let delete = world.stall_delete(&name).await;
    let gate = world.hold(world.pair.create(), Fault::HangAfterEffect);
    world.start_controller();
    world.until_held(&gate, 1).await;
    delete.finish().await;
    assert!(!world.exists(&name).await, "the finalizer has held");
    (name, gate)
}

/// The precondition keeps the delete from racing the finalizer, which has tests of its own.
async fn delete_as_seen(world: &World, name: &str) {
    let deleted = async || {
        let machine = world.machine(name).await;
        let options = DeleteParams::default().preconditions(Preconditions {
            resource_version: Some(text(&machine, "/metadata/resourceVersion").into()),
            uid: None,
        });
        world.machines().delete_with(name, &options).await.ok()
    };
    world.until("the Machine is deleted", deleted).await;
}

#[tokio::test]
async fn a_delete_that_overtakes_the_finalizer_leaks_no_vm() {
    on_each(PAIRS, async |pair| {
        let world = World::prepare(pair.setup(Table::new()).real()).await;
        world
            .cloud()
            .configure(|settings| settings.timing.read_lag = Duration::from_millis(500));
        let (_, gate) = snatch(&world).await;
        gate.release();
        world.until_logged("no VM of it is left").await;
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_an_overtaken_machine_do_not_stand_for_a_vm_that_shows_late() {
    on_each(
        PAIRS.into_iter().filter(|it| it.has_parts()),
        async |pair| {
            let world = World::prepare(pair.setup(Table::new())).await;
            let lag = Duration::from_millis(1500);
            world.cloud().configure(|it| it.timing.read_lag = lag);
            let (_, gate) = snatch(&world).await;
            gate.release();
            world.until_logged("no VM of it is left").await;
            assert_eq!(world.made_and_left(), (1, 0));
            assert_eq!(world.scenario.simulator.parts(), []);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_overtaken_machine_waits_out_a_hold_and_goes_to_a_new_machine_of_its_name() {
    on_each(PAIRS, async |pair| {
        let world = World::prepare(pair.setup(toml! { hold = ["deletes"] })).await;
        let (name, gate) = snatch(&world).await;
        gate.release();
        world.until_logged("deletes on hold").await;
        world.add_machine("a").await;
        let has_vm = |machine: &Value| !text(machine, "/spec/providerID").is_empty();
        world.until_machine(&name, "has a VM", has_vm).await;
        assert_eq!(world.cloud().count(pair.delete()), 0);
        reconfigure(&world, toml! { hold = [] }).await;
        // On ECS the new Machine may have missed the VM and made its own, and then the old one goes.
        let end = match world.cloud().ever_made() {
            1 => "left to the new Machine",
            // There both have the name of the new Machine's Node.
            _ if pair.is_gardener() && pair.has_parts() => "left to the search",
            _ => "no VM of it is left",
        };
        world.until_logged(end).await;
        let machine = world.machine(&name).await;
        if end == "left to the search" {
            let newest = world
                .cloud()
                .vms()
                .into_iter()
                .max_by_key(|it| it.serial)
                .unwrap();
            assert!(text(&machine, "/spec/providerID").ends_with(&newest.id));
        } else {
            assert!(world.points_at_its_vm(&machine));
        }
    })
    .await;
}

async fn drop_prerequisites(world: &World) {
    for manifest in world.scenario.prerequisites() {
        drop_object(&Objects::like(&world.client, &manifest), name(&manifest)).await;
    }
    world.idle(1).await;
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_overtaken_machine_goes_though_its_secret_class_or_cluster_has_gone() {
    on_each([PAIRS[0], PAIRS[3], PAIRS[4]], async |pair| {
        let world = World::prepare(pair.setup(toml! { hold = ["deletes"] })).await;
        snatch(&world).await.1.release();
        world.until_logged("deletes on hold").await;
        drop_prerequisites(&world).await;
        reconfigure(&world, toml! { hold = [] }).await;
        world.until_logged("no VM of it is left").await;
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_overtaken_machine_stays_once_its_cluster_is_paused_and_then_deleted() {
    let world = World::prepare(PAIRS[4].setup(toml! { hold = ["deletes"] })).await;
    snatch(&world).await.1.release();
    world.until_logged("deletes on hold").await;
    let prerequisites = world.scenario.prerequisites();
    let cluster = prerequisites.iter().find(|it| it["kind"] == "Cluster");
    let clusters = Objects::like(&world.client, cluster.unwrap());
    let pause = json!({ "spec": { "paused": true } });
    clusters.patch(CLUSTER, &pause).await.unwrap();
    world.until_logged("missing or paused").await;
    drop_prerequisites(&world).await;
    reconfigure(&world, toml! { hold = [] }).await;
    world.idle(4).await;
    assert_eq!(world.made_and_left(), (1, 1));
}

#[tokio::test]
async fn the_new_vm_of_an_overtaken_machine_goes_though_its_workload_cluster_cannot_be_listed() {
    let world = World::prepare(PAIRS[4].setup(Table::new()).real()).await;
    let kubeconfig = world.plane().kubeconfig_text("expired", "default");
    let name = format!("{CLUSTER}-kubeconfig");
    let secret = world.scenario.secret(&name, "value", &kubeconfig);
    world.create(&secret).await;
    snatch(&world).await.1.release();
    world.until_logged("no VM of it is left").await;
    assert_eq!(world.made_and_left(), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_overtaken_machine_waits_for_a_listing_of_nodes_once_it_is_old_enough_for_pods()
 {
    let world = World::prepare(PAIRS[4].setup(Table::new())).await;
    let (name, kubeconfig) = (format!("{CLUSTER}-kubeconfig"), world.admin_kubeconfig());
    let secret = world.scenario.secret(&name, "value", &kubeconfig);
    world.create(&secret).await;
    let refusal = Fault::code(403, "forbidden");
    (world.cloud()).script(world.pair.delete(), usize::MAX, refusal);
    snatch(&world).await.1.release();
    world.until_logged("it cannot be deleted").await;
    tokio::time::sleep(Duration::from_secs(70)).await;
    world.set_target_down(true);
    world.until_logged("cannot see its cluster's Nodes").await;
    world.cloud().clear_faults();
    world.idle(10).await;
    assert_eq!(world.made_and_left(), (1, 1));
    world.set_target_down(false);
    world.until_logged("no VM of it is left").await;
    assert_eq!(world.made_and_left(), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_overtaken_machine_stays_if_its_node_has_taken_a_pod_meanwhile() {
    on_each([PAIRS[1], PAIRS[2]], async |pair| {
        let world = World::prepare(pair.setup(toml! { hold = ["deletes"] })).await;
        let (name, gate) = snatch(&world).await;
        gate.release();
        world.until_logged("deletes on hold").await;
        let node = world.node_of(&name);
        world.until_node(&node, "has joined", |_| true).await;
        let pod = kubelet::pod(&world.namespace, "work", &node);
        kubelet::run_pod(&world.target, &pod).await.unwrap();
        reconfigure(&world, toml! { hold = [] }).await;
        world.until_logged("left to the search").await;
        assert_eq!(world.made_and_left(), (1, 1));
        assert!(world.node(&node).await["spec"]["unschedulable"].is_null());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_is_removed_by_hand_during_a_create_keeps_the_vm() {
    on_each(PAIRS, async |pair| {
        let world = pair.world().await;
        let gate = world.hold(pair.create(), Fault::HangAfterEffect);
        let name = world.add_machine("a").await;
        world.until_held(&gate, 1).await;
        world.machines().delete(&name).await.unwrap();
        let patch = json!({ "metadata": { "finalizers": null } });
        world.machines().patch(&name, &patch).await.unwrap();
        let has_no_actor = async || {
            let actors = world.scrape().await.sum("drover_machines");
            (actors == Some(0.0)).then_some(())
        };
        world.until("its actor has gone", has_no_actor).await;
        gate.release();
        world.idle(4).await;
        assert_eq!(world.made_and_left(), (1, 1));
        assert_eq!(world.cloud().count(pair.delete()), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_watch_shows_after_its_vm_has_gone_is_removed() {
    on_each(WITH_NODES, async |pair| {
        let late = Duration::from_secs(2);
        let world = World::start_with(behind_a_relay(pair, late, Table::new())).await;
        world.kubelets.allow_joining(false);
        let name = world.add_machine("a").await;
        world.reaches(&name, Stage::Provisioned).await;
        let node = kubelet::node(&world.vm(&name));
        let gate = world.hold(pair.delete(), Fault::HangAfterEffect);
        world.machines().delete(&name).await.unwrap();
        world.until_held(&gate, 1).await;
        let node = world.create(&node).await;
        gate.release();
        world.gone(&name).await;
        let is_gone = async || {
            let found = world.nodes().get(text(&node, "/metadata/name")).await;
            found.unwrap().is_none().then_some(())
        };
        world.until("the Node is gone", is_gone).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f18_machines_that_are_made_and_deleted_behind_a_late_watch_leave_nothing() {
    const WANTED: usize = 4;
    const SURPLUS: usize = 4;
    on_each(PAIRS, async |pair| {
        let delay = Duration::from_secs(1);
        let world = World::start_with(behind_a_relay(pair, delay, Table::new())).await;
        // From here on, drover hears of everything by its watch.
        world.add_running_machine("first").await;
        let names = world.add_machines(WANTED - 1 + SURPLUS).await;
        // Some go before drover has heard of them, and the rest while it writes to them.
        for name in &names[..SURPLUS] {
            delete_as_seen(&world, name).await;
            tokio::time::sleep(delay * 2 / 3).await;
        }
        world.all_running(WANTED).await;
        assert_eq!(world.cloud().vm_count(), WANTED);
        world.idle(3).await;
        assert_eq!(world.cloud().vm_count(), WANTED);
        assert!(world.cloud().ever_made() <= WANTED + SURPLUS);
        if keeps_nodes(pair.api) {
            let is_even = async || (world.own_nodes().await.len() == WANTED).then_some(());
            world.until("each Machine has one Node", is_even).await;
        }
    })
    .await;
}
