//! A Machine's whole life under the binary and a real API server, for each pair of API and cloud.

use drover::sim::fleet::keeps_nodes;
use serde_json::Value;
use toml::toml;

use crate::support::{PAIRS, Setup, World, on_each};

#[tokio::test]
async fn a_machine_gets_a_vm_and_a_node_outlasts_a_restart_and_leaves_nothing() {
    on_each(PAIRS, async |pair| {
        let world = World::start_with(Setup {
            pods_per_node: 1,
            ..pair.setup(toml! { log_format = "json" }).real()
        })
        .await;
        let name = world.add_running_machine("a").await;
        assert!(world.points_at_its_vm(&world.machine(&name).await));

        // A field that the schema prunes would be written again and again.
        let writes = world.settle().await;
        world.start_controller();
        world.until_logged("watching 1 ").await;
        assert_eq!(world.settle().await, writes);

        world.remove(&name).await;
        assert_eq!(world.made_and_left(), (1, 0));
        if keeps_nodes(pair.api) {
            assert_eq!(world.own_nodes().await, [] as [Value; 0]);
            assert_eq!(world.core("Pod").list().await.unwrap(), [] as [Value; 0]);
        }
        for line in world.controller().log().lines() {
            assert!(line.parse::<Value>().is_ok(), "{line}");
        }
    })
    .await;
}
