//! What becomes of a server's ports and volumes as it is built and deleted.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::catalog::by_id;
use super::defaults::{NETWORK_ID, NO_RETRY_LEFT, PORTS_MADE_FIRST};
use super::request::{items, place, set};
use super::state::{Server, State, Timer};
use super::table::Kind;
use super::{devices, groups, neutron, ports, volumes};
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Store, Vm, VmChange, VmState};

const MOST_DELETED: usize = 10_000;

/// Takes in a change of a VM that happened at `time`.
pub fn follow(state: &mut State, store: &Store, change: VmChange, time: Timestamp) {
    let Some(vm) = change.new else {
        return change
            .old
            .into_iter()
            .for_each(|vm| release(state, store, vm, time));
    };
    let mut server = (state.servers.remove(&vm.id)).unwrap_or_else(|| planted(state, &vm));
    (server.updated, server.revision) = (time, server.revision + 1);
    let has_lost_a_race = vm.fault.as_deref() == Some(NO_RETRY_LEFT)
        && change
            .old
            .as_ref()
            .is_some_and(|it| it.state == VmState::Pending);
    if has_lost_a_race && vm.state != VmState::Pending {
        // Nova unbinds the ports that a failed build asked for, whoever has them.
        let unbound = json!({ "device_id": "", "device_owner": "", "status": "DOWN" });
        for id in &server.ports {
            neutron::revise(state, Kind::Port, id, unbound.clone());
        }
    }
    match vm.state {
        VmState::Pending | VmState::Failed => {}
        VmState::Deleting => {
            server.deleted_as = server.deleted_as.or(change.old.map(|it| it.state))
        }
        built => {
            if !server.is_bound {
                bind(state, &vm, &mut server);
            }
            server.launched = server
                .launched
                .or((built != VmState::Starting).then_some(time));
        }
    }
    state.servers.insert(vm.id.clone(), server);
}

/// Does what is due.
pub fn advance(state: &mut State, store: &mut Store) {
    while (state.timers.first()).is_some_and(|(due, ..)| *due <= Instant::now()) {
        match state.timers.pop_first() {
            Some((_, Timer::VolumeMade, id)) => volumes::finish(state, &id),
            Some((_, Timer::VolumeDeleted, id)) => drop(state.volumes.remove(&id)),
            Some((_, Timer::ServerReclaimed, id)) => drop(store.delete(&id)),
            None => {}
        }
    }
}

fn planted(state: &mut State, vm: &Vm) -> Server {
    let first = vm.parameters.get(PORTS_MADE_FIRST).unwrap_or(&Value::Null);
    let made = items(first, "").iter().enumerate();
    Server {
        ports: Vec::from_iter(made.filter_map(|(nth, asked)| add_port(state, vm, asked, nth == 0))),
        ..Server::default()
    }
}

fn add_port(state: &mut State, vm: &Vm, asked: &Value, is_first: bool) -> Option<String> {
    let mut row = ports::make(state, &vm.account, &vm.region, asked).ok()?;
    let address = row.body.pointer_mut("/fixed_ips/0/ip_address");
    if let Some(address) = address.filter(|it| is_first && text(it, "").starts_with("10.")) {
        *address = json!(vm.ip);
    }
    (row.holder, row.machine) = (Some(vm.id.clone()), Some(vm.name.clone()));
    let id = row.id().into();
    state.ports.insert(row);
    Some(id)
}

fn bind(state: &mut State, vm: &Vm, server: &mut Server) {
    server.is_bound = true;
    let asked = part(&vm.parameters, "/server");
    let networks = items(asked, "/networks").iter().map(|it| text(it, "/uuid"));
    let mut networks = Vec::from_iter(networks.filter(|id| !id.is_empty()));
    if networks.is_empty() && server.ports.is_empty() && text(asked, "/networks") != "none" {
        networks.push(NETWORK_ID);
    }
    for (nth, network) in networks.into_iter().enumerate() {
        let port = own_port(state, asked, network);
        let is_first = nth == 0 && server.ports.is_empty();
        server
            .own_ports
            .extend(add_port(state, vm, &port, is_first));
    }
    let owner = format!("compute:{}", vm.zone);
    for id in server.ports.iter().chain(&server.own_ports) {
        ports::plug(state, id, &vm.id, &owner);
    }
    for device in devices::of(asked)
        .iter()
        .filter(|it| devices::is_new_volume(it))
    {
        let id = volumes::add_for(state, vm, device);
        server.volumes.push((id, devices::goes_with_server(device)));
    }
    for (id, _) in &server.volumes {
        volumes::attach(state, id, vm);
    }
}

/// A server's security groups go only on the ports that Nova makes.
fn own_port(state: &State, server: &Value, network: &str) -> Value {
    let all = &state.options.catalog.security_groups;
    let names = items(server, "/security_groups")
        .iter()
        .map(|it| text(it, "/name"));
    let named = |name| by_id(all, name).or_else(|| all.iter().find(|it| text(it, "/name") == name));
    let ids = Vec::from_iter(names.filter_map(named).map(|it| text(it, "/id")));
    let mut port = json!({ "network_id": network });
    if !ids.is_empty() {
        set(&mut port, json!({ "security_groups": ids }));
    }
    port
}

fn release(state: &mut State, store: &Store, vm: Arc<Vm>, time: Timestamp) {
    let server = state.servers.remove(&vm.id).unwrap_or_default();
    let here = place(&vm.account, &vm.region);
    for id in server.ports.iter().chain(&server.own_ports) {
        let port = state.ports.get_in(&here, id);
        if port.is_some_and(|it| it.holder.as_ref() == Some(&vm.id)) {
            ports::plug(state, id, "", "");
        }
    }
    for id in &server.own_ports {
        // Nova leaves one that a trunk stands on.
        let _ = ports::remove(state, &here, id);
    }
    for (id, goes) in &server.volumes {
        volumes::detach(state, id);
        if *goes {
            volumes::begin_delete(state, store, id);
        }
    }
    if let Some(group) = groups::hinted(&vm.parameters) {
        groups::edit_members(state, group, |all| all.retain(|it| *it != vm.id));
    }
    let kept = Server {
        updated: time,
        launched: server.launched,
        status: Some("DELETED"),
        ..Server::default()
    };
    let bare = Vm {
        parameters: json!({ "server": { "imageRef": vm.parameters.pointer("/server/imageRef") } })
            .into(),
        ..Vm::clone(&vm)
    };
    state.deleted.insert(vm.serial, (bare.into(), kept));
    if state.deleted.len() > MOST_DELETED {
        state.deleted.pop_first();
    }
}
