//! The stages of a deletion, and Gardener's drain.

use drover::sim::kubelet;
use drover::sim::simulator::{Fault, Gate};
use toml::toml;

use super::*;
use crate::support::{Objects, verdict};

/// Deletes the Machine, and holds the call that would delete its VM.
pub async fn delete_up_to_the_vm(world: &World, machine: &str) -> Gate {
    let gate = Gate::default();
    for action in ["DeleteInstance", "DeleteInstances"] {
        world
            .cloud()
            .script(action, 1, Fault::HangBeforeEffect(gate.clone()));
    }
    world.machines().delete(machine).await.unwrap();
    until_described(world, machine, "Initiate VM deletion").await;
    gate
}

async fn add_with_status(world: &World, manifest: Value, status: Value) -> Objects {
    let objects = Objects::new(
        &world.client,
        text(&manifest, "/apiVersion"),
        text(&manifest, "/kind"),
        manifest["metadata"]["namespace"].as_str(),
    );
    objects.create(&manifest).await.unwrap();
    objects
        .patch_subresource(
            "status",
            crate::support::name(&manifest),
            &json!({ "status": status }),
        )
        .await
        .unwrap();
    objects
}

/// A Running Machine with a pod whose budget allows nothing, while one of its `expected` pods is healthy.
async fn add_guarded_machine(world: &World, expected: usize) -> String {
    let machine = world.add_running_machine("a").await;
    let pod = kubelet::pod(&world.namespace, "guarded", &node_of(world, &machine));
    kubelet::run_pod(&world.client, &pod).await.unwrap();
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "keep", "namespace": world.namespace },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "workload" } } },
    });
    let status = json!({ "observedGeneration": 1, "disruptionsAllowed": 0, "desiredHealthy": 1, "currentHealthy": 1, "expectedPods": expected });
    add_with_status(world, budget, status).await;
    machine
}

async fn attach(world: &World, volume: &str, node: &str) -> Objects {
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": { "name": format!("{volume}-{node}") },
        "spec": { "attacher": "disks.example.com", "nodeName": node, "source": { "persistentVolumeName": volume } },
    });
    add_with_status(world, attachment, json!({ "attached": true })).await
}

async fn has_pod(world: &World, name: &str) -> bool {
    let pod = world.core("Pod").get(name).await.unwrap();
    pod.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null())
}

fn state(machine: &Value) -> &str {
    text(machine, "/status/lastOperation/state")
}

