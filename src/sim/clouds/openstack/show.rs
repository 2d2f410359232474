//! A server as Nova shows it to a member of its project.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::catalog::by_id;
use super::defaults::{FLAVOR_ID, IMAGE_ID, USER_ID, metadata, tags};
use super::lookups::links;
use super::request::{ApiCall, in_seconds, items, set, texts, zoneless};
use super::state::{Server, State};
use super::table::Row;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Vm, VmState};

/// A stop or a delete shows only in the task, until it is done.
pub fn status(vm: &Vm, server: &Server) -> &'static str {
    server
        .status
        .unwrap_or(match server.deleted_as.unwrap_or(vm.state) {
            VmState::Pending | VmState::Starting => "BUILD",
            VmState::Running | VmState::Stopping | VmState::Deleting => "ACTIVE",
            VmState::Stopped => "SHUTOFF",
            VmState::Failed => "ERROR",
        })
}

pub fn vm_state(status: &str) -> String {
    match status {
        "BUILD" => "building".into(),
        "SHUTOFF" => "stopped".into(),
        "SOFT_DELETED" => "soft-delete".into(),
        "REBOOT" | "HARD_REBOOT" | "MIGRATING" | "REBUILD" | "RESIZE" => "active".into(),
        other => other.to_lowercase(),
    }
}

pub fn task(vm: &Vm, server: &Server) -> Option<&'static str> {
    match vm.state {
        _ if server.status == Some("DELETED") => None,
        VmState::Pending => Some("scheduling"),
        VmState::Starting => Some("spawning"),
        VmState::Stopping => Some("powering-off"),
        VmState::Deleting => Some("deleting"),
        VmState::Running | VmState::Stopped | VmState::Failed => None,
    }
}

pub fn brief(vm: &Vm, call: &ApiCall) -> Value {
    json!({ "id": vm.id, "name": vm.name, "links": links(call, "servers", &vm.id) })
}

/// All that is known of a server whose cell cannot be reached.
pub fn stub(vm: &Vm, call: &ApiCall) -> Value {
    json!({
        "id": vm.id, "status": "UNKNOWN", "tenant_id": vm.account,
        "created": in_seconds(vm.created), "links": links(call, "servers", &vm.id),
    })
}

pub fn detailed(state: &State, vm: &Vm, server: &Server, call: &ApiCall) -> Value {
    let (status, sent) = (status(vm, server), part(&vm.parameters, "/server"));
    let ports = Vec::from_iter(bound_ports(state, vm, server));
    let volumes = server.volumes.iter();
    let volumes = volumes.map(|(id, goes)| json!({ "id": id, "delete_on_termination": goes }));
    let is_deleted = status == "DELETED";

    let mut shown = json!({
        "id": vm.id, "name": vm.name, "status": status, "links": links(call, "servers", &vm.id),
        "tenant_id": vm.account, "user_id": USER_ID, "metadata": metadata(vm),
        "created": in_seconds(vm.created), "updated": in_seconds(server.updated),
        "hostId": if server.is_bound { "simulated-host" } else { "" },
        "image": image(sent, call), "flavor": flavor(state, vm, call),
        "addresses": addresses(state, &ports), "accessIPv4": "", "accessIPv6": "",
        "key_name": sent.get("key_name"), "OS-DCF:diskConfig": "MANUAL",
        "config_drive": if part(sent, "/config_drive") == true { "True" } else { "" },
        "OS-EXT-AZ:availability_zone": vm.zone,
        "OS-SRV-USG:launched_at": server.launched.map(zoneless),
        "OS-SRV-USG:terminated_at": is_deleted.then(|| zoneless(server.updated)),
        "OS-EXT-STS:task_state": task(vm, server), "OS-EXT-STS:vm_state": vm_state(status),
        "OS-EXT-STS:power_state": match status { "ACTIVE" => 1, "SHUTOFF" => 4, _ => 0 },
        "os-extended-volumes:volumes_attached": Value::from_iter(volumes),
    });
    let groups = security_groups(state, &ports);
    let message = vm.fault.as_deref().unwrap_or("The hypervisor has failed.");
    let fault = json!({ "code": 500, "message": message, "created": in_seconds(server.updated) });
    let tags = if is_deleted { Vec::new() } else { tags(vm) };
    let optional = [
        (matches!(status, "ACTIVE" | "BUILD"), "progress", json!(0)),
        (status == "ERROR", "fault", fault),
        (!groups.is_empty(), "security_groups", groups.into()),
        (call.version >= 9, "locked", vm.protected.into()),
        (
            call.version >= 19,
            "description",
            part(sent, "/description").clone(),
        ),
        (call.version >= 26, "tags", tags.into()),
        (
            call.version >= 63,
            "trusted_image_certificates",
            Value::Null,
        ),
        (call.version >= 73, "locked_reason", Value::Null),
        (
            call.version >= 90,
            "OS-EXT-SRV-ATTR:hostname",
            vm.host_name.as_str().into(),
        ),
        (
            call.version >= 96,
            "pinned_availability_zone",
            part(sent, "/availability_zone").clone(),
        ),
    ];
    let present = optional.into_iter().filter(|(is_shown, ..)| *is_shown);
    set(
        &mut shown,
        present.map(|(_, key, value)| (key, value)).collect(),
    );
    shown
}

