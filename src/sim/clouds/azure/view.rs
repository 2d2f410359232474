//! How replies show a VM, and what its body says that it holds.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};
use uuid::Uuid;

use super::id::{Id, Kind};
use super::request::{items, merged, part, text, tidy};
use crate::sim::simulator::{Vm, VmState};

pub const OS_DISK: &str = "/properties/storageProfile/osDisk";
pub const DATA_DISKS: &str = "/properties/storageProfile/dataDisks";
pub const INTERFACES: &str = "/properties/networkProfile/networkInterfaces";

/// An interface or disk that a VM's body names.
pub struct Attachment<'a> {
    pub id: Id,
    pub sent: &'a Value,
    /// It is deleted with the VM.
    pub goes: bool,
}

pub fn id_of(vm: &Vm) -> Id {
    let stored = Id::parse(&vm.id);
    let group = stored.as_ref().map_or("", |it| &it.group);
    Id::new(&vm.account, group, Kind::Vm, &vm.name)
}

pub fn attachments(vm: &Vm) -> Vec<Attachment<'_>> {
    let (id, body) = (id_of(vm), &vm.parameters);
    let interfaces = items(body, INTERFACES).iter().filter_map(|sent| {
        let id = Id::parse(text(sent, "/id"))?;
        let goes = text(sent, "/properties/deleteOption") == "Delete";
        Some(Attachment { id, sent, goes })
    });
    let os_disk = body.pointer(OS_DISK).filter(|it| !is_ephemeral(it));
    let disks = os_disk.into_iter().chain(items(body, DATA_DISKS));
    let disks = disks.map(|sent| Attachment {
        id: disk_id(&id, vm.serial, sent),
        sent,
        goes: text(sent, "/deleteOption") == "Delete",
    });
    interfaces.chain(disks).collect()
}

pub fn is_ephemeral(disk: &Value) -> bool {
    disk.get("diffDiskSettings").is_some_and(Value::is_object)
}

fn disk_id(vm: &Id, serial: u64, disk: &Value) -> Id {
    let name = match (text(disk, "/name"), disk.get("lun")) {
        ("", None) => format!("{}_OsDisk_1_{serial:032x}", vm.name),
        ("", Some(lun)) => format!("{}_disk{lun}_{serial:032x}", vm.name),
        (name, _) => name.into(),
    };
    Id::parse(text(disk, "/managedDisk/id")).unwrap_or_else(|| vm.beside(Kind::Disk, &name))
}

pub fn provisioning_state(vm: &Vm) -> &'static str {
    match vm.state {
        VmState::Deleting => "Deleting",
        VmState::Failed => "Failed",
        _ if text(&vm.parameters, "/properties/provisioningState") == "Failed" => "Failed",
        VmState::Pending | VmState::Starting => "Creating",
        VmState::Stopping => "Updating",
        VmState::Running | VmState::Stopped => "Succeeded",
    }
}

/// The status of its power, unless it has never had a host.
pub fn power(vm: &Vm) -> Option<Value> {
    let state = match vm.state {
        _ if vm.fault.is_some() => return None,
        VmState::Pending | VmState::Failed => return None,
        VmState::Starting => "starting",
        VmState::Running | VmState::Deleting => "running",
        VmState::Stopping => "deallocating",
        VmState::Stopped => "deallocated",
    };
    let (code, words) = (format!("PowerState/{state}"), format!("VM {state}"));
    Some(json!({ "code": code, "level": "Info", "displayStatus": words }))
}

pub fn instance_view(vm: &Vm) -> Value {
    let state = provisioning_state(vm).to_lowercase();
    let code = format!("ProvisioningState/{state}");
    let provisioning = if state == "failed" {
        // A fault is `Code: message`, or only the message.
        let fault = vm.fault.as_deref().unwrap_or("An internal error occurred.");
        let (cause, message) = fault
            .split_once(": ")
            .unwrap_or(("InternalExecutionError", fault));
        json!({ "code": format!("{code}/{cause}"), "level": "Error", "message": message })
    } else {
        json!({ "code": code, "level": "Info", "displayStatus": format!("Provisioning {state}") })
    };
    let in_set = vm.parameters.pointer("/properties/availabilitySet");
    tidy(json!({
        "platformFaultDomain": in_set.map(|_| vm.serial % 2),
        "computerName": (vm.state == VmState::Running).then_some(&vm.host_name),
        "statuses": Value::from_iter([provisioning].into_iter().chain(power(vm))),
    }))
}

/// Of all that can change in a VM, only its tags and size count here.
pub fn etag(vm: &Vm) -> String {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    format!(
        "\"{}\"",
        hasher.hash_one((vm.serial, &vm.tags, &vm.instance_type))
    )
}

/// What every form of a VM begins with.
pub fn heading(vm: &Vm, id: &Id) -> Value {
    let kind = Kind::Vm.full_name();
    json!({ "id": id.to_string(), "name": vm.name, "type": kind, "location": vm.region })
}

/// It has no power state, no address, and none of the secrets that it was sent with.
pub fn model(vm: &Vm, id: &Id) -> Value {
    let body = &*vm.parameters;
    let disk = |sent: &Value| {
        let id = disk_id(id, vm.serial, sent).with_upper_case_group();
        let option = if is_ephemeral(sent) {
            "Delete"
        } else {
            "Detach"
        };
        let given = json!({ "name": id.name, "managedDisk": { "id": id.to_string() } });
        merged(&merged(&json!({ "deleteOption": option }), sent), &given)
    };
    let given = json!({
        "zones": (!vm.zone.is_empty()).then_some([&vm.zone]),
        "properties": {
            "vmId": Uuid::from_u128(vm.serial.into()).to_string(),
            "provisioningState": provisioning_state(vm),
            "timeCreated": format!("{:.7}", vm.created.display_with_offset(jiff::tz::Offset::UTC)),
            "hardwareProfile": { "vmSize": vm.instance_type },
            "osProfile": { "adminPassword": null, "customData": null },
            "userData": null,
            "storageProfile": {
                "osDisk": disk(part(body, OS_DISK)),
                "dataDisks": Value::from_iter(items(body, DATA_DISKS).iter().map(disk)),
            },
        },
        "tags": null,
        "etag": etag(vm),
    });
    let tags = json!({ "tags": (!vm.tags.is_empty()).then_some(&vm.tags) });
    let layers = [given, tags, heading(vm, id)];
    tidy(layers.iter().fold(body.clone(), |mut all, layer| {
        json_patch::merge(&mut all, layer);
        all
    }))
}
