//! The networks, security groups and load balancers that interfaces join.

use serde_json::{Value, json};

use super::defaults::{DUAL_STACK_BALANCER, DUAL_STACK_SUBNET, INTERNAL_BALANCER, LOCATION};
use super::id::{self, Id};
use super::options::{Options, has};
use super::request::{Answer, ApiCall, Reply, busy, items, not_found, part, require, text, tidy};
use super::resource::Provisioning;
use super::state::State;
use crate::sim::simulator::{Refusal, Store};

const NAT_RULES: [&str; 2] = ["ssh-0", "ssh-1"];
const POOLS: &str = "/properties/loadBalancerBackendAddressPools";

fn pools(balancer: &str) -> Vec<String> {
    let second = (balancer == DUAL_STACK_BALANCER).then(|| format!("{balancer}-v6"));
    [balancer.into()].into_iter().chain(second).collect()
}

/// Whether this is the ID of something that exists, in this collection.
fn exists(options: &Options, link: &str, collection: &str) -> bool {
    let link = link.to_lowercase();
    let Some((_, group, rest)) = id::split(&link).filter(|it| it.2.len() >= 3) else {
        return false;
    };
    let is_known = |name| has(&options.networks, name);
    let is_there = match rest[..] {
        [
            "microsoft.network",
            "virtualnetworks",
            vnet,
            "subnets",
            name,
        ] => is_known(vnet) && is_known(name),
        [
            "microsoft.network",
            "loadbalancers",
            balancer,
            "backendaddresspools",
            name,
        ] => is_known(balancer) && has(&pools(balancer), name),
        [
            "microsoft.network",
            "loadbalancers",
            balancer,
            "inboundnatrules",
            name,
        ] => is_known(balancer) && NAT_RULES.contains(&name),
        ["microsoft.network", _, name] => is_known(name),
        _ => false,
    };
    let is_of_kind = rest
        .iter()
        .nth_back(1)
        .is_some_and(|it| it.eq_ignore_ascii_case(collection));
    is_there && is_of_kind && has(&options.groups, group)
}

/// A subnet, security group or load balancer.
pub fn get(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let id = format!("/{}", call.path.join("/"));
    let collection = call.action.trim_end_matches(".get");
    if !exists(&state.options, &id, collection) {
        return Err(not_found(call));
    }
    let name = call.after(collection);
    let shown = match collection {
        "loadBalancers" => balancer(&id, name),
        "subnets" => {
            let is_dual = name == DUAL_STACK_SUBNET;
            tidy(json!({ "id": id, "name": name, "properties": {
                "provisioningState": "Succeeded",
                "addressPrefix": (!is_dual).then_some("10.0.0.0/8"),
                "addressPrefixes": is_dual.then_some(["10.0.0.0/8", "fd00::/64"]),
            } }))
        }
        _ => json!({ "id": id, "name": name, "location": LOCATION }),
    };
    Ok(Reply::new(200, &shown))
}

/// The load balancers that an interface is in.
pub fn balancers_of(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let interface = state
        .inventory
        .get(&call.id)
        .ok_or_else(|| not_found(call))?;
    let pools = interface
        .configurations()
        .iter()
        .flat_map(|it| items(it, POOLS));
    let mut ids = Vec::from_iter(pools.filter_map(|it| text(it, "/id").rsplitn(3, '/').nth(2)));
    ids.sort_unstable();
    ids.dedup();
    let each = ids
        .iter()
        .map(|id| balancer(id, id.rsplit('/').next().unwrap_or_default()));
    Ok(Reply::new(200, &json!({ "value": Value::from_iter(each) })))
}

fn balancer(id: &str, name: &str) -> Value {
    let child = |collection: &str, name: &str| json!({ "id": format!("{id}/{collection}/{name}"), "name": name });
    let frontend = match name {
        INTERNAL_BALANCER => json!({ "privateIPAddress": "10.0.0.4" }),
        _ => {
            json!({ "publicIPAddress": { "id": id.replace("loadBalancers", "publicIPAddresses") } })
        }
    };
    json!({
        "id": id,
        "name": name,
        "location": LOCATION,
        "sku": { "name": "Standard" },
        "properties": {
            "provisioningState": "Succeeded",
            "frontendIPConfigurations": [{ "name": "frontend", "properties": frontend }],
            "backendAddressPools": Value::from_iter(pools(name).iter().map(|it| child("backendAddressPools", it))),
            "inboundNatRules": NAT_RULES.map(|it| child("inboundNatRules", it)),
        },
    })
}

