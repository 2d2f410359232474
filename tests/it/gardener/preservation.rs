//! Machines that are kept for diagnosis.

use toml::toml;

use super::*;
use crate::drain::{add_pod, is_untouched};
use crate::support::{says, verdict};

const PRESERVE: &str = "node.machine.sapcloud.io/preserve";
const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

fn has_expiry(machine: &Value) -> bool {
    machine["status"]["currentStatus"]["preserveExpiryTime"].is_string()
}

fn has_annotation(object: &Value, key: &str) -> bool {
    object["metadata"]["annotations"][key].is_string()
}

fn is_tainted(node: &Value) -> bool {
    node["spec"]["taints"].to_string().contains("preserved")
}

async fn annotate_node(world: &World, node: &str, annotations: Value) {
    let patch = json!({ "metadata": { "annotations": annotations } });
    world.nodes().patch(node, &patch).await.unwrap();
}

async fn until_released(world: &World, machine: &str) -> Value {
    let is_released = |found: &Value| !has_expiry(found);
    (world.until_machine(machine, "is not preserved", is_released)).await
}

#[tokio::test(start_paused = true)]
async fn a_failed_node_is_kept_and_drained_until_it_recovers() {
    let world = world_with(toml! { [gardener] health_timeout = "1s" }).await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    add_pod(&world, "work", &node, |_| {}).await;
    annotate(&world, &machine, PRESERVE, "auto-preserved").await;
    report_ready(&world, &node, "False").await;
    assert!(has_expiry(&until_phase(&world, &machine, "Failed").await));
    let is_drained = |node: &Value| says(node, "Preserved node drained successfully.");
    let kept = world.until_node(&node, "is drained", is_drained).await;
    assert_eq!(verdict(&kept, "Preserved"), ("True", "Preserved by MCM."));
    assert!(is_tainted(&kept) && has_annotation(&kept, NO_SCALE_DOWN));
    assert!(kept["spec"]["unschedulable"].is_null());
    assert!(!is_untouched(&world, "work").await);

    let taint = async |taints: &Value| {
        let patch = json!({ "spec": { "taints": taints } });
        world.nodes().patch(&node, &patch).await.unwrap();
    };
    taint(&json!([{ "key": "node.gardener.cloud/critical-components-not-ready", "effect": "NoSchedule" }])).await;
    report_ready(&world, &node, "True").await;
    world.idle(2).await;
    assert_eq!(phase(&world.machine(&machine).await), "Failed");
    taint(&kept["spec"]["taints"]).await;
    let recovered = until_released(&world, &machine).await;
    assert_eq!(phase(&recovered), "Running");
    assert!(!has_annotation(&recovered, PRESERVE));
    let node = world.node(&node).await;
    assert!(!is_tainted(&node) && !has_annotation(&node, NO_SCALE_DOWN));
    assert_eq!(verdict(&node, "Preserved").0, "False");
}

#[tokio::test(start_paused = true)]
async fn it_ends_with_the_nodes_annotation_or_its_time_and_a_persons_annotation_stays() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    let is_preserved = |node: &Value| verdict(node, "Preserved").0 == "True";
    annotate(&world, &machine, PRESERVE, "now").await;
    let persons = json!({ PRESERVE: "now", NO_SCALE_DOWN: "true" });
    annotate_node(&world, &node, persons).await;
    let is_nodes = |found: &Value| has_expiry(found) && !has_annotation(found, PRESERVE);
    (world.until_machine(&machine, "follows its Node", is_nodes)).await;
    world.until_node(&node, "is preserved", is_preserved).await;
    annotate_node(&world, &node, json!({ PRESERVE: null })).await;
    until_released(&world, &machine).await;

    let brief = json!({ "spec": { "machinePreserveTimeout": "2s" } });
    patch(&world, &machine, brief).await;
    let persons = json!({ PRESERVE: "now", NO_SCALE_DOWN: "true" });
    annotate_node(&world, &node, persons).await;
    let is_spent = |node: &Value| !has_annotation(node, PRESERVE);
    world.until_node(&node, "has had its time", is_spent).await;
    until_released(&world, &machine).await;
    world.idle(2).await;
    assert!(!has_expiry(&world.machine(&machine).await));
    assert!(has_annotation(&world.node(&node).await, NO_SCALE_DOWN));
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_a_node_that_vanished_with_the_annotation_but_not_a_persons_word() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    world.kill_controller();
    let elsewhere = json!({ "metadata": { "labels": { "node": "vanished" } } });
    patch(&world, &machine, elsewhere).await;
    let current = json!({ "phase": "Failed", "preserveExpiryTime": "2100-01-01T00:00:00Z" });
    let status = json!({ "status": { "currentStatus": current } });
    let machines = world.machines();
    let patched = machines.patch_subresource("status", &machine, &status);
    patched.await.unwrap();
    world.start_controller();
    world.add_running_machine("b").await;
    assert!(has_expiry(&world.machine(&machine).await));

    annotate(&world, &machine, PRESERVE, "false").await;
    until_released(&world, &machine).await;
    annotate(&world, &machine, PRESERVE, "when-failed").await;
    (world.until_machine(&machine, "is preserved", has_expiry)).await;
    let removed = json!({ "metadata": { "annotations": { PRESERVE: null } } });
    patch(&world, &machine, removed).await;
    until_released(&world, &machine).await;
}
