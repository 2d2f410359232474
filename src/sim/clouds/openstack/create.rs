//! Nova's create. It has no token, and names may repeat.

use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::{Flavor, by_id};
use super::defaults::{ADMIN_PASS, NO_RETRY_LEFT, NO_VALID_HOST, instance_in, tag_key};
use super::request::{Answer, ApiCall, fault, items, reply, require, texts};
use super::state::{Server, State};
use super::{devices, groups, lookups, ports, schema, volumes};
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Key, Refusal, Store, Vm};

type Checked = Result<(), Refusal>;

pub fn create(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    schema::create(call.body(), call.version)?;
    let server = part(call.body(), "/server");
    let flavor = check_catalog(state, server)?.clone();
    devices::check(state, call, &flavor)?;
    check_networks(state, call, server)?;
    let count = |name| server.get(name).and_then(Value::as_u64);
    let count = count("max_count").or(count("min_count")).unwrap_or(1);
    let count = count.clamp(1, 1000) as usize;
    require(count == 1 || ports(server).next().is_none(), || {
        fault(
            400,
            "Unable to launch multiple instances with a single configured port ID.",
        )
    })?;
    check_quotas(state, store, call, count)?;

    let ids = Vec::from_iter((1..=count).map(|number| {
        let name = match count {
            1 => text(server, "/name").into(),
            _ => format!("{}-{number}", text(server, "/name")),
        };
        build(state, store, call, &name, &flavor)
    }));
    let id = ids.first().map_or("", String::as_str);
    if part(server, "/return_reservation_id") == true {
        return reply(202, json!({ "reservation_id": format!("r-{id:.8}") }));
    }
    let default = json!([{ "name": "default" }]);
    let shown = json!({
        "id": id, "links": lookups::links(call, "servers", id), "adminPass": ADMIN_PASS,
        "OS-DCF:diskConfig": "MANUAL",
        "security_groups": server.get("security_groups").unwrap_or(&default),
    });
    reply(202, json!({ "server": shown }))
}

fn ports(server: &Value) -> impl Iterator<Item = &str> {
    let networks = items(server, "/networks").iter();
    networks.filter_map(|it| it.get("port")?.as_str())
}

fn check_catalog<'a>(state: &'a State, server: &Value) -> Result<&'a Flavor, Refusal> {
    let catalog = &state.options.catalog;
    let is_among = |pointer, all: &[String]| {
        let given = text(server, pointer);
        given.is_empty() || all.iter().any(|it| it == given)
    };
    require(is_among("/availability_zone", &catalog.zones), || {
        fault(400, "The requested availability zone is not available")
    })?;
    let id = part(server, "/flavorRef");
    let id = id.as_str().map_or_else(|| id.to_string(), String::from);
    let flavor = catalog.flavor(&id);
    let flavor = flavor.ok_or_else(|| fault(400, format!("Flavor {id} could not be found.")))?;
    let image = text(server, "/imageRef");
    require(
        image.is_empty() || by_id(&catalog.images, image).is_some(),
        || fault(400, "Can not find requested image"),
    )?;
    for name in items(server, "/security_groups")
        .iter()
        .map(|it| text(it, "/name"))
    {
        let all = catalog.security_groups.iter();
        match all
            .filter(|it| text(it, "/name") == name || text(it, "/id") == name)
            .count()
        {
            0 => {
                return Err(fault(
                    400,
                    format!("Unable to find security_group with name or id '{name}'"),
                ));
            }
            1 => {}
            _ => {
                let why = "Use an ID to be more specific.";
                let found = format!("Multiple security_group matches found for name '{name}'.");
                return Err(fault(409, format!("{found} {why}")));
            }
        }
    }
    require(is_among("/key_name", &catalog.key_names), || {
        fault(400, "Invalid key_name provided.")
    })?;
    Ok(flavor)
}

