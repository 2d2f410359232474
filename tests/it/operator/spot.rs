//! From a cloud's notice to a drain, by the controller and by the handler.

use drover::sim::fleet::{Cloud, Stage};
use toml::toml;

use super::*;
use crate::machine_set::add_set;
use crate::support::{Setup, provider_spec, verdict};

const MARKED: (&str, &str) = ("True", "TerminationRequested");

fn is_marked(node: &Value) -> bool {
    verdict(node, "Terminating") == MARKED
}

/// A world in which remediation is on hold, and the name of its one spot Machine.
async fn with_spot_machine(setup: Setup) -> (World, String) {
    let world = World::start_with(Setup {
        config: toml! { hold = ["remediation"] },
        pods_per_node: 1,
        ..setup
    })
    .await;
    let spot = |set: &mut Value| provider_spec(set)["spotStrategy"] = json!("SpotAsPriceGo");
    add_set(&world, "spot", 1, spot).await;
    add_termination_check(&world).await;
    let name = spot_fleet(&world, 1, &[]).await.remove(0);
    (world, name)
}

async fn is_drained_and_replaced_once_the_hold_ends(mut world: World, name: String) {
    world.config.remove("hold");
    world.start_controller();
    spot_fleet(&world, 1, &[name]).await;
    let writes = world.writes().into_iter();
    assert_eq!(writes.filter(|it| it.subresource == "eviction").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_notice_marks_the_node_once_and_only_a_hold_keeps_it_from_a_drain() {
    let (world, name) = with_spot_machine(Setup::default()).await;
    world.cloud().interrupt(&world.vm(&name).id);
    let node = world.until_node(&name, "is marked", is_marked).await;
    assert_eq!(verdict(&node, "Ready").0, "True");
    world.tells(&name, "remediation").await;
    world.idle(2).await;
    let marks = world
        .writes()
        .into_iter()
        .filter(|it| (&*it.resource, &*it.subresource) == ("nodes", "status"));
    assert_eq!(marks.count(), 1);
    is_drained_and_replaced_once_the_hold_ends(world, name).await;
}

#[tokio::test]
async fn the_handler_marks_its_node_as_the_vm_shuts_down_and_ends_a_notice_that_is_over() {
    let (world, name) = with_spot_machine(Setup::default().real()).await;
    world.kill_controller();

    // The notice comes between two polls, and the VM shuts down.
    let (kubelet, vm) = (
        Account::grant(&world, "kubelet", &[], OF_KUBELET).await,
        world.vm(&name),
    );
    let metadata = world.ecs().metadata_server(&vm.id).unwrap();
    let calls = world.cloud().calls().len();
    let mut handler = kubelet
        .handler(&world, &name, &metadata.endpoint(), 3600)
        .await;
    let has_asked = async || (world.cloud().calls().len() >= calls + 2).then_some(());
    eventually("it has asked for a token and a notice", has_asked).await;
    assert!(!is_marked(&world.node(&name).await));
    world.cloud().interrupt(&vm.id);
    assert!(handler.terminate().await.success(), "{}", handler.log());
    let node = world.node(&name).await;
    assert_eq!(
        (verdict(&node, "Terminating"), verdict(&node, "Ready").0),
        (MARKED, "True")
    );

    // A handler that starts again leaves a notice that stands, and ends one that the VM outlived.
    for (stands, wanted) in [
        (true, MARKED),
        (false, ("False", "TerminationOver")),
        (true, MARKED),
    ] {
        world.cloud().edit(&vm.id, |vm| vm.interrupted = stands);
        let endpoint = metadata.endpoint();
        let mut handler = kubelet.handler(&world, &name, &endpoint, 3600).await;
        assert!(handler.terminate().await.success(), "{}", handler.log());
        assert_eq!(verdict(&world.node(&name).await, "Terminating"), wanted);
    }
    assert_eq!(
        kubelet
            .requests(&world)
            .iter()
            .filter(|it| it.is_write())
            .count(),
        3
    );

    is_drained_and_replaced_once_the_hold_ends(world, name).await;
}

#[tokio::test]
async fn the_handler_outlasts_all_but_an_unusable_kubeconfig() {
    let world = World::prepare(Setup::default().real()).await;
    let kubelet = Account::grant(&world, "kubelet", &[], OF_KUBELET).await;
    let (node, nobody) = (
        world.name("node"),
        drover::sim::port::Port::reserve().unwrap(),
    );
    let endpoint = format!("http://{}", nobody.address());
    let mut handler = kubelet.handler(&world, &node, &endpoint, 1).await;
    logs(&handler, "not found").await;
    world
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))
        .await;
    logs(&handler, "names no cloud").await;
    let on_gce = json!({"spec": {"providerID": format!("gce://project/us-central1-a/{node}")}});
    world.nodes().patch(&node, &on_gce).await.unwrap();
    logs(&handler, "cannot reach 127.0.0.1").await;
    assert!(handler.terminate().await.success());
    world.nodes().delete(&node).await.unwrap();

    let line = format!("termination-handler --node-name=n --metadata-endpoint={endpoint}");
    let mut blind = kubelet.start(
        &world,
        "drover",
        &line,
        &[("KUBECONFIG", "/missing".as_ref())],
    );
    assert_eq!(blind.exited().await.code(), Some(1));
    assert!(blind.log().contains("cannot use the kubeconfig /missing"));
}

#[tokio::test]
async fn the_handler_reads_the_notice_of_ec2() {
    let world = World::start_with(
        Setup {
            cloud: Cloud::Aws,
            ..Setup::default()
        }
        .real(),
    )
    .await;
    let name = world
        .add_machine_with("a", &json!({"spotMarketOptions": {}}))
        .await;
    world.reaches(&name, Stage::Running).await;
    world.kill_controller();
    let (kubelet, vm) = (
        Account::grant(&world, "kubelet", &[], OF_KUBELET).await,
        world.vm(&name),
    );
    let metadata = world.ec2().metadata_server(&vm.id).unwrap();
    for (has_notice, status) in [(false, ""), (true, "True")] {
        world.cloud().edit(&vm.id, |vm| vm.interrupted = has_notice);
        let mut handler = kubelet
            .handler(&world, &vm.host_name, &metadata.endpoint(), 3600)
            .await;
        assert!(handler.terminate().await.success(), "{}", handler.log());
        assert_eq!(
            verdict(&world.node(&vm.host_name).await, "Terminating").0,
            status
        );
    }
}
