//! Nodes that others write to, and Nodes that look like another Machine's.

use std::time::Duration;

use drover::sim::fleet::Stage;
use drover::sim::kubelet;
use drover::sim::simulator::Vm;
use serde_json::{Value, json};
use toml::Table;

use crate::node_sync::hold_vm;
use crate::support::{Setup, WITH_NODES, World, name, on_each, text};

fn taint(key: &str) -> Value {
    json!({ "key": key, "value": "yes", "effect": "NoSchedule" })
}

fn is_marked(node: &Value, key: &str) -> bool {
    let taints = node["spec"]["taints"].as_array();
    node["metadata"]["labels"][key] == "yes" && taints.is_some_and(|all| all.contains(&taint(key)))
}

/// Adds a label and a taint as `kubectl` would, losing nobody's write.
async fn mark_as_operator(world: &World, name: &str, key: &str) {
    let write = async || {
        let node = world.node(name).await;
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let taints = Vec::from_iter(taints.cloned().chain([taint(key)]));
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({
            "metadata": { "resourceVersion": version, "labels": { key: "yes" } },
            "spec": { "taints": taints },
        });
        world.nodes().patch(name, &patch).await.ok()
    };
    world.until("the operator's write succeeds", write).await;
}

/// Makes the Machine ask for a label and a taint on its Node.
async fn ask_for(world: &World, machine: &str, key: &str) {
    let (metadata, taints) = (json!({ "labels": { key: "yes" } }), [taint(key)]);
    let spec = if world.pair.is_gardener() {
        json!({ "nodeTemplate": { "metadata": metadata, "spec": { "taints": taints } } })
    } else {
        json!({ "metadata": metadata, "taints": taints })
    };
    let patch = json!({ "spec": spec });
    world.machines().patch(machine, &patch).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn f15_other_peoples_taints_and_labels_survive() {
    on_each(WITH_NODES, async |pair| {
        let delay = Duration::from_secs(1);
        let world = World::start_with(Setup {
            watch_delay: Some(delay),
            ..pair.setup(Table::new())
        })
        .await;
        let machine = world.add_running_machine("a").await;
        let node = world.node_of(&machine);
        let conflicts = || {
            let writes = world.writes().into_iter();
            writes
                .filter(|write| write.resource == "nodes" && write.code == 409)
                .count()
        };

        // Each round the operator writes after the Machine's edit, and before drover hears of that.
        let mut before = 0;
        for round in 0.. {
            assert!(round < 10, "drover never wrote from a stale Node");
            let ours = format!("ours-{round}");
            ask_for(&world, &machine, &ours).await;
            tokio::time::sleep(delay / 3).await;
            mark_as_operator(&world, &node, &format!("theirs-{round}")).await;
            let has_ours = |node: &Value| is_marked(node, &ours);
            let found = world.until_node(&node, "is marked", has_ours).await;
            assert!((0..=round).all(|each| is_marked(&found, &format!("theirs-{each}"))));
            assert_eq!(found["metadata"]["labels"]["kubernetes.io/hostname"], node);
            match round {
                0 => before = conflicts(),
                _ if conflicts() > before => break,
                _ => {}
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f16_a_recycled_address_never_links_to_the_old_node() {
    // Elsewhere the address is a port's, which the simulators cannot edit.
    on_each(
        WITH_NODES.into_iter().filter(|it| !it.has_parts()),
        async |pair| {
            let world = pair.world().await;
            world.kubelets.allow_joining(false);
            let join = async |machine: &str| {
                let vm = Vm {
                    provider_id: String::new(),
                    ..world.vm(machine)
                };
                world.create(&kubelet::node(&vm)).await;
                let running = world.reaches(machine, Stage::Running).await;
                let linked = ["/status/nodeRef/name", "/metadata/labels/node"];
                assert!(linked.iter().any(|at| text(&running, at) == vm.host_name));
                vm
            };
            let old = world.add_machine("old").await;
            world.reaches(&old, Stage::Provisioned).await;
            let old_vm = join(&old).await;
            // Gardener has no hooks, and does not notice that the VM has gone.
            if !pair.is_gardener() {
                hold_vm(&world, &old, true).await;
                world.machines().delete(&old).await.unwrap();
                world.reaches(&old, Stage::Deleting).await;
            }
            world.cloud().remove(&old_vm.id);

            let new = world.add_machine("new").await;
            world.reaches(&new, Stage::Provisioned).await;
            let ip = old_vm.ip;
            world.cloud().edit(&world.vm(&new).id, |vm| vm.ip = ip);
            if !pair.is_gardener() {
                world.tells(&new, &format!("\"{ip}\"")).await;
            }
            world.idle(2).await;
            let status = &world.machine(&new).await["status"];
            assert_eq!(world.scenario.stage(status), Stage::Provisioned);
            let new_vm = join(&new).await;

            if !pair.is_gardener() {
                hold_vm(&world, &old, false).await;
            }
            world.remove(&old).await;
            let nodes = world.own_nodes().await;
            assert_eq!(Vec::from_iter(nodes.iter().map(name)), [new_vm.host_name]);
            assert_eq!(nodes[0]["spec"]["unschedulable"], Value::Null);
        },
    )
    .await;
}
