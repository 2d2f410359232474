//! In-place updates. The tests play the MachineDeployment and the node agent.

use drover::sim::fleet::gardener::class;
use toml::toml;

use super::*;
use crate::controls::reconfigure;
use crate::drain::{add_pod, allow_evictions, evictions, is_untouched};
use crate::support::verdict;

const CONDITION: &str = "InPlaceUpdate";

async fn label(world: &World, node: &str, labels: &[(&str, Option<&str>)]) {
    let key = |name| format!("node.machine.sapcloud.io/{name}");
    let labels = Value::from_iter(labels.iter().map(|(name, value)| (key(name), *value)));
    let patch = json!({ "metadata": { "labels": labels } });
    world.nodes().patch(node, &patch).await.unwrap();
}

async fn select(world: &World, node: &str) {
    let labels = ["candidate-for-update", "selected-for-update"].map(|it| (it, Some("true")));
    label(world, node, &labels).await;
}

/// The Machine's copy of the condition is what the MachineDeployment reads.
async fn until_step(world: &World, machine: &str, reason: &str) -> Value {
    let is_there = |machine: &Value| verdict(machine, CONDITION) == ("True", reason);
    world.until_machine(machine, reason, is_there).await
}

#[tokio::test(start_paused = true)]
async fn a_node_is_drained_restarts_and_moves_to_a_new_class_on_the_same_vm() {
    let world = world_with(toml! { [gardener] health_timeout = "1s" }).await;
    let machine = world.add_running_machine("a").await;
    reconfigure(&world, toml! { hold = ["deletes"] }).await;
    let (node, vm) = (node_of(&world, &machine), world.vm(&machine).id);
    add_pod(&world, "guarded", &node, |_| {}).await;
    allow_evictions(&world, 0).await;
    select(&world, &node).await;
    until_described(&world, &machine, "deletes on hold").await;
    assert!(world.node(&node).await["spec"]["unschedulable"].is_null());
    assert!(evictions(&world).is_empty());

    reconfigure(&world, toml! { hold = [] }).await;
    let waiting = until_described(&world, &machine, "budget").await;
    assert_eq!(phase(&waiting), "Running");
    assert_eq!(text(&waiting, "/status/lastOperation/state"), "Processing");
    assert_eq!(verdict(&waiting, CONDITION).1, "SelectedForUpdate");
    world.start_controller();
    allow_evictions(&world, 1).await;
    let ready = until_step(&world, &machine, "ReadyForUpdate").await;
    assert_eq!(phase(&ready), "InPlaceUpdating");
    assert!(!is_untouched(&world, "guarded").await);

    report_ready(&world, &node, "Unknown").await;
    world.idle(6).await;
    assert_eq!(phase(&world.machine(&machine).await), "InPlaceUpdating");
    label(&world, &node, &[("update-result", Some("successful"))]).await;
    let done = until_step(&world, &machine, "UpdateSuccessful").await;
    assert_eq!(phase(&done), "InPlaceUpdateSuccessful");
    report_ready(&world, &node, "True").await;
    until_phase(&world, &machine, "Running").await;

    world.create(&class(&world.scenario, "newer")).await;
    let set = json!({ "apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "MachineSet", "name": "newer", "uid": "1" });
    let moved = json!({ "metadata": { "ownerReferences": [set] }, "spec": { "class": { "name": "newer" } } });
    patch(&world, &machine, moved).await;
    let spent = ["selected-for-update", "update-result"].map(|it| (it, None));
    label(&world, &node, &spent).await;
    let again = until_step(&world, &machine, "CandidateForUpdate").await;
    assert_eq!(phase(&again), "Running");
    assert!(again["metadata"]["annotations"]["drover.io/drain-started"].is_null());
    assert_eq!((world.cloud().vm_count(), world.vm(&machine).id), (1, vm));

    // The update's drain does not speak for the deletion.
    add_pod(&world, "late", &node, |pod| {
        pod["metadata"]["labels"] = json!({})
    })
    .await;
    world.remove(&machine).await;
    assert!(!is_untouched(&world, "late").await);
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_times_out_or_fails_keeps_its_vm_and_may_still_succeed() {
    let world = world_with(toml! { [gardener] health_timeout = "1s" }).await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    add_pod(&world, "guarded", &node, |_| {}).await;
    allow_evictions(&world, 0).await;
    let hurry = json!({ "metadata": { "labels": { "force-drain": "True" } }, "spec": { "inPlaceUpdateTimeout": "1s" } });
    patch(&world, &machine, hurry).await;
    select(&world, &node).await;
    let late = until_phase(&world, &machine, "InPlaceUpdateFailed").await;
    assert!(description(&late).contains("timeout"), "{late}");
    assert_eq!(verdict(&late, CONDITION).1, "ReadyForUpdate");
    assert!(!is_untouched(&world, "guarded").await);

    report_ready(&world, &node, "Unknown").await;
    let failure = json!({ "metadata": {
        "labels": { "node.machine.sapcloud.io/update-result": "failed" },
        "annotations": { "node.machine.sapcloud.io/update-failed-reason": "the disk is full" },
    }});
    world.nodes().patch(&node, &failure).await.unwrap();
    until_step(&world, &machine, "UpdateFailed").await;
    world.idle(6).await;
    let failed = world.machine(&machine).await;
    assert_eq!(phase(&failed), "InPlaceUpdateFailed");
    assert!(description(&failed).ends_with("the disk is full"));

    report_ready(&world, &node, "True").await;
    label(&world, &node, &[("update-result", Some("successful"))]).await;
    until_phase(&world, &machine, "Running").await;
    until_step(&world, &machine, "UpdateSuccessful").await;
}