fn few_retries() -> Table {
    toml! { [gardener] max_evict_retries = 3 evict_retry_period = "200ms" }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_refused_too_often_is_deleted() {
    let world = world_with(few_retries()).await;
    let machine = add_guarded_machine(&world, 2).await;
    world.remove(&machine).await;
    assert!(!has_pod(&world, "guarded").await);
    let event = world.event(&machine, "DrainForced").await;
    assert!(text(&event, "/message").ends_with("/guarded"), "{event}");
    world.until_logged(text(&event, "/message")).await;
    assert!(
        world
            .writes()
            .iter()
            .filter(|write| write.subresource == "eviction" && write.code == 429)
            .count()
            > 1
    );
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_can_never_allow_holds_the_vm_until_the_drain_is_forced() {
    for force in [
        json!({ "metadata": { "labels": { "force-deletion": "True" } } }),
        json!({ "spec": { "drainTimeout": "1s" } }),
    ] {
        let world = world_with(few_retries()).await;
        let machine = add_guarded_machine(&world, 1).await;
        let (node, volume) = (node_of(&world, &machine), world.name("disk"));
        let attachments = attach(&world, &volume, &node).await;
        attach(&world, &volume, "elsewhere").await;
        world.machines().delete(&machine).await.unwrap();
        let has_failed = |it: &Value| state(it) == "Failed";
        let waiting = world
            .until_machine(&machine, "has failed", has_failed)
            .await;
        let end =
            "/keep is misconfigured and requires zero voluntary evictions. Initiate node drain";
        assert!(description(&waiting).ends_with(end), "{waiting}");
        world.idle(3).await;
        assert!(has_pod(&world, "guarded").await);
        let found = world.node(&node).await;
        assert_eq!(verdict(&found, "Terminating"), ("True", "ScaleDown"));
        assert_eq!(found["spec"]["unschedulable"], true);

        patch(&world, &machine, force).await;
        world.gone(&machine).await;
        assert!(!has_pod(&world, "guarded").await);
        assert!(
            attachments
                .get(&format!("{volume}-{node}"))
                .await
                .unwrap()
                .is_none()
        );
        assert!(
            attachments
                .get(&format!("{volume}-elsewhere"))
                .await
                .unwrap()
                .is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn pods_with_volumes_leave_one_at_a_time() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    let (node, pods) = (
        node_of(&world, &machine),
        ["x", "y"].map(|suffix| world.name(suffix)),
    );
    for name in &pods {
        let spec = json!({ "volumeName": name, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
        let metadata = json!({ "name": name, "namespace": world.namespace });
        world.create(&json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec })).await;
        let mut pod = kubelet::pod(&world.namespace, name, &node);
        pod["spec"]["volumes"] =
            json!([{ "name": "data", "persistentVolumeClaim": { "claimName": name } }]);
        kubelet::run_pod(&world.client, &pod).await.unwrap();
        attach(&world, name, &node).await;
    }
    world.machines().delete(&machine).await.unwrap();
    let attachments = Objects::new(&world.client, "storage.k8s.io/v1", "VolumeAttachment", None);
    for name in &pods {
        let waiting = until_described(&world, &machine, &format!("volume {name} to detach")).await;
        assert_eq!(state(&waiting), "Processing");
        attachments.delete(&format!("{name}-{node}")).await.unwrap();
        until_described(&world, &machine, &format!("volume {name} to attach")).await;
        assert_eq!(has_pod(&world, &pods[1]).await, *name == pods[0]);
        assert_eq!(world.cloud().vm_count(), 1);
        attach(&world, name, "elsewhere").await;
    }
    world.gone(&machine).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_gardener_began_is_resumed_and_its_word_leaks_no_vm() {
    for phrase in [
        "Drain successful. Initiate VM deletion",
        "Initiate machine object finalizer removal",
    ] {
        let world = world().await;
        let machine = add_guarded_machine(&world, 1).await;
        world.kill_controller();
        world.machines().delete(&machine).await.unwrap();
        let status = json!({ "status": {
            "currentStatus": { "phase": "Terminating" },
            "lastOperation": { "type": "Delete", "state": "Processing", "description": phrase },
        }});
        world
            .machines()
            .patch_subresource("status", &machine, &status)
            .await
            .unwrap();
        world.start_controller();
        world.gone(&machine).await;
        assert_eq!(world.cloud().vm_count(), 0);
        assert!(
            world
                .writes()
                .iter()
                .all(|write| write.subresource != "eviction")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_during_a_create_leaves_no_vm() {
    let (world, gate) = (world().await, Gate::default());
    world
        .cloud()
        .script("RunInstances", 1, Fault::HangAfterEffect(gate.clone()));
    let machine = world.add_machine("a").await;
    gate.reached(1).await;
    let node = node_of(&world, &machine);
    world.until_node(&node, "has joined", |_| true).await;
    world.machines().delete(&machine).await.unwrap();
    until_described(&world, &machine, "getting VM Status").await;
    gate.release();
    world.gone(&machine).await;
    assert_eq!(world.cloud().vm_count(), 0);
    assert_eq!(world.nodes().get(&node).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn deleting_a_copied_manifest_leaves_the_originals_vm_and_node() {
    // Without Node sync, no label says whose the Node is.
    for config in [Table::new(), toml! { [controllers] node-link = false }] {
        delete_a_copy(world_with(config).await).await;
    }
}

async fn delete_a_copy(world: World) {
    let original = world.add_running_machine("a").await;
    world.settle().await;
    let stored = world.machine(&original).await;
    let copy = |copy: &mut Value| {
        copy["spec"] = stored["spec"].clone();
        for field in ["labels", "annotations", "finalizers"] {
            copy["metadata"][field] = stored["metadata"][field].clone();
        }
    };
    let copy = world.add_edited_machine("b", copy).await;
    until_described(&world, &copy, "another Machine's").await;
    world.remove(&copy).await;
    assert!(world.node(&node_of(&world, &original)).await["spec"]["unschedulable"].is_null());
}

#[tokio::test(start_paused = true)]
async fn a_copy_without_the_provider_id_gets_a_vm_and_a_node_of_its_own() {
    let world = world().await;
    let original = world.add_running_machine("a").await;
    let labels = world.machine(&original).await["metadata"]["labels"].clone();
    assert_eq!(labels["node"], node_of(&world, &original));
    let copy = world
        .add_edited_machine("b", |copy| copy["metadata"]["labels"] = labels)
        .await;
    let running = until_phase(&world, &copy, "Running").await;
    assert_eq!(
        running["metadata"]["labels"]["node"],
        node_of(&world, &copy)
    );
    world.remove(&copy).await;
    assert!(world.node(&node_of(&world, &original)).await["spec"]["unschedulable"].is_null());
}