pub fn bound_ports<'a>(
    state: &'a State,
    vm: &'a Vm,
    server: &'a Server,
) -> impl Iterator<Item = &'a Row> {
    let ids = server.ports.iter().chain(&server.own_ports);
    let ports = ids.filter_map(|id| state.ports.get(id));
    ports.filter(|port| server.is_bound && port.holder.as_ref() == Some(&vm.id))
}

/// An empty string for a server that boots from a volume.
fn image(sent: &Value, call: &ApiCall) -> Value {
    let id = if sent.is_null() {
        IMAGE_ID
    } else {
        text(sent, "/imageRef")
    };
    match id {
        "" => json!(""),
        id => json!({ "id": id, "links": [links(call, "images", id).get(1)] }),
    }
}

fn flavor(state: &State, vm: &Vm, call: &ApiCall) -> Value {
    let mut all = state.options.catalog.flavors.iter();
    let flavor = all.find(|it| it.name == vm.instance_type);
    if call.version < 47 {
        let id = flavor.map_or(FLAVOR_ID, |it| &it.id);
        return json!({ "id": id, "links": [links(call, "flavors", id).get(1)] });
    }
    json!({
        "original_name": vm.instance_type, "swap": 0,
        "vcpus": flavor.map_or(1, |it| it.vcpus), "ram": flavor.map_or(512, |it| it.ram_mib),
        "disk": flavor.map_or(1, |it| it.disk_gib), "ephemeral": flavor.map_or(0, |it| it.ephemeral_gib),
        "extra_specs": flavor.map_or(json!({}), |it| it.extra_specs.clone()),
    })
}

fn addresses<'a>(state: &'a State, ports: &[&Row]) -> BTreeMap<&'a str, Vec<Value>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for port in ports {
        let network = by_id(&state.options.catalog.networks, port.text("/network_id"));
        let fixed = items(&port.body, "/fixed_ips").iter();
        let fixed = fixed.map(|it| (text(it, "/ip_address"), "fixed"));
        let floating = state.floating_ips.having(&port.place, "port_id", port.id());
        let floating = floating
            .into_iter()
            .map(|it| (it.text("/floating_ip_address"), "floating"));
        let shown = fixed.chain(floating).map(|(address, kind)| {
            json!({
                "addr": address, "version": if address.contains(':') { 6 } else { 4 },
                "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": port.text("/mac_address"),
            })
        });
        let name = network.map_or("", |it| text(it, "/name"));
        all.entry(name).or_default().extend(shown);
    }
    all
}

fn security_groups(state: &State, ports: &[&Row]) -> Vec<Value> {
    let ids = ports
        .iter()
        .flat_map(|port| texts(&port.body, "/security_groups"));
    let groups = ids.filter_map(|id| by_id(&state.options.catalog.security_groups, id));
    groups
        .map(|it| json!({ "name": text(it, "/name") }))
        .collect()
}
