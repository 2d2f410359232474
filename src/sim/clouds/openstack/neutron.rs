//! What all of Neutron's collections do alike: lists, reads, tags and the checks of a body.

use itertools::Itertools;
use serde_json::{Value, json};

use super::defaults::{id_of, next_serial};
use super::lookups::after_marker;
use super::request::{Answer, ApiCall, empty, in_seconds, reply, require, set, texts};
use super::state::State;
use super::table::{Kind, Row, fits};
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store};
use crate::system;

const NOT_FILTERS: &str = "fields limit marker page_reverse sort_key sort_dir";
const FILTERS: &str = "id name description project_id tenant_id revision_number \
    tags tags-any not-tags not-tags-any";

/// The collection in the call's path, and what else it can be filtered by.
fn collection(call: &ApiCall) -> (&'static str, Option<Kind>, &'static str) {
    match call.action.split('.').next().unwrap_or_default() {
        "networks" => (
            "networks",
            None,
            "status admin_state_up shared mtu router:external",
        ),
        "subnets" => (
            "subnets",
            None,
            "network_id cidr ip_version gateway_ip ipv6_address_mode ipv6_ra_mode enable_dhcp",
        ),
        "securityGroups" => ("security_groups", None, "shared stateful"),
        "trunks" => ("trunks", Some(Kind::Trunk), "port_id status admin_state_up"),
        "floatingIps" => (
            "floatingips",
            Some(Kind::FloatingIp),
            "port_id status floating_ip_address floating_network_id fixed_ip_address",
        ),
        _ => (
            "ports",
            Some(Kind::Port),
            "network_id device_id device_owner status mac_address fixed_ips admin_state_up",
        ),
    }
}

fn kind(call: &ApiCall) -> Kind {
    collection(call).1.unwrap_or(Kind::Port)
}

pub fn missing(kind: Kind, id: &str) -> Refusal {
    match kind {
        Kind::Trunk => not_found("Trunk", id),
        Kind::FloatingIp => not_found("FloatingIP", id),
        _ => not_found("Port", id),
    }
}

pub fn not_found(what: &str, id: &str) -> Refusal {
    Refusal::new(
        404,
        &format!("{what}NotFound"),
        format!("{what} {id} could not be found."),
    )
}

pub fn bad_request(message: impl Into<String>) -> Refusal {
    Refusal::new(400, "HTTPBadRequest", message)
}

pub fn over_quota(kind: Kind) -> Refusal {
    Refusal::new(
        409,
        "OverQuota",
        format!("Quota exceeded for resources: ['{}'].", kind.key()),
    )
}

/// The one in the call's path.
pub fn named<'a>(state: &'a mut State, call: &ApiCall) -> Result<&'a Row, Refusal> {
    let row = state.table(kind(call)).get_in(&call.place(), call.id());
    row.ok_or_else(|| missing(kind(call), call.id()))
}

/// The resource in the call's body, which may have only these fields.
pub fn given<'a>(call: &'a ApiCall, known: &str) -> Result<&'a Value, Refusal> {
    let key = kind(call).key();
    let resource = call.body().get(key).filter(|it| it.is_object());
    let resource =
        resource.ok_or_else(|| bad_request(format!("Unable to find '{key}' in request body")))?;
    for (field, value) in resource.as_object().into_iter().flatten() {
        require(known.split(' ').any(|it| it == field), || match &**field {
            "tags" => bad_request("Attribute 'tags' not allowed in POST"),
            _ => bad_request(format!("Unrecognized attribute(s) '{field}'")),
        })?;
        let is_text = value.as_str().is_some_and(|it| it.chars().count() <= 255);
        require(
            is_text || !matches!(&**field, "name" | "description"),
            || {
                bad_request(format!(
                    "Invalid input for {field}. Reason: not a string of at most 255."
                ))
            },
        )?;
    }
    Ok(resource)
}

/// The fields that every new resource has.
pub fn blank(project: &str) -> Value {
    let now = in_seconds(system::now());
    json!({
        "id": id_of(next_serial()), "description": "", "tags": [], "revision_number": 1,
        "project_id": project, "tenant_id": project, "created_at": now, "updated_at": now,
    })
}

/// Replaces these fields, and returns what there then is.
pub fn revise(state: &mut State, kind: Kind, id: &str, fields: Value) -> Value {
    let row = state.table(kind).edit(id, |row| {
        let revision = part(&row.body, "/revision_number").as_u64().unwrap_or(0) + 1;
        let now = in_seconds(system::now());
        set(&mut row.body, fields);
        set(
            &mut row.body,
            json!({ "revision_number": revision, "updated_at": now }),
        );
    });
    row.map(|row| row.body.clone()).unwrap_or_default()
}

