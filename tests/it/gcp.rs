//! OpenShift Machines on Google Compute Engine.

use std::time::Duration;

use drover::sim::clouds::gcp;
use drover::sim::fleet::{CLUSTER, Cloud, Stage};
use drover::sim::simulator::{self, Fault, Timing, VmState};
use serde_json::{Value, json};

use crate::support::*;

const MARK: &str = "kubernetes-io-cluster-sample";
const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";

fn on_gcp() -> Setup {
    Setup {
        cloud: Cloud::Gcp,
        ..Setup::default()
    }
}

async fn world() -> World {
    world_on(Plane::InMemory).await
}

/// Its VMs and operations take long enough to be seen under way.
async fn world_on(plane: Plane) -> World {
    let moment = Duration::from_millis(200);
    let timing = Timing {
        boot: moment,
        delete: moment,
        ..Timing::default()
    };
    let settings = simulator::Settings {
        timing,
        ..Default::default()
    };
    let world = World::start_with(Setup {
        settings,
        plane,
        ..on_gcp()
    })
    .await;
    world
        .gce()
        .options(|options| options.operation_time = moment);
    world
}

/// Adds a sample Machine with these fields in its providerSpec.
async fn add_with(world: &World, suffix: &str, fields: Value) -> String {
    let edit = |machine: &mut Value| {
        let spec = provider_spec(machine).as_object_mut().unwrap();
        spec.extend(fields.as_object().unwrap().clone());
    };
    world.add_edited_machine(suffix, edit).await
}

fn calls(world: &World) -> usize {
    world.cloud().calls().len()
}

