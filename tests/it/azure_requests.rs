//! All that the Azure driver sends for specs with every field set, held against the operations and
//! models of Microsoft's SDK. Nothing is recorded, so nothing can go stale.
//!
//! `DROVER_PYTHON` is a Python that has what `tests/sdk/requirements.txt` lists.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::clouds::azure::*;
use drover::sim::fleet::{Api, Cloud, Stage, gardener};
use drover::sim::simulator::{Call, Simulator};
use serde_json::{Value, json};

use crate::support::{Pair, World, provider_spec, repository};

/// These lives neither repair a VM's tags nor stop it.
const NOT_REACHED: [&str; 2] = ["virtualMachines.patch", "virtualMachines.deallocate"];
/// Marketplace terms are sent back whole, and the SDK's Resource Graph is of an older version.
const TOLERATED: [&str; 4] = [
    "create.id is read-only",
    "create.name is read-only",
    "create.type is read-only",
    "resources has api-version 2021-03-01, not 2022-10-01",
];
const MINUTE: Duration = Duration::from_mins(1);
const STORAGE: &str = "https://sample.blob.core.windows.net/";

fn compute(rest: &str) -> String {
    resource_id(&format!("Microsoft.Compute/{rest}"))
}

fn openshift_specs() -> [Value; 4] {
    let encrypted = |class| json!({ "storageAccountType": class, "diskEncryptionSet": { "id": compute("diskEncryptionSets/a") } });
    let uefi = json!({ "uefiSettings": { "secureBoot": "Enabled", "virtualizedTrustedPlatformModule": "Enabled" } });
    let usual = json!({
        "osDisk": { "cachingType": "ReadWrite", "managedDisk": encrypted("Premium_LRS") },
        "dataDisks": [
            { "nameSuffix": "a", "diskSizeGB": 4, "lun": 0, "cachingType": "ReadOnly", "deletionPolicy": "Delete", "managedDisk": encrypted("Premium_LRS") },
            { "nameSuffix": "b", "diskSizeGB": 4, "lun": 1, "deletionPolicy": "Detach", "managedDisk": { "storageAccountType": "UltraSSD_LRS" } },
        ],
        "ultraSSDCapability": "Enabled",
        "networkResourceGroup": NETWORK_GROUP, "subnet": DUAL_STACK_SUBNET, "acceleratedNetworking": true,
        "securityGroup": SECURITY_GROUP, "applicationSecurityGroups": [APPLICATION_GROUP],
        "publicLoadBalancer": DUAL_STACK_BALANCER, "internalLoadBalancer": INTERNAL_BALANCER, "natRule": 1,
        "publicIP": true,
        "sshPublicKey": BASE64_STANDARD.encode(SSH_KEY),
        "securityProfile": { "encryptionAtHost": true, "settings": { "securityType": "TrustedLaunch", "trustedLaunch": uefi } },
        "diagnostics": { "boot": { "storageAccountType": "CustomerManaged", "customerManaged": { "storageAccountURI": STORAGE } } },
        "capacityReservationGroupID": compute("capacityReservationGroups/a"),
    });
    let spot = json!({
        "image": { "resourceID": null, "publisher": "p", "offer": OFFER_WITH_PLAN, "sku": "s", "version": "1.0.0", "type": "MarketplaceWithPlan" },
        "osDisk": { "cachingType": "ReadOnly", "diskSettings": { "ephemeralStorageLocation": "Local" } },
        "spotVMOptions": { "maxPrice": "0.05" },
        "diagnostics": { "boot": { "storageAccountType": "AzureManaged" } },
    });
    let sealed = json!({ "securityEncryptionType": "DiskWithVMGuestState", "diskEncryptionSet": { "id": compute("diskEncryptionSets/b") } });
    let confidential = json!({
        "vmSize": "Standard_DC4as_v5", "zone": null, "availabilitySet": "given",
        "osDisk": { "managedDisk": { "securityProfile": sealed } },
        "securityProfile": { "settings": { "securityType": "ConfidentialVM", "confidentialVM": uefi } },
    });
    let windows = json!({ "location": LOCATION_WITHOUT_ZONES, "zone": null, "osDisk": { "osType": "Windows" } });
    [usual, spot, confidential, windows]
}

