//! Nova's server groups.

use serde_json::{Value, json};

use super::defaults::{USER_ID, id_of, next_serial};
use super::request::{Answer, ApiCall, fault, reply, require, set};
use super::schema;
use super::state::State;
use super::table::Row;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store};

const POLICIES: [&str; 4] = [
    "affinity",
    "anti-affinity",
    "soft-affinity",
    "soft-anti-affinity",
];

pub fn blank(project: &str, name: &str, policy: &str) -> Value {
    json!({
        "id": id_of(next_serial()), "name": name, "policy": policy, "rules": {}, "members": [],
        "project_id": project, "user_id": USER_ID,
    })
}

/// Names may repeat.
pub fn create(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let group = part(call.body(), "/server_group");
    let (known, policy): (&[_], _) = match call.version {
        64.. => (&["name", "policy", "rules"], text(group, "/policy")),
        _ => (&["name", "policies"], text(group, "/policies/0")),
    };
    schema::only("server_group", group, known)?;
    schema::name("name", part(group, "/name"))?;
    let is_known = POLICIES.contains(&policy) && (call.version >= 15 || !policy.contains("soft"));
    require(is_known, || {
        schema::invalid("server_group", group, "The policy is not known")
    })?;
    let (place, quota) = (call.place(), state.options.quotas.server_groups);
    require(state.server_groups.has_room(&place, quota), || {
        fault(403, "Quota exceeded, too many server groups.")
    })?;
    let body = blank(&call.project, text(group, "/name"), policy);
    let shown = show(&body, call);
    state.server_groups.insert(Row::new(&place, body));
    reply(200, json!({ "server_group": shown }))
}

/// There is no filter, and no link to the next page.
pub fn list(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let (place, limit) = (call.place(), call.limit(state.options.page_size)?);
    let offset = call.value("offset").and_then(|it| it.parse().ok());
    let all = state.server_groups.iter().filter(|row| row.place == place);
    let page = all.skip(offset.unwrap_or(0)).take(limit);
    let page = Vec::from_iter(page.map(|row| show(&row.body, call)));
    call.page("server_groups", &page, None)
}

pub fn get(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let row = state.server_groups.get_in(&call.place(), call.id());
    let row = row.ok_or_else(|| missing(404, call.id()))?;
    reply(200, json!({ "server_group": show(&row.body, call) }))
}

pub fn missing(status: u16, id: &str) -> Refusal {
    fault(status, format!("Instance group {id} could not be found."))
}

/// The group that the body of a server's create names.
pub fn hinted(body: &Value) -> Option<&str> {
    let hints = body.get("os:scheduler_hints");
    let hints = hints.or_else(|| body.get("OS-SCH-HNT:scheduler_hints"))?;
    hints.get("group")?.as_str()
}

pub fn edit_members(state: &mut State, group: &str, change: impl FnOnce(&mut Vec<Value>)) {
    state.server_groups.edit(group, |row| {
        if let Some(Value::Array(members)) = row.body.get_mut("members") {
            change(members);
        }
    });
}

fn show(group: &Value, call: &ApiCall) -> Value {
    let mut shown = group.clone();
    if let Some(fields) = shown.as_object_mut().filter(|_| call.version < 64) {
        fields.remove("rules");
        let policies = [fields.remove("policy")];
        set(&mut shown, json!({ "policies": policies, "metadata": {} }));
    }
    shown
}
