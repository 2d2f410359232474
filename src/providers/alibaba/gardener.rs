//! The providerSpec of provider `Alicloud`, which is also the spec of an AlicloudMachineClass.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::spec::{
    self, Billing, CLOUD, Disk, HostName, MAX_DATA_DISKS, MAX_TAGS, Network, Reference, Spec,
};
use crate::api::check::Check;
use crate::api::gardener::provider::{Driven, Driver, Marking, NodeName, Provider, Rules, Support};
use crate::model::{LaunchSpec, Shared, Tags, Text};

pub const PROVIDER: Provider = Provider {
    names: &["Alicloud"],
    legacy_class: ("AlicloudMachineClass", "alicloudmachineclasses"),
    required_keys: &[
        &["alicloudAccessKeyID", "accessKeyID"],
        &["alicloudAccessKeySecret", "accessKeySecret"],
    ],
    optional_keys: &[],
    check_credentials: None,
    support: Support::Driven(&DRIVER),
};

const DRIVER: Driver = Driver {
    cloud: CLOUD,
    shape: crate::api::shape::of::<Config>,
    read,
    provider_id: |place, instance| format!("{}.{}", place.location, instance.id).into(),
    parse_provider_id: |id| {
        let bare = id.strip_prefix("alicloud://").unwrap_or(id);
        spec::locate(bare.split_once('.')?)
    },
    // The default host name, in lower case.
    node_name: NodeName::Derived(|_, id| {
        format!("{}z", id.replacen('-', "z", 1).to_lowercase()).into()
    }),
    launch_with: None,
    metric_labels: ["alicloud", "ecs"],
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    #[serde(rename = "imageID")]
    image_id: Text,
    instance_type: Text,
    region: Text,
    #[serde(rename = "zoneID")]
    zone_id: Text,
    #[serde(rename = "securityGroupID")]
    security_group_id: Text,
    #[serde(rename = "vSwitchID")]
    v_switch_id: Text,
    #[serde(rename = "privateIPAddress")]
    private_ip_address: Text,
    key_pair_name: Text,
    system_disk: DiskConfig,
    data_disks: Vec<DiskConfig>,
    instance_charge_type: Text,
    internet_charge_type: Text,
    /// Signed, because ECS reports "no limit set" as -1 and people copy that.
    internet_max_bandwidth_in: i32,
    internet_max_bandwidth_out: u32,
    spot_strategy: Text,
    #[serde(rename = "IoOptimized")]
    io_optimized: Text,
    tags: Tags,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct DiskConfig {
    name: Text,
    category: Text,
    size: u32,
    description: Text,
    encrypted: bool,
    delete_with_instance: Option<bool>,
}

fn read(spec: &Value, rules: Rules, mut check: Check) -> Driven {
    let config: Config = check.decode(rules.root(), spec);
    let place = spec::place(&config.region);
    check.require("imageID", &config.image_id);
    check.require("instanceType", &config.instance_type);
    check.require("region", &config.region);
    let problem = "must be a region ID such as cn-hangzhou";
    check.refuse("region", place.is_none(), problem);
    if rules == Rules::Legacy {
        check.require("zoneID", &config.zone_id);
        check.require("vSwitchID", &config.v_switch_id);
        check.require("keyPairName", &config.key_pair_name);
        check_data_disks(&mut check, &config.data_disks);
    }
    let problem = format!("must have at most {MAX_DATA_DISKS} disks");
    let crowded = config.data_disks.len() > MAX_DATA_DISKS;
    check.refuse("dataDisks", crowded, problem);

    let marked = Marking::SLASHED.check(&mut check, config.tags.keys());
    let problem = format!("must leave one of ECS's {MAX_TAGS} tags for the Machine's UID");
    check.refuse("tags", config.tags.len() >= MAX_TAGS, problem);
    for (key, value) in config.tags.iter().take(MAX_TAGS) {
        check.note(&format!("tags[{key:?}]"), spec::tag_problem(key, value));
    }
    let tags = config.tags.clone().into_iter();
    let (marks, tags) = tags.partition(|(key, _)| marked && Marking::SLASHED.is_mark(key));
    Driven {
        driver: &DRIVER,
        route: None,
        place,
        marks: Shared::new(marks),
        launch: check.verdict(LaunchSpec::new(launch(config, tags)).into()),
    }
}

fn check_data_disks(check: &mut Check, disks: &[DiskConfig]) {
    let mut names = BTreeSet::new();
    let disks = disks.iter().take(MAX_DATA_DISKS);
    check.each("dataDisks", disks, |check, disk| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._:-".contains(c);
        let well_named = (2..=64).contains(&disk.name.len())
            && disk.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && disk.name.chars().all(allowed);
        check.require("name", &disk.name);
        let problem = "must have 2 to 64 letters, digits or \"._:-\", a letter first";
        check.refuse("name", !well_named, problem);
        let repeated = !names.insert(&disk.name);
        check.refuse("name", repeated, "repeats an earlier disk's name");
        let fits = (20..=32768).contains(&disk.size);
        check.refuse("size", !fits, "must be from 20 to 32768");
        check.require("category", &disk.category);
    });
}

fn launch(config: Config, tags: Tags) -> Spec {
    let trim = |text: Text| Text::from(text.trim());
    let data_disks = config.data_disks.into_iter().map(|disk| Disk {
        name: disk.name,
        description: disk.description,
        category: disk.category,
        size_gib: disk.size,
        encrypted: disk.encrypted,
        delete_with_instance: disk.delete_with_instance.or(Some(true)),
        ..Disk::default()
    });
    Spec {
        instance_type: trim(config.instance_type),
        image_id: trim(config.image_id),
        // The Node's name follows from the default.
        host_name: HostName::Generated,
        tags,
        network: Network {
            zone_id: trim(config.zone_id),
            v_switch: Reference::by_id(&config.v_switch_id),
            security_groups: Vec::from_iter(Reference::by_id(&config.security_group_id)),
            private_ip_address: trim(config.private_ip_address),
            bandwidth_in: config.internet_max_bandwidth_in.try_into().unwrap_or(0),
            bandwidth_out: config.internet_max_bandwidth_out,
            ..Network::default()
        },
        system_disk: Disk {
            category: config.system_disk.category,
            size_gib: config.system_disk.size,
            ..Disk::default()
        },
        data_disks: data_disks.collect(),
        data_disks_named_after_machine: true,
        io_optimized: config.io_optimized,
        key_pair_name: trim(config.key_pair_name),
        billing: Billing {
            instance_charge_type: config.instance_charge_type,
            internet_charge_type: config.internet_charge_type,
            spot_strategy: config.spot_strategy,
            ..Billing::default()
        },
        ..Spec::default()
    }
}