fn check_networks(state: &State, call: &ApiCall, server: &Value) -> Checked {
    let (place, networks) = (call.place(), items(server, "/networks"));
    require(
        !networks.is_empty() || text(server, "/networks") == "none",
        || {
            fault(
                409,
                "Multiple possible networks found, use a Network ID to be more specific.",
            )
        },
    )?;
    for id in ports(server) {
        let port = state.ports.get_in(&place, id);
        let port = port.ok_or_else(|| fault(400, format!("Port id {id} could not be found.")))?;
        require(port.text("/device_id").is_empty(), || {
            fault(409, format!("Port {id} is still in use."))
        })?;
        require(!items(&port.body, "/fixed_ips").is_empty(), || {
            fault(
                400,
                format!("Port {id} requires a FixedIP in order to be used."),
            )
        })?;
    }
    for asked in networks.iter().filter(|it| text(it, "/port").is_empty()) {
        let id = text(asked, "/uuid");
        require(by_id(&state.options.catalog.networks, id).is_some(), || {
            fault(400, format!("Network {id} could not be found."))
        })?;
        require(
            state.ports.has_room(&place, state.options.quotas.ports),
            || fault(403, "Maximum number of ports exceeded"),
        )?;
    }
    Ok(())
}

/// A server in `ERROR` counts too.
fn check_quotas(state: &State, store: &Store, call: &ApiCall, count: usize) -> Checked {
    let quotas = state.options.quotas;
    if let Some(most) = quotas.instances {
        let keys = [Key::Account(&call.project), Key::Region(&call.region)];
        let used = store.find(&keys, 0).count();
        require(used + count <= most, || {
            let why = format!("Requested {count}, but already used {used} of {most} instances");
            fault(403, format!("Quota exceeded for instances: {why}"))
        })?;
    }
    let Some(id) = groups::hinted(call.body()) else {
        return Ok(());
    };
    let group = state.server_groups.get_in(&call.place(), id);
    let members = items(
        &group.ok_or_else(|| groups::missing(400, id))?.body,
        "/members",
    )
    .len();
    require(
        quotas
            .group_members
            .is_none_or(|most| members + count <= most),
        || fault(403, "Quota exceeded, too many servers in group"),
    )
}

/// Returns the server's ID.
fn build(
    state: &mut State,
    store: &mut Store,
    call: &ApiCall,
    name: &str,
    flavor: &Flavor,
) -> String {
    let server = part(call.body(), "/server");
    let mut vm = Vm {
        instance_type: flavor.name.clone(),
        parameters: Arc::new(call.body().clone()),
        ..instance_in(&call.project, &call.region, name)
    };
    if let Some(Value::String(zone)) = server.get("availability_zone") {
        vm.zone = zone.clone();
    }
    let metadata = part(server, "/metadata").as_object().into_iter().flatten();
    (vm.tags).extend(metadata.map(|(key, value)| (key.clone(), text(value, "").into())));
    (vm.tags).extend(texts(server, "/tags").map(|tag| (tag_key(tag), String::new())));
    let first = state.ports.get(text(server, "/networks/0/port"));
    let address = first.and_then(|port| port.text("/fixed_ips/0/ip_address").parse().ok());
    vm.ip = address.unwrap_or(vm.ip);
    vm.fault = fate(state, &vm, server);

    let record = Server {
        ports: ports(server).map(String::from).collect(),
        volumes: devices::given_volumes(server).collect(),
        ..Server::default()
    };
    for id in &record.ports {
        state.ports.edit(id, |row| {
            row.machine = Some(name.into());
            match (vm.fault.as_deref(), &row.holder) {
                (None, _) => row.holder = Some(vm.id.clone()),
                (Some(NO_RETRY_LEFT), Some(winner)) => {
                    store.edit(winner, |it| it.is_offline = true);
                }
                _ => {}
            }
        });
    }
    for (id, _) in &record.volumes {
        volumes::reserve(state, id, &vm);
    }
    if let Some(group) = groups::hinted(call.body()) {
        groups::edit_members(state, group, |all| all.push(vm.id.as_str().into()));
    }
    let id = vm.id.clone();
    state.servers.insert(id.clone(), record);
    store.create(vm);
    id
}

/// Why the build will fail, if it will.
fn fate(state: &State, vm: &Vm, server: &Value) -> Option<String> {
    let options = &state.options;
    let is_out = |name| options.sold_out.contains(name);
    if options.all_sold_out || is_out(&vm.zone) || is_out(&vm.instance_type) {
        return Some(NO_VALID_HOST.into());
    }
    // An earlier build will have bound it by the time that this one tries.
    let is_taken = |id: &str| state.ports.get(id).is_some_and(|it| it.holder.is_some());
    if ports(server).any(is_taken) {
        return Some(NO_RETRY_LEFT.into());
    }
    let makes_port = ports(server).count() < items(server, "/networks").len();
    let is_unplugged = makes_port && options.out_of_addresses;
    let unplugged = is_unplugged.then(|| ports::no_network(&vm.id));
    options.build_fault.clone().or(unplugged)
}
