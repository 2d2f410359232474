//! Crashes, lost replies and late news never cost a second VM or leave one behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover::sim::fleet::{Api, Stage, USER_DATA, keeps_nodes};
use drover::sim::simulator::{Fault, Refusal, VmState};
use futures::{StreamExt, TryStreamExt};
use kube::api::WatchEvent;
use serde_json::json;
use toml::{Table, toml};

use super::{behind_a_relay, set_secret};
use crate::support::{GARDENER, Objects, PAIRS, Pair, RESENDING, World, on_each, text};

/// New VMs stay out of the cloud's reads until [`reveal_vms`].
fn hide_vms(world: &World) {
    let cloud = world.cloud();
    cloud.configure(|settings| settings.timing.read_lag = Duration::from_hours(1));
}

fn reveal_vms(world: &World) {
    let cloud = world.cloud();
    cloud.configure(|settings| settings.timing.read_lag = Duration::ZERO);
}

/// A world whose lag window outlasts the test.
async fn patient_world(pair: Pair) -> World {
    pair.world_with(toml! { [timeouts] lag_window = "1h" boot = "300ms" })
        .await
}

async fn runs_on_the_only_vm(world: &World, name: &str) {
    let machine = world.reaches(name, Stage::Running).await;
    assert_eq!(world.made_and_left(), (1, 1));
    assert!(world.points_at_its_vm(&machine), "{machine:#}");
}

fn distinct_tokens(world: &World) -> usize {
    let creates = world.cloud().calls_of(world.pair.create());
    let tokens = creates.iter().map(|call| {
        call.parameter("ClientToken")
            .or(call.parameter("requestId"))
            .unwrap()
    });
    BTreeSet::from_iter(tokens).len()
}

