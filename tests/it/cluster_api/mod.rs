//! Cluster API's GCPMachines. The tests play the part of core.

mod capg;
mod sharing;
mod specs;

use std::time::Duration;

use drover::sim::clouds::gcp::{self, ZONE};
use drover::sim::fleet::{self, Api, CLUSTER, Cloud, Stage};
use drover::sim::objects::install_crds;
use drover::sim::simulator::VmState;
use serde_json::{Value, json};

use crate::support::{Crds, Objects, Plane, Setup, World, drover, eventually, name, says, text};

const FINALIZER: &str = "gcpmachine.infrastructure.cluster.x-k8s.io";
const INSERT: &str = "instances.insert";

fn setup() -> Setup {
    Setup {
        api: Api::ClusterApi,
        cloud: Cloud::Gcp,
        ..Setup::default()
    }
}

fn core(world: &World, kind: &str) -> Objects {
    Objects::new(
        &world.client,
        "cluster.x-k8s.io/v1beta2",
        kind,
        Some(&world.namespace),
    )
}

/// Creates a Machine and its GCPMachine, which `edit` gets in that order.
async fn add(world: &World, suffix: &str, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
    let name = world.name(suffix);
    let mut owner = world.scenario.owner(&name).unwrap();
    let mut machine = world.scenario.machine(&name);
    edit(&mut owner, &mut machine);
    world.create(&owner).await;
    world.create(&machine).await;
    name
}

async fn add_ready(world: &World, suffix: &str) -> String {
    let name = add(world, suffix, |_, _| {}).await;
    world.reaches(&name, Stage::Running).await;
    name
}

async fn pause(world: &World, paused: bool) {
    let patch = json!({"spec": {"paused": paused}});
    core(world, "Cluster").patch(CLUSTER, &patch).await.unwrap();
}

