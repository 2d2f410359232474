//! Neutron's ports. Names may repeat, and one that a server holds can be deleted like any other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use itertools::Itertools;
use serde_json::{Value, json};

use super::catalog::by_id;
use super::defaults::{DEFAULT_GROUP_ID, next_serial};
use super::floating_ips;
use super::neutron::{self, bad_request, not_found, revise};
use super::request::{Answer, ApiCall, empty, items, place, reply, require, set, texts};
use super::state::State;
use super::table::{Kind, Row};
use crate::api::schema::with;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store, VmState};

const MOST_PAIRS: usize = 10;
const CHANGEABLE: &str = "name description admin_state_up security_groups allowed_address_pairs \
    port_security_enabled binding:vnic_type binding:profile";
const FIXED: &str = "network_id fixed_ips mac_address tags project_id tenant_id device_id \
    device_owner propagate_uplink_status";

/// The fault of a server whose build cannot have a port.
pub fn no_network(server: &str) -> String {
    let why = "Failed to allocate the network(s), not rescheduling.";
    format!("Build of instance {server} aborted: {why}")
}

pub fn create(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let asked = neutron::given(call, &format!("{CHANGEABLE} {FIXED}"))?;
    asked.get("tags").map_or(Ok(()), neutron::check_tags)?;
    let has_room = state
        .ports
        .has_room(&call.place(), state.options.quotas.ports);
    require(has_room, || neutron::over_quota(Kind::Port))?;
    let mut row = make(state, &call.project, &call.region, asked)?;
    require(!state.options.out_of_addresses, || {
        let why = format!(
            "No more IP addresses available on network {}.",
            row.text("/network_id")
        );
        Refusal::new(409, "IpAddressGenerationFailure", why)
    })?;
    if !state.options.tags_at_creation {
        set(&mut row.body, json!({ "tags": [] }));
    }
    let shown = json!({ "port": row.body });
    state.ports.insert(row);
    reply(201, shown)
}

/// The port that `asked` describes, yet to be stored.
pub fn make(state: &State, project: &str, region: &str, asked: &Value) -> Result<Row, Refusal> {
    let (place, id) = (place(project, region), text(asked, "/network_id"));
    require(uuid::Uuid::try_parse(id).is_ok(), || {
        bad_request(format!(
            "Invalid input for network_id. Reason: '{id}' is not a valid UUID."
        ))
    })?;
    let network = by_id(&state.options.catalog.networks, id);
    let network = network.ok_or_else(|| not_found("Network", id))?;
    let serial = next_serial();
    let [.., first, second, third] = serial.to_be_bytes();
    let secured = asked.get("port_security_enabled");
    let is_secured = secured.unwrap_or(part(network, "/port_security_enabled")) != false;
    let defaults = json!({
        "name": "", "status": "DOWN", "admin_state_up": true, "device_id": "", "device_owner": "",
        "mac_address": format!("fa:16:3e:{first:02x}:{second:02x}:{third:02x}"),
        "port_security_enabled": is_secured, "binding:vnic_type": "normal",
        "security_groups": Vec::from_iter(is_secured.then_some(DEFAULT_GROUP_ID)),
        "allowed_address_pairs": [], "extra_dhcp_opts": [],
    });
    let mut body = with(with(neutron::blank(project), defaults), asked.clone());
    let addresses = addresses(state, &place, network, asked, serial)?;
    let pairs = checked_pairs(state, &body)?;
    set(
        &mut body,
        json!({ "fixed_ips": addresses, "allowed_address_pairs": pairs }),
    );
    Ok(Row::new(&place, body))
}

/// If none is asked for, there is one of each IP version that the network has.
fn addresses(
    state: &State,
    place: &str,
    network: &Value,
    asked: &Value,
    serial: u64,
) -> Result<Value, Refusal> {
    let all = &state.options.catalog.subnets;
    let own = Vec::from_iter(texts(network, "/subnets").filter_map(|id| by_id(all, id)));
    let shown = |subnet: &Value, address: Option<IpAddr>| {
        let address = address.or_else(|| nth_address(text(subnet, "/cidr"), serial));
        json!({ "subnet_id": text(subnet, "/id"), "ip_address": address })
    };
    if asked.get("fixed_ips").is_none() {
        let firsts = own.iter().unique_by(|it| part(it, "/ip_version").as_u64());
        return Ok(firsts.map(|subnet| shown(subnet, None)).collect());
    }
    let one = |wanted: &Value| {
        let (id, given) = (text(wanted, "/subnet_id"), wanted.get("ip_address"));
        require(id.is_empty() || by_id(all, id).is_some(), || {
            not_found("Subnet", id)
        })?;
        let parse = |it: &Value| {
            (text(it, "").parse())
                .map_err(|_| bad_request(format!("{it} is not a valid IP address.")))
        };
        let address: Option<IpAddr> = given.map(parse).transpose()?;
        let suits = |subnet: &&&Value| {
            (id == text(subnet, "/id") || id.is_empty() && address.is_some())
                && address.is_none_or(|it| contains(text(subnet, "/cidr"), it))
        };
        let subnet = own.iter().find(suits).ok_or_else(|| {
            let why = format!("{wanted} is not on network {}.", text(network, "/id"));
            Refusal::new(
                400,
                "InvalidInput",
                format!("Invalid input for operation: {why}"),
            )
        })?;
        let given = text(wanted, "/ip_address");
        require(
            state.ports.having(place, "ip_address", given).is_empty(),
            || {
                let why = format!(
                    "IP address {given} already allocated in subnet {}",
                    text(subnet, "/id")
                );
                Refusal::new(409, "IpAddressAlreadyAllocated", why)
            },
        )?;
        Ok(shown(subnet, address))
    };
    items(asked, "/fixed_ips").iter().map(one).collect()
}

