//! Gardener's classes and Secrets: verdicts, finalizers, and the VMs that no Machine claims.

use drover::sim::fleet::gardener::{self, CLASS};
use drover::sim::fleet::{CREDENTIALS, Cloud, Stage, USER_DATA};
use drover::sim::simulator::Fault;
use serde_json::{Value, json};
use toml::toml;

use crate::support::{Crds, Objects, Setup, World, phase, says, text, upstream_file, yaml};

const CLOUDS: [Cloud; Cloud::ALL.len()] = Cloud::ALL;
const ON_CLASS: &str = "machine.sapcloud.io/machine-controller-manager";
const ON_SECRET: &str = "machine.sapcloud.io/machine-controller";

async fn world(cloud: Cloud, crds: Crds) -> World {
    World::start_with(Setup {
        crds,
        ..Setup::gardener(cloud)
    })
    .await
}

fn classes(world: &World) -> Objects {
    world.scenario.objects(&world.client, "MachineClass")
}

/// Creates the class in this world's namespace, and a Machine of it.
async fn machine_of(world: &World, suffix: &str, mut class: Value) -> String {
    class["metadata"] = json!({ "name": suffix, "namespace": world.namespace });
    world.create(&class).await;
    let reference = json!({ "kind": class["kind"], "name": suffix });
    world
        .add_edited_machine(suffix, |machine| machine["spec"]["class"] = reference)
        .await
}

async fn explanation(world: &World, name: &str) -> String {
    let description =
        |machine: &Value| text(machine, "/status/lastOperation/description").to_owned();
    // Classes come by a watch of their own, so the class may be missed at first.
    let explained = |machine: &Value| {
        let description = description(machine);
        description.contains("MachineClass") && !description.contains("or correct spec.class")
    };
    description(&world.until_machine(name, "is explained", explained).await)
}

async fn until_finalizers(world: &World, objects: &Objects, name: &str, wanted: Value) {
    let probe = async || {
        let object = objects.get(name).await.unwrap().unwrap();
        (object["metadata"]["finalizers"] == wanted).then_some(())
    };
    world
        .until(&format!("{name} has the finalizers {wanted}"), probe)
        .await;
}

async fn until_gone(world: &World, objects: &Objects, name: &str) {
    let probe = async || objects.get(name).await.unwrap().is_none().then_some(());
    world.until(&format!("{name} is gone"), probe).await;
}

