//! A VM goes only after its Nodes were drained, whatever drover has missed. And a drain ends.

use std::time::Duration;

use drover::sim::fleet::Stage;
use drover::sim::kubelet;
use drover::sim::simulator::Vm;
use serde_json::{Value, json};
use toml::toml;

use crate::controls::reconfigure;
use crate::drain::{BUDGET, add_guarded_machine, add_pod, allow_evictions, is_untouched, runs};
use crate::support::{
    GARDENER, OPENSHIFT, Setup, WITH_NODES, World, eventually, now, on_each, text,
};

/// A Machine whose VM runs and has no Node.
async fn add_unjoined_machine(world: &World) -> String {
    world.kubelets.allow_joining(false);
    let name = world.add_machine("a").await;
    world.reaches(&name, Stage::Provisioned).await;
    name
}

/// Registers the Machine's Node, with a pod that cannot be evicted.
async fn join_guarded(world: &World, name: &str) {
    let node = world.node_of(name);
    add_pod(world, "guarded", &node, |_| {}).await;
    allow_evictions(world, 0).await;
    world.kubelets.allow_joining(true);
    let joined = async || world.nodes().get(&node).await.unwrap();
    eventually("the Node joins", joined).await;
}

/// The budget keeps pod and VM, and once it opens the pod is evicted before the VM goes.
async fn budget_holds(world: &World, name: &str) {
    world.tells(name, BUDGET).await;
    assert!(runs(world, name) && is_untouched(world, "guarded").await);
    allow_evictions(world, 1).await;
    world.gone(name).await;
    assert!(!is_untouched(world, "guarded").await);
    assert_eq!(world.cloud().vm_count(), 0);
}

fn tolerate_all(pod: &mut Value) {
    pod["spec"]["tolerations"] = json!([{ "operator": "Exists" }]);
}

