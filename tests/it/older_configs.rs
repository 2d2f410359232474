//! Machines written for the two Alibaba controllers before v1.

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::fleet::{CLUSTER, Stage, USER_DATA};
use drover::sim::simulator::{Vm, VmState};
use serde_json::{Value, json};

use crate::support::{Setup, World, provider_spec, text};

const OLD_KEY: &str = "LTAIolder";
const V1ALPHA1_KEYS: [&str; 2] = ["alicloud_access_key_id", "alicloud_access_key_secret"];
const INTERIM_KEYS: [&str; 2] = ["accessKeyID", "accessKeySecret"];

/// A Secret that holds [`OLD_KEY`] under these names.
async fn add_credentials(world: &World, name: &str, [id, secret]: [&str; 2]) {
    world
        .ecs()
        .add_key(AccessKey::new(OLD_KEY, "older-secret", alibaba::ACCOUNT));
    let mut manifest = world.scenario.secret(name, id, OLD_KEY);
    manifest["stringData"][secret] = json!("older-secret");
    world.create(&manifest).await;
}

/// A world whose controller has not started, with the Secrets that the specs below name.
async fn prepare() -> World {
    let world = World::prepare(Setup::default()).await;
    add_credentials(&world, "v1alpha1", V1ALPHA1_KEYS).await;
    add_credentials(&world, "interim", INTERIM_KEYS).await;
    world
}

fn flat_spec(api_version: &str, credentials: &str) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": "AlibabaCloudMachineProviderConfig",
        "regionId": alibaba::REGION,
        "instanceType": alibaba::INSTANCE_TYPE,
        "imageId": alibaba::IMAGE,
        "vpcId": alibaba::VPC,
        "vSwitchId": alibaba::VSWITCH,
        "securityGroupId": alibaba::SECURITY_GROUP,
        "systemDiskSize": 40,
        "tags": [{ "key": "team", "value": "platform" }],
        "userDataSecret": { "name": USER_DATA },
        "credentialsSecret": { "name": credentials },
    })
}

/// It has only the legacy cluster label.
fn v1alpha1(machine: &mut Value) {
    machine["metadata"]["labels"] = json!({ "sigs.k8s.io/cluster-api-cluster": CLUSTER });
    let spec = provider_spec(machine);
    *spec = flat_spec("alicloudproviderconfig.openshift.io/v1alpha1", "v1alpha1");
    spec["publicIp"] = json!(true);
}

fn interim(machine: &mut Value) {
    let spec = provider_spec(machine);
    *spec = flat_spec(
        "alibabacloudmachineproviderconfig.openshift.io/v1beta1",
        "interim",
    );
    spec["zoneId"] = json!(alibaba::ZONE);
    spec["internetMaxBandwidthOut"] = json!(5);
}

fn with_lookup_tags(vm: Vm) -> Vm {
    let name = vm.name.clone();
    vm.with_tag("Name", &name)
        .with_tag(&format!("kubernetes.io/cluster/{CLUSTER}"), "owned")
}

/// Leaves `vm` and its Machine as an older controller would have.
async fn inherit(
    world: &World,
    vm: Vm,
    edit: impl FnOnce(&mut Value),
    provider_status: Value,
) -> Vm {
    let mut machine = world.scenario.machine(&vm.name);
    machine["metadata"]["finalizers"] = json!(["machine.machine.openshift.io"]);
    edit(&mut machine);
    world.create(&machine).await;
    let status = json!({ "status": { "providerStatus": provider_status } });
    world
        .machines()
        .patch_subresource("status", &vm.name, &status)
        .await
        .unwrap();
    world.cloud().plant(vm)
}

