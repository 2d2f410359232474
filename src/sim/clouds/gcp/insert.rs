//! `instances.insert`: what is refused at once, and what fails only in the operation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::request::{
    Answer, ApiCall, already_exists, invalid, items, last, not_found, text, unlink,
};
use super::state::State;
use super::{BIOS_IMAGE, Options, catalog, instance_in, permissions};
use crate::sim::simulator::{Key, Refusal, Store, Vm};

pub fn insert(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let body = call.body();
    check_name("resource.name", text(body, "/name"))?;
    let vm = Vm {
        instance_type: last(text(body, "/machineType")).into(),
        tags: labels(body)?,
        protected: is_true(body, "/deletionProtection"),
        parameters: Arc::new(body.clone()),
        ..instance_in(&call.project, &call.zone, text(body, "/name"))
    };
    check_references(&state.options, call)?;
    check_settings(body)?;
    let id = vm.id.clone();
    if store.get(&id).is_some() {
        return Err(already_exists(&id));
    }
    let denial = permissions::service_account_denial(call);
    if let Some(failure) = denial.or_else(|| shortage(&state.options, store, &vm)) {
        let lasts = state.options.operation_time;
        return state.operations.begin(call, &id, lasts, Some(failure));
    }
    let public = !items(body, "/networkInterfaces/0/accessConfigs").is_empty();
    store.create(if public { vm.with_public_ip() } else { vm });
    // A namesake that was deleted has left its instance groups.
    for (path, members) in &mut state.groups {
        if path.contains("/instanceGroups/") {
            members.remove(&id);
        }
    }
    state.operations.begin(call, &id, store.timing().boot, None)
}

fn shortage(options: &Options, store: &Store, vm: &Vm) -> Option<Refusal> {
    let zone = &vm.zone;
    let is_asked = |it: &String| it == zone || *it == vm.instance_type;
    if options.all_sold_out || options.sold_out.iter().any(is_asked) {
        let message = format!(
            "The zone 'projects/{}/zones/{zone}' does not have enough resources available to fulfill the request.",
            vm.account
        );
        return Some(Refusal::new(503, "ZONE_RESOURCE_POOL_EXHAUSTED", message));
    }
    let quota = options.quota?;
    let project = [Key::Account(&vm.account)];
    let held = store.find(&project, 0).filter(|other| other.zone == *zone);
    let message = format!("Quota 'INSTANCES' exceeded.  Limit: {quota}.0 in zone {zone}.");
    (held.count() >= quota).then(|| Refusal::new(403, "QUOTA_EXCEEDED", message))
}

fn check_references(options: &Options, call: &ApiCall) -> Result<(), Refusal> {
    let body = call.body();
    // A bare name will not do: a type is a path in the VM's own zone.
    let zonal = |field, link: &str, collection, exists: fn(&str) -> bool| {
        if !link.ends_with(&format!("zones/{}/{collection}/{}", call.zone, last(link))) {
            return Err(invalid(field, link));
        }
        exists(last(link))
            .then_some(())
            .ok_or_else(|| not_found(link))
    };
    let listed = |names: &[String], link: &str| {
        let known = link.contains('/') && names.iter().any(|name| name == last(link));
        (link.is_empty() || known)
            .then_some(())
            .ok_or_else(|| not_found(unlink(link)))
    };
    let machine_type = text(body, "/machineType");
    zonal(
        "resource.machineType",
        machine_type,
        "machineTypes",
        catalog::is_machine_type,
    )?;
    for gpu in items(body, "/guestAccelerators") {
        let link = text(gpu, "/acceleratorType");
        zonal(
            "resource.guestAccelerators",
            link,
            "acceleratorTypes",
            catalog::is_gpu,
        )?;
    }
    for disk in items(body, "/disks") {
        listed(&options.images, text(disk, "/initializeParams/sourceImage"))?;
        labels(disk.get("initializeParams").unwrap_or(&Value::Null))?;
        match text(disk, "/initializeParams/diskType") {
            "" => {}
            link => zonal(
                "resource.disks.diskType",
                link,
                "diskTypes",
                catalog::is_disk_type,
            )?,
        }
    }
    for interface in items(body, "/networkInterfaces") {
        listed(&options.networks, text(interface, "/network"))?;
        listed(&options.networks, text(interface, "/subnetwork"))?;
    }
    Ok(())
}

