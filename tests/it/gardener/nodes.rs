//! What a Machine puts on its Node, and what it leaves there.

use drover::sim::fleet::Stage;
use toml::toml;

use super::*;

fn template(key: &str) -> Value {
    json!({ "spec": { "nodeTemplate": {
        "metadata": { "labels": { "first": null, key: "1" } },
        "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] },
    }}})
}

fn has(node: &Value, key: &str) -> [bool; 2] {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    [
        node["metadata"]["labels"][key] == "1",
        taints.any(|taint| taint["key"] == key),
    ]
}

#[tokio::test(start_paused = true)]
async fn other_peoples_taints_and_labels_survive_a_race_and_an_edit() {
    let watch_delay = Some(std::time::Duration::from_millis(500));
    let world = World::start_with(Setup {
        watch_delay,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    patch(&world, &machine, template("first")).await;
    let mut taints = world
        .until_node(&node, "has the first", |node| {
            has(node, "first") == [true; 2]
        })
        .await["spec"]["taints"]
        .clone();
    world.settle().await;

    // drover hears of the edit before it hears of the other writer.
    patch(&world, &machine, template("second")).await;
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    taints
        .as_array_mut()
        .unwrap()
        .push(json!({ "key": "theirs", "effect": "NoSchedule" }));
    let theirs =
        json!({ "metadata": { "labels": { "theirs": "1" } }, "spec": { "taints": taints } });
    world.nodes().patch(&node, &theirs).await.unwrap();
    let merged = world
        .until_node(&node, "has the second", |node| {
            has(node, "second") == [true; 2]
        })
        .await;
    assert_eq!(has(&merged, "theirs"), [true; 2]);
    assert!(merged["metadata"]["labels"]["first"].is_null());
}

/// kube-apiserver rewrites a quantity in its shortest form.
#[tokio::test]
async fn virtual_capacity_comes_and_goes_with_the_class() {
    let world = World::start_with(Setup::gardener(Cloud::Alibaba).real()).await;
    let node = node_of(&world, &world.add_running_machine("a").await);
    let classes = world.scenario.objects(&world.client, "MachineClass");
    for (amount, shown) in [(json!("2048Mi"), json!("2Gi")), (Value::Null, Value::Null)] {
        let template = json!({ "nodeTemplate": {
            "instanceType": "t", "region": "r", "zone": "z",
            "capacity": { "cpu": "2", "gpu": "0", "memory": "8Gi" },
            "virtualCapacity": { "example.com/scratch": amount },
        }});
        classes.patch("workers", &template).await.unwrap();
        world
            .until_node(&node, "shows it", |node| {
                node["status"]["capacity"]["example.com/scratch"] == shown
            })
            .await;
        world.settle().await;
    }
    assert_eq!(world.node(&node).await["status"]["capacity"]["cpu"], "2");
}

#[tokio::test(start_paused = true)]
async fn deleting_a_node_deletes_its_machine() {
    let world = world().await;
    let machine = world.add_running_machine("a").await;
    let node = node_of(&world, &machine);
    world
        .until_node(&node, "has the finalizer", |node| {
            node["metadata"]["finalizers"].is_array()
        })
        .await;
    world.nodes().delete(&node).await.unwrap();
    world.gone(&machine).await;
    assert_eq!(world.cloud().vm_count(), 0);
    assert_eq!(world.nodes().get(&node).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_machine_is_marked_and_released() {
    let config = toml! { [gardener] creation_timeout = "1s" };
    let world = World::start_with(Setup {
        config,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    let machine = world
        .add_edited_machine("a", |machine| {
            machine["spec"]["creationTimeout"] = "1h".into()
        })
        .await;
    world.reaches(&machine, Stage::Running).await;
    let metadata =
        json!({ "name": "stray", "finalizers": ["node.machine.sapcloud.io/machine-controller"] });
    world
        .create(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata }))
        .await;
    let is_marked = |node: &Value| {
        node["metadata"]["annotations"]["node.machine.sapcloud.io/not-managed-by-mcm"] == "1"
    };
    assert!(
        world.until_node("stray", "is marked", is_marked).await["metadata"]["finalizers"].is_null()
    );
    assert!(!is_marked(&world.node(&node_of(&world, &machine)).await));
}
