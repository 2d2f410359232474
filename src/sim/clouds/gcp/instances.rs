//! Reads of VMs, and changes to those that exist.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fields::{select, tidy};
use super::insert;
use super::request::{
    Answer, ApiCall, fingerprint, invalid, items, link, not_found, stale_fingerprint, text, unlink,
};
use super::state::State;
use crate::sim::simulator::{Key, Refusal, Store, Vm, VmState};

pub fn get(_: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let vm = store.get(&call.resource).filter(|vm| store.visible(vm));
    let vm = vm.ok_or_else(|| not_found(&call.resource))?;
    let (serial, shown) = (vm.serial, show(vm));
    store.note_read(serial);
    Ok(shown)
}

pub fn list(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let mut keys = vec![Key::Account(&call.project), Key::Region(&call.region)];
    let filter = call.parameter("filter");
    if !filter.is_empty() {
        let (field, value) = filter.split_once('=').unwrap_or_default();
        let value = value.trim().trim_matches('"');
        keys.push(match field.trim().split_once('.') {
            Some(("labels", key)) => Key::Tag(key, value),
            None if field.trim() == "name" => Key::Name(value),
            _ => return Err(invalid("filter", filter)),
        });
    }
    let after = call.parameter("pageToken").parse().unwrap_or(0);
    let rest = store.find(&keys, after);
    let is_listed = !state.options.unlisted.contains(&call.zone);
    let rest = rest.filter(|vm| is_listed && vm.zone == call.zone && store.visible(vm));
    let mut read = Vec::new();
    let page = state.page(
        call,
        rest.map(|vm| (vm.serial.to_string(), vm)),
        |vm, mask| {
            read.push(vm.serial);
            store.show(vm, mask, || select(show(vm), mask))
        },
    );
    read.into_iter().for_each(|serial| store.note_read(serial));
    page
}

pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let id = &call.resource;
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
        .begin(call, id, store.timing().delete, None)
}

pub fn stop(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let id = &call.resource;
    match store.get(id).ok_or_else(|| not_found(id))?.state {
        VmState::Running => drop(store.stop(id)),
        VmState::Stopping | VmState::Stopped => {}
        _ => {
            let message = format!("The resource '{id}' is not ready");
            return Err(Refusal::new(400, "resourceNotReady", message));
        }
    }
    state.operations.begin(call, id, store.timing().stop, None)
}

pub fn set_labels(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let id = &call.resource;
    let vm = store.get(id).ok_or_else(|| not_found(id))?;
    if text(call.body(), "/labelFingerprint") != fingerprint(&vm.tags) {
        return Err(stale_fingerprint());
    }
    let labels: BTreeMap<String, String> = insert::labels(call.body())?;
    store.edit(id, |vm| vm.tags = labels);
    let lasts = state.options.operation_time;
    state.operations.begin(call, id, lasts, None)
}

pub fn status(vm: &Vm) -> &'static str {
    match vm.state {
        VmState::Pending => "PROVISIONING",
        VmState::Starting => "STAGING",
        VmState::Running => "RUNNING",
        VmState::Stopping | VmState::Deleting => "STOPPING",
        VmState::Stopped | VmState::Failed => "TERMINATED",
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