#[tokio::test]
async fn a_machine_is_recorded_in_the_incumbents_formats() {
    let world = world_on(Plane::Shared).await;
    let nics = json!([{"network": gcp::NETWORK, "publicIP": true}, {"network": gcp::NETWORK}]);
    let fields = json!({"projectID": null, "networkInterfaces": nics, "provisioningModel": "Spot"});
    let name = add_with(&world, "a", fields).await;
    let machine = world.reaches(&name, Stage::Running).await;
    let vm = world.vm(&name);

    assert_eq!(
        machine["spec"]["providerID"],
        format!("gce://sim-project/us-central1-a/{name}")
    );
    let address = |kind: &str, address: String| json!({"type": kind, "address": address});
    let addresses = json!([
        address("InternalIP", vm.ip.to_string()),
        address("ExternalIP", vm.public_ip.unwrap().to_string()),
        address(
            "InternalDNS",
            format!("{name}.us-central1-a.c.sim-project.internal")
        ),
        address("InternalDNS", format!("{name}.c.sim-project.internal")),
        address("InternalDNS", name.clone()),
    ]);
    assert_eq!(machine["status"]["addresses"], addresses);
    for (label, value) in [
        ("region", gcp::REGION),
        ("zone", gcp::ZONE),
        ("instance-type", gcp::MACHINE_TYPE),
        ("interruptible-instance", ""),
    ] {
        assert_eq!(
            machine["metadata"]["labels"][format!("machine.openshift.io/{label}")],
            value
        );
    }
    assert_eq!(
        machine["spec"]["metadata"]["labels"]["machine.openshift.io/interruptible-instance"],
        ""
    );
    let status = &machine["status"]["providerStatus"];
    assert_eq!(
        (&status["instanceId"], &status["instanceState"]),
        (&json!(name), &json!("RUNNING"))
    );
    assert_eq!(status["conditions"][0]["type"], "MachineCreated");
    assert_eq!(vm.tags["drover-machine-uid"], machine["metadata"]["uid"]);
    assert_eq!(vm.tags[MARK], "owned");
    assert_eq!(
        vm.parameters["disks"][0]["initializeParams"]["labels"][MARK],
        "owned"
    );
    assert_eq!(vm.parameters["metadata"]["items"][0]["key"], "user-data");

    world.remove(&name).await;
    assert_eq!(
        (
            world.cloud().vm_count(),
            world.cloud().count("instances.stop")
        ),
        (0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fleet_costs_one_insert_and_one_delete_each_and_idles_on_lists() {
    const FLEET: usize = 30;
    // Unhurried, as polls cost a call for each period that the test lasts.
    let config =
        toml::toml! { refresh_period = "2s" [timeouts] poll = "1s" batch_window = "500ms" };
    let world = World::prepare(Setup { config, ..on_gcp() }).await;
    world.add_machines(FLEET).await;
    world.start_controller();
    world.all_running(FLEET).await;
    let writes = world.settle().await.len();
    assert_eq!(world.cloud().count("instances.insert"), FLEET);

    let before = calls(&world);
    world
        .until_true("two more calls", || calls(&world) >= before + 2)
        .await;
    let idle = world.cloud().calls().split_off(before);
    assert!(
        idle.iter().all(|call| call.action == "instances.list"),
        "{idle:?}"
    );
    assert_eq!(world.writes().len(), writes);

    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(
        (
            world.cloud().count("instances.delete"),
            world.cloud().vm_count()
        ),
        (FLEET, 0)
    );
    let singly = world.cloud().count("instances.get") + world.cloud().count("zoneOperations.get");
    assert!(singly < FLEET / 2, "{:?}", world.cloud().counts());
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_or_a_lost_operation_still_gives_one_vm() {
    let world = world().await;
    world
        .gce()
        .options(|options| (options.forget_operations, options.forget_request_ids) = (true, true));
    world
        .cloud()
        .script("instances.insert", 1, Fault::DropReply);
    world.add_machines(2).await;
    world.all_running(2).await;
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (2, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_terminated_vm_is_stopped_and_not_gone() {
    let world = world().await;
    let name = world.add_running_machine("a").await;
    world
        .cloud()
        .set_state(&world.vm(&name).id, VmState::Stopped);
    world
        .until_machine(&name, "shows the state", |machine| {
            says(machine, "TERMINATED")
        })
        .await;
    world.idle(3).await;
    let machine = world.machine(&name).await;
    assert_eq!(
        machine["metadata"]["annotations"]["machine.openshift.io/instance-state"],
        "TERMINATED"
    );
    assert_eq!(
        (phase(&machine), verdict(&machine, "InstanceExists").0),
        ("Running", "True")
    );
    world.remove(&name).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_403_for_the_rate_fails_no_machine() {
    let world = world().await;
    world.cloud().script(
        "instances.insert",
        12,
        Fault::throttle(403, "rateLimitExceeded"),
    );
    world.gce().options(|options| {
        (options.writes_per_minute, options.minute) = (Some(4), Duration::from_millis(500))
    });
    world.add_machines(10).await;
    world.all_running(10).await;
    assert_eq!(world.cloud().ever_made(), 10);
    assert!(world.cloud().counts()["instances.insert"].throttled >= 12);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_was_never_valid_names_the_value_and_can_be_deleted() {
    let world = world().await;
    for (suffix, fields, bad) in [
        (
            "project",
            json!({"projectID": "no-such-project"}),
            "no-such-project",
        ),
        ("zone", json!({"zone": "us-central1-z"}), "us-central1-z"),
        ("odd-zone", json!({"zone": "a/b"}), "a/b"),
        ("type", json!({"machineType": "n9-huge"}), "n9-huge"),
        (
            "label",
            json!({"labels": {"app.io/name": "x"}}),
            "app.io/name",
        ),
        ("with.dot", json!({}), "metadata.name"),
    ] {
        let name = add_with(&world, suffix, fields).await;
        let machine = world.reaches(&name, Stage::Failed).await;
        assert!(
            text(&machine, "/status/errorMessage").contains(bad),
            "{machine:#}"
        );
        world.remove(&name).await;
    }
    assert_eq!(
        (
            world.cloud().count("instances.insert"),
            world.cloud().ever_made()
        ),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_project_that_stops_answering_does_not_make_a_vm_gone() {
    let world = world().await;
    let name = world.add_running_machine("a").await;
    world.gce().options(|options| options.projects.clear());
    world.machines().delete(&name).await.unwrap();
    world
        .until_machine(&name, "names the project", |machine| {
            says(machine, "'projects/sim-project' was not found")
        })
        .await;
    world.idle(5).await;
    assert_eq!(phase(&world.machine(&name).await), "Deleting");
    world
        .gce()
        .options(|options| options.projects.push(gcp::PROJECT.into()));
    world.gone(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_namesake_is_adopted_or_deleted_only_with_the_clusters_label() {
    let world = World::prepare(on_gcp()).await;
    let plant = |suffix, label| {
        world
            .cloud()
            .plant(gcp::instance(&world.name(suffix)).with_tag(label, "owned"))
    };
    let strangers = plant("theirs", "kubernetes-io-cluster-other");
    plant("ours", MARK);
    world.start_controller();
    let (ours, theirs) = (
        world.add_machine("ours").await,
        world.add_machine("theirs").await,
    );
    world.reaches(&ours, Stage::Running).await;
    let machine = world
        .until_machine(&theirs, "reports the clash", |machine| {
            says(machine, "left alone")
        })
        .await;
    assert_eq!(machine["spec"]["providerID"], Value::Null);
    world.remove(&theirs).await;
    world.remove(&ours).await;
    assert_eq!(
        (world.cloud().count("instances.insert"), world.cloud().vms()),
        (0, vec![strangers])
    );
}

#[tokio::test(start_paused = true)]
async fn control_plane_vms_join_their_group_and_pools_and_leave_them_even_when_stopped() {
    let world = world().await;
    let (service, group) = (
        format!("{CLUSTER}-api-internal"),
        format!("{CLUSTER}-master-{}", gcp::ZONE),
    );
    world.gce().add_target_pool("api");
    world.gce().add_backend(&service, gcp::ZONE, &group);
    // Longer than three polls, after which an operation that cannot be read is given up.
    world
        .gce()
        .options(|options| options.operation_time = Duration::from_millis(700));
    let master = |machine: &mut Value| {
        machine["metadata"]["labels"][ROLE] = "master".into();
        provider_spec(machine)["targetPools"] = json!(["api"]);
    };
    let masters = [
        world.add_edited_machine("a", master).await,
        world.add_edited_machine("b", master).await,
    ];
    world.add_running_machine("worker").await;
    let members = || {
        world
            .gce()
            .group_members(gcp::ZONE, &group)
            .unwrap_or_default()
    };
    world
        .until_true("both have joined", || {
            members() == masters && world.gce().pool_members("api") == masters
        })
        .await;
    assert_eq!(world.gce().backends(&service).len(), 1);

    world
        .cloud()
        .set_state(&world.vm(&masters[0]).id, VmState::Stopped);
    world.remove(&masters[0]).await;
    assert_eq!(world.gce().pool_members("api"), masters[1..]);
    let mut actions: Vec<_> = world
        .cloud()
        .calls()
        .into_iter()
        .map(|call| call.action)
        .collect();
    actions.retain(|action| {
        action == "instanceGroups.removeInstances" || action == "instances.delete"
    });
    assert_eq!(
        actions,
        ["instanceGroups.removeInstances", "instances.delete"]
    );
    let sent = |action| {
        let calls = world.cloud().calls_of(action);
        let members = |call: &simulator::Call| {
            call.parameters["body"]["instances"]
                .as_array()
                .unwrap()
                .len()
        };
        calls.iter().map(members).sum::<usize>()
    };
    assert_eq!(
        (
            sent("targetPools.addInstance"),
            sent("targetPools.removeInstance")
        ),
        (2, 1)
    );
    assert_eq!(world.cloud().count("regionOperations.get"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_image_without_uefi_turns_shielding_off_in_the_machine() {
    let world = world().await;
    let disks = json!([{"boot": true, "image": gcp::BIOS_IMAGE}]);
    let old = add_with(&world, "old", json!({"disks": disks, "fromTheFuture": 1})).await;
    let usual = world.add_running_machine("usual").await;
    let mut machine = world.reaches(&old, Stage::Running).await;
    let off = json!({"secureBoot": "Disabled", "virtualizedTrustedPlatformModule": "Disabled", "integrityMonitoring": "Disabled"});
    assert_eq!(provider_spec(&mut machine)["shieldedInstanceConfig"], off);
    assert_eq!(provider_spec(&mut machine)["fromTheFuture"], 1);
    assert_eq!(
        provider_spec(&mut world.machine(&usual).await)["shieldedInstanceConfig"],
        Value::Null
    );
    assert_eq!(
        world.vm(&usual).parameters["shieldedInstanceConfig"]["enableVtpm"],
        true
    );
}

#[tokio::test(start_paused = true)]
async fn a_set_gets_its_capacity_and_the_shielding_that_its_image_allows() {
    let world = world().await;
    let (old, usual) = (world.name("old"), world.name("usual"));
    let mut set = world.scenario.machine_set(&old, 0);
    let spec = provider_spec(&mut set);
    spec["disks"][0]["image"] = gcp::BIOS_IMAGE.into();
    spec["machineType"] = "n1-standard-4".into();
    spec["gpus"] = json!([{"type": gcp::GPU, "count": 2}]);
    world.create(&world.scenario.machine_set(&usual, 1)).await;
    world.create(&set).await;
    let sets = world.scenario.objects(&world.client, "MachineSet");
    let amended = async || {
        let mut set = sets.get(&old).await.unwrap()?;
        let off = provider_spec(&mut set)["shieldedInstanceConfig"]["secureBoot"] == "Disabled";
        (off && set["metadata"]["annotations"].is_object()).then_some(set)
    };
    let set = world
        .until("the set is annotated and amended", amended)
        .await;
    let annotations = json!({
        "machine.openshift.io/vCPU": "4",
        "machine.openshift.io/memoryMb": "15360",
        "machine.openshift.io/GPU": "2",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
        "capacity.cluster-autoscaler.kubernetes.io/memory": "15360Mi",
        "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "2",
        "capacity.cluster-autoscaler.kubernetes.io/gpu-type": "nvidia.com/gpu",
        "capacity.cluster-autoscaler.kubernetes.io/labels": "kubernetes.io/arch=amd64",
    });
    assert_eq!(set["metadata"]["annotations"], annotations);
    world.all_running(1).await;
    world.settle().await;
    let mut set = sets.get(&usual).await.unwrap().unwrap();
    assert_eq!(
        provider_spec(&mut set)["shieldedInstanceConfig"],
        Value::Null
    );
}

#[tokio::test(start_paused = true)]
async fn the_infrastructures_labels_and_tags_and_a_windows_script_reach_the_vm() {
    let world = World::prepare(Setup {
        more_crds: vec![open_crd("config.openshift.io", "Infrastructure", "Cluster")],
        ..on_gcp()
    })
    .await;
    world.create(&json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Infrastructure", "metadata": {"name": "cluster"},
        "status": {"platformStatus": {"gcp": {
            "resourceLabels": [{"key": "cost", "value": "7"}],
            "resourceTags": [{"parentID": "1", "key": "env", "value": "live"}],
        }}},
    })).await;
    world
        .gce()
        .options(|options| options.resource_tags.push("1/env/live".into()));
    world
        .create(
            &world
                .scenario
                .secret("windows", "userData", "<powershell>Join</powershell>"),
        )
        .await;
    let windows = |machine: &mut Value| {
        machine["metadata"]["labels"]["machine.openshift.io/os-id"] = "Windows".into();
        provider_spec(machine)["userDataSecret"]["name"] = "windows".into();
    };
    let name = world.add_edited_machine("a", windows).await;
    world.start_controller();
    world.reaches(&name, Stage::Running).await;
    let sent = world.vm(&name).parameters;
    assert_eq!(sent["labels"]["cost"], "7");
    assert_eq!(
        sent["params"]["resourceManagerTags"],
        json!({"tagKeys/100": "tagValues/200"})
    );
    assert_eq!(
        sent["metadata"]["items"],
        json!([{"key": "sysprep-specialize-script-ps1", "value": "Join"}])
    );
}
