//! The rules of a class.

use std::collections::BTreeSet;

use super::config::{Config, Device};
use crate::api::check::Check;
use crate::api::gardener::provider::Rules;
use crate::model::Text;
use crate::providers::aws::spec::{self, MAX_TAGS, Placement, VOLUME_TYPES};

pub const ROOT_DEVICE: &str = "/root";
const LEGACY_VOLUME_TYPES: [&str; 5] = ["gp2", "io1", "st1", "sc1", "standard"];
const SWITCH: [&str; 2] = ["enabled", "disabled"];

pub fn check(check: &mut Check, config: &Config, rules: Rules) {
    check.require("ami", &config.ami);
    check.require("region", &config.region);
    let is_astray = spec::place(&config.region).is_none();
    check.refuse("region", is_astray, "must be a region such as eu-west-1");
    check.require("machineType", &config.machine_type);
    let iam = &config.iam;
    if rules == Rules::Legacy {
        check.require("iam.name", iam.name.as_deref().unwrap_or_default());
        check.require("keyName", config.key_name.as_deref().unwrap_or_default());
    } else {
        check.refuse(
            "iam",
            iam.name.is_some() == iam.arn.is_some(),
            "must have a name or an arn, and not both",
        );
    }
    check_devices(check, &config.block_devices, rules);
    check_interfaces(check, config);
    check_market(check, config);
    check_options(check, config);
    check.within("placement", |it| check_placement(it, &config.placement));
    let own = config.tags.keys().filter(|key| !spec::is_own_tag(key));
    let problem = format!("must leave two of EC2's {MAX_TAGS} tags for the Machine's name and UID");
    check.refuse("tags", own.count() + 2 > MAX_TAGS, problem);
    for (key, value) in config.tags.iter().take(MAX_TAGS) {
        check.note(&format!("tags[{key:?}]"), spec::tag_problem(key, value));
    }
}

fn one_of(check: &mut Check, path: &str, value: &Option<Text>, choices: &[&str]) {
    let is_unknown = value.as_deref().is_some_and(|it| !choices.contains(&it));
    check.note(
        path,
        is_unknown.then(|| format!("must be one of {}", choices.join(", "))),
    );
}

fn check_devices(check: &mut Check, devices: &[Device], rules: Rules) {
    let (several, mut names) = (devices.len() > 1, BTreeSet::new());
    let types = match rules {
        Rules::Current => VOLUME_TYPES.as_slice(),
        Rules::Legacy => &LEGACY_VOLUME_TYPES,
    };
    check.each(
        "blockDevices",
        devices,
        |check, Device { device_name, ebs }| {
            let misnamed = several && device_name != ROOT_DEVICE && !is_data_device(device_name);
            let problem = "must be /root, /dev/sd[a-z] or /dev/xvd[a-c][a-z]";
            check.refuse("deviceName", misnamed, problem);
            let repeated = !names.insert(device_name.as_str());
            check.refuse("deviceName", repeated, "repeats an earlier device's name");
            let kind = ebs.volume_type.clone().unwrap_or_default();
            let idle = kind == "io1" && ebs.iops < Some(1);
            one_of(check, "ebs.volumeType", &Some(kind), types);
            check.refuse(
                "ebs.volumeSize",
                ebs.volume_size < Some(1),
                "must be above 0",
            );
            check.refuse("ebs.iops", idle, "must be above 0 for type io1");
            check.refuse(
                "ebs.throughput",
                ebs.throughput == Some(0),
                "must be above 0, or left out",
            );
        },
    );
    let is_diskless = rules == Rules::Current && devices.is_empty();
    check.refuse("blockDevices", is_diskless, "must list the root device");
    let rootless = several && !names.contains(ROOT_DEVICE);
    check.refuse("blockDevices", rootless, "must have one device named /root");
}

fn is_data_device(name: &str) -> bool {
    matches!(
        name.strip_prefix("/dev/").unwrap_or_default().as_bytes(),
        [b's', b'd', b'a'..=b'z']
            | [b'x', b'v', b'd', b'a'..=b'c']
            | [b'x', b'v', b'd', b'a'..=b'c', b'a'..=b'z']
    )
}

