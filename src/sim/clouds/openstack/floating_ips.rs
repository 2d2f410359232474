//! Neutron's floating IPs. Each is a resource of its own, and outlives the port that it points at.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::catalog::by_id;
use super::defaults::{EXTERNAL_NETWORK_ID, next_serial};
use super::neutron::{self, revise};
use super::request::{Answer, ApiCall, empty, reply, require};
use super::state::State;
use super::table::{Kind, Row};
use crate::api::schema::with;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store};

pub fn blank(project: &str, fields: Value) -> Value {
    let [.., second, third, fourth] = next_serial().to_be_bytes();
    let own = json!({
        "floating_ip_address": Ipv4Addr::new(240, second, third, fourth), "status": "DOWN",
        "floating_network_id": EXTERNAL_NETWORK_ID, "port_id": null, "fixed_ip_address": null,
    });
    with(with(neutron::blank(project), own), fields)
}

pub fn create(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let known = "floating_network_id floating_ip_address port_id fixed_ip_address subnet_id \
        description project_id tenant_id";
    let (asked, place) = (neutron::given(call, known)?, call.place());
    let (id, address) = (
        text(asked, "/floating_network_id"),
        text(asked, "/floating_ip_address"),
    );
    require(
        address.is_empty() || state.options.may_choose_floating_ip,
        || {
            let why = "rule:create_floatingip:floating_ip_address is disallowed by policy";
            Refusal::new(403, "PolicyNotAuthorized", why)
        },
    )?;
    let network = by_id(&state.options.catalog.networks, id);
    let network = network.ok_or_else(|| neutron::not_found("Network", id))?;
    require(part(network, "/router:external") == true, || {
        neutron::bad_request(format!("Network {id} is not a valid external network"))
    })?;
    require(
        state
            .floating_ips
            .having(&place, "floating_ip_address", address)
            .is_empty(),
        || {
            Refusal::new(
                409,
                "IpAddressAlreadyAllocated",
                format!("IP address {address} already allocated"),
            )
        },
    )?;
    let has_room = state
        .floating_ips
        .has_room(&place, state.options.quotas.floating_ips);
    require(has_room, || neutron::over_quota(Kind::FloatingIp))?;
    let target = pointing(state, &place, "", text(asked, "/port_id"))?;
    let body = blank(&call.project, with(asked.clone(), target));
    state.touch_server_of(text(asked, "/port_id"));
    state.floating_ips.insert(Row::new(&place, body.clone()));
    reply(201, json!({ "floatingip": body }))
}

/// The fields that point the address with this ID at a port, or at none.
fn pointing(state: &State, place: &str, id: &str, port: &str) -> Result<Value, Refusal> {
    if port.is_empty() {
        return Ok(nowhere());
    }
    let row = state.ports.get_in(place, port);
    let row = row.ok_or_else(|| neutron::missing(Kind::Port, port))?;
    let others = state.floating_ips.having(place, "port_id", port);
    require(others.iter().all(|it| it.id() == id), || {
        let why = format!("Port {port} already has a floating IP on this external network.");
        Refusal::new(409, "FloatingIPPortAlreadyAssociated", why)
    })?;
    let address = row.text("/fixed_ips/0/ip_address");
    Ok(json!({ "port_id": port, "fixed_ip_address": address, "status": "ACTIVE" }))
}

fn nowhere() -> Value {
    json!({ "port_id": null, "fixed_ip_address": null, "status": "DOWN" })
}

/// It is taken from any other port without complaint.
pub fn update(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let mut fields = neutron::given(call, "port_id fixed_ip_address description")?.clone();
    let old = neutron::named(state, call)?.text("/port_id").to_owned();
    if let Some(new) = fields.get("port_id").map(|it| text(it, "").to_owned()) {
        fields = with(fields, pointing(state, &call.place(), call.id(), &new)?);
        state.touch_server_of(&old);
        state.touch_server_of(&new);
    }
    reply(
        200,
        json!({ "floatingip": revise(state, Kind::FloatingIp, call.id(), fields) }),
    )
}

pub fn delete(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let port = neutron::named(state, call)?.text("/port_id").to_owned();
    state.touch_server_of(&port);
    state.floating_ips.remove(call.id());
    empty(204)
}

/// Frees the addresses of a port that is being deleted.
pub fn let_go(state: &mut State, place: &str, port: &str) {
    let machine = state.ports.get(port).and_then(|row| row.machine.clone());
    let held = state.floating_ips.having(place, "port_id", port);
    for id in Vec::from_iter(held.into_iter().map(|row| row.id().to_owned())) {
        revise(state, Kind::FloatingIp, &id, nowhere());
        state
            .floating_ips
            .edit(&id, |row| row.machine = machine.clone());
    }
}
