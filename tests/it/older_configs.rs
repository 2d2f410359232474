//! Machines written for the two Alibaba controllers before v1, and other projects' own samples.

use drover::sim::cloud::{Vm, VmState};
use drover::sim::ecs::{self, AccessKey, Image, ResourceGroup, SecurityGroup, VSwitch};
use drover::sim::fleet::{CLUSTER, Stage, USER_DATA};
use serde_json::{Value, json};

use crate::support::{Setup, World, name, provider_spec, text, upstream, yaml};

const OLD_KEY: &str = "LTAIolder";
const V1ALPHA1_KEYS: [&str; 2] = ["alicloud_access_key_id", "alicloud_access_key_secret"];
const INTERIM_KEYS: [&str; 2] = ["accessKeyID", "accessKeySecret"];

/// A Secret that holds [`OLD_KEY`] under these names.
async fn add_credentials(world: &World, name: &str, [id, secret]: [&str; 2]) {
    world
        .ecs()
        .add_key(AccessKey::new(OLD_KEY, "older-secret", ecs::ACCOUNT));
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
        "regionId": ecs::REGION,
        "instanceType": ecs::INSTANCE_TYPE,
        "imageId": ecs::IMAGE,
        "vpcId": ecs::VPC,
        "vSwitchId": ecs::VSWITCH,
        "securityGroupId": ecs::SECURITY_GROUP,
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
    spec["zoneId"] = json!(ecs::ZONE);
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

#[tokio::test]
async fn older_specs_launch_with_their_own_keys_and_report_in_their_own_shapes() {
    let world = prepare().await;
    world.start_controller();
    let oldest = world.add_edited_machine("a", v1alpha1).await;
    let newer = world.add_edited_machine("b", interim).await;

    for (name, bandwidth, [state, other_state], event) in [
        (
            &oldest,
            "100",
            ["instanceStatus", "instanceState"],
            "Created",
        ),
        (&newer, "5", ["instanceState", "instanceStatus"], "Create"),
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
        world.event(name, event).await;
    }
    remove_all(&world).await;
    assert!(world.cloud().calls().iter().all(|call| call.key == OLD_KEY));
}

#[tokio::test]
async fn machines_with_no_provider_id_are_adopted_by_instance_id_or_by_tags() {
    let world = prepare().await;
    let mut vms = Vec::new();
    for (suffix, edit) in [
        ("v1alpha1", v1alpha1 as fn(&mut Value)),
        ("interim", interim),
    ] {
        let untagged = ecs::instance(&world.name(&format!("{suffix}-by-id")));
        let status = json!({ "instanceId": untagged.id });
        vms.push(inherit(&world, untagged, edit, status).await);
        let tagged = with_lookup_tags(ecs::instance(&world.name(&format!("{suffix}-by-tags"))));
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

#[tokio::test]
async fn a_stopped_vm_of_the_oldest_controller_is_neither_duplicated_nor_leaked() {
    let world = prepare().await;
    world.kubelets.allow_joining(false);
    let [kept, deleted] = ["kept", "deleted"].map(|suffix| world.name(suffix));
    for name in [&kept, &deleted] {
        let vm = inherit(
            &world,
            with_lookup_tags(ecs::instance(name)),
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

#[tokio::test]
async fn every_form_of_provider_id_finds_its_vm_and_node_and_keeps_its_spelling() {
    let world = prepare().await;
    let (region, zone, group) = (ecs::REGION, ecs::ZONE, ecs::RESOURCE_GROUP);
    let prefixes = [
        format!("alicloud://{region}."),
        format!("{region}."),
        format!("alibabacloud:///{region}/{zone}/"),
        format!("alibabacloud:///{group}/{region}/{zone}/"),
    ];
    let mut expected = Vec::new();
    for (n, prefix) in prefixes.iter().enumerate() {
        let vm = ecs::instance(&world.name(&n.to_string()));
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

/// An upstream sample with `fills` in place of its placeholders, moved into this world.
fn sample(world: &World, file: &str, fills: &[(&str, &str)]) -> Value {
    let path = upstream().unwrap().join("manifests/openshift").join(file);
    let source = std::fs::read_to_string(path).unwrap();
    let filled = fills
        .iter()
        .fold(source, |text, (old, new)| text.replace(old, new));
    let mut manifest = yaml(&filled);
    manifest["metadata"]["name"] = json!(world.name(name(&manifest)));
    manifest["metadata"]["namespace"] = json!(world.namespace);
    manifest
}

/// Creates the sample and its user data, and waits for its Machines.
async fn run_sample(world: &World, mut manifest: Value, machines: usize) {
    let secret = text(provider_spec(&mut manifest), "/userDataSecret/name");
    let secret = world.scenario.secret(secret, "userData", "#cloud-config");
    world.core("Secret").ensure(&secret).await.unwrap();
    world.create(&manifest).await;
    world.all_running(machines).await;
    assert_eq!(world.cloud().ever_made(), machines);
}

async fn v1alpha1_sample_runs() {
    let world = World::start().await;
    let mut manifest = sample(&world, "alibaba-v1alpha1-machine.yaml", &[]);
    let spec = provider_spec(&mut manifest);
    world.ecs().options(|ecs::Options { catalog, .. }| {
        let vpc = text(spec, "/vpcId");
        let group = SecurityGroup::new(text(spec, "/securityGroupId"));
        let vswitch = VSwitch::new(text(spec, "/vSwitchId"), "a");
        catalog.images.push(Image::new(text(spec, "/imageId")));
        catalog.security_groups.push(SecurityGroup {
            vpc: vpc.into(),
            ..group
        });
        catalog.vswitches.push(VSwitch {
            vpc: vpc.into(),
            ..vswitch
        });
    });
    // The sample leaves its key to the controller's environment, which is empty here.
    spec["credentialsSecret"] = json!({ "name": "keys" });
    add_credentials(&world, "keys", V1ALPHA1_KEYS).await;
    run_sample(&world, manifest, 1).await;
}

async fn interim_sample_runs() {
    let world = World::start().await;
    let mut manifest = sample(&world, "alibaba-v1beta1-machineset.yaml", &[]);
    let mut values = flat_spec("", "");
    values["zoneId"] = json!(ecs::ZONE);
    values["systemDiskCategory"] = json!("cloud_essd");
    values["internetMaxBandwidthOut"] = json!(5);
    values["password"] = json!("Sample-passw0rd");
    for (field, value) in provider_spec(&mut manifest).as_object_mut().unwrap() {
        if value == "FILLIN" {
            *value = values[field].clone();
        }
    }
    add_credentials(&world, "alibabacloud-credentials-secret", INTERIM_KEYS).await;
    run_sample(&world, manifest, 2).await;
}

async fn v1_sample_runs() {
    let world = World::start().await;
    let fills = [
        ("${CLUSTER_NAME}", "demo"),
        ("${CLUSTER_REGION}", "us-east-1"),
        ("${WORKER_MACHINESET_IMAGE}", ecs::IMAGE),
        (
            "${OPENSHIFT_WORKLOAD_NODE_INSTANCE_TYPE}",
            ecs::INSTANCE_TYPE,
        ),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_SIZE}", "120"),
    ];
    let mut manifest = sample(&world, "alibaba-v1-machineset.yaml", &fills);
    let spec = provider_spec(&mut manifest);
    let tags = |reference: &Value| {
        let pair = |tag| (text(tag, "/Key").to_owned(), text(tag, "/Value").to_owned());
        reference["tags"]
            .as_array()
            .unwrap()
            .iter()
            .map(pair)
            .collect()
    };
    world.ecs().options(|ecs::Options { catalog, .. }| {
        catalog
            .resource_groups
            .push(ResourceGroup::new("rg-demo", "demo-rg"));
        catalog.security_groups.push(SecurityGroup {
            resource_group: "rg-demo".into(),
            tags: tags(&spec["securityGroups"][0]),
            ..SecurityGroup::new("sg-demo")
        });
        catalog.vswitches.push(VSwitch {
            tags: tags(&spec["vSwitch"]),
            ..VSwitch::new("vsw-demo", "a")
        });
    });
    let credentials = world.ecs().credentials();
    world
        .create(
            &world
                .scenario
                .secret("alibabacloud-credentials", "credentials", &credentials),
        )
        .await;
    run_sample(&world, manifest, 1).await;
    assert_eq!(
        world.cloud().vms()[0].parameter("VSwitchId"),
        Some("vsw-demo")
    );
}

#[tokio::test]
async fn the_upstream_samples_reach_running_if_they_are_given() {
    if upstream().is_some() {
        v1alpha1_sample_runs().await;
        interim_sample_runs().await;
        v1_sample_runs().await;
    }
}