/// The first address of a range, and the mask of its hosts.
fn range(cidr: &str) -> Option<(IpAddr, u128)> {
    let (start, length) = cidr.split_once('/').unwrap_or((cidr, ""));
    let start: IpAddr = start.parse().ok()?;
    let bits: u32 = if start.is_ipv4() { 32 } else { 128 };
    let length = if length.is_empty() {
        bits
    } else {
        length.parse().ok()?
    };
    let hosts = u128::MAX.checked_shr(128 - bits.checked_sub(length)?);
    Some((start, hosts.unwrap_or(0)))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(it) => it.to_bits().into(),
        IpAddr::V6(it) => it.to_bits(),
    }
}

fn contains(cidr: &str, address: IpAddr) -> bool {
    range(cidr).is_some_and(|(start, hosts)| bits(address) & !hosts == bits(start))
}

fn nth_address(cidr: &str, serial: u64) -> Option<IpAddr> {
    let (start, hosts) = range(cidr)?;
    let address = bits(start) | u128::from(serial) & hosts;
    Some(match start {
        IpAddr::V4(_) => Ipv4Addr::from_bits(address as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(address).into(),
    })
}

/// Checks a port's groups and pairs, and gives each pair a MAC address.
fn checked_pairs(state: &State, port: &Value) -> Result<Value, Refusal> {
    let is_secured = part(port, "/port_security_enabled") == true;
    for id in texts(port, "/security_groups") {
        let known = by_id(&state.options.catalog.security_groups, id);
        known.ok_or_else(|| not_found("SecurityGroup", id))?;
        require(is_secured, || {
            let why = "Port security must be enabled in order to use security groups.";
            Refusal::new(400, "PortSecurityAndIPRequiredForSecurityGroups", why)
        })?;
    }
    let pairs = items(port, "/allowed_address_pairs");
    require(is_secured || pairs.is_empty(), || {
        let why = "Port Security must be enabled in order to have allowed address pairs on a port.";
        Refusal::new(409, "AddressPairAndPortSecurityRequired", why)
    })?;
    require(pairs.len() <= MOST_PAIRS, || {
        let why = format!("The number of allowed address pair exceeds the maximum {MOST_PAIRS}.");
        Refusal::new(400, "AllowedAddressPairExhausted", why)
    })?;
    let is_valid = |pair: &Value| {
        range(text(pair, "/ip_address")).is_some()
            && pair
                .get("mac_address")
                .is_none_or(|it| text(it, "").len() == 17)
    };
    require(pairs.iter().all(is_valid), || {
        bad_request("Invalid input for allowed_address_pairs.")
    })?;
    let own = json!({ "mac_address": text(port, "/mac_address") });
    let pairs = Vec::from_iter(pairs.iter().map(|it| with(own.clone(), it.clone())));
    require(
        pairs
            .iter()
            .map(|it| (text(it, "/ip_address"), text(it, "/mac_address")))
            .all_unique(),
        || {
            Refusal::new(
                400,
                "DuplicateAddressPairInRequest",
                "Request contains duplicate address pair.",
            )
        },
    )?;
    Ok(pairs.into())
}

/// Each field that is given, such as the list of pairs, is replaced whole.
pub fn update(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let asked = neutron::given(call, CHANGEABLE)?;
    let held = neutron::named(state, call)?.body.clone();
    let revision = part(&held, "/revision_number");
    require(
        call.if_match.is_empty() || call.if_match == format!("revision_number={revision}"),
        || {
            let why = format!(
                "Constrained to {}, but current revision is {revision}",
                call.if_match
            );
            Refusal::new(412, "RevisionNumberConstraintFailed", why)
        },
    )?;
    let pairs = checked_pairs(state, &with(held, asked.clone()))?;
    let fields = with(asked.clone(), json!({ "allowed_address_pairs": pairs }));
    state.touch_server_of(call.id());
    reply(
        200,
        json!({ "port": revise(state, Kind::Port, call.id(), fields) }),
    )
}

pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let holder = remove(state, &call.place(), call.id())?
        .holder
        .unwrap_or_default();
    if store
        .get(&holder)
        .is_some_and(|vm| vm.state == VmState::Pending)
    {
        store.edit(&holder, |vm| vm.fault = Some(no_network(&holder)));
    }
    empty(204)
}

pub fn remove(state: &mut State, place: &str, id: &str) -> Result<Row, Refusal> {
    let missing = || neutron::missing(Kind::Port, id);
    let port = state.ports.get_in(place, id).ok_or_else(missing)?;
    if let Some(trunk) = state.trunks.having(place, "port_id", id).first() {
        let why = format!(
            "Port {id} is currently a parent port for trunk {}.",
            trunk.id()
        );
        return Err(Refusal::new(409, "PortInUseAsTrunkParent", why));
    }
    require(port.text("/device_owner") != "trunk:subport", || {
        let why = format!(
            "Port {id} is currently a subport for trunk {}.",
            port.text("/device_id")
        );
        Refusal::new(409, "PortInUseAsSubPort", why)
    })?;
    floating_ips::let_go(state, place, id);
    state.touch_server_of(id);
    state.ports.remove(id).ok_or_else(missing)
}

/// Gives a port to a server or a trunk, or with an empty `device` to none.
pub fn plug(state: &mut State, id: &str, device: &str, owner: &str) {
    let status = if device.is_empty() { "DOWN" } else { "ACTIVE" };
    let fields = json!({ "device_id": device, "device_owner": owner, "status": status });
    revise(state, Kind::Port, id, fields);
    if device.is_empty() {
        state.ports.edit(id, |row| row.holder = None);
    }
}
