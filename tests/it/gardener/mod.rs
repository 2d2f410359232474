//! Gardener's Machines, from a class to a Node and away again.

mod creation;
mod deletion;
mod health;
mod in_place;
mod nodes;
mod preservation;

use drover::sim::fleet::Cloud;
use kube::api::Patch;
use serde_json::{Value, json};
use toml::Table;

use crate::support::{Setup, World, text};

async fn world_with(config: Table) -> World {
    World::start_with(Setup {
        config,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await
}

async fn world() -> World {
    world_with(Table::new()).await
}

fn phase(machine: &Value) -> &str {
    text(machine, "/status/currentStatus/phase")
}

fn description(machine: &Value) -> &str {
    text(machine, "/status/lastOperation/description")
}

fn node_of(world: &World, machine: &str) -> String {
    world.vm(machine).host_name
}

async fn until_phase(world: &World, name: &str, wanted: &str) -> Value {
    world
        .until_machine(name, wanted, |machine| phase(machine) == wanted)
        .await
}

async fn until_described(world: &World, name: &str, words: &str) -> Value {
    world
        .until_machine(name, words, |machine| description(machine).contains(words))
        .await
}

async fn patch(world: &World, name: &str, patch: Value) {
    world.machines().patch(name, &patch).await.unwrap();
}

/// As a kubelet does, which leaves the other conditions alone.
async fn report_ready(world: &World, node: &str, status: &str) {
    let status = json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } });
    let (nodes, patch) = (world.nodes(), Patch::Strategic(status));
    let options = Default::default();
    let reported = nodes.api().patch_status(node, &options, &patch).await;
    reported.unwrap();
}

async fn annotate(world: &World, name: &str, key: &str, value: &str) {
    patch(
        world,
        name,
        json!({ "metadata": { "annotations": { key: value } } }),
    )
    .await;
}