#[tokio::test]
async fn legacy_classes_of_every_cloud_make_and_delete_vms() {
    for cloud in CLOUDS {
        let world = World::start_with(Setup {
            crds: Crds::Legacy,
            ..Setup::gardener(cloud).real()
        })
        .await;
        let mut class = gardener::legacy_class(&world.scenario, "old");
        // The legacy kind's schema is older than galleries.
        if let Some(image) = class.pointer_mut("/spec/properties/storageProfile/imageReference") {
            *image = json!({ "urn": "publisher:rhcos:sku:1.0.0" });
        }
        let name = machine_of(&world, "old", class.clone()).await;
        let machine = world.reaches(&name, Stage::Running).await;
        let id = gardener::provider_id(&world.scenario, &world.vm(&name));
        assert_eq!(machine["spec"]["providerID"], id);
        let classes = Objects::like(&world.client, &class);
        until_finalizers(&world, &classes, "old", json!([ON_CLASS])).await;
        world.remove(&name).await;
        assert_eq!(
            (world.cloud().ever_made(), world.cloud().vm_count()),
            (1, 0)
        );
        until_finalizers(&world, &classes, "old", Value::Null).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalid_class_of_each_kind_is_explained_with_every_fault() {
    let world = world(Cloud::Alibaba, Crds::OwnLegacy).await;
    for (kind, fields) in [
        (
            "Alicloud",
            "imageID region zoneID instanceType vSwitchID keyPairName",
        ),
        (
            "GCP",
            "machineType region zone disks networkInterfaces serviceAccounts scheduling.onHostMaintenance",
        ),
        (
            "AWS",
            "ami region machineType iam.name keyName networkInterfaces",
        ),
        (
            "Azure",
            "location resourceGroup subnetInfo.vnetName properties.hardwareProfile.vmSize",
        ),
        (
            "OpenStack",
            "imageName region flavorName availabilityZone keyName podNetworkCidr networks",
        ),
        ("Packet", "OS machineType projectID facility"),
    ] {
        let class = json!({ "apiVersion": "machine.sapcloud.io/v1alpha1", "kind": format!("{kind}MachineClass"), "spec": {} });
        let name = machine_of(&world, &kind.to_lowercase(), class).await;
        let explanation = explanation(&world, &name).await;
        for field in fields.split(' ').chain(["tags", "secretRef.name"]) {
            assert!(
                explanation.contains(&format!("spec.{field}: ")),
                "{field} in {explanation}"
            );
        }
    }
    assert_eq!(world.cloud().ever_made(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_corrected_class_lets_its_machine_go_on() {
    let world = world(Cloud::Alibaba, Crds::Usual).await;
    let mut class = gardener::class(&world.scenario, "draft");
    let image = class["providerSpec"]["imageID"].take();
    let name = machine_of(&world, "draft", class).await;
    assert!(
        explanation(&world, &name)
            .await
            .contains("providerSpec.imageID: is required")
    );
    let correction = json!({ "providerSpec": { "imageID": image } });
    classes(&world).patch("draft", &correction).await.unwrap();
    world.reaches(&name, Stage::Running).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_without_a_driver_is_named_and_its_machine_is_never_failed_or_let_go() {
    let world = world(Cloud::Alibaba, Crds::Usual).await;
    let suffix = "packet";
    let mut class = gardener::class(&world.scenario, suffix);
    class["provider"] = "Packet".into();
    world.create(&class).await;
    let edit = |machine: &mut Value| {
        machine["metadata"]["finalizers"] = json!([ON_CLASS]);
        machine["spec"]["class"]["name"] = json!(suffix);
        machine["spec"]["creationTimeout"] = json!("1ms");
    };
    let name = world.add_edited_machine(suffix, edit).await;
    assert!(explanation(&world, &name).await.contains("discontinued"));
    world.idle(1).await;
    assert_ne!(phase(&world.machine(&name).await), "Failed");
    world.machines().delete(&name).await.unwrap();
    world.idle(2).await;
    assert_eq!(
        world.machine(&name).await["metadata"]["finalizers"],
        json!([ON_CLASS])
    );
}

/// None of the samples' Secrets exists, so a sound class of a driven cloud lacks only those.
#[tokio::test(start_paused = true)]
#[ignore = "needs DROVER_UPSTREAM"]
async fn upstreams_sample_classes_get_the_right_verdicts() {
    let world = world(Cloud::Alibaba, Crds::OwnLegacy).await;
    let no_secret = "which does not exist";
    let placeholders = "secretRef.namespace credentialsSecretRef.namespace \
        providerSpec.properties.networkProfile.acceleratedNetworking providerSpec.resourceGroup \
        providerSpec.subnetInfo.vnetName providerSpec.subnetInfo.subnetName \
        providerSpec.properties.machineSet.kind providerSpec.properties.machineSet.id \
        providerSpec.properties.availabilitySet.id providerSpec.properties \
        providerSpec.properties.identityID providerSpec.tags[\"kubernetes.io-cluster-<name>\"] \
        secretRef secretRef secretRef secretRef secretRef";
    let azure = "spec.properties.storageProfile.imageReference spec.properties.storageProfile.imageReference.urn \
        spec.properties.machineSet.kind spec.properties \
        spec.secretRef spec.secretRef spec.secretRef spec.secretRef spec.secretRef";
    for (folder, cloud, words, faults) in [
        (
            "gardener",
            "aws",
            no_secret,
            "secretRef secretRef secretRef",
        ),
        ("gardener", "azure", "must be a namespace", placeholders),
        (
            "gardener",
            "openstack",
            no_secret,
            "secretRef secretRef secretRef secretRef secretRef",
        ),
        ("gardener", "gcp", no_secret, "secretRef secretRef"),
        (
            "gardener-legacy",
            "alicloud",
            no_secret,
            "spec.secretRef spec.secretRef spec.secretRef",
        ),
        (
            "gardener-legacy",
            "gcp",
            "YOUR_CLUSTER_NAME",
            "spec.tags[0] spec.tags[1] spec.secretRef spec.secretRef",
        ),
        (
            "gardener-legacy",
            "aws",
            no_secret,
            "spec.secretRef spec.secretRef spec.secretRef",
        ),
        ("gardener-legacy", "azure", "imageReference", azure),
        (
            "gardener-legacy",
            "openstack",
            no_secret,
            "spec.secretRef spec.secretRef spec.secretRef spec.secretRef spec.secretRef",
        ),
        ("gardener-legacy", "packet", "discontinued", "spec.tags"),
    ] {
        let file = upstream_file(&format!("manifests/{folder}/{cloud}-machineclass.yaml"));
        let class = yaml(&file);
        let name = machine_of(&world, &format!("{folder}-{cloud}"), class).await;
        let explanation = explanation(&world, &name).await;
        let fields = explanation
            .split(' ')
            .filter_map(|word| word.strip_suffix(':'));
        let fields = fields.filter(|word| word.contains('.') || word.ends_with("Ref"));
        assert_eq!(Vec::from_iter(fields).join(" "), faults, "{explanation}");
        assert!(explanation.contains(words), "{explanation}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_class_and_secrets_that_are_deleted_first_outlast_their_machine() {
    let world = world(Cloud::Gcp, Crds::Usual).await;
    let name = world.add_running_machine("a").await;
    let (classes, secrets) = (classes(&world), world.core("Secret"));
    let held = [
        (&classes, CLASS, ON_CLASS),
        (&secrets, CREDENTIALS, ON_SECRET),
        (&secrets, USER_DATA, ON_SECRET),
    ];
    for (objects, name, finalizer) in held {
        until_finalizers(&world, objects, name, json!([finalizer])).await;
        objects.delete(name).await.unwrap();
    }
    world.start_controller();
    world.idle(3).await;
    for (objects, name, _) in held {
        assert!(objects.get(name).await.unwrap().is_some(), "{name}");
    }
    world.remove(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
    for (objects, name, _) in held {
        until_gone(&world, objects, name).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_a_secret_or_class_that_was_forced_away_and_names_it() {
    for (cloud, lost) in [(Cloud::Alibaba, CREDENTIALS), (Cloud::Gcp, CLASS)] {
        let world = world(cloud, Crds::Usual).await;
        let name = world.add_running_machine("a").await;
        let mut manifests = world.scenario.prerequisites().into_iter();
        let manifest = manifests
            .find(|each| each["metadata"]["name"] == lost)
            .unwrap();
        let objects = Objects::like(&world.client, &manifest);
        let finalizer = if lost == CLASS { ON_CLASS } else { ON_SECRET };
        until_finalizers(&world, &objects, lost, json!([finalizer])).await;
        objects.delete(lost).await.unwrap();
        objects
            .patch(lost, &json!({ "metadata": { "finalizers": null } }))
            .await
            .unwrap();
        until_gone(&world, &objects, lost).await;
        world.idle(1).await;

        world.machines().delete(&name).await.unwrap();
        let names_it = |machine: &Value| says(machine, &format!("{}/{lost}", world.namespace));
        world
            .until_machine(&name, "names what is missing", names_it)
            .await;
        world.idle(2).await;
        world.machine(&name).await;
        assert_eq!(world.cloud().vm_count(), 1);
        world.create(&manifest).await;
        world.gone(&name).await;
        assert_eq!(world.cloud().vm_count(), 0);
    }
}

fn collecting(cloud: Cloud) -> Setup {
    let config = toml! { [gardener.orphans] delete = true period = "200ms" min_age = "0s" };
    Setup {
        config,
        ..Setup::gardener(cloud)
    }
}

/// Plants a VM with the class's tags. Its kubelet does not join unless the test allows it.
fn plant(world: &World, suffix: &str) -> String {
    world.kubelets.allow_joining(false);
    world
        .cloud()
        .plant(gardener::vm(&world.scenario, &world.name(suffix)))
        .id
}

#[tokio::test(start_paused = true)]
async fn an_orphan_that_drover_did_not_make_is_reported_once_and_kept_by_default() {
    let config = toml! { [gardener.orphans] period = "200ms" min_age = "0s" };
    let world = World::start_with(Setup {
        config,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    world.add_running_machine("a").await;
    let orphan = plant(&world, "orphan");
    world.until_logged(&orphan).await;
    world.idle(4).await;
    assert_eq!(world.controller().log().matches("orphan VM").count(), 1);
    assert_eq!(world.scrape().await.sum("drover_orphan_vms"), Some(1.0));
    assert_eq!(world.cloud().vm_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_second_vm_that_drover_did_not_make_is_reported_and_goes_only_with_the_machine() {
    let world = World::start_with(collecting(Cloud::Alibaba)).await;
    let machine = world.add_running_machine("a").await;
    let second = plant(&world, "a");
    world.until_logged(&format!("VM {second} ")).await;
    world.idle(3).await;
    assert_eq!(world.controller().log().matches("second VM").count(), 1);
    assert_eq!(world.scrape().await.sum("drover_orphan_vms"), Some(1.0));
    assert_eq!(world.cloud().vm_count(), 2);
    world.remove(&machine).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn collection_deletes_the_orphan_and_no_other_vm() {
    for cloud in CLOUDS {
        let world = World::start_with(collecting(cloud)).await;
        world.add_running_machine("a").await;
        let orphan = plant(&world, "orphan");
        let mut stranger = gardener::vm(&world.scenario, &world.name("stranger"));
        stranger.tags.retain(|key, _| key.contains("role"));
        stranger.parameters = json!({ "tags": { "items": ["kubernetes-io-role-node"] } }).into();
        world.cloud().plant(stranger);
        world
            .until_true("the orphan is gone", || world.cloud().vm(&orphan).is_none())
            .await;
        world.idle(3).await;
        assert_eq!(world.cloud().vm_count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_orphans_is_held_and_then_goes_one_at_a_time() {
    let mut world = World::prepare(collecting(Cloud::Gcp)).await;
    for suffix in ["a", "b", "c", "d"] {
        plant(&world, suffix);
    }
    world.start_controller();
    world.until_logged("the fleet brake keeps it").await;
    world.idle(3).await;
    assert_eq!(world.cloud().vm_count(), 4);

    let brake = toml! { window = "1s" };
    world.config.insert("brake".into(), brake.into());
    let gate = world.hold("instances.delete", Fault::HangAfterEffect);
    world.start_controller();
    world.until_held(&gate, 1).await;
    world.idle(2).await;
    assert!(world.cloud().vm_count() >= 3);
    world.cloud().clear_faults();
    gate.release();
    let is_empty = || world.cloud().vm_count() == 0;
    world.until_true("all have gone", is_empty).await;
}
