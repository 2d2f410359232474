//! Every way to `Failed`, which destroys the VM.

use drover::sim::fleet::Stage;
use toml::toml;

use super::*;
use crate::health_check::{RELEASE, silence, until_held};
use crate::support::{GARDENER, Target, on_each, verdict};

fn hasty() -> Table {
    toml! { [gardener] health_timeout = "1s" }
}

#[tokio::test(start_paused = true)]
async fn a_listed_condition_makes_a_machine_unknown_until_it_clears() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    for (status, expected) in [("True", "Unknown"), ("False", "Running")] {
        let conditions = json!([{ "type": "KernelDeadlock", "status": status }, { "type": "Unlisted", "status": "True" }, { "type": "Ready", "status": "True" }]);
        world
            .nodes()
            .patch_subresource(
                "status",
                &node,
                &json!({ "status": { "conditions": conditions } }),
            )
            .await
            .unwrap();
        let found = until_phase(&world, &machine, expected).await;
        assert_eq!(verdict(&found, "KernelDeadlock").0, status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_machines_of_a_deployment_fail_one_at_a_time() {
    let world = world_with(hasty()).await;
    let machines = world.add_machines(2).await;
    world.all_running(2).await;
    for machine in &machines {
        world
            .kubelets
            .fail(&node_of(&world, machine))
            .await
            .unwrap();
    }
    let first = world
        .until("one fails", async || world.failed().await.pop())
        .await;
    let second = machines.iter().find(|machine| **machine != first).unwrap();
    until_described(&world, second, "in its turn").await;
    world.start_controller();
    world.idle(3).await;
    assert_eq!(world.failed().await, [&*first]);

    world.kubelets.allow_joining(false);
    let successor = world.add_machine("next").await;
    until_phase(&world, &successor, "Pending").await;
    let node = node_of(&world, &first);
    let gate = super::deletion::delete_up_to_the_vm(&world, &first).await;
    assert_eq!(
        verdict(&world.node(&node).await, "Terminating"),
        ("True", "Unhealthy")
    );
    gate.release();
    world.gone(&first).await;
    world.idle(2).await;
    assert_eq!(phase(&world.machine(second).await), "Unknown");
    world.kubelets.allow_joining(true);
    until_phase(&world, second, "Failed").await;
}

#[tokio::test(start_paused = true)]
async fn f17_a_partition_fails_one_machine_and_says_why() {
    on_each(GARDENER, async |pair| {
        let world = pair
            .world_with(toml! { [gardener] health_timeout = "3s" })
            .await;
        let mut machines = world.add_machines(9).await;
        world.all_running(9).await;
        world.kubelets.allow_joining(false);
        let silence = async |machines: &[String]| {
            let nodes = machines.iter().map(|machine| node_of(&world, machine));
            silence(&world, &Vec::from_iter(nodes)).await;
        };
        // Timeouts begin when it starts, so none ends while the test is still silencing Nodes.
        world.kill_controller();
        silence(&machines[..3]).await;
        world.start_controller();
        let lost = world
            .until("one fails", async || world.failed().await.pop())
            .await;
        machines.retain(|machine| *machine != lost);
        world.remove(&lost).await;
        let successor = world.add_machine("next").await;
        until_phase(&world, &successor, "Pending").await;
        silence(&machines[2..]).await;
        assert_eq!(until_held(&world, 8).await, machines);

        world.remove(&successor).await;
        world.idle(4).await;
        assert_eq!(world.failed().await, [""; 0]);
        annotate(&world, &machines[7], RELEASE, "true").await;
        until_phase(&world, &machines[7], "Failed").await;
        world.remove(&machines[7]).await;
        for machine in &machines[..7] {
            world
                .kubelets
                .recover(&node_of(&world, machine))
                .await
                .unwrap();
        }
        world.all_running(7).await;
        assert_eq!(world.cloud().vm_count(), 7);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_is_disabled_longer_or_unreadable_holds() {
    let world =
        world_with(toml! { [gardener] health_timeout = "1s" [brake] max_percent = 100 }).await;
    let overrides = [
        json!({ "disableHealthTimeout": true }),
        json!({ "healthTimeout": "1h0m0s" }),
        json!({ "healthTimeout": "soon" }),
    ];
    let machines = world.add_machines(overrides.len()).await;
    for (machine, spec) in machines.iter().zip(overrides) {
        patch(&world, machine, json!({ "spec": spec })).await;
        world.reaches(machine, Stage::Running).await;
    }
    until_described(&world, &machines[2], "spec.healthTimeout").await;
    for machine in &machines {
        world
            .kubelets
            .fail(&node_of(&world, machine))
            .await
            .unwrap();
        until_phase(&world, machine, "Unknown").await;
    }
    world.idle(6).await;
    assert_eq!(world.failed().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_late_watch_does_not_fail_a_machine_whose_node_has_recovered() {
    let watch_delay = Some(std::time::Duration::from_secs(4));
    let config = toml! { [gardener] health_timeout = "2s" };
    let world = World::prepare(Setup {
        watch_delay,
        config,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    let machine = world.add_machine("a").await;
    world.start_controller();
    world.reaches(&machine, Stage::Running).await;
    let node = node_of(&world, &machine);
    world.kubelets.fail(&node).await.unwrap();
    until_phase(&world, &machine, "Unknown").await;
    world.kubelets.recover(&node).await.unwrap();
    world.reaches(&machine, Stage::Running).await;
    assert!(
        world
            .requests()
            .iter()
            .any(|request| request.verb == "get" && request.name == node)
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_never_joins_fails_its_machine() {
    let world = world().await;
    world.kubelets.allow_joining(false);
    let machine = world.add_machine("a").await;
    until_phase(&world, &machine, "Pending").await;
    annotate(
        &world,
        &machine,
        "node.machine.sapcloud.io/effective-creation-timeout",
        "1s",
    )
    .await;
    assert!(
        description(&until_phase(&world, &machine, "Failed").await).contains("creation timeout")
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_an_unknown_machine_its_whole_health_timeout() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    world
        .kubelets
        .fail(&node_of(&world, &machine))
        .await
        .unwrap();
    until_phase(&world, &machine, "Unknown").await;
    world.kill_controller();
    let long_ago = "2020-01-01T00:00:00Z";
    let status = json!({ "status": { "currentStatus": { "lastUpdateTime": long_ago } } });
    world
        .machines()
        .patch_subresource("status", &machine, &status)
        .await
        .unwrap();
    world.start_controller();
    let is_fresh = |found: &Value| text(found, "/status/currentStatus/lastUpdateTime") != long_ago;
    let found = world
        .until_machine(&machine, "counts afresh", is_fresh)
        .await;
    assert_eq!(phase(&found), "Unknown");
}

#[tokio::test(start_paused = true)]
async fn while_the_target_is_away_nothing_is_made_or_failed_and_then_timers_restart() {
    let config = toml! { [gardener] api_check_period = "200ms" api_check_timeout = "1s" };
    let world = World::start_with(Setup {
        config,
        target: Target::Apart,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    let machine = world.add_running_machine("a").await;
    world
        .kubelets
        .fail(&node_of(&world, &machine))
        .await
        .unwrap();
    let since = |machine: &Value| text(machine, "/status/currentStatus/lastUpdateTime").to_owned();
    let before = since(&until_phase(&world, &machine, "Unknown").await);

    world.set_target_down(true);
    patch(
        &world,
        &machine,
        json!({ "spec": { "healthTimeout": "1s" } }),
    )
    .await;
    world
        .until_true("it freezes", || world.controller().log().contains("frozen"))
        .await;
    let late = world.add_machine("b").await;
    world.idle(4).await;
    assert_eq!(phase(&world.machine(&machine).await), "Unknown");
    assert_eq!(phase(&world.machine(&late).await), "");

    patch(
        &world,
        &machine,
        json!({ "spec": { "healthTimeout": "1h" } }),
    )
    .await;
    world.set_target_down(false);
    world
        .until_machine(&machine, "counts afresh", |machine| since(machine) > before)
        .await;
    world.reaches(&late, Stage::Running).await;
    world.remove(&late).await;
    let is_the_targets = |resource: &str, namespace: &str| {
        ["nodes", "pods"].contains(&resource) || namespace == "kube-system"
    };
    assert!(
        !world
            .requests()
            .iter()
            .any(|request| is_the_targets(&request.resource, &request.namespace))
    );
}
