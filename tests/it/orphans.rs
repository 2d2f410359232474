//! Leaked VMs are collected, and no other.

use drover::sim::clouds::alibaba;
use drover::sim::fleet::{Api, CLUSTER, Cloud, Controller, Stage, gardener, merge};
use drover::sim::kubelet;
use drover::sim::simulator::{Fault, Vm};
use serde_json::{Value, json};
use toml::{Table, toml};

use crate::controls::reconfigure;
use crate::support::{
    GARDENER, Objects, PAIRS, Pair, Setup, Target, World, drover, eventually, name, on_each, text,
};
use crate::tools::tool;

const CORDONED: &str = "drover.io/orphan-vm";

/// Neither its age nor the brake saves a VM.
fn eager() -> Table {
    toml! {
        orphans = { period = "200ms", min_age = "0s" }
        brake.max_percent = 100
    }
}

/// Lets drover into a Cluster's workload cluster, which here is the same API server.
async fn show_nodes(world: &World) {
    if world.pair.api == Api::ClusterApi {
        let kubeconfig = world.admin_kubeconfig();
        let name = format!("{CLUSTER}-kubeconfig");
        let secret = world.scenario.secret(&name, "value", &kubeconfig);
        world.create(&secret).await;
    }
}

async fn strip(objects: &Objects, name: &str) {
    let patch = json!({ "metadata": { "finalizers": null } });
    objects.patch(name, &patch).await.unwrap();
}

/// Removes an object without its controller's help.
pub async fn drop_object(objects: &Objects, name: &str) {
    strip(objects, name).await;
    objects.delete(name).await.unwrap();
}

async fn until_counted(world: &World, orphans: f64) {
    let counted = async || {
        world
            .scrape()
            .await
            .sum("drover_orphan_vms")
            .filter(|it| *it == orphans)
    };
    world.until("the orphans are counted", counted).await;
}

async fn until_no_node(world: &World, node: &str) {
    let is_gone = async || {
        world
            .nodes()
            .get(node)
            .await
            .unwrap()
            .is_none()
            .then_some(())
    };
    world.until("the Node is gone", is_gone).await;
}

async fn add_machine_with_node(world: &World, suffix: &str) -> (String, String) {
    let machine = world.add_running_machine(suffix).await;
    let node = world.node_of(&machine);
    world.until_node(&node, "has joined", |_| true).await;
    (machine, node)
}

