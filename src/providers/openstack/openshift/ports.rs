//! The ports that `networks` and `ports` ask for.

use std::net::IpAddr;

use itertools::{Itertools, chain};

use super::config::{self, Config};
use crate::api::check::Check;
use crate::api::decode::or;
use crate::model::{Tags, Text};
use crate::providers::openstack::rules;
use crate::providers::openstack::spec::{Filter, FixedIp, Network, Pair, Port};

pub fn ports(config: &Config, check: &mut Check) -> Vec<Port> {
    check.each("securityGroups", &config.security_groups, |check, it| {
        let is_blank = filter(&it.uuid, &it.name, &it.filter).is_empty();
        let problem = "would match every group; give it a uuid, a name or a filter, or remove it";
        check.refuse("", is_blank, problem);
    });
    let (of_networks, stated) = (&config.networks, &config.ports);
    let of_networks = check.each("networks", of_networks, |check, it| {
        network(check, it, config)
    });
    let stated = check.each("ports", stated, |check, it| port(check, it, config));
    let mut ports = Vec::from_iter(of_networks.into_iter().flatten().chain(stated));
    let problem = "needs an entry, unless ports has one";
    check.refuse("networks", ports.is_empty(), problem);
    for (index, port) in ports.iter_mut().enumerate() {
        port.suffix = format!("-{}", or(&port.suffix, &index.to_string())).into();
        if port.security == Some(false) {
            (port.groups, port.pairs, port.takes_vips) = (None, Vec::new(), false);
        }
    }
    let places = ports.iter().map(|it| (&it.suffix, &it.network));
    let problem = "has two ports of one name in one network; give each its own nameSuffix";
    check.refuse("ports", places.duplicates().next().is_some(), problem);
    ports
}

/// One port if the network is named, and else one for each subnet.
fn network(check: &mut Check, it: &config::Network, config: &Config) -> Vec<Port> {
    let filter = filter(&it.uuid, "", &it.filter);
    let problem = "must name a network or a subnet, by uuid or filter";
    check.refuse("", filter.is_empty() && it.subnets.is_empty(), problem);
    rules::tags(check, "portTags", &it.port_tags);
    check.each("subnets", &it.subnets, |check, subnet| {
        rules::tags(check, "portTags", &subnet.port_tags)
    });
    let port = |subnets: &[config::Subnet]| {
        let fixed_ip = |it| FixedIp {
            subnet: Some(subnet(it)),
            address: Text::default(),
        };
        let tags = chain(&it.port_tags, subnets.iter().flat_map(|it| &it.port_tags));
        Port {
            fixed_ips: subnets.iter().map(fixed_ip).collect(),
            groups: groups(config),
            takes_vips: !it.no_allowed_address_pairs,
            tags: tags.cloned().collect(),
            security: it.port_security,
            has_trunk: config.trunk,
            ..bound(filter.clone(), &it.vnic_type, &it.profile)
        }
    };
    match filter.is_empty() {
        true => it.subnets.chunks(1).map(port).collect(),
        false => vec![port(&it.subnets)],
    }
}

fn port(check: &mut Check, it: &config::Port, config: &Config) -> Port {
    let fixed_ips = check.each("fixedIPs", &it.fixed_ips, |check, it| {
        let subnet = Some(Filter::by_id(&it.subnet_id)).filter(|it| !it.is_empty());
        let address = Text::from(it.ip_address.trim());
        let is_blank = subnet.is_none() && address.is_empty();
        check.refuse("", is_blank, "needs a subnetID or an ipAddress");
        let is_malformed = !address.is_empty() && address.parse::<IpAddr>().is_err();
        check.refuse("ipAddress", is_malformed, "must be an IP address");
        FixedIp { subnet, address }
    });
    let pairs = &it.allowed_address_pairs;
    let pairs = check.each("allowedAddressPairs", pairs, |check, it| {
        let problem = "must be an IP address or a range";
        check.refuse("ipAddress", !rules::is_range(&it.ip_address), problem);
        Pair {
            ip_address: it.ip_address.trim().into(),
            mac_address: it.mac_address.trim().into(),
        }
    });
    let own_groups = check.each("securityGroups", &it.security_groups, |check, id| {
        Filter::by_id(&check.require("", id))
    });
    if fixed_ips.iter().all(|it| it.subnet.is_none()) {
        check.require("networkID", &it.network_id);
    }
    rules::tags(check, "tags", &it.tags);
    Port {
        suffix: it.name_suffix.clone(),
        fixed_ips,
        description: it.description.clone(),
        admin_state_up: it.admin_state_up,
        mac_address: it.mac_address.trim().into(),
        groups: (Some(own_groups).filter(|it| !it.is_empty())).or_else(|| groups(config)),
        pairs,
        tags: it.tags.iter().cloned().collect(),
        security: it.port_security,
        has_trunk: it.trunk.unwrap_or(config.trunk),
        ..bound(Filter::by_id(&it.network_id), &it.vnic_type, &it.profile)
    }
}

/// Of a binding profile, the Go controller sends only these two settings.
fn bound(filter: Filter, vnic_type: &str, profile: &Tags) -> Port {
    let setting = |key: &str| profile.get(key).map_or("", Text::as_str);
    Port {
        network: Network {
            filter,
            has_pods: false,
        },
        vnic_type: vnic_type.trim().into(),
        is_trusted: setting("trusted") == "true",
        has_switchdev: setting("capabilities").contains("switchdev"),
        ..Port::default()
    }
}

fn groups(config: &Config) -> Option<Vec<Filter>> {
    let all = config.security_groups.iter();
    let all = Vec::from_iter(all.map(|it| filter(&it.uuid, &it.name, &it.filter)));
    Some(all).filter(|it| !it.is_empty())
}

fn subnet(
    config::Subnet {
        uuid, filter: it, ..
    }: &config::Subnet,
) -> Filter {
    let mut query = filter(uuid, "", it);
    if query.id().is_empty() {
        let version = (it.ip_version > 0).then(|| it.ip_version.to_string());
        let more = Filter::new([
            ("ip_version", version.as_deref().unwrap_or_default()),
            ("gateway_ip", &it.gateway_ip),
            ("cidr", &it.cidr),
            ("ipv6_address_mode", &it.ipv6_address_mode),
            ("ipv6_ra_mode", &it.ipv6_ra_mode),
        ]);
        query.0.extend(more.0);
    }
    query
}

/// An ID outranks all else.
fn filter(uuid: &str, name: &str, it: &config::Filter) -> Filter {
    match or(uuid, &it.id) {
        id if !id.is_empty() => Filter::by_id(&id),
        _ => Filter::new([
            ("name", &*or(name, &it.name)),
            ("description", &it.description),
            ("project_id", &or(&it.project_id, &it.tenant_id)),
            ("tags", &it.tags),
            ("tags-any", &it.tags_any),
            ("not-tags", &it.not_tags),
            ("not-tags-any", &it.not_tags_any),
        ]),
    }
}