async fn remove_all(world: &World) {
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!(world.cloud().vms(), []);
    assert!(world.own_nodes().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn older_specs_launch_with_their_own_keys_and_report_in_their_own_shapes() {
    let world = prepare().await;
    world.start_controller();
    let oldest = world.add_edited_machine("a", v1alpha1).await;
    let newer = world.add_edited_machine("b", interim).await;

    for (name, bandwidth, [state, other_state]) in [
        (&oldest, "100", ["instanceStatus", "instanceState"]),
        (&newer, "5", ["instanceState", "instanceStatus"]),
    ] {
        let machine = world.reaches(name, Stage::Running).await;
        let (vm, status) = (world.vm(name), &machine["status"]["providerStatus"]);
        assert_eq!(vm.parameter("InternetMaxBandwidthOut"), Some(bandwidth));
        assert_eq!(vm.parameter("SystemDisk.Size"), Some("40"));
        assert_eq!(vm.tags["team"], "platform");
        assert_eq!(vm.tags, with_lookup_tags(vm.clone()).tags);
        assert_eq!(machine["spec"]["providerID"], vm.provider_id);
        assert_eq!(status["instanceId"], vm.id);
        assert_eq!(
            (&status[state], &status[other_state]),
            (&json!("Running"), &Value::Null)
        );
        assert!(status["conditions"][0]["lastProbeTime"].is_string());
        assert_eq!(status["kind"].is_string(), *name == oldest);
    }
    remove_all(&world).await;
    assert!(world.cloud().calls().iter().all(|call| call.key == OLD_KEY));
}

#[tokio::test(start_paused = true)]
async fn machines_with_no_provider_id_are_adopted_by_instance_id_or_by_tags() {
    let world = prepare().await;
    let mut vms = Vec::new();
    for (suffix, edit) in [
        ("v1alpha1", v1alpha1 as fn(&mut Value)),
        ("interim", interim),
    ] {
        let untagged = alibaba::instance(&world.name(&format!("{suffix}-by-id")));
        let status = json!({ "instanceId": untagged.id });
        vms.push(inherit(&world, untagged, edit, status).await);
        let tagged = with_lookup_tags(alibaba::instance(&world.name(&format!("{suffix}-by-tags"))));
        vms.push(inherit(&world, tagged, edit, json!({})).await);
    }

    world.start_controller();
    for vm in vms {
        let machine = world.reaches(&vm.name, Stage::Running).await;
        assert_eq!(machine["spec"]["providerID"], vm.provider_id);
        assert_eq!(machine["status"]["nodeRef"]["name"], vm.host_name);
        let is_tagged = || {
            let vm = world.vm(&vm.name);
            vm.tags == with_lookup_tags(vm.clone()).tags
        };
        world
            .until_true("the VM has its look-up tags", is_tagged)
            .await;
    }
    remove_all(&world).await;
    assert_eq!(world.cloud().ever_made(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_vm_of_the_oldest_controller_is_neither_duplicated_nor_leaked() {
    let world = prepare().await;
    world.kubelets.allow_joining(false);
    let [kept, deleted] = ["kept", "deleted"].map(|suffix| world.name(suffix));
    for name in [&kept, &deleted] {
        let vm = inherit(
            &world,
            with_lookup_tags(alibaba::instance(name)),
            v1alpha1,
            json!({}),
        )
        .await;
        world.cloud().set_state(&vm.id, VmState::Stopped);
    }
    world.machines().delete(&deleted).await.unwrap();

    world.start_controller();
    let shows_stopped =
        |machine: &Value| text(machine, "/status/providerStatus/instanceStatus") == "Stopped";
    world
        .until_machine(&kept, "shows that its VM is stopped", shows_stopped)
        .await;
    world.gone(&deleted).await;
    assert_eq!(world.cloud().vms(), [world.vm(&kept)]);
    assert_eq!(world.cloud().ever_made(), 0);
}

#[tokio::test(start_paused = true)]
async fn every_form_of_provider_id_finds_its_vm_and_node_and_keeps_its_spelling() {
    let world = prepare().await;
    let (region, zone, group) = (alibaba::REGION, alibaba::ZONE, alibaba::RESOURCE_GROUP);
    let prefixes = [
        format!("alicloud://{region}."),
        format!("{region}."),
        format!("alibabacloud:///{region}/{zone}/"),
        format!("alibabacloud:///{group}/{region}/{zone}/"),
    ];
    let mut expected = Vec::new();
    for (n, prefix) in prefixes.iter().enumerate() {
        let vm = alibaba::instance(&world.name(&n.to_string()));
        let provider_id = format!("{prefix}{}", vm.id);
        let edit = |machine: &mut Value| {
            interim(machine);
            machine["spec"]["providerID"] = json!(provider_id);
        };
        expected.push((inherit(&world, vm, edit, json!({})).await, provider_id));
    }

    world.start_controller();
    for (vm, provider_id) in expected {
        let machine = world.reaches(&vm.name, Stage::Running).await;
        assert_eq!(machine["spec"]["providerID"], provider_id);
        assert_eq!(machine["status"]["providerStatus"]["instanceId"], vm.id);
    }
    remove_all(&world).await;
    assert_eq!(world.cloud().ever_made(), 0);
}