#[tokio::test(start_paused = true)]
async fn the_last_vm_of_a_place_leaks_across_a_restart_and_goes_once_its_node_is_idle() {
    on_each(PAIRS, async |pair| {
        let world = pair.world_with(eager()).await;
        let (machine, node) = add_machine_with_node(&world, "a").await;
        let pod = kubelet::pod(&world.namespace, "work", &node);
        kubelet::run_pod(&world.target, &pod).await.unwrap();
        world.kill_controller();
        drop_object(&world.machines(), &machine).await;

        world.start_controller();
        if pair.api == Api::ClusterApi {
            world.until_logged("cannot see its cluster's Nodes").await;
            show_nodes(&world).await;
        }
        world.until_logged("runs a workload").await;
        until_counted(&world, 1.0).await;

        let broken = Fault::code(500, "InternalError");
        world.cloud().script(pair.list(), usize::MAX, broken);
        world.until_logged("cannot look for orphan VMs").await;
        world.idle(1).await;
        assert_eq!(world.scrape().await.sum("drover_orphan_vms"), Some(1.0));
        world.cloud().clear_faults();

        reconfigure(&world, toml! { hold = ["deletes"] }).await;
        world.core("Pod").delete("work").await.unwrap();
        world.until_logged("deletes on hold").await;
        assert_eq!(world.made_and_left(), (1, 1));
        assert!(world.node(&node).await["spec"]["unschedulable"].is_null());

        let gate = world.hold(pair.delete(), Fault::HangAfterEffect);
        reconfigure(&world, toml! { hold = [] }).await;
        world.until_held(&gate, 1).await;
        assert_eq!(world.node(&node).await["spec"]["unschedulable"], true);
        // What is left of the job survives a restart too.
        world.start_controller();
        gate.release();
        until_no_node(&world, &node).await;
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test]
async fn the_audit_names_a_leaked_vm_and_the_binary_collects_it() {
    on_each(PAIRS, async |pair| {
        let world = World::start_with(pair.setup(eager()).real()).await;
        show_nodes(&world).await;
        let (machine, node) = add_machine_with_node(&world, "a").await;
        world.kill_controller();
        drop_object(&world.machines(), &machine).await;
        let audit = tool(&world, &["audit"]).await;
        audit.expect(1, &["orphan-vm", &machine]);

        world.start_controller();
        until_no_node(&world, &node).await;
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_create_stores_its_place_and_a_leaked_vm_there_leaves_its_target_pool() {
    let mut world = PAIRS[1].world().await;
    world.gce().add_target_pool("api");
    let fields = json!({ "targetPools": ["api"] });
    let leaked = world.add_machine_with("a", &fields).await;
    world.reaches(&leaked, Stage::Running).await;
    // A later create costs no write, not even after a restart.
    world.start_controller();
    let other = world.add_machine_with("b", &fields).await;
    world.reaches(&other, Stage::Running).await;
    world.remove(&other).await;
    let writes = world.writes().into_iter();
    assert_eq!(writes.filter(|it| it.resource == "configmaps").count(), 1);

    world.kill_controller();
    drop_object(&world.machines(), &leaked).await;
    assert_eq!(world.gce().pool_members("api"), [leaked]);
    merge(&mut world.config, eager());
    world.start_controller();
    let is_gone = || world.cloud().vm_count() == 0;
    world.until_true("the VM is gone", is_gone).await;
    assert!(world.gce().pool_members("api").is_empty());
}

#[tokio::test(start_paused = true)]
async fn with_no_target_cluster_an_orphan_is_only_reported() {
    let world = World::start_with(Setup {
        target: Target::None,
        ..GARDENER[0].setup(eager())
    })
    .await;
    let machine = world.add_machine("a").await;
    let has_vm = |machine: &Value| !text(machine, "/spec/providerID").is_empty();
    world.until_machine(&machine, "has a VM", has_vm).await;
    world.kill_controller();
    drop_object(&world.machines(), &machine).await;
    world.start_controller();
    world.until_logged("cannot see its cluster's Nodes").await;
    assert_eq!(world.made_and_left(), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_cordon_is_lifted_if_the_vm_is_kept_and_its_node_stays_while_a_place_is_unknown() {
    on_each([PAIRS[0], PAIRS[1]], async |pair| {
        let world = pair.world_with(eager()).await;
        let mut all = Vec::new();
        for suffix in ["protected", "untagged", "gone"] {
            all.push(add_machine_with_node(&world, suffix).await);
        }
        world.kill_controller();
        let labels = json!({ CORDONED: world.namespace });
        let cordon = json!({ "metadata": { "labels": labels }, "spec": { "unschedulable": true } });
        for (machine, node) in &all {
            drop_object(&world.machines(), machine).await;
            world.nodes().patch(node, &cordon).await.unwrap();
        }
        let (cloud, id) = (world.cloud(), |n: usize| world.vm(&all[n].0).id);
        cloud.edit(&id(0), |vm| vm.protected = true);
        cloud.edit(&id(1), |vm| vm.tags.clear());
        cloud.remove(&id(2));
        let set = world.name("set");
        let mut manifest = world.scenario.machine_set(&set, 0);
        let spec = &mut manifest["spec"]["template"]["spec"]["providerSpec"]["value"];
        spec["credentialsSecret"]["name"] = "missing".into();
        world.create(&manifest).await;

        world.start_controller();
        let is_open = |node: &Value| node["spec"]["unschedulable"].is_null();
        for (_, node) in &all[..2] {
            world.until_node(node, "is uncordoned", is_open).await;
        }
        world.idle(2).await;
        assert!(!is_open(&world.node(&all[2].1).await));
        drop_object(&Objects::like(&world.client, &manifest), &set).await;
        until_no_node(&world, &all[2].1).await;
        assert_eq!(world.made_and_left(), (3, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_second_vm_that_shows_late_goes_with_its_node_and_a_cordon_left_behind_is_lifted() {
    on_each([PAIRS[0], PAIRS[2]], async |pair| {
        let world = pair.world_with(eager()).await;
        let (machine, node) = add_machine_with_node(&world, "a").await;
        let first = world.vm(&machine);
        world.kill_controller();
        let labels = json!({ CORDONED: world.namespace });
        let cordon = json!({ "metadata": { "labels": labels }, "spec": { "unschedulable": true } });
        world.nodes().patch(&node, &cordon).await.unwrap();
        let second = world.cloud().plant(Vm {
            tags: first.tags.clone(),
            host_name: world.name("second"),
            ..alibaba::instance(&machine)
        });
        let joined = async || world.nodes().get(&second.host_name).await.unwrap();
        eventually("the second VM has joined", joined).await;

        world.start_controller();
        until_no_node(&world, &second.host_name).await;
        world
            .until_true("one VM is left", || world.cloud().vm_count() == 1)
            .await;
        assert_eq!(world.vm(&machine).id, first.id);
        let is_open = |node: &Value| node["spec"]["unschedulable"].is_null();
        let node = world.until_node(&node, "is uncordoned", is_open).await;
        assert!(node["metadata"]["labels"][CORDONED].is_null());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_the_watch_has_yet_to_show_keeps_its_vm() {
    let mut setup = PAIRS[0].setup(eager());
    setup.watch_delay = Some(std::time::Duration::from_secs(3));
    let world = World::prepare(setup).await;
    let machine = world.add_machine("a").await;
    world.kubelets.allow_joining(false);
    world.start_controller();
    let backup = world.reaches(&machine, Stage::Provisioned).await;
    reconfigure(&world, toml! { hold = ["deletes"] }).await;
    drop_object(&world.machines(), &machine).await;
    until_counted(&world, 1.0).await;
    world.create(&restored(backup)).await;
    reconfigure(&world, toml! { hold = [] }).await;
    until_counted(&world, 0.0).await;
    assert_eq!(world.made_and_left(), (1, 1));
}

/// As a backup tool or `clusterctl move` makes it again.
fn restored(mut object: Value) -> Value {
    for field in [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "managedFields",
    ] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object
}

/// Deletes all that the Machines refer to, and makes it again.
async fn renew_prerequisites(world: &World) {
    for manifest in world.scenario.prerequisites() {
        drop_object(&Objects::like(&world.client, &manifest), name(&manifest)).await;
    }
    world.scenario.install(&world.client).await.unwrap();
}

/// That is how a restore, a move and a migration each look at their destination.
#[tokio::test(start_paused = true)]
async fn a_restored_backup_whose_machines_come_last_loses_nothing() {
    on_each(PAIRS, async |pair| {
        let mut config = eager();
        merge(&mut config, toml! { gardener.orphans.delete = true });
        let world = pair.world_with(config).await;
        show_nodes(&world).await;
        if pair.api == Api::Openshift {
            let set = world.scenario.machine_set(&world.name("set"), 0);
            world.create(&set).await;
        }
        world.add_machines(2).await;
        let backup = world.all_running(2).await;
        world.kill_controller();
        for machine in &backup {
            drop_object(&world.machines(), name(machine)).await;
        }
        renew_prerequisites(&world).await;

        world.start_controller();
        world.until_logged("another installation made it").await;
        until_counted(&world, 2.0).await;
        world.idle(3).await;
        for machine in backup {
            world.create(&restored(machine)).await;
        }
        world.all_running(2).await;
        until_counted(&world, 0.0).await;
        assert_eq!(world.made_and_left(), (2, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_with_the_same_name_in_the_same_account_loses_nothing() {
    // There a cluster's tag holds its namespace, so the twin would be another cluster.
    let is_apart = |it: &Pair| it.cloud == Cloud::Openstack && !it.is_gardener();
    on_each(PAIRS.into_iter().filter(|it| !is_apart(it)), async |pair| {
        let mut world = pair.world_with(eager()).await;
        show_nodes(&world).await;
        world.add_running_machine("a").await;

        world.scenario.namespace = world.name("twin");
        world.scenario.install(&world.client).await.unwrap();
        show_nodes(&world).await;
        let mut config = world.config.clone();
        config["namespace"] = world.scenario.namespace.as_str().into();
        let twin = world.start_another(&config);
        world.add_running_machine("b").await;

        let words = "another installation made it";
        world.until_logged(words).await;
        world
            .until_true("the twin reports", || twin.log().contains(words))
            .await;
        world.idle(3).await;
        assert_eq!(world.made_and_left(), (2, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn clusterctl_move_loses_nothing_at_its_source() {
    let world = PAIRS[4].world_with(eager()).await;
    show_nodes(&world).await;
    let (machine, _) = add_machine_with_node(&world, "a").await;
    let namespace = Some(world.namespace.as_str());
    let clusters = Objects::new(
        &world.client,
        "cluster.x-k8s.io/v1beta2",
        "Cluster",
        namespace,
    );
    let pause = json!({ "spec": { "paused": true } });
    clusters.patch(CLUSTER, &pause).await.unwrap();
    drop_object(&world.machines(), &machine).await;
    world.idle(4).await;
    clusters.delete(CLUSTER).await.unwrap();
    world.idle(4).await;
    assert_eq!(world.made_and_left(), (1, 1));
}

const DEPLOYMENT: &str = "machine-controller-manager";

async fn add_deployment(world: &World, replicas: u32) -> Objects {
    let labels = json!({ "role": DEPLOYMENT });
    let pod = json!({ "containers": [{ "name": "main", "image": "main" }] });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": DEPLOYMENT, "namespace": world.namespace },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    });
    world.create(&deployment).await;
    Objects::like(&world.client, &deployment)
}

#[tokio::test(start_paused = true)]
async fn drover_stands_by_while_it_cannot_watch_a_deployment_that_it_has_seen() {
    let world = World::prepare(GARDENER[0].setup(Table::new())).await;
    let rules =
        |groups: &[&str]| json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }]);
    let older = rules(&["", "machine.sapcloud.io", "storage.k8s.io"]);
    world.grant(&older);
    world.start_controller();
    world.add_running_machine("a").await;

    let deployments = add_deployment(&world, 0).await;
    world.grant(&rules(&["*"]));
    world.until_logged("has no replicas").await;
    let awake = json!({ "spec": { "replicas": 1 } });
    deployments.patch(DEPLOYMENT, &awake).await.unwrap();
    world.until_logged("going on, as Deployment").await;

    world.grant(&older);
    world.until_logged("cannot be watched").await;
    let waiting = world.add_machine("b").await;
    world.idle(2).await;
    assert_eq!(world.cloud().ever_made(), 1);
    world.grant(&rules(&["*"]));
    world.reaches(&waiting, Stage::Running).await;
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_migration_loses_nothing_as_drover_stops_with_gardeners_deployment() {
    on_each(GARDENER, async |pair| {
        let world = World::prepare(pair.setup(eager())).await;
        let deployments = add_deployment(&world, 0).await;
        let machines = world.add_machines(2).await;
        world.start_controller();
        world.until_logged("standing by, as Deployment").await;
        world.idle(2).await;
        assert_eq!((world.writes().len(), world.cloud().calls().len()), (0, 0));
        let awake = json!({ "spec": { "replicas": 1 } });
        deployments.patch(DEPLOYMENT, &awake).await.unwrap();
        world.all_running(2).await;

        deployments.delete(DEPLOYMENT).await.unwrap();
        for machine in &machines {
            strip(&world.machines(), machine).await;
        }
        world.idle(2).await;
        for machine in &machines {
            world.machines().delete(machine).await.unwrap();
            assert!(!world.exists(machine).await, "its finalizer was put back");
        }
        world.idle(4).await;
        assert_eq!(world.made_and_left(), (2, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_a_migration_strips_is_not_put_back_even_with_no_deployment_in_sight() {
    let world = GARDENER[0].world().await;
    let machine = world.add_running_machine("a").await;
    strip(&world.machines(), &machine).await;
    world.idle(2).await;
    world.start_controller();
    world.until_logged("watching 1 Machines").await;
    world.idle(3).await;
    assert!(world.machine(&machine).await["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn gardeners_sidecar_deletes_what_the_go_controller_would() {
    let world = World::start_with(Setup::gardener(Cloud::Alibaba).real()).await;
    let machine = world.add_running_machine("a").await;
    let own = text(&world.machine(&machine).await, "/spec/providerID").to_owned();
    world.kill_controller();
    world.kubelets.allow_joining(false);
    for name in [&machine, &world.name("orphan")] {
        world.cloud().plant(gardener::vm(&world.scenario, name));
    }
    let flag = "--machine-safety-orphan-vms-period=200ms";
    let sidecar = Controller::start_with(drover(), world.kubeconfig(), &world.config, |run| {
        run.arg(flag)
    });
    let _sidecar = sidecar.unwrap();
    let is_tidy = async || (world.cloud().vm_count() == 1).then_some(());
    eventually("the orphan and the second VM are gone", is_tidy).await;
    assert!(own.ends_with(&world.vm(&machine).id));
}
