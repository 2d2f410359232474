//! Neutron's trunks, as with Open vSwitch: none is made or deleted while its parent port is bound.

use serde_json::{Value, json};

use super::neutron::{self, revise};
use super::ports;
use super::request::{Answer, ApiCall, empty, items, reply, require};
use super::state::State;
use super::table::{Kind, Row};
use crate::api::schema::with;
use crate::sim::objects::text;
use crate::sim::simulator::{Refusal, Store};

pub fn create(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let known = "name description port_id admin_state_up sub_ports project_id tenant_id";
    let asked = neutron::given(call, known)?;
    let (place, parent) = (call.place(), text(asked, "/port_id"));
    require(is_free(state, &place, parent)?, || {
        let why = "is currently in use and is not eligible for use as a parent port.";
        Refusal::new(409, "ParentPortInUse", format!("Port {parent} {why}"))
    })?;
    check_subports(state, &place, asked)?;
    let row = Row::new(&place, blank(&call.project, asked.clone()));
    let shown = json!({ "trunk": row.body });
    add(state, row);
    reply(201, shown)
}

pub fn blank(project: &str, fields: Value) -> Value {
    let own = json!({ "name": "", "status": "DOWN", "admin_state_up": true, "sub_ports": [] });
    with(with(neutron::blank(project), own), fields)
}

pub fn add(state: &mut State, trunk: Row) {
    let (id, subports) = (
        trunk.id().to_owned(),
        items(&trunk.body, "/sub_ports").to_vec(),
    );
    state.trunks.insert(trunk);
    set_subports(state, &id, subports);
}

fn is_free(state: &State, place: &str, id: &str) -> Result<bool, Refusal> {
    let port = state.ports.get_in(place, id);
    let port = port.ok_or_else(|| neutron::missing(Kind::Port, id))?;
    Ok(port.text("/device_id").is_empty() && state.trunks.having(place, "port_id", id).is_empty())
}

fn check_subports(state: &State, place: &str, asked: &Value) -> Result<(), Refusal> {
    subport_ids(asked).try_for_each(|id| {
        require(is_free(state, place, id)?, || {
            Refusal::new(
                409,
                "TrunkPortInUse",
                format!("Port {id} is in use by another trunk."),
            )
        })
    })
}

fn subport_ids(holder: &Value) -> impl Iterator<Item = &str> {
    items(holder, "/sub_ports")
        .iter()
        .map(|it| text(it, "/port_id"))
}

/// Returns the trunk.
fn set_subports(state: &mut State, id: &str, subports: Vec<Value>) -> Value {
    let old = state
        .trunks
        .get(id)
        .map(|row| row.body.clone())
        .unwrap_or_default();
    subport_ids(&old).for_each(|port| ports::plug(state, port, "", ""));
    let new = revise(state, Kind::Trunk, id, json!({ "sub_ports": subports }));
    subport_ids(&new).for_each(|port| ports::plug(state, port, id, "trunk:subport"));
    let details = json!({ "trunk_details": { "trunk_id": id, "sub_ports": subports } });
    revise(state, Kind::Port, text(&new, "/port_id"), details);
    new
}

pub fn add_subports(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let held = items(&neutron::named(state, call)?.body, "/sub_ports").to_vec();
    check_subports(state, &call.place(), call.body())?;
    let all = [&held, items(call.body(), "/sub_ports")].concat();
    reply(200, set_subports(state, call.id(), all))
}

pub fn get_subports(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let held = items(&neutron::named(state, call)?.body, "/sub_ports");
    reply(200, json!({ "sub_ports": held }))
}

pub fn remove_subports(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let mut kept = items(&neutron::named(state, call)?.body, "/sub_ports").to_vec();
    for id in subport_ids(call.body()) {
        let position = kept.iter().position(|it| text(it, "/port_id") == id);
        kept.remove(position.ok_or_else(|| neutron::not_found("SubPort", id))?);
    }
    reply(200, set_subports(state, call.id(), kept))
}

/// Its subports stay, as plain ports.
pub fn delete(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let parent = neutron::named(state, call)?.text("/port_id").to_owned();
    let port = state.ports.get(&parent);
    require(
        port.is_none_or(|it| it.text("/device_id").is_empty()),
        || {
            Refusal::new(
                409,
                "TrunkInUse",
                format!("Trunk {} is currently in use.", call.id()),
            )
        },
    )?;
    set_subports(state, call.id(), Vec::new());
    state.trunks.remove(call.id());
    state.ports.edit(&parent, |row| {
        row.body
            .as_object_mut()
            .map(|it| it.remove("trunk_details"));
    });
    empty(204)
}