pub fn list(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let (key, kind, own) = collection(call);
    let is_in = |list: &str, name: &str| list.split(' ').any(|it| it == name);
    let names = call.query.iter().map(|(name, _)| name.as_str()).unique();
    let names = Vec::from_iter(names.filter(|name| !is_in(NOT_FILTERS, name)));
    if let Some(name) = names
        .iter()
        .find(|it| !is_in(FILTERS, it) && !is_in(own, it))
    {
        return Err(bad_request(format!(
            "['{name}'] is invalid attribute for filtering"
        )));
    }
    let limit = call.limit(state.options.page_size)?;
    let rest: Box<dyn Iterator<Item = &Value>> = match kind {
        Some(kind) => {
            let table = state.table(kind);
            if let Some(marker) = call.value("marker") {
                table
                    .get_in(&call.place(), marker)
                    .ok_or_else(|| missing(kind, marker))?;
            }
            table.candidates(call)
        }
        None => Box::new(after_marker(in_catalog(state, key), call)?),
    };
    let page = Vec::from_iter(rest.filter(|it| fits(it, call, &names)).take(limit));
    let last = page.get(limit - 1).map(|it| text(it, "/id"));
    if call.value("fields").is_none() {
        return call.page(key, &page, last);
    }
    let select = |item: &&Value| {
        let fields = call
            .values("fields")
            .filter_map(|name| Some((name, item.get(name)?.clone())));
        Value::from_iter(fields)
    };
    call.page(key, &Vec::from_iter(page.iter().map(select)), last)
}

/// A caller who may not read a collection is shown an empty one.
pub fn list_nothing(call: &ApiCall) -> Answer {
    call.page::<Value>(collection(call).0, &[], None)
}

fn in_catalog<'a>(state: &'a State, key: &str) -> &'a [Value] {
    let catalog = &state.options.catalog;
    match key {
        "networks" => &catalog.networks,
        "subnets" => &catalog.subnets,
        _ => &catalog.security_groups,
    }
}

pub fn get(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let (key, kind, _) = collection(call);
    let body = match kind {
        Some(_) => &named(state, call)?.body,
        None => {
            let what = match key {
                "networks" => "Network",
                "subnets" => "Subnet",
                _ => "SecurityGroup",
            };
            let found = super::catalog::by_id(in_catalog(state, key), call.id());
            found.ok_or_else(|| not_found(what, call.id()))?
        }
    };
    reply(200, json!({ key.trim_end_matches('s'): body }))
}

fn extensions(state: &State) -> impl Iterator<Item = Value> {
    let always = "allowed-address-pairs binding filter-validation pagination port-security router \
        security-group standard-attr-description standard-attr-tag tag-creation";
    let optional = [
        state
            .options
            .tags_at_creation
            .then_some("tag-ports-during-bulk-creation"),
        state.options.trunks.then_some("trunk"),
    ];
    let aliases = always.split(' ').chain(optional.into_iter().flatten());
    aliases.map(|alias| json!({ "alias": alias, "name": alias, "description": "", "links": [] }))
}

pub fn list_extensions(state: &mut State, _: &mut Store, _: &ApiCall) -> Answer {
    reply(
        200,
        json!({ "extensions": Value::from_iter(extensions(state)) }),
    )
}

pub fn get_extension(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let found = extensions(state).find(|it| text(it, "/alias") == call.id());
    let found = found.ok_or_else(|| not_found("Extension", call.id()))?;
    reply(200, json!({ "extension": found }))
}

pub fn check_tags(tags: &Value) -> Result<(), Refusal> {
    let is_tag = |it: &Value| it.as_str().is_some_and(|it| it.chars().count() <= 255);
    let all = tags.as_array();
    let is_valid = all.is_some_and(|all| all.len() <= 50 && all.iter().all(is_tag));
    require(is_valid && texts(tags, "").all_unique(), || {
        let why = "tags must be at most 50 different strings of at most 255 characters.";
        Refusal::new(
            400,
            "InvalidInput",
            format!("Invalid input for operation: {why}"),
        )
    })
}

fn retag(
    state: &mut State,
    call: &ApiCall,
    change: impl FnOnce(&mut Vec<String>),
) -> Result<(), Refusal> {
    let mut tags = Vec::from_iter(texts(&named(state, call)?.body, "/tags").map(String::from));
    change(&mut tags);
    let tags = Value::from_iter(tags.into_iter().unique());
    check_tags(&tags)?;
    revise(state, kind(call), call.id(), json!({ "tags": tags }));
    Ok(())
}

pub fn replace_tags(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_tags(part(call.body(), "/tags"))?;
    retag(state, call, |all| {
        *all = texts(call.body(), "/tags").map(String::from).collect()
    })?;
    reply(200, call.body().clone())
}

pub fn add_tags(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_tags(part(call.body(), "/tags"))?;
    retag(state, call, |all| {
        all.extend(texts(call.body(), "/tags").map(String::from))
    })?;
    reply(200, call.body().clone())
}

pub fn add_tag(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    retag(state, call, |all| all.push(call.last_id().into()))?;
    empty(201)
}

pub fn remove_tag(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let has = texts(&named(state, call)?.body, "/tags").any(|it| it == call.last_id());
    require(has, || not_found("Tag", call.last_id()))?;
    retag(state, call, |all| all.retain(|it| it != call.last_id()))?;
    empty(204)
}
