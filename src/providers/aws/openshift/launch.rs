//! From a providerSpec to a launch spec, with the faults that EC2 would find.

use std::collections::BTreeSet;

use super::cluster::{is_settable, limit_tags};
use super::config::*;
use crate::api::check::Check;
use crate::model::{Tags, Text};
use crate::providers::aws::spec::{self, Device, Interface, Market, Reference, Spec, Volume};

/// A call takes 200, and the zone may be one.
const MAX_FILTER_VALUES: usize = 199;

pub fn spec(config: &Config, check: &mut Check) -> Spec {
    let (region, zone) = (
        &config.placement.region,
        config.placement.availability_zone.trim(),
    );
    check.require("placement.region", region);
    let place = spec::place(region);
    check.refuse(
        "placement.region",
        place.is_none(),
        "must be a region such as us-east-1",
    );
    if let Some(region) = place
        .map(|it| it.location)
        .filter(|_| config.subnet.id.is_none())
    {
        let is_astray =
            zone == region || (!zone.is_empty() && spec::region_of(zone) != Some(&region));
        let problem = format!("must be a zone of {region}, such as {region}a");
        check.refuse("placement.availabilityZone", is_astray, problem);
    }
    let image = check.within("ami", |it| reference(it, &config.ami));
    check.refuse(
        "ami",
        image == Reference::default(),
        "needs an id, such as ami-0123456789abcdef0",
    );
    check.each(
        "loadBalancers",
        &config.load_balancers,
        |check, balancer| {
            check.require("name", &balancer.name);
            check.refuse(
                "type",
                balancer.kind.is_none(),
                "must be classic or network",
            );
        },
    );
    let mut spec = Spec {
        image,
        instance_type: check.require("instanceType", &config.instance_type),
        key_name: trimmed(&config.key_name),
        zone: zone.into(),
        interfaces: vec![interface(config, check)],
        devices: devices(&config.block_devices, check),
        tags: tags(&config.tags, check),
        market: market(config, check),
        ..Spec::default()
    };
    spec.profile.name = (config.iam_instance_profile.as_ref()).and_then(|it| trimmed(&it.id));
    spec.reservation.capacity_reservation_id = trimmed(&config.capacity_reservation_id);
    spec.metadata.http_tokens = config
        .metadata_service_options
        .authentication
        .map(|it| match it {
            Authentication::Required => "required".into(),
            Authentication::Optional => "optional".into(),
        });
    let confidential = config
        .cpu_options
        .as_ref()
        .and_then(|it| it.confidential_compute);
    spec.cpu.amd_sev_snp = confidential.map(|it| match it {
        Confidential::Disabled => "disabled".into(),
        Confidential::SevSnp => "enabled".into(),
    });
    place_in_group(config, &mut spec, check);
    check.within("placement", |it| {
        place_on_host(&config.placement, &mut spec, it)
    });
    limit_tags(&spec, "", check);
    spec
}

fn trimmed(text: &Option<Text>) -> Option<Text> {
    text.as_deref()
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(Text::new)
}

fn reference(check: &mut Check, given: &Ref) -> Reference {
    if let Some(id) = trimmed(&given.id) {
        return Reference::Id(id);
    }
    let values: usize = given.filters.iter().map(|it| it.values.len()).sum();
    let problem = format!("must have at most {MAX_FILTER_VALUES} values in all");
    check.refuse("filters", values > MAX_FILTER_VALUES, problem);
    Reference::Filters(check.each("filters", &given.filters, |check, filter| {
        check.refuse(
            "values",
            filter.values.is_empty(),
            "needs at least one entry",
        );
        (check.require("name", &filter.name), filter.values.clone())
    }))
}

fn interface(config: &Config, check: &mut Check) -> Interface {
    let mut groups = check.each("securityGroups", &config.security_groups, reference);
    groups.retain(|it| *it != Reference::default());
    let problem = "needs an entry with an id or filters";
    check.refuse("securityGroups", groups.is_empty(), problem);
    Interface {
        subnet: check.within("subnet", |it| reference(it, &config.subnet)),
        groups,
        device_index: config.device_index,
        interface_type: config.network_interface_type.map(|it| match it {
            InterfaceType::Ena => "interface".into(),
            InterfaceType::Efa => "efa".into(),
        }),
        associate_public_ip_address: config.public_ip,
        delete_on_termination: true,
        ..Interface::default()
    }
}

