//! Reads of VMs, and changes to those that exist.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fields::tidy;
use super::insert;
use super::route::{
    Answer, Asked, fingerprint, invalid, items, link, not_found, stale_fingerprint, text, unlink,
};
use super::service::State;
use crate::sim::cloud::{Key, Refusal, Store, Vm, VmState};

pub fn get(_: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let vm = store.get(&asked.resource).filter(|vm| store.visible(vm));
    let vm = vm.ok_or_else(|| not_found(&asked.resource))?;
    let (serial, shown) = (vm.serial, show(vm));
    store.note_read(serial);
    Ok(shown)
}

pub fn list(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let mut keys = vec![Key::Account(&asked.project), Key::Region(&asked.region)];
    let filter = asked.parameter("filter");
    if !filter.is_empty() {
        let (field, value) = filter.split_once('=').unwrap_or_default();
        let value = value.trim().trim_matches('"');
        keys.push(match field.trim().split_once('.') {
            Some(("labels", key)) => Key::Tag(key, value),
            None if field.trim() == "name" => Key::Name(value),
            _ => return Err(invalid("filter", filter)),
        });
    }
    let after = asked.parameter("pageToken").parse().unwrap_or(0);
    let rest = store.find(&keys, after);
    let is_listed = !state.options.unlisted.contains(&asked.zone);
    let rest = rest.filter(|vm| is_listed && vm.zone == asked.zone && store.visible(vm));
    let mut read = Vec::new();
    let page = state.page(asked, rest.map(|vm| (vm.serial.to_string(), vm)), |vm| {
        read.push(vm.serial);
        show(vm)
    });
    read.into_iter().for_each(|serial| store.note_read(serial));
    page
}

pub fn delete(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let id = &asked.resource;
    let vm = store.get(id).ok_or_else(|| not_found(id))?;
    if vm.protected {
        let message = "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'.";
        return Err(Refusal::new(400, "invalidResourceUsage", message));
    }
    if matches!(vm.state, VmState::Pending | VmState::Starting) {
        state.operations.overtake_insert(id);
    }
    store.delete(id);
    state
        .operations
        .begin(asked, id, store.timing().delete, None)
}

pub fn stop(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let id = &asked.resource;
    match store.get(id).ok_or_else(|| not_found(id))?.state {
        VmState::Running => drop(store.stop(id)),
        VmState::Stopping | VmState::Stopped => {}
        _ => {
            let message = format!("The resource '{id}' is not ready");
            return Err(Refusal::new(400, "resourceNotReady", message));
        }
    }
    state.operations.begin(asked, id, store.timing().stop, None)
}

pub fn set_labels(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let id = &asked.resource;
    let vm = store.get(id).ok_or_else(|| not_found(id))?;
    if text(asked.body(), "/labelFingerprint") != fingerprint(&vm.tags) {
        return Err(stale_fingerprint());
    }
    let labels: BTreeMap<String, String> = insert::labels(asked.body())?;
    store.edit(id, |vm| vm.tags = labels);
    let lasts = state.options.operation_time;
    state.operations.begin(asked, id, lasts, None)
}

pub fn status(vm: &Vm) -> &'static str {
    match vm.state {
        VmState::Pending => "PROVISIONING",
        VmState::Starting => "STAGING",
        VmState::Running => "RUNNING",
        VmState::Stopping | VmState::Deleting => "STOPPING",
        VmState::Stopped => "TERMINATED",
    }
}

fn show(vm: &Vm) -> Value {
    let zone = format!("projects/{}/zones/{}", vm.account, vm.zone);
    let sent = |field| vm.parameters.get(field);
    let network = match text(&vm.parameters, "/networkInterfaces/0/network") {
        "" => format!("projects/{}/global/networks/default", vm.account),
        named => unlink(named).into(),
    };
    let access = vm.public_ip.map(|ip| {
        let ip = (vm.state != VmState::Stopped).then_some(ip);
        [tidy(
            json!({"name": "External NAT", "type": "ONE_TO_ONE_NAT", "natIP": ip}),
        )]
    });
    let first = json!({
        "name": "nic0", "network": link(&network), "networkIP": vm.ip, "accessConfigs": access,
    });
    let [_, second, third, fourth] = vm.ip.octets();
    let further = (1..items(&vm.parameters, "/networkInterfaces").len()).map(|index| {
        let ip = format!("{}.{second}.{third}.{fourth}", 240 + index);
        json!({"name": format!("nic{index}"), "networkIP": ip})
    });
    let has_started = !matches!(vm.state, VmState::Pending | VmState::Starting);
    // Compute Engine writes times with the offset of California.
    let created = vm.created.display_with_offset(jiff::tz::offset(-8));
    let created = format!("{created:.3}");
    tidy(json!({
        "kind": "compute#instance",
        "id": vm.serial.to_string(),
        "name": vm.name,
        "selfLink": link(&vm.id),
        "zone": link(&zone),
        "machineType": link(&format!("{zone}/machineTypes/{}", vm.instance_type)),
        "status": status(vm),
        "creationTimestamp": created,
        "lastStartTimestamp": has_started.then_some(&created),
        "labels": vm.tags,
        "labelFingerprint": fingerprint(&vm.tags),
        "deletionProtection": vm.protected,
        "networkInterfaces": Value::from_iter([tidy(first)].into_iter().chain(further)),
        "tags": sent("tags"),
        "metadata": sent("metadata"),
        "scheduling": sent("scheduling"),
        "canIpForward": sent("canIpForward"),
        "serviceAccounts": sent("serviceAccounts"),
        "guestAccelerators": sent("guestAccelerators"),
        "shieldedInstanceConfig": sent("shieldedInstanceConfig"),
        "confidentialInstanceConfig": sent("confidentialInstanceConfig"),
    }))
}
