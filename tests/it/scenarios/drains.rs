//! Drains that cannot finish.

use drover::sim::kubelet;
use drover::sim::objects::create_all;
use jiff::SignedDuration;
use serde_json::{Value, json};
use toml::toml;

use crate::drain::{
    BUDGET, add_guarded_machine, add_pod, allow_evictions, evictions, is_untouched, runs,
};
use crate::support::{Objects, Setup, WITH_NODES, World, on_each, says, text};

#[tokio::test(start_paused = true)]
async fn f11_stuck_drains_do_not_starve_creates() {
    const NEW: usize = 3;
    on_each(WITH_NODES, async |pair| {
        // More than may have a pass under way at once, which is the same on every cloud.
        let stuck = pair.pick([34, 3, 3, 3, 3]);
        let world = World::start_with(Setup {
            pods_per_node: 1,
            ..pair.setup(toml! { refresh_period = "1h" timeouts.poll = "500ms" [drain] retry_min = "2s" retry_max = "4s" })
        })
        .await;
        world.add_machines(stuck).await;
        world.all_running(stuck).await;
        allow_evictions(&world, 0).await;
        world.machines().delete_all().await.unwrap();
        let all_stuck = async || {
            let machines = world.machines().list().await.unwrap();
            machines.iter().all(|each| says(each, BUDGET)).then_some(())
        };
        world.until("every drain is stuck", all_stuck).await;

        for n in 0..NEW {
            world.add_running_machine(&format!("new-{n}")).await;
        }
        assert_eq!(world.cloud().vm_count(), stuck + NEW);

        // The API server would let evictions under one open budget through only one by one.
        let namespace = Some(&*world.namespace);
        let budgets = Objects::new(&world.client, "policy/v1", "PodDisruptionBudget", namespace);
        budgets.delete(BUDGET).await.unwrap();
        world.all_running(NEW).await;
        assert_eq!(world.cloud().vm_count(), NEW);
    })
    .await;
}

/// Deletes a Machine whose kubelet is dead, and whose pods are `guarded` and `slow`.
async fn delete_unreachable_machine(world: &World) -> String {
    let name = add_guarded_machine(world).await;
    let node = world.node_of(&name);
    add_pod(world, "slow", &node, |pod| {
        pod["metadata"]["labels"] = json!({});
        pod["spec"]["terminationGracePeriodSeconds"] = json!(3600);
    })
    .await;
    world.kubelets.fail(&node).await.unwrap();
    // A new process has certainly seen the Node fail.
    world.start_controller();
    world.machines().delete(&name).await.unwrap();
    name
}