#[tokio::test(start_paused = true)]
async fn f1_five_kills_just_after_a_create_give_one_vm() {
    on_each(RESENDING, async |pair| {
        let world = patient_world(pair).await;
        hide_vms(&world);
        let gate = world.hold(pair.create(), Fault::HangAfterEffect);
        let name = world.add_machine("a").await;
        for kill in 1..=5 {
            world.until_held(&gate, kill).await;
            world.start_controller();
        }
        gate.release();
        reveal_vms(&world);
        runs_on_the_only_vm(&world, &name).await;
        assert_eq!(distinct_tokens(&world), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f1_a_kill_just_after_a_create_gives_one_vm_even_if_the_cloud_forgets_tokens() {
    on_each(PAIRS, async |pair| {
        let world = pair.world().await;
        world.scenario.simulator.set_forgets_tokens(true);
        let gate = world.hold(pair.create(), Fault::HangAfterEffect);
        let name = world.add_machine("a").await;
        world.until_held(&gate, 1).await;
        world.start_controller();
        gate.release();
        runs_on_the_only_vm(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_resent_create_keeps_its_bootstrap_token_though_a_better_id_has_come_free() {
    let pair = GARDENER[0];
    let world = patient_world(pair).await;
    // Gardener's ID is the hex of "qzx", from the end of the name.
    let taken = "bootstrap-token-717a78";
    let metadata = json!({ "name": taken, "namespace": "kube-system" });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata });
    world.create(&secret).await;
    hide_vms(&world);
    let gate = world.hold(pair.create(), Fault::HangAfterEffect);
    world.add_machine("qzxaa").await;
    world.until_held(&gate, 1).await;
    world.kill_controller();
    let secrets = Objects::like(&world.client, &secret);
    secrets.delete(taken).await.unwrap();
    world.start_controller();
    world.until_held(&gate, 2).await;
    gate.release();
    world.until_logged("RunInstances cause").await;
    let creates = world.cloud().calls_of(pair.create());
    let sent = creates
        .iter()
        .map(|call| call.parameter("UserData").unwrap());
    assert_eq!(BTreeSet::from_iter(sent).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_changes_after_its_reply_was_lost_waits_for_the_first_vm() {
    on_each([PAIRS[0], PAIRS[2]], async |pair| {
        let world = patient_world(pair).await;
        hide_vms(&world);
        let (cloud, create) = (world.cloud(), pair.create());
        let gate = world.hold(create, Fault::HangAfterEffect);
        let name = world.add_machine("a").await;
        world.until_held(&gate, 1).await;
        world.kill_controller();
        set_secret(&world, USER_DATA, "userData", b"#!/bin/sh\n").await;
        gate.release();
        world.start_controller();
        world.tells(&name, "user data changed").await;
        world
            .until_true("it is resent", || cloud.count(create) >= 5)
            .await;
        assert_eq!((distinct_tokens(&world), cloud.ever_made()), (1, 1));
        reveal_vms(&world);
        runs_on_the_only_vm(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_create_that_changes_after_it_made_nothing_goes_on_without_a_person() {
    on_each([PAIRS[0], PAIRS[2]], async |pair| {
        let world = World::prepare(pair.setup(Table::new())).await;
        // ECS remembers the token of a stock-out, and drover never hears of that answer.
        let sold_out = vec![drover::sim::clouds::alibaba::ZONE.to_owned()];
        world.ecs().options(|all| all.sold_out = sold_out);
        let gate = world.hold(pair.create(), Fault::HangAfterEffect);
        world.start_controller();
        let name = world.add_machine("a").await;
        world.until_held(&gate, 1).await;
        world.kill_controller();
        set_secret(&world, USER_DATA, "userData", b"#!/bin/sh\n").await;
        world.ecs().options(|all| all.sold_out.clear());
        gate.release();
        world.start_controller();
        runs_on_the_only_vm(&world, &name).await;
        assert!(
            world
                .controller()
                .log()
                .contains("IdempotentParameterMismatch")
        );
        assert_eq!(distinct_tokens(&world), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_gardener_machine_whose_creates_stay_in_doubt_fails_in_time_and_can_be_replaced() {
    on_each(["IdempotentParameterMismatch", "Novel"], async |code| {
        let (pair, config) = (GARDENER[0], toml! { [gardener] creation_timeout = "3s" });
        let world = pair.world_with(config).await;
        let refusal = Fault::code(400, code);
        world.cloud().script(pair.create(), usize::MAX, refusal);
        let name = world.add_machine("a").await;
        world.reaches(&name, Stage::Failed).await;
        world.remove(&name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lost_replies_and_server_errors_give_one_vm() {
    on_each(RESENDING, async |pair| {
        let world = patient_world(pair).await;
        hide_vms(&world);
        let (cloud, create) = (world.cloud(), pair.create());
        let throttled = Fault::throttle(
            403,
            pair.pick([
                "Throttling",
                "rateLimitExceeded",
                "RequestLimitExceeded",
                "TooManyRequests",
                "overLimit",
            ]),
        );
        let broken = Refusal::new(500, "InternalError", "Try again.");
        cloud.script(create, 2, Fault::DropReply);
        cloud.script(create, 1, throttled);
        cloud.script(create, 1, Fault::RefuseAfterEffect(broken));
        let name = world.add_machine("a").await;
        world
            .until_true("a create is answered", || cloud.count(create) >= 5)
            .await;
        reveal_vms(&world);
        runs_on_the_only_vm(&world, &name).await;
        assert_eq!(distinct_tokens(&world), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_create_is_sent_until_the_finalizer_is_stored() {
    on_each(PAIRS, async |pair| {
        let world = World::prepare(behind_a_relay(pair, Duration::ZERO, Table::new())).await;
        let relay = world.relay();
        let refused = Arc::new(AtomicUsize::new(0));
        let counter = refused.clone();
        relay.drop_requests(move |request| {
            let is_write = request.method() != "GET" && request.uri().path().contains("machines/");
            counter.fetch_add(is_write.into(), Ordering::Relaxed);
            is_write
        });
        world.start_controller();
        let name = world.add_machine("a").await;
        let has_failed = || refused.load(Ordering::Relaxed) >= 3;
        world.until_true("writes have failed", has_failed).await;
        assert_eq!(world.cloud().count(pair.create()), 0);
        relay.drop_requests(|_| false);
        runs_on_the_only_vm(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f2_a_machine_deleted_during_its_create_waits_for_the_late_vm() {
    let cases = PAIRS.map(|pair| [(pair, "one process"), (pair, "a successor")]);
    on_each(cases.concat(), async |(pair, waiter)| {
        let world = patient_world(pair).await;
        let gate = world.hold(pair.create(), Fault::HangBeforeEffect);
        let name = world.add_machine("a").await;
        world.until_held(&gate, 1).await;
        world.machines().delete(&name).await.unwrap();
        if waiter == "a successor" {
            let calls = world.cloud().calls().len();
            world.start_controller();
            let has_looked = || world.cloud().calls().len() > calls + 2;
            world.until_true("it has looked", has_looked).await;
        }
        world.idle(3).await;
        assert!(world.exists(&name).await);

        world.cloud().configure(|settings| {
            settings.timing.boot = Duration::from_secs(1);
            settings.timing.read_lag = Duration::from_millis(500);
        });
        gate.release();
        world.gone(&name).await;
        assert_eq!(world.made_and_left(), (1, 0));
        assert_eq!(world.cloud().count(pair.create()), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f2_a_deleted_machine_whose_creates_never_arrived_goes_after_the_lag_window() {
    on_each(PAIRS, async |pair| {
        let (world, create) = (pair.world().await, pair.create());
        world.cloud().script(create, usize::MAX, Fault::DropRequest);
        let name = world.add_machine("a").await;
        world
            .until_true("a create is sent", || world.cloud().count(create) > 0)
            .await;
        world.remove(&name).await;
        assert_eq!(world.cloud().ever_made(), 0);
    })
    .await;
}

/// Gardener learns of trouble with a VM from its Node alone.
async fn shows_trouble(world: &World, name: &str, node: &str, words: &str) {
    if world.pair.is_gardener() {
        world.kubelets.fail(node).await.unwrap();
        world.tells(name, r#""phase":"Unknown""#).await;
    } else {
        world.tells(name, words).await;
    }
}

#[tokio::test(start_paused = true)]
async fn f4_reads_that_lag_fail_no_machine_yet_a_real_loss_is_noticed() {
    const MACHINES: usize = 8;
    on_each(PAIRS, async |pair| {
        let world = patient_world(pair).await;
        hide_vms(&world);
        let names = world.add_machines(MACHINES).await;
        let all_made = || world.cloud().ever_made() >= MACHINES;
        world.until_true("every VM is made", all_made).await;
        world.idle(3).await;
        world.start_controller();
        world.idle(3).await;
        reveal_vms(&world);
        world.all_running(MACHINES).await;

        // The window is over for a VM that has been seen, though its hour is not.
        let lost = world.vm(&names[0]);
        world.cloud().remove(&lost.id);
        let missing = match pair.api {
            Api::ClusterApi => "no longer exists",
            _ => "InstanceMissing",
        };
        shows_trouble(&world, &names[0], &lost.host_name, missing).await;
        assert_eq!(world.made_and_left(), (MACHINES, MACHINES - 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f5_a_stopped_vm_is_shown_kept_and_deleted_with_its_machine() {
    on_each(PAIRS, async |pair| {
        let world = pair.world().await;
        let name = world.add_running_machine("a").await;
        let vm = world.vm(&name);
        world.cloud().set_state(&vm.id, VmState::Stopped);
        let state = pair.pick(["Stopped", "TERMINATED", "stopped", "Deallocated", "SHUTOFF"]);
        shows_trouble(&world, &name, &vm.host_name, state).await;
        world.start_controller();
        world.idle(4).await;
        let machine = world.machine(&name).await;
        let status = machine["status"].to_string();
        assert!(world.points_at_its_vm(&machine));
        assert!(!status.contains("Missing") && !status.contains("no longer exists"));
        // Cluster API reports a stopped VM as a failure, which it withdraws if the VM runs again.
        assert_eq!(
            world.failed().await.len(),
            usize::from(!keeps_nodes(pair.api))
        );
        world.remove(&name).await;
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f19_the_late_echo_of_a_write_causes_no_write_and_no_cloud_call() {
    on_each(PAIRS, async |pair| {
        let config = toml! { refresh_period = "1h" };
        let world = World::start_with(behind_a_relay(pair, Duration::from_secs(1), config)).await;
        let (machines, all) = (world.machines(), Default::default());
        let mut history = machines.api().watch(&all, "0").await.unwrap().boxed();
        let name = world.add_running_machine("a").await;
        let calls = world.cloud().calls().len();
        world.idle(2).await;
        let mut writes = world.settle().await;
        assert_eq!(world.cloud().calls().len(), calls);
        assert_eq!(world.cloud().count(pair.create()), 1);

        let last = world.machine(&name).await;
        let mut stages = Vec::new();
        while let Some(event) = history.try_next().await.unwrap() {
            if let WatchEvent::Modified(machine) = event {
                stages.push(world.scenario.stage(&machine.data["status"]));
                if machine.metadata.resource_version.unwrap()
                    == text(&last, "/metadata/resourceVersion")
                {
                    break;
                }
            }
        }
        assert!(stages.is_sorted(), "the phase went backwards: {stages:?}");
        // A write that is refused, or that changes nothing, makes no new version.
        writes.retain(|write| write.resource.ends_with("machines"));
        assert_eq!(writes.len(), stages.len(), "{writes:#?}");
        assert!(writes.len() <= 5, "{writes:#?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fleet_rides_out_a_restart_of_the_api_server() {
    let world = World::start().await;
    let gate = world.hold("RunInstances", Fault::HangAfterEffect);
    world.add_machines(5).await;
    world.until_held(&gate, 1).await;
    world.set_cluster_down(true);
    gate.release();
    world.idle(10).await;
    world.set_cluster_down(false);
    world.all_running(5).await;
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (5, 0)
    );
}