fn gardener_specs() -> [Value; 3] {
    let urn = format!("p:{OFFER_WITH_PLAN}:s:latest");
    let id = compute(&format!("images/{IMAGE}"));
    let gallery = |kind| format!("/{kind}Galleries/g/Images/{IMAGE}/Versions/1.0.0");
    let only = |field: &str, image: &str| {
        let mut fields = json!({ "communityGalleryImageID": null });
        fields[field] = image.into();
        fields
    };
    let disk = |lun: u8, image: Value| json!({ "name": "d", "lun": lun, "diskSizeGB": 8, "storageAccountType": "Standard_LRS", "caching": "ReadOnly", "imageRef": image });
    let usual = json!({ "subnetInfo": { "vnetResourceGroup": NETWORK_GROUP }, "cloudConfiguration": { "name": "AzurePublic" }, "properties": {
        "storageProfile": {
            "imageReference": only("urn", &urn),
            "diskControllerType": "NVMe",
            "osDisk": { "managedDisk": { "securityProfile": { "securityEncryptionType": "VMGuestStateOnly" } } },
            "dataDisks": [
                disk(0, Value::Null),
                disk(1, json!({ "urn": urn })),
                disk(2, json!({ "id": id })),
                disk(3, json!({ "communityGalleryImageID": gallery("Community") })),
                disk(4, json!({ "sharedGalleryImageID": gallery("Shared") })),
            ],
        },
        "networkProfile": { "acceleratedNetworking": true },
        "identityID": resource_id("Microsoft.ManagedIdentity/userAssignedIdentities/a"),
        "diagnosticsProfile": { "enabled": true, "storageURI": STORAGE },
        "securityProfile": { "securityType": "ConfidentialVM", "uefiSettings": { "vtpmEnabled": true, "secureBootEnabled": false } },
        "capacityReservation": { "capacityReservationGroupID": compute("capacityReservationGroups/a") },
    } });
    let in_set = json!({ "properties": {
        "zone": null, "availabilitySet": { "id": compute("availabilitySets/given") },
        "storageProfile": { "imageReference": only("id", &id) },
        "osProfile": { "linuxConfiguration": { "disablePasswordAuthentication": false, "ssh": null } },
    } });
    let in_scale_set = json!({ "properties": {
        "zone": null, "virtualMachineScaleSet": { "id": compute("virtualMachineScaleSets/a") },
        "storageProfile": { "imageReference": only("sharedGalleryImageID", &gallery("Shared")) },
    } });
    [usual, in_set, in_scale_set]
}

async fn add(world: &World, name: &str, fields: &Value) {
    let mut machine = world.scenario.machine(name);
    if world.pair.is_gardener() {
        let mut class = gardener::class(&world.scenario, name);
        json_patch::merge(&mut class["providerSpec"], fields);
        world.create(&class).await;
        machine["spec"]["class"]["name"] = name.into();
    } else {
        json_patch::merge(provider_spec(&mut machine), fields);
        // Where there are no zones, a set's Machines get an availability set.
        machine["metadata"]["labels"]["machine.openshift.io/cluster-api-machineset"] = "set".into();
    }
    world.create(&machine).await;
}

/// Makes and deletes a Machine of each spec, and one whose VM the Go controller made.
async fn calls_of_lives(api: Api, specs: &[Value]) -> Vec<Call> {
    let cloud = Cloud::Azure;
    let world = Pair { api, cloud }.world().await;
    let (arm, samples) = (world.arm(), world.scenario.descriptor);
    arm.configure(|it| (it.timing.boot, it.timing.delete) = (MINUTE, MINUTE));
    // Gardener's documented role lacks it.
    arm.permit(
        arm.permissions()
            .with("Microsoft.Compute/capacityReservationGroups/deploy/action"),
    );
    arm.options(|it| it.empty_first_page = true);
    arm.plant_resource(Kind::AvailabilitySet, "given", None, &json!({}));
    if api == Api::Openshift {
        arm.accept_terms("p", OFFER_WITH_PLAN, "s");
    }
    arm.plant(match api {
        Api::Gardener => (samples.gardener.vm)("vm-0"),
        _ => (samples.openshift.vm)("vm-0").with_public_ip(),
    });
    let names = Vec::from_iter((0..=specs.len()).map(|number| format!("vm-{number}")));
    for (name, fields) in names.iter().zip([&json!({})].into_iter().chain(specs)) {
        add(&world, name, fields).await;
    }
    tokio::time::sleep(5 * MINUTE).await;
    for name in &names {
        world.reaches(name, Stage::Running).await;
        world.machines().delete(name).await.unwrap();
    }
    tokio::time::sleep(10 * MINUTE).await;
    for name in &names {
        world.gone(name).await;
    }
    assert_eq!((arm.vm_count(), arm.parts()), (0, Vec::new()));
    arm.calls()
}

#[tokio::test(start_paused = true)]
#[ignore = "needs DROVER_PYTHON"]
async fn every_request_is_one_that_microsofts_sdk_could_send() {
    let mut calls = calls_of_lives(Api::Openshift, &openshift_specs()).await;
    calls.extend(calls_of_lives(Api::Gardener, &gardener_specs()).await);
    let requests = json!(Vec::from_iter(calls.iter().map(|it| &it.parameters)));

    let mut command = Command::new(std::env::var_os("DROVER_PYTHON").expect("DROVER_PYTHON"));
    let command = command
        .arg("-B")
        .arg(repository("tests/sdk/azure_models.py"))
        .arg("-");
    let mut check = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = check
        .stdin
        .take()
        .unwrap()
        .write_all(requests.to_string().as_bytes());
    let verdict = check.wait_with_output().unwrap();
    let faults = String::from_utf8_lossy(&verdict.stderr);
    let faults = Vec::from_iter(faults.lines().filter(|it| !TOLERATED.contains(it)));
    assert_eq!(faults, [""; 0]);

    // The names with no dot are those of token services and of shared buckets.
    let called = BTreeSet::from_iter(calls.iter().map(|it| it.action.as_str()));
    let actions = Cloud::Azure.actions().iter().copied();
    let unchecked = actions.filter(|it| it.contains('.') && !called.contains(it));
    assert_eq!(Vec::from_iter(unchecked), NOT_REACHED);
}
