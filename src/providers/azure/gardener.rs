//! The rules of an AzureMachineClass.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::gardener::provider::{Marking, Provider, Support};
use crate::model::{Tags, Text};

pub const PROVIDER: Provider = Provider {
    names: &["Azure"],
    legacy_class: ("AzureMachineClass", "azuremachineclasses"),
    required_keys: &[
        &["azureClientId", "clientID"],
        &["azureClientSecret", "clientSecret"],
        &["azureSubscriptionId", "subscriptionID"],
        &["azureTenantId", "tenantID"],
    ],
    optional_keys: &[],
    check_credentials: None,
    support: Support::Validated {
        check,
        discontinued: None,
    },
};

const MAX_DATA_DISKS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    location: Text,
    resource_group: Text,
    subnet_info: Subnet,
    properties: Properties,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subnet {
    vnet_name: Text,
    subnet_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    hardware_profile: Hardware,
    storage_profile: Storage,
    os_profile: System,
    zone: Option<i64>,
    machine_set: Option<Set>,
    availability_set: Option<Set>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hardware {
    vm_size: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct System {
    admin_username: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Set {
    kind: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Storage {
    image_reference: Image,
    os_disk: Disk,
    data_disks: Vec<Disk>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Image {
    id: Text,
    urn: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    disk_size_gb: i64,
    create_option: Text,
    lun: Option<i64>,
    storage_account_type: Text,
}

fn check(spec: &Value, check: &mut Check) {
    let config: Config = check.decode("spec", spec);
    let vm = &config.properties;
    check.require("location", &config.location);
    check.require("resourceGroup", &config.resource_group);
    check.require("subnetInfo.vnetName", &config.subnet_info.vnet_name);
    check.require("subnetInfo.subnetName", &config.subnet_info.subnet_name);
    let (size, admin) = (&vm.hardware_profile.vm_size, &vm.os_profile.admin_username);
    check.require("properties.hardwareProfile.vmSize", size);
    check.require("properties.osProfile.adminUsername", admin);
    let storage = &vm.storage_profile;
    check.within("properties.storageProfile", |it| check_storage(it, storage));
    let sets = vm.machine_set.iter().chain(&vm.availability_set);
    let placements = sets.count() + usize::from(vm.zone.is_some());
    let problem = "must have exactly one of zone, machineSet and availabilitySet";
    check.refuse("properties", placements != 1, problem);
    if let Some(set) = &vm.machine_set {
        let known = matches!(&*set.kind.to_ascii_lowercase(), "vmo" | "availabilityset");
        let problem = "must be vmo or availabilityset";
        check.refuse("properties.machineSet.kind", !known, problem);
    }
    Marking::DOTTED.check(check, config.tags.keys());
}

fn check_storage(check: &mut Check, storage: &Storage) {
    let Image { id, urn } = &storage.image_reference;
    let unclear = id.is_empty() == urn.is_empty();
    let problem = "must have exactly one of id and urn";
    check.refuse("imageReference", unclear, problem);
    let whole = urn.split(':').count() == 4 && !urn.split(':').any(str::is_empty);
    let problem = "must have the form publisher:offer:sku:version";
    check.refuse("imageReference.urn", !urn.is_empty() && !whole, problem);
    let empty = storage.os_disk.disk_size_gb <= 0;
    check.refuse("osDisk.diskSizeGB", empty, "must be above 0");
    check.require("osDisk.createOption", &storage.os_disk.create_option);

    let crowded = storage.data_disks.len() > MAX_DATA_DISKS;
    let problem = format!("must have at most {MAX_DATA_DISKS} disks");
    check.refuse("dataDisks", crowded, problem);
    let mut luns = BTreeSet::new();
    let disks = storage.data_disks.iter().take(MAX_DATA_DISKS);
    check.each("dataDisks", disks, |check, disk| {
        let fits = matches!(disk.lun, Some(0..=63));
        check.refuse("lun", !fits, "must be from 0 to 63");
        let repeated = !luns.insert(disk.lun);
        check.refuse("lun", repeated, "repeats an earlier disk's LUN");
        check.refuse("diskSizeGB", disk.disk_size_gb <= 0, "must be above 0");
        check.require("storageAccountType", &disk.storage_account_type);
    });
}