fn check_settings(body: &Value) -> Result<(), Refusal> {
    let refuse = |broken: bool, field, why| {
        if broken {
            Err(invalid(field, why))
        } else {
            Ok(())
        }
    };
    let image = text(body, "/disks/0/initializeParams/sourceImage");
    let unbootable = !is_true(body, "/disks/0/boot") || image.is_empty();
    refuse(
        unbootable,
        "resource.disks[0]",
        "the first disk must be a boot disk with an image",
    )?;
    let nics = items(body, "/networkInterfaces").len();
    refuse(
        !(1..=8).contains(&nics),
        "resource.networkInterfaces",
        "1 to 8 are needed",
    )?;
    let shielded = ["SecureBoot", "Vtpm", "IntegrityMonitoring"]
        .iter()
        .any(|each| is_true(body, &format!("/shieldedInstanceConfig/enable{each}")));
    let bios = last(image) == BIOS_IMAGE;
    refuse(
        shielded && bios,
        "resource.shieldedInstanceConfig",
        "a UEFI image is needed",
    )?;
    let spot = is_true(body, "/scheduling/preemptible")
        || text(body, "/scheduling/provisioningModel") == "SPOT";
    let restarts = is_true(body, "/scheduling/automaticRestart");
    refuse(
        spot && restarts,
        "resource.scheduling",
        "a preemptible VM cannot restart",
    )?;
    let maintenance = text(body, "/scheduling/onHostMaintenance");
    let migrates = maintenance == "MIGRATE" || (maintenance.is_empty() && !spot);
    let pinned = spot || !items(body, "/guestAccelerators").is_empty();
    refuse(
        migrates && pinned,
        "resource.scheduling",
        "this VM cannot migrate",
    )?;
    for tag in items(body, "/tags/items") {
        check_name("resource.tags.items", tag.as_str().unwrap_or_default())?;
    }
    let mut keys = BTreeSet::new();
    for item in items(body, "/metadata/items") {
        let key = text(item, "/key");
        let too_large = text(item, "/value").len() > 256 * 1024;
        refuse(too_large || !keys.insert(key), "resource.metadata", key)?;
    }
    Ok(())
}

pub fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    let inner = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    match name.as_bytes() {
        all @ ([b'a'..=b'z'] | [b'a'..=b'z', .., b'a'..=b'z' | b'0'..=b'9'])
            if all.len() <= 63 && all.iter().all(inner) =>
        {
            Ok(())
        }
        _ => Err(invalid(field, name)),
    }
}

pub fn labels(holder: &Value) -> Result<BTreeMap<String, String>, Refusal> {
    let Some(sent) = holder.get("labels") else {
        return Ok(BTreeMap::new());
    };
    let fits = |text: &str| {
        let allowed = |c: char| (c.is_alphanumeric() && !c.is_uppercase()) || "_-".contains(c);
        text.chars().count() <= 63 && text.chars().all(allowed)
    };
    let labels = serde_json::from_value::<BTreeMap<String, String>>(sent.clone()).ok();
    let sound = labels.filter(|labels| {
        let mut each = labels.iter();
        labels.len() <= 64
            && each.all(|(key, value)| {
                key.starts_with(char::is_alphabetic) && fits(key) && fits(value)
            })
    });
    sound.ok_or_else(|| invalid("resource.labels", &sent.to_string()))
}

fn is_true(body: &Value, pointer: &str) -> bool {
    body.pointer(pointer) == Some(&Value::Bool(true))
}