fn devices(given: &[BlockDevice], check: &mut Check) -> Vec<Device> {
    let mut names = BTreeSet::new();
    let each = check.each("blockDevices", given, |check, device| {
        let (ebs, device_name) = (device.ebs.as_ref()?, trimmed(&device.device_name));
        let problem = match device_name {
            Some(_) => "repeats an earlier device's name",
            None => "is required, such as /dev/sdb, as an earlier entry is the root device",
        };
        check.refuse("deviceName", !names.insert(device_name.clone()), problem);
        let volume_type = trimmed(&ebs.volume_type);
        let is = |types: &[&str]| volume_type.as_deref().is_some_and(|it| types.contains(&it));
        let ebs = Volume {
            volume_size: ebs.volume_size.filter(|it| *it > 0),
            iops: ebs
                .iops
                .filter(|it| *it > 0 && is(&["io1", "io2", "io2a", "gp3", "gp3a"])),
            throughput: ebs
                .throughput_mib
                .filter(|it| *it > 0 && is(&["gp3", "gp3a"])),
            encrypted: ebs.encrypted,
            kms_key_id: trimmed(&ebs.kms_key.id).or(trimmed(&ebs.kms_key.arn)),
            snapshot_id: None,
            delete_on_termination: Some(true),
            volume_type,
        };
        Some(Device { device_name, ebs })
    });
    each.into_iter().flatten().collect()
}

/// The first of a name wins.
fn tags(given: &[Tag], check: &mut Check) -> Tags {
    let each = check.each("tags", given, |check, tag| {
        if !check.require("name", &tag.name).is_empty() {
            check.note("", spec::tag_problem(&tag.name, &tag.value));
        }
        (tag.name.clone(), tag.value.clone())
    });
    each.into_iter()
        .rev()
        .filter(|(key, _)| is_settable(key))
        .collect()
}

fn market(config: &Config, check: &mut Check) -> Option<Market> {
    let is_reserved = trimmed(&config.capacity_reservation_id).is_some();
    let options = config.spot_market_options.as_ref();
    let kind = config.market_type.or(options.map(|_| MarketType::Spot))?;
    let problem = "does not go with this marketType; remove it, or set marketType to Spot";
    check.refuse(
        "spotMarketOptions",
        kind != MarketType::Spot && options.is_some(),
        problem,
    );
    match kind {
        MarketType::OnDemand => None,
        MarketType::Spot => {
            let problem = "does not go with a spot instance; remove it, or the spot options";
            check.refuse("capacityReservationId", is_reserved, problem);
            let max_price = options.and_then(|it| trimmed(&it.max_price));
            check.note(
                "spotMarketOptions.maxPrice",
                max_price.as_deref().and_then(spec::price_problem),
            );
            Some(Market::Spot { max_price })
        }
        MarketType::CapacityBlock => {
            check.refuse(
                "capacityReservationId",
                !is_reserved,
                "is required for a CapacityBlock",
            );
            Some(Market::Other("capacity-block".into()))
        }
    }
}

fn place_in_group(config: &Config, spec: &mut Spec, check: &mut Check) {
    spec.placement.group_name = trimmed(&config.placement_group_name);
    // Older releases wrote 0 for none.
    let partition = config.placement_group_partition.filter(|it| *it > 0);
    let path = "placementGroupPartition";
    check.refuse(path, partition > Some(7), "must be from 1 to 7");
    let is_adrift = partition.is_some() && spec.placement.group_name.is_none();
    check.refuse(path, is_adrift, "needs a placementGroupName");
    spec.placement.partition_number = partition;
}

fn place_on_host(given: &Placement, spec: &mut Spec, check: &mut Check) {
    spec.placement.tenancy = given.tenancy.map(|it| match it {
        Tenancy::Default => "default".into(),
        Tenancy::Dedicated => "dedicated".into(),
        Tenancy::Host => "host".into(),
    });
    let Some(Host {
        affinity,
        dedicated_host,
    }) = &given.host
    else {
        return;
    };
    check.refuse(
        "host",
        given.tenancy != Some(Tenancy::Host),
        "needs tenancy: host",
    );
    check.refuse(
        "host.affinity",
        affinity.is_none(),
        "must be AnyAvailable or DedicatedHost",
    );
    let is_bound = *affinity == Some(Affinity::DedicatedHost);
    spec.placement.affinity = Some(if is_bound { "host" } else { "default" }.into());
    let Some(host) = dedicated_host else {
        return check.refuse(
            "host.dedicatedHost",
            is_bound,
            "is required for affinity DedicatedHost",
        );
    };
    let (id, allocation) = (trimmed(&host.id), host.dynamic_host_allocation.as_ref());
    let (id_path, allocation_path) = (
        "host.dedicatedHost.id",
        "host.dedicatedHost.dynamicHostAllocation",
    );
    if host.allocation_strategy == Some(Strategy::Dynamic) {
        check.refuse(
            "host.affinity",
            !is_bound,
            "must be DedicatedHost for a Dynamic host",
        );
        check.refuse(
            id_path,
            id.is_some(),
            "does not go with a Dynamic host; remove it",
        );
        let given = allocation.map(|it| it.tags.as_slice()).unwrap_or_default();
        spec.own_host = Some(check.within(allocation_path, |it| tags(given, it)));
    } else {
        let is_sound = id.as_ref().is_some_and(|it| it.starts_with("h-"));
        check.refuse(
            id_path,
            !is_sound,
            "must be a host's ID, such as h-0123456789abcdef0",
        );
        check.refuse(
            allocation_path,
            allocation.is_some(),
            "needs allocationStrategy: Dynamic",
        );
        spec.placement.host_id = id;
    }
}