async fn set_hook(world: &World, name: &str, stage: &str, on: bool) {
    let hooks = on.then(|| json!([{ "name": "Wait", "owner": "test" }]));
    let patch = json!({ "spec": { "lifecycleHooks": { stage: hooks } } });
    world.machines().patch(name, &patch).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joined_while_drover_was_down_is_drained() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let name = add_unjoined_machine(&world).await;
        world.kill_controller();
        join_guarded(&world, &name).await;
        world.machines().delete(&name).await.unwrap();
        world.start_controller();
        budget_holds(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_no_watch_shows_is_drained_and_one_that_cannot_be_listed_keeps_its_vm() {
    on_each(WITH_NODES, async |pair| {
        let config = toml! { timeouts.kubernetes_call = "3s" };
        let watch_delay = Some(Duration::ZERO);
        let world = World::start_with(Setup {
            watch_delay,
            ..pair.setup(config)
        })
        .await;
        let name = add_unjoined_machine(&world).await;
        let relay = world.relay();
        relay.drop_requests(|request| request.uri().path().ends_with("/nodes"));
        relay.expire_watches();
        join_guarded(&world, &name).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, "cannot list nodes").await;
        assert!(runs(&world, &name));

        relay.drop_requests(|request| {
            let query = request.uri().query().unwrap_or_default();
            request.uri().path().ends_with("/nodes") && query.contains("watch=")
        });
        world.tells(&name, BUDGET).await;
        relay.drop_requests(|_| false);
        budget_holds(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_no_machine_is_linked_to_is_drained_with_its_vm() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let name = add_unjoined_machine(&world).await;
        // Neither has the name that Gardener expects, and OpenShift links at most one.
        for suffix in ["x", "y"] {
            let host_name = world.name(suffix);
            world
                .create(&kubelet::node(&Vm {
                    host_name,
                    ..world.vm(&name)
                }))
                .await;
        }
        add_pod(&world, "guarded", &world.name("y"), |_| {}).await;
        allow_evictions(&world, 0).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, BUDGET).await;
        assert!(runs(&world, &name));
        let pods = world.core("Pod");
        let now = kube::api::DeleteParams::default().grace_period(0);
        pods.delete_with("guarded", &now).await.unwrap();
        world.gone(&name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stored_stage_does_not_excuse_the_node_of_a_vm_that_was_never_recorded() {
    on_each(GARDENER, async |pair| {
        let world = pair.world().await;
        let name = add_guarded_machine(&world).await;
        world.kill_controller();
        let machines = world.machines();
        let unrecorded =
            json!({ "metadata": { "labels": { "node": null } }, "spec": { "providerID": null } });
        machines.patch(&name, &unrecorded).await.unwrap();
        machines.delete(&name).await.unwrap();
        let status = json!({ "status": {
            "currentStatus": { "phase": "Terminating" },
            "lastOperation": { "type": "Delete", "description": "Initiate VM deletion" },
        }});
        machines
            .patch_subresource("status", &name, &status)
            .await
            .unwrap();
        world.start_controller();
        budget_holds(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_starts_while_a_hook_holds_keeps_its_budget() {
    on_each(["preDrain", "preTerminate"], async |stage| {
        let world = OPENSHIFT[0].world().await;
        let name = world.add_running_machine("a").await;
        set_hook(&world, &name, stage, true).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, &format!("waiting for {stage}")).await;
        world.idle(3).await;
        add_pod(&world, "guarded", &name, tolerate_all).await;
        allow_evictions(&world, 0).await;
        set_hook(&world, &name, stage, false).await;
        budget_holds(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_keeps_returning_ends_with_the_vm_and_drover_says_so() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let name = add_guarded_machine(&world).await;
        let node = world.node_of(&name);
        let returning = |pod: &mut Value| {
            tolerate_all(pod);
            pod["metadata"]["labels"] = json!({ "app": "returning" });
        };
        add_pod(&world, "first", &node, returning).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, BUDGET).await;
        assert!(!is_untouched(&world, "first").await);
        add_pod(&world, "second", &node, returning).await;
        budget_holds(&world, &name).await;
        let event = world.event(&name, "DrainIncomplete").await;
        assert!(text(&event, "/message").contains("/second"), "{event}");
        world.until_logged(text(&event, "/message")).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_while_the_node_is_uncordoned_has_not_returned() {
    on_each([OPENSHIFT[0], GARDENER[0]], async |pair| {
        let world = pair.world().await;
        let name = add_guarded_machine(&world).await;
        let node = world.node_of(&name);
        let web = |pod: &mut Value| pod["metadata"]["labels"] = json!({ "app": "web" });
        add_pod(&world, "first", &node, web).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, BUDGET).await;
        let open = json!({ "spec": { "unschedulable": null } });
        world.nodes().patch(&node, &open).await.unwrap();
        add_pod(&world, "second", &node, web).await;
        budget_holds(&world, &name).await;
        assert!(!is_untouched(&world, "second").await);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_while_a_hold_keeps_a_drained_vm_keeps_its_budget() {
    on_each([OPENSHIFT[1], GARDENER[1]], async |pair| {
        let world = pair.world().await;
        let name = world.add_running_machine("a").await;
        let protect = |on| {
            world
                .cloud()
                .edit(&world.vm(&name).id, |vm| vm.protected = on)
        };
        protect(true);
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, "deletion protection").await;
        reconfigure(&world, toml! { hold = ["deletes"] }).await;
        world.tells(&name, "deletes on hold").await;
        protect(false);
        add_pod(&world, "guarded", &world.node_of(&name), tolerate_all).await;
        allow_evictions(&world, 0).await;
        reconfigure(&world, toml! { hold = [] }).await;
        budget_holds(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn time_on_hold_does_not_count_towards_a_drains_limit_after_a_restart() {
    on_each([OPENSHIFT[0], GARDENER[0]], async |pair| {
        let limit = Duration::from_secs(8);
        let config = toml! { drain.deadline = "8s" gardener.drain_timeout = "8s" };
        let world = pair.world_with(config).await;
        let name = add_guarded_machine(&world).await;
        let started = |machine: &Value| {
            let stored = text(machine, "/metadata/annotations/drover.io~1drain-started");
            stored.parse::<jiff::Timestamp>().ok()
        };
        reconfigure(&world, toml! { hold = ["deletes"] }).await;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, "deletes on hold").await;
        tokio::time::sleep(limit).await;

        let lifted = now() - Duration::from_secs(1);
        reconfigure(&world, toml! { hold = [] }).await;
        let machine = world.until_machine(&name, "stores its start", |it| started(it).is_some());
        let start = started(&machine.await).unwrap();
        assert!(start >= lifted);
        world.start_controller();
        world
            .until_true("the VM goes", || world.cloud().vm_count() == 0)
            .await;
        let mut forced = world
            .writes()
            .into_iter()
            .filter(|it| it.verb == "delete" && it.resource == "pods");
        assert!(forced.all(|write| write.received >= start + limit));
        assert!(now() >= start + limit);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_and_one_that_a_broken_node_never_ends_hold_nothing_up() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let name = world.add_running_machine("a").await;
        let (node, pods) = (world.node_of(&name), world.core("Pod"));
        add_pod(&world, "done", &node, |pod| {
            pod["metadata"]["finalizers"] = json!(["example.com/keep"])
        })
        .await;
        let succeeded = json!({ "status": { "phase": "Succeeded" } });
        pods.patch_subresource("status", "done", &succeeded)
            .await
            .unwrap();
        add_pod(&world, "stuck", &node, |pod| {
            pod["spec"]["terminationGracePeriodSeconds"] = json!(2)
        })
        .await;
        world.kubelets.fail(&node).await.unwrap();
        let since = now().to_string();
        let ready = json!({ "type": "Ready", "status": "False", "lastTransitionTime": since });
        let status = json!({ "status": { "conditions": [ready] } });
        world
            .nodes()
            .patch_subresource("status", &node, &status)
            .await
            .unwrap();

        world.machines().delete(&name).await.unwrap();
        world
            .tells(&name, &format!("to terminate: {}/stuck", world.namespace))
            .await;
        world.gone(&name).await;
        let stuck = pods.get("stuck").await.unwrap().unwrap();
        assert_eq!(stuck["metadata"]["deletionGracePeriodSeconds"], 2);
    })
    .await;
}
