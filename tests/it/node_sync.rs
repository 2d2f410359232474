//! Which Node a Machine takes as its own, and what it puts there.

use drover::sim::clouds::alibaba;
use drover::sim::fleet::{Cloud, Stage};
use drover::sim::kubelet;
use serde_json::{Value, json};
use toml::toml;

use crate::support::{Setup, World, phase, provider_spec, text};

const WORKER: &str = "node-role.kubernetes.io/worker";

fn is_worker(node: &Value) -> bool {
    node["metadata"]["labels"][WORKER] == ""
}

pub async fn hold_vm(world: &World, name: &str, hold: bool) {
    let hooks = hold.then(|| json!([{ "name": "Hold", "owner": "test" }]));
    let patch = json!({ "spec": { "lifecycleHooks": { "preTerminate": hooks } } });
    world.machines().patch(name, &patch).await.unwrap();
}

async fn until_linked(world: &World, name: &str, node: &Value) -> Value {
    let holds = |machine: &Value| machine["status"]["nodeRef"]["uid"] == node["metadata"]["uid"];
    world.until_machine(name, "has its Node", holds).await
}

#[tokio::test(start_paused = true)]
async fn another_vms_node_of_the_same_name_is_neither_drained_nor_deleted() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    world.kill_controller();
    world.nodes().delete(&name).await.unwrap();
    let stranger = world
        .create(&kubelet::node(&alibaba::instance(&name)))
        .await;

    world.start_controller();
    world.remove(&name).await;
    assert_eq!(world.node(&name).await, stranger);
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_registers_again_is_linked_and_labelled_again() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    world.nodes().delete(&name).await.unwrap();
    world.idle(2).await;
    assert_eq!(phase(&world.machine(&name).await), "Running");

    let again = world.create(&kubelet::node(&world.vm(&name))).await;
    until_linked(&world, &name, &again).await;
    world.until_node(&name, "is a worker", is_worker).await;
    world.remove(&name).await;
    assert_eq!(world.nodes().get(&name).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_during_the_deletion_goes_with_its_machine() {
    let world = World::start().await;
    world.kubelets.allow_joining(false);
    let name = world.add_machine("a").await;
    world.reaches(&name, Stage::Provisioned).await;
    hold_vm(&world, &name, true).await;
    world.machines().delete(&name).await.unwrap();
    world.reaches(&name, Stage::Deleting).await;

    let late = world.create(&kubelet::node(&world.vm(&name))).await;
    until_linked(&world, &name, &late).await;
    hold_vm(&world, &name, false).await;
    world.gone(&name).await;
    assert_eq!(world.nodes().get(&name).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn only_spot_machines_and_their_nodes_are_labelled_interruptible() {
    const LABEL: &str = "machine.openshift.io/interruptible-instance";
    for (cloud, field, value) in [
        (Cloud::Alibaba, "spotStrategy", json!("SpotAsPriceGo")),
        (Cloud::Gcp, "preemptible", json!(true)),
    ] {
        let world = World::start_with(Setup {
            cloud,
            ..Setup::default()
        })
        .await;
        let usual = world.add_machine("usual").await;
        let spot = world
            .add_edited_machine("spot", |machine| provider_spec(machine)[field] = value)
            .await;
        world.all_running(2).await;

        let is_labelled = |object: &Value| object["metadata"]["labels"][LABEL] == "";
        world
            .until_node(&world.vm(&spot).host_name, "is interruptible", is_labelled)
            .await;
        assert!(is_labelled(&world.machine(&spot).await));
        let node = world
            .until_node(&world.vm(&usual).host_name, "is a worker", is_worker)
            .await;
        assert!(!is_labelled(&node) && !is_labelled(&world.machine(&usual).await));
    }
}

#[tokio::test(start_paused = true)]
async fn with_node_link_off_another_controllers_link_is_followed() {
    let world = World::start_with(Setup {
        config: toml! { [controllers] node-link = false },
        pods_per_node: 1,
        ..Setup::default()
    })
    .await;
    let name = world.add_machine("a").await;
    world.reaches(&name, Stage::Provisioned).await;
    let node = world.until_node(&name, "exists", |_| true).await;
    world.idle(2).await;
    assert_eq!(world.node(&name).await, node);
    assert_eq!(world.machine(&name).await["status"]["nodeRef"], Value::Null);

    let reference = json!({ "kind": "Node", "name": name, "uid": text(&node, "/metadata/uid") });
    let link = json!({ "status": { "nodeRef": reference } });
    world
        .machines()
        .patch_subresource("status", &name, &link)
        .await
        .unwrap();
    world.reaches(&name, Stage::Running).await;
    world.remove(&name).await;
    assert!(world.core("Pod").list().await.unwrap().is_empty());
    assert_eq!(world.nodes().get(&name).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn with_machine_off_nodes_are_linked_and_the_cloud_is_left_alone() {
    let world = World::start_with(Setup {
        config: toml! { [controllers] machine = false },
        ..Setup::default()
    })
    .await;
    let vm = alibaba::instance(&world.name("a"));
    let add = async |suffix| {
        let edit = |machine: &mut Value| machine["spec"]["providerID"] = json!(vm.provider_id);
        world.add_edited_machine(suffix, edit).await
    };
    let name = add("a").await;
    world.create(&kubelet::node(&vm)).await;
    let node = world.until_node(&name, "is a worker", is_worker).await;
    let machine = until_linked(&world, &name, &node).await;
    assert_eq!(
        (phase(&machine), &machine["metadata"]["finalizers"]),
        ("", &Value::Null)
    );

    let copy = add("copy").await;
    world.remove(&name).await;
    world.idle(2).await;
    assert_eq!(world.machine(&copy).await["status"]["nodeRef"], Value::Null);
    assert_eq!(world.node(&name).await, node);
    assert!(world.cloud().calls().is_empty());
}