#[tokio::test(start_paused = true)]
async fn f12_an_unreachable_nodes_pods_are_not_waited_for_but_its_budgets_hold() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let name = delete_unreachable_machine(&world).await;
        world.tells(&name, BUDGET).await;
        let pod = format!("{}/guarded", world.namespace);
        world.tells(&name, &pod).await;
        world.idle(2).await;
        assert!(runs(&world, &name) && is_untouched(&world, "guarded").await);

        allow_evictions(&world, 1).await;
        world.gone(&name).await;
        let slow = world.core("Pod").get("slow").await.unwrap().unwrap();
        let grace = if pair.is_gardener() { 3600 } else { 1 };
        assert_eq!(slow["metadata"]["deletionGracePeriodSeconds"], grace);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f12_an_operator_or_a_deadline_releases_a_blocked_drain() {
    let cases = WITH_NODES.map(|pair| [(pair, "an operator"), (pair, "a deadline")]);
    on_each(cases.concat(), async |(pair, releaser)| {
        let deadline = if releaser == "a deadline" { "3s" } else { "1h" };
        let config = toml! { drain.deadline = deadline gardener.drain_timeout = deadline };
        let world = pair.world_with(config).await;
        let name = delete_unreachable_machine(&world).await;
        if releaser == "an operator" {
            world.tells(&name, BUDGET).await;
            let word = if pair.is_gardener() {
                json!({ "labels": { "force-deletion": "True" } })
            } else {
                json!({ "annotations": { "machine.openshift.io/exclude-node-draining": "" } })
            };
            let patch = json!({ "metadata": word });
            world.machines().patch(&name, &patch).await.unwrap();
        } else {
            let reason = if pair.is_gardener() {
                "DrainForced"
            } else {
                "DrainDeadlinePassed"
            };
            let event = world.event(&name, reason).await;
            assert!(text(&event, "/message").contains("/guarded"), "{event}");
            world.until_logged(text(&event, "/message")).await;
        }
        world.gone(&name).await;
        assert_eq!(world.cloud().vm_count(), 0);
        // Gardener forces a drain where OpenShift skips it.
        assert_eq!(is_untouched(&world, "guarded").await, !pair.is_gardener());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f13_a_failed_drain_is_no_licence_to_force() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world_with(toml! { drain.retry_max = "2s" }).await;
        let name = add_guarded_machine(&world).await;
        world.machines().delete(&name).await.unwrap();
        let refused = async |count| {
            let has_tried = || evictions(&world).len() >= count;
            world.until_true("evictions are refused", has_tried).await;
            evictions(&world)
        };
        // The fourth wait is at least three quarters of 800 ms, which a slow machine only lengthens.
        let tried = refused(5).await;
        let waited = tried[4].received.duration_since(tried[3].received);
        assert!(waited >= SignedDuration::from_millis(600), "{waited}");

        world.start_controller();
        let tried = refused(tried.len() + 4).await;
        assert!(tried.iter().all(|eviction| eviction.code == 429));
        assert!(runs(&world, &name) && is_untouched(&world, "guarded").await);
        world.tells(&name, BUDGET).await;

        allow_evictions(&world, 1).await;
        world.gone(&name).await;
        assert_eq!(world.core("Pod").get("guarded").await.unwrap(), None);
        assert_eq!(world.cloud().vm_count(), 0);
    })
    .await;
}

/// Attaches the world's one volume to `node`, or detaches it, as the controller manager would.
async fn set_attached(world: &World, node: &str, attached: bool) {
    let volume = world.name("data");
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": { "name": volume },
        "spec": { "attacher": "disks.example.com", "nodeName": node, "source": { "persistentVolumeName": volume } },
    });
    let attachments = Objects::like(&world.client, &attachment);
    if attached {
        attachments.ensure(&attachment).await.unwrap();
    } else {
        attachments.delete(&volume).await.unwrap();
    }
    let volumes = attached.then(|| json!([{ "name": volume, "devicePath": "/dev/vdb" }]));
    let status = json!({ "status": { "volumesAttached": volumes } });
    let nodes = world.nodes();
    nodes
        .patch_subresource("status", node, &status)
        .await
        .unwrap();
}

async fn add_database(world: &World, node: &str) {
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": "data", "namespace": world.namespace },
        "spec": { "volumeName": world.name("data"), "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    });
    create_all(&world.client, [claim]).await.unwrap();
    let mut pod: Value = kubelet::pod(&world.namespace, "database", node);
    pod["spec"]["volumes"] =
        json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    kubelet::run_pod(&world.client, &pod).await.unwrap();
    set_attached(world, node, true).await;
}

#[tokio::test(start_paused = true)]
async fn f14_the_vm_stays_until_its_volume_has_detached_or_a_deadline_has_passed() {
    let cases = WITH_NODES.map(|pair| [(pair, "the default"), (pair, "1s")]);
    on_each(cases.concat(), async |(pair, wait)| {
        let config = match wait {
            "1s" => toml! { drain.volume_wait = wait gardener = { pv_detach_timeout = wait, pv_reattach_timeout = wait } },
            _ => toml! { gardener.pv_reattach_timeout = "1s" },
        };
        let world = pair.world_with(config).await;
        let name = world.add_running_machine("a").await;
        let node = world.node_of(&name);
        add_database(&world, &node).await;
        // A new process has certainly seen the volume.
        world.start_controller();
        world.machines().delete(&name).await.unwrap();
        if wait != "1s" {
            world.tells(&name, "to detach").await;
            world.start_controller();
            world.idle(2).await;
            world.idle(2).await;
            assert!(runs(&world, &name) && !is_untouched(&world, "database").await);
            set_attached(&world, &node, false).await;
        }
        world.gone(&name).await;
        assert_eq!(world.cloud().vm_count(), 0);
    })
    .await;
}
