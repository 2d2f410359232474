//! Launches, alone and in batches.

use std::collections::BTreeSet;
use std::time::Duration;

use drover::sim::clouds::aws;
use drover::sim::fleet::Stage;
use drover::sim::simulator::{Fault, Gate, Outcome};
use serde_json::json;
use toml::{Table, toml};

use super::{ON_OPENSHIFT, RUN, lag, served};
use crate::support::{World, name, on_each};

/// The Machines are there before drover, so all but the first are made in batches.
async fn crowded(machines: usize, config: Table) -> World {
    let world = World::prepare(ON_OPENSHIFT.setup(config)).await;
    world.add_machines(machines).await;
    world
}

/// Holds the calls of `action` that have `text`, until the gate is released.
fn hold(world: &World, action: &str, text: &str, fault: fn(Gate) -> Fault) -> Gate {
    let gate = Gate::default();
    world
        .cloud()
        .script_matching(action, text, usize::MAX, fault(gate.clone()));
    gate
}

async fn each_runs_on_its_own_named_vm(world: &World, count: usize) {
    for machine in world.all_running(count).await {
        assert!(world.points_at_its_vm(&machine), "{machine:#}");
        let tags = world.vm(name(&machine)).tags;
        assert_eq!(tags["drover.io/machine-uid"], machine["metadata"]["uid"]);
    }
    assert_eq!(world.made_and_left(), (count, count));
}

fn calls(world: &World) -> usize {
    world.cloud().counts().values().map(|it| it.calls).sum()
}

