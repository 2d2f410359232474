//! Turns a sound OpenStack class into a launch spec.

use std::collections::BTreeSet;

use itertools::chain;

use super::config::{self, Config};
use crate::model::Text;
use crate::providers::openstack::spec::{
    self, Disk, Filter, FixedIp, Image, Network, Pair, Port, Spec, Volume,
};

pub fn spec(config: Config) -> Spec {
    let pod_cidrs = words(chain([&config.pod_network_cidr], &config.pod_network_cidrs));
    let subnets = words(chain([&config.subnet_id], &config.subnet_ids));
    let groups = words(&config.security_groups);
    let mut spec = Spec {
        flavor: trim(&config.flavor_name),
        image: image(&config),
        zone: trim(&config.availability_zone),
        key_name: trim(&config.key_name),
        config_drive: config.use_config_drive,
        root: root(&config),
        tags_volumes: true,
        server_group_id: trim(&config.server_group_id),
        metadata: config.tags,
        pod_cidrs,
        ..Spec::default()
    };
    let only = Network {
        filter: Filter::by_id(&config.network_id),
        has_pods: true,
    };
    // Gardener's controller deletes a port only if the class names subnets, so the others are Nova's.
    if only.filter.is_empty() {
        spec.networks = config.networks.iter().map(network).collect();
    } else if subnets.is_empty() {
        spec.networks = vec![only];
    } else {
        spec.ports = vec![port(only, &subnets, &groups, &spec.pod_cidrs)];
        return spec;
    }
    spec.group_names = groups.into_iter().collect();
    spec
}

fn trim(text: &Text) -> Text {
    text.trim().into()
}

fn words<'a>(texts: impl IntoIterator<Item = &'a Text>) -> BTreeSet<Text> {
    let trimmed = texts.into_iter().map(trim);
    trimmed.filter(|it| !it.is_empty()).collect()
}

fn image(config: &Config) -> Image {
    let id = trim(&config.image_id);
    let name = id.is_empty().then(|| trim(&config.image_name));
    let name = name.unwrap_or_default();
    Image { name, id }
}

fn root(config: &Config) -> Option<Disk> {
    let kind = Some(trim(&config.root_disk_type)).filter(|it| !it.is_empty());
    (config.root_disk_size > 0).then(|| Disk {
        tag: Text::default(),
        size_gib: config.root_disk_size,
        volume: kind.map(|kind| Volume {
            suffix: Text::default(),
            kind,
            zone: spec::zone_of(config.availability_zone.trim()).into(),
        }),
    })
}

fn network(it: &config::Network) -> Network {
    Network {
        filter: Filter::new([("id", &*it.id), ("name", &*it.name)]),
        has_pods: it.pod_network,
    }
}

fn port(
    network: Network,
    subnets: &BTreeSet<Text>,
    groups: &BTreeSet<Text>,
    pod_cidrs: &BTreeSet<Text>,
) -> Port {
    let fixed_ip = |id: &Text| FixedIp {
        subnet: Some(Filter::by_id(id)),
        ..FixedIp::default()
    };
    let group = |it: &Text| Filter::new([(if spec::is_uuid(it) { "id" } else { "name" }, &**it)]);
    Port {
        network,
        fixed_ips: subnets.iter().map(fixed_ip).collect(),
        groups: Some(groups.iter().map(group).collect()),
        has_exact_groups: true,
        pairs: pod_cidrs.iter().map(Pair::of).collect(),
        ..Port::default()
    }
}