pub fn check_interface(state: &State, call: &ApiCall) -> Result<(), Refusal> {
    let refer = |is_there: bool, link: &str| {
        let message = format!(
            "Resource {link} referenced by resource {} was not found.",
            call.id
        );
        require(is_there, 400, "InvalidResourceReference", &message)
    };
    let check = |reference: &Value, collection| {
        let link = text(reference, "/id");
        refer(exists(&state.options, link, collection), link)
    };
    let group = call.body().pointer("/properties/networkSecurityGroup");
    group.map_or(Ok(()), |it| check(it, "networkSecurityGroups"))?;
    let configurations = items(call.body(), "/properties/ipConfigurations");
    let primaries = configurations
        .iter()
        .filter(|it| part(it, "/properties/primary") == true);
    let has_primary = configurations.len() == 1 || primaries.count() == 1;
    let message = "An interface must have exactly one primary IP configuration.";
    require(
        has_primary,
        400,
        "NetworkInterfaceMustHaveOnePrimaryIpConfiguration",
        message,
    )?;
    for it in configurations {
        let message = "An IP configuration must have a name.";
        require(
            !text(it, "/name").is_empty(),
            400,
            "InvalidRequestFormat",
            message,
        )?;
        check(part(it, "/properties/subnet"), "subnets")?;
        for (list, collection) in [
            (POOLS, "backendAddressPools"),
            ("/properties/loadBalancerInboundNatRules", "inboundNatRules"),
            (
                "/properties/applicationSecurityGroups",
                "applicationSecurityGroups",
            ),
        ] {
            items(it, list)
                .iter()
                .try_for_each(|it| check(it, collection))?;
        }
        let is_v6 = text(it, "/properties/privateIPAddressVersion") == "IPv6";
        let has_v6 = text(it, "/properties/subnet/id").ends_with(DUAL_STACK_SUBNET);
        let pools_fit = items(it, POOLS)
            .iter()
            .all(|it| text(it, "/id").ends_with("-v6") == is_v6);
        let message = "The IP version is not that of the subnet or of a backend pool.";
        require(
            pools_fit && (has_v6 || !is_v6),
            400,
            "InvalidRequestFormat",
            message,
        )?;
        let Some(link) = part(it, "/properties/publicIPAddress/id").as_str() else {
            continue;
        };
        let address = Id::parse(link).and_then(|id| state.inventory.get(&id));
        refer(
            address.is_some_and(|it| it.location == call.location()),
            link,
        )?;
        if let Some(address) = address.filter(|it| it.state != Provisioning::Succeeded) {
            return Err(busy(&address.id));
        }
        let is_free = address
            .and_then(|it| it.holder.as_ref())
            .is_none_or(|it| it.key() == call.id.key());
        require(
            is_free,
            400,
            "PublicIPAddressInUse",
            &format!("{link} is in use."),
        )?;
    }
    Ok(())
}

pub fn check_address(body: &Value) -> Result<(), Refusal> {
    let is_static = text(body, "/properties/publicIPAllocationMethod") == "Static";
    let message = "A Standard public IP address must be static.";
    let fits = is_static || text(body, "/sku/name") == "Basic";
    require(
        fits,
        400,
        "StandardAndStandardV2SkuPublicIPAddressesMustBeStatic",
        message,
    )?;
    let Some(label) = part(body, "/properties/dnsSettings/domainNameLabel").as_str() else {
        return Ok(());
    };
    let fits = (3..=63).contains(&label.len())
        && label.starts_with(|it: char| it.is_ascii_lowercase())
        && !label.ends_with('-')
        && label
            .chars()
            .all(|it| matches!(it, 'a'..='z' | '0'..='9' | '-'));
    require(
        fits,
        400,
        "InvalidDomainNameLabel",
        &format!("The domain name label {label} is invalid."),
    )
}