#[tokio::test(start_paused = true)]
async fn a_crowd_shares_its_launches_and_its_deletes_and_is_seldom_throttled() {
    const MACHINES: usize = 200;
    let config = toml! { refresh_period = "1m" timeouts = { poll = "1s", batch_window = "500ms" } };
    let world = crowded(MACHINES, config).await;
    world.cloud().configure(|it| {
        (it.timing.boot, it.timing.delete) = (Duration::from_secs(4), Duration::from_secs(4))
    });
    world.start_controller();
    each_runs_on_its_own_named_vm(&world, MACHINES).await;
    world.idle(10).await;
    let (cloud, before) = (world.cloud(), calls(&world));
    assert!(
        served(&world, RUN) <= MACHINES / 11 + 2,
        "{:?}",
        cloud.counts()
    );
    let mut batched = cloud.vms();
    batched.retain(|vm| vm.parameter("MaxCount") != Some("1"));
    assert_eq!(served(&world, "CreateTags"), batched.len());
    for vm in batched {
        let volume = format!("vol-{}01.Name", vm.id.trim_start_matches("i-"));
        assert_eq!(vm.parameter(&volume), Some(&*vm.name));
    }
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(cloud.vm_count(), 0);
    assert!(
        calls(&world) - before <= MACHINES / 10,
        "{:?}",
        cloud.counts()
    );
    let throttled: usize = cloud.counts().values().map(|it| it.throttled).sum();
    assert!(throttled * 100 < calls(&world) * 3, "{:?}", cloud.counts());
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_point_of_a_batch_doubles_and_leaks_nothing() {
    type Holding = fn(Gate) -> Fault;
    let points: [(&str, Holding); 4] = [
        (RUN, Fault::HangBeforeEffect),
        (RUN, Fault::HangAfterEffect),
        ("CreateTags", Fault::HangBeforeEffect),
        ("CreateTags", Fault::HangAfterEffect),
    ];
    on_each(
        itertools::iproduct!(points, [0, 20]),
        async |((action, fault), seconds)| {
            let world = crowded(20, toml! { timeouts.lag_window = "30s" }).await;
            lag(&world, seconds);
            let gate = hold(
                &world,
                action,
                if action == RUN { "batch:" } else { "" },
                fault,
            );
            world.start_controller();
            world.until_held(&gate, 2).await;
            world.kill_controller();
            world.cloud().clear_faults();
            // One of a batch goes while no controller runs, and the others are regrouped.
            let gone = world.name("5");
            world.machines().delete(&gone).await.unwrap();
            world.start_controller();
            world.idle(4).await;
            gate.release();
            world.gone(&gone).await;
            for machine in world.all_running(19).await {
                assert!(world.points_at_its_vm(&machine));
            }
            assert_eq!(world.made_and_left(), (20, 19));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_gets_no_reply_is_sent_again_with_its_token() {
    on_each([false, true], async |takes_effect| {
        let world = crowded(12, toml! { timeouts.lag_window = "1h" }).await;
        lag(&world, 10);
        let fault = if takes_effect {
            Fault::DropReply
        } else {
            Fault::DropRequest
        };
        world.cloud().script_matching(RUN, "batch:", 2, fault);
        world.start_controller();
        each_runs_on_its_own_named_vm(&world, 12).await;
        let sent = world.cloud().calls_of(RUN);
        let tokens = BTreeSet::from_iter(sent.iter().map(|it| it.parameter("ClientToken")));
        assert_eq!((sent.len(), tokens.len()), (4, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_short_launch_serves_as_many_as_it_can_and_fails_nobody() {
    let world = crowded(12, Table::new()).await;
    world.ec2().options(|it| it.quota = Some(7));
    world.start_controller();
    let is_refused = || {
        world
            .cloud()
            .calls_of(RUN)
            .iter()
            .any(|it| matches!(it.outcome, Outcome::Refused(_)))
    };
    world.until_true("the quota is met", is_refused).await;
    world.idle(4).await;
    let machines = world.machines().list().await.unwrap();
    let (told, served): (Vec<_>, _) = machines
        .iter()
        .partition(|it| crate::support::says(it, "VcpuLimitExceeded"));
    assert_eq!((told.len(), served.len()), (5, 7));
    assert!(served.iter().all(|it| world.points_at_its_vm(it)));
    world.ec2().options(|it| it.quota = None);
    each_runs_on_its_own_named_vm(&world, 12).await;
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_dies_is_told_and_tried_again_at_once() {
    on_each([0, 40], async |seconds| {
        let world = crowded(5, toml! { timeouts.lag_window = "1h" }).await;
        world
            .cloud()
            .configure(|it| it.timing.delete = Duration::from_secs(seconds));
        world.ec2().options(|it| it.doomed = usize::MAX);
        world.start_controller();
        for n in 0..5 {
            world
                .tells(
                    &world.name(&n.to_string()),
                    "Server.InsufficientInstanceCapacity",
                )
                .await;
        }
        world.ec2().options(|it| it.doomed = 0);
        world.all_running(5).await;
        assert_eq!(world.cloud().vm_count(), 5);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_dies_after_a_long_start_fails_no_machine() {
    let world = World::prepare(ON_OPENSHIFT.setup(toml! { timeouts.lag_window = "5m" })).await;
    world
        .cloud()
        .configure(|it| it.timing.boot = Duration::from_secs(100));
    world.start_controller();
    let name = world.add_machine("a").await;
    tokio::time::sleep(Duration::from_secs(90)).await;
    world
        .cloud()
        .configure(|it| it.timing.boot = Duration::ZERO);
    world.cloud().remove(&world.vm(&name).id);
    world.reaches(&name, Stage::Running).await;
    assert_eq!(world.made_and_left(), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_token_in_doubt_is_not_sent_to_another_zone() {
    let world = ON_OPENSHIFT
        .world_with(toml! { timeouts.lag_window = "1m" })
        .await;
    lag(&world, 40);
    let gate = world.hold(RUN, Fault::HangAfterEffect);
    let name = world.add_machine("a").await;
    world.until_held(&gate, 1).await;
    world.kill_controller();
    gate.release();
    let moved = json!({"spec": {"providerSpec": {"value": {"subnet": {"id": "subnet-sim-b"}}}}});
    world.machines().patch(&name, &moved).await.unwrap();
    world.start_controller();
    world.reaches(&name, Stage::Running).await;
    assert_eq!(
        (world.cloud().count(RUN), &*world.vm(&name).zone),
        (1, aws::ZONE)
    );
}

#[tokio::test(start_paused = true)]
async fn one_protected_instance_keeps_no_other() {
    let world = crowded(12, toml! { timeouts.batch_window = "500ms" }).await;
    world.start_controller();
    world.all_running(12).await;
    let kept = world.name("7");
    world
        .cloud()
        .edit(&world.vm(&kept).id, |vm| vm.protected = true);
    world.machines().delete_all().await.unwrap();
    world.tells(&kept, "disableApiTermination").await;
    let is_alone = async || (world.machines().list().await.unwrap().len() == 1).then_some(());
    world.until("the others have gone", is_alone).await;
    world
        .cloud()
        .edit(&world.vm(&kept).id, |vm| vm.protected = false);
    world.gone(&kept).await;
    assert_eq!(world.made_and_left(), (12, 0));
}

#[tokio::test(start_paused = true)]
async fn an_empty_bucket_of_instances_slows_launches_and_throttles_none() {
    let config = toml! { clouds.aws.rate_limit.actions.RunInstances.instances = { per_second = 1, burst = 12 } };
    let world = crowded(20, config).await;
    world.start_controller();
    each_runs_on_its_own_named_vm(&world, 20).await;
    let (sent, mut launched) = (world.cloud().calls_of(RUN), 0);
    for call in &sent {
        launched += call.vms;
        assert!(
            launched as f64 <= 12.1 + (call.at - sent[0].at).as_secs_f64(),
            "{launched}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_of_five_thousand_takes_a_dozen_calls() {
    let world = World::prepare(ON_OPENSHIFT.setup(toml! { refresh_period = "1h" })).await;
    world.cloud().store(|store| {
        (0..5000).for_each(|n| {
            store.plant_as(
                aws::instance(&n.to_string()),
                drover::sim::simulator::VmState::Stopped,
            )
        })
    });
    world.cloud().mark_unread();
    world.start_controller();
    world.add_running_machine("a").await;
    let pages = world
        .cloud()
        .calls()
        .into_iter()
        .filter(|it| it.parameter("MaxResults").is_some());
    assert_eq!((world.cloud().unread(), pages.count()), (0, 11));
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_not_sent_again_once_one_of_its_machines_is_deleted() {
    let config = toml! { timeouts = { lag_window = "30s", cloud_call = "5s" } };
    let world = crowded(12, config).await;
    let gate = hold(&world, RUN, "batch:", Fault::HangBeforeEffect);
    world.start_controller();
    world.until_held(&gate, 1).await;
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(world.cloud().count(RUN), 2);
}

#[tokio::test(start_paused = true)]
async fn spot_instances_are_launched_singly() {
    let world = World::prepare(ON_OPENSHIFT.setup(Table::new())).await;
    for n in 0..4 {
        world
            .add_machine_with(&n.to_string(), &json!({"spotMarketOptions": {}}))
            .await;
    }
    world.start_controller();
    each_runs_on_its_own_named_vm(&world, 4).await;
    assert_eq!((served(&world, RUN), served(&world, "CreateTags")), (4, 0));
}