#[tokio::test]
async fn a_gcpmachine_gets_one_vm_for_three_writes_then_idles_and_takes_it_along() {
    let world = World::start_with(setup().real()).await;
    let name = add(&world, "a", |_, machine| {
        machine["spec"]["additionalLabels"] = json!({"Team": "Platform"});
        machine["spec"]["publicIP"] = json!(true);
    })
    .await;
    let machine = world.reaches(&name, Stage::Running).await;
    let vm = world.vm(&name);
    assert_eq!(machine["spec"]["providerID"], vm.provider_id);
    assert_eq!(
        machine["metadata"]["generation"], 2,
        "one change of the spec"
    );
    assert_eq!(machine["status"]["instanceState"], "RUNNING");
    let addresses = machine["status"]["addresses"].as_array().unwrap();
    let kinds = Vec::from_iter(addresses.iter().map(|each| text(each, "/type")));
    assert_eq!(
        kinds,
        [
            "InternalIP",
            "ExternalIP",
            "InternalDNS",
            "InternalDNS",
            "InternalDNS"
        ]
    );
    for (key, value) in [
        ("team", "platform"),
        ("capg-role", "node"),
        ("capg-cluster-sample", "owned"),
    ] {
        assert_eq!(vm.tags[key], value);
    }
    assert_eq!(
        vm.parameters["tags"]["items"],
        json!(["sample", "sample-node"])
    );
    assert_eq!(
        vm.parameters["metadata"]["items"],
        json!([{"key": "user-data", "value": "#cloud-config\n"}])
    );
    world.event(&name, "GCPMachineReconcile").await;
    let writes = world.settle().await;
    let written = Vec::from_iter(writes.iter().map(|write| write.resource.as_str()));
    assert_eq!(
        written,
        ["gcpmachines", "gcpmachines", "gcpmachines", "events"]
    );

    let lists = world.cloud().count("instances.list");
    world.start_controller();
    world
        .until_true("it has swept twice", || {
            world.cloud().count("instances.list") > lists + 2
        })
        .await;
    assert_eq!(world.writes().len(), writes.len());

    world.remove(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
    assert_eq!(
        [INSERT, "instances.delete"].map(|call| world.cloud().count(call)),
        [1, 1]
    );
    assert!(
        world
            .requests()
            .iter()
            .all(|request| request.resource != "nodes")
    );
}

#[tokio::test(start_paused = true)]
async fn a_shut_gate_stops_creation_and_deletion_without_a_write() {
    let world = World::prepare(setup()).await;
    let mut bare = world
        .scenario
        .prerequisites()
        .into_iter()
        .find(|each| each["kind"] == "Cluster")
        .unwrap();
    bare["metadata"]["name"] = json!("bare");
    bare["spec"]["infrastructureRef"]["name"] = json!("absent");
    world.create(&bare).await;
    for gate in ["owner", "cluster", "pause", "infrastructure"] {
        for state in ["new", "deleted"] {
            let name = add(&world, &format!("{gate}-{state}"), |owner, machine| {
                let cluster = &mut owner["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"];
                let metadata = &mut machine["metadata"];
                match gate {
                    "owner" => metadata["ownerReferences"] = json!([]),
                    "cluster" => *cluster = json!("absent"),
                    "pause" => metadata["annotations"] = json!({"cluster.x-k8s.io/paused": ""}),
                    _ => *cluster = json!("bare"),
                }
                if state == "deleted" {
                    metadata["finalizers"] = json!([FINALIZER]);
                }
            })
            .await;
            if state == "deleted" {
                world.machines().delete(&name).await.unwrap();
            }
        }
    }
    let early = add(&world, "early", |owner, _| {
        let config =
            json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": "a"});
        owner["spec"]["bootstrap"] = json!({"configRef": config});
    })
    .await;
    world.start_controller();
    let absent = |kind| format!(" {kind} {}/absent does not exist", world.namespace);
    for words in [
        "no Machine owns it",
        "is paused",
        "no bootstrap data",
        &absent("Cluster"),
        &absent("GCPCluster"),
    ] {
        world.until_logged(words).await;
    }
    world.idle(2).await;
    assert_eq!((world.writes().len(), world.cloud().calls().len()), (0, 0));

    let bootstrap = json!({"spec": {"bootstrap": {"dataSecretName": fleet::USER_DATA}}});
    core(&world, "Machine")
        .patch(&early, &bootstrap)
        .await
        .unwrap();
    world.reaches(&early, Stage::Running).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_seen_before_its_clusters_pause_deletes_nothing() {
    let world = World::prepare(Setup {
        watch_delay: Some(Duration::ZERO),
        ..setup()
    })
    .await;
    world.relay().drop_requests(|request| {
        let uri = request.uri().to_string();
        uri.contains("/clusters?") && uri.contains("watch=true")
    });
    world.start_controller();
    let name = add_ready(&world, "a").await;
    pause(&world, true).await;
    world.machines().delete(&name).await.unwrap();
    world.until_logged("is paused").await;
    world.idle(2).await;
    assert_eq!(world.vm(&name).state, VmState::Running);
    assert_eq!(
        world.machine(&name).await["metadata"]["finalizers"],
        json!([FINALIZER])
    );

    // A controller that knows of the pause from the start waits too, and only until it ends.
    world.relay().drop_requests(|_| false);
    world.start_controller();
    world.until_logged("is paused").await;
    assert_eq!(world.cloud().count("instances.delete"), 0);
    pause(&world, false).await;
    world.gone(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn after_a_move_the_status_is_rebuilt_and_nothing_is_created() {
    let world = World::start_with(setup()).await;
    let name = add_ready(&world, "a").await;
    let before = world.machine(&name).await;
    pause(&world, true).await;
    world.until_logged("is paused").await;
    world
        .machines()
        .patch(&name, &json!({"metadata": {"finalizers": []}}))
        .await
        .unwrap();
    world.remove(&name).await;
    let mut moved = before.clone();
    moved["metadata"]["resourceVersion"] = Value::Null;
    assert_eq!(
        world.create(&moved).await["status"]["ready"]
            .as_bool()
            .filter(|ready| *ready),
        None
    );
    pause(&world, false).await;

    let after = world.reaches(&name, Stage::Running).await;
    assert_ne!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["status"], before["status"]);
    assert_eq!(world.cloud().count(INSERT), 1);
    world.remove(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_another_controller_may_have_sent_is_waited_for() {
    let config = toml::toml! { timeouts.lag_window = "5m" };
    let world = World::start_with(Setup { config, ..setup() }).await;
    let name = add(&world, "a", |_, machine| {
        machine["metadata"]["finalizers"] = json!([FINALIZER])
    })
    .await;
    world.until_logged("lag window").await;
    world
        .cloud()
        .plant(gcp::instance(&name).with_tag("capg-cluster-sample", "owned"));
    world.reaches(&name, Stage::Running).await;
    assert_eq!(world.cloud().count(INSERT), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_vm_is_reported_until_it_runs_and_a_vanished_one_is_not_rebuilt() {
    let world = World::start_with(setup()).await;
    let name = add_ready(&world, "a").await;
    let id = world.vm(&name).id;
    world.cloud().set_state(&id, VmState::Stopped);
    let stopped = world.reaches(&name, Stage::Failed).await;
    assert_eq!(stopped["status"]["instanceState"], "TERMINATED");
    world.cloud().set_state(&id, VmState::Running);
    world
        .until_machine(&name, "has no failure", |machine| !says(machine, "failure"))
        .await;

    world.cloud().remove(&id);
    let lost = world.reaches(&name, Stage::Failed).await;
    assert!(says(&lost, "no longer exists"), "{lost}");
    world.settle().await;
    world.remove(&name).await;
    assert_eq!(world.cloud().count(INSERT), 1);
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_vm_joins_its_group_and_leaves_it_even_when_stopped() {
    let world = World::start_with(setup()).await;
    let group = format!("{CLUSTER}-apiserver-{ZONE}");
    let name = add(&world, "a", |owner, _| {
        owner["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
    })
    .await;
    world.gce().add_instance_group(ZONE, &group);
    world.reaches(&name, Stage::Running).await;
    world
        .cloud()
        .set_state(&world.vm(&name).id, VmState::Stopped);
    world.reaches(&name, Stage::Failed).await;
    world.remove(&name).await;
    assert_eq!(world.cloud().count("instanceGroups.removeInstances"), 1);
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test]
async fn the_api_and_an_older_core_are_discovered() {
    let mut world = World::prepare(Setup {
        plane: Plane::Own,
        crds: Crds::Own,
        ..setup()
    })
    .await;
    for mut crd in fleet::crds(Api::ClusterApi) {
        if crd["spec"]["group"] == "cluster.x-k8s.io" {
            crd["spec"]["versions"][0]["served"] = json!(false);
            Objects::like(&world.client, &crd)
                .patch(name(&crd), &crd)
                .await
                .unwrap();
        }
    }
    let discover = async || {
        world
            .client
            .list_api_group_resources("cluster.x-k8s.io/v1beta2")
            .await
            .err()
    };
    eventually("v1beta2 is not served", discover).await;
    world.config.remove("api");
    world.start_controller();

    let cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "kind": "Cluster",
        "metadata": {"name": "old", "namespace": world.namespace},
        "spec": {"infrastructureRef": {"kind": "GCPCluster", "name": CLUSTER}},
    });
    world.create(&cluster).await;
    add(&world, "a", |owner, _| {
        owner["apiVersion"] = json!("cluster.x-k8s.io/v1beta1");
        owner["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!("old");
        owner["spec"]["failureDomain"] = json!("us-central1-c");
    })
    .await;
    world.until_logged("infrastructure is not ready").await;
    assert_eq!(world.cloud().count(INSERT), 0);
    let clusters = Objects::new(
        &world.client,
        "cluster.x-k8s.io/v1beta1",
        "Cluster",
        Some(&world.namespace),
    );
    let ready = json!({"status": {"infrastructureReady": true}});
    clusters
        .patch_subresource("status", "old", &ready)
        .await
        .unwrap();
    world.all_running(1).await;

    install_crds(&world.client, &fleet::crds(Api::Openshift))
        .await
        .unwrap();
    let discover = async || {
        world
            .client
            .list_api_group_resources("machine.openshift.io/v1beta1")
            .await
            .ok()
    };
    eventually("both APIs are served", discover).await;
    world.start_controller();
    let ended = eventually("it gives up", async || {
        world.controller().check_running().err()
    })
    .await;
    assert!(ended.to_string().contains("the CRDs of both"), "{ended}");
}

#[tokio::test]
async fn the_sandbox_and_the_load_test_pass_on_gcp_with_either_api() {
    for command in [
        "sandbox --once --api cluster-api",
        "sandbox --once --api openshift",
        "loadtest --stages restart,delete --api cluster-api",
        "loadtest --stages restart,delete --api openshift",
    ] {
        let arguments = format!("{command} --machines 3 --cloud gcp");
        let mut run = tokio::process::Command::new(drover());
        let output = run
            .args(arguments.split(' '))
            .kill_on_drop(true)
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