fn check_interfaces(check: &mut Check, config: &Config) {
    let interfaces = &config.network_interfaces;
    check.refuse(
        "networkInterfaces",
        interfaces.is_empty(),
        "must list an interface",
    );
    check.each("networkInterfaces", interfaces, |check, interface| {
        check.require("subnetID", &interface.subnet_id);
        let groups = &interface.security_group_ids;
        let lacking = groups.is_empty() || groups.iter().any(|group| group.trim().is_empty());
        check.refuse(
            "securityGroupIDs",
            lacking,
            "must list a security group, and no blank one",
        );
        one_of(
            check,
            "interfaceType",
            &interface.interface_type,
            &["interface", "efa", "efa-only"],
        );
    });
}

fn check_market(check: &mut Check, config: &Config) {
    check.note(
        "spotPrice",
        config
            .spot_price
            .as_deref()
            .and_then(|it| spec::price_problem(it.trim())),
    );
    if let Some(options) = &config.instance_market_options {
        let kinds = [
            "on-demand",
            "spot",
            "capacity-block",
            "interruptible-capacity-reservation",
        ];
        let kind = Some(options.market_type.clone().unwrap_or_default());
        one_of(check, "instanceMarketOptions.marketType", &kind, &kinds);
    }
    let it = &config.capacity_reservation;
    let preference = &it.capacity_reservation_preference;
    let targets = [
        &it.capacity_reservation_id,
        &it.capacity_reservation_resource_group_arn,
    ];
    let is_open = preference
        .as_ref()
        .is_some_and(|it| it != "capacity-reservations-only");
    let choices = targets.into_iter().flatten().count() + usize::from(is_open);
    let problem = "takes only one of an ID, a resource group, and the preference open or none";
    check.refuse("capacityReservation", choices > 1, problem);
    let path = "capacityReservation.capacityReservationPreference";
    one_of(
        check,
        path,
        preference,
        &["open", "none", "capacity-reservations-only"],
    );
}

fn check_options(check: &mut Check, config: &Config) {
    check.within("instanceMetadataOptions", |check| {
        let it = &config.instance_metadata_options;
        one_of(check, "httpEndpoint", &it.http_endpoint, &SWITCH);
        one_of(check, "httpProtocolIpv6", &it.http_protocol_ipv6, &SWITCH);
        one_of(
            check,
            "httpTokens",
            &it.http_tokens,
            &["required", "optional"],
        );
        let is_far = it.http_put_response_hop_limit > Some(64);
        check.refuse("httpPutResponseHopLimit", is_far, "must be at most 64");
    });
    check.within("cpuOptions", |check| {
        let it = &config.cpu_options;
        one_of(check, "amdSevSnp", &it.amd_sev_snp, &SWITCH);
        let is_half = it.core_count.is_some() != it.threads_per_core.is_some();
        check.refuse(
            "",
            is_half,
            "needs both coreCount and threadsPerCore, or neither",
        );
        let fits = matches!(it.threads_per_core, None | Some(1 | 2));
        check.refuse("threadsPerCore", !fits, "must be 1 or 2");
    });
}

pub fn check_placement(check: &mut Check, it: &Placement) {
    one_of(
        check,
        "tenancy",
        &it.tenancy,
        &["default", "dedicated", "host"],
    );
    one_of(check, "affinity", &it.affinity, &["default", "host"]);
    let is_hostless = it.host_id.is_some() && it.tenancy.as_deref() != Some("host");
    check.refuse("hostId", is_hostless, "needs tenancy: host");
    let is_adrift =
        it.partition_number.is_some() && it.group_id.is_none() && it.group_name.is_none();
    check.refuse("partitionNumber", is_adrift, "needs a groupId");
    check.refuse(
        "partitionNumber",
        it.partition_number == Some(0),
        "must be at least 1",
    );
}
