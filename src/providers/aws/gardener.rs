//! The rules of an AWSMachineClass.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::gardener::provider::{Marking, Provider, Support};
use crate::model::{Tags, Text};

pub const PROVIDER: Provider = Provider {
    names: &["AWS"],
    legacy_class: ("AWSMachineClass", "awsmachineclasses"),
    required_keys: &[
        &["providerAccessKeyId", "accessKeyID"],
        &["providerSecretAccessKey", "secretAccessKey"],
    ],
    optional_keys: &[],
    support: Support::Validated {
        check,
        discontinued: None,
    },
};

const ROOT_DEVICE: &str = "/root";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    ami: Text,
    region: Text,
    machine_type: Text,
    iam: Profile,
    key_name: Text,
    block_devices: Vec<Device>,
    network_interfaces: Vec<Interface>,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Profile {
    name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    device_name: Text,
    ebs: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    volume_type: Text,
    volume_size: i64,
    iops: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    subnet_id: Text,
    security_group_ids: Vec<Text>,
}

fn check(spec: &Value, check: &mut Check) {
    let config: Config = check.decode("spec", spec);
    check.require("ami", &config.ami);
    check.require("region", &config.region);
    check.require("machineType", &config.machine_type);
    check.require("iam.name", &config.iam.name);
    check.require("keyName", &config.key_name);
    check_devices(check, &config.block_devices);
    let unplugged = config.network_interfaces.is_empty();
    check.refuse("networkInterfaces", unplugged, "must list an interface");
    check.each(
        "networkInterfaces",
        &config.network_interfaces,
        |check, interface| {
            check.require("subnetID", &interface.subnet_id);
            let groups = &interface.security_group_ids;
            let lacking = groups.is_empty() || groups.iter().any(|group| group.trim().is_empty());
            let problem = "must list a security group, and no blank one";
            check.refuse("securityGroupIDs", lacking, problem);
        },
    );
    Marking::SLASHED.check(check, config.tags.keys());
}

fn check_devices(check: &mut Check, devices: &[Device]) {
    let several = devices.len() > 1;
    let mut names = BTreeSet::new();
    check.each(
        "blockDevices",
        devices,
        |check, Device { device_name, ebs }| {
            let misnamed = several && device_name != ROOT_DEVICE && !is_data_device(device_name);
            let problem = "must be /root, /dev/sd[a-z] or /dev/xvd[a-c][a-z]";
            check.refuse("deviceName", misnamed, problem);
            let repeated = !names.insert(device_name.as_str());
            let problem = "repeats an earlier device's name";
            check.refuse("deviceName", repeated, problem);
            let known = ["gp2", "io1", "st1", "sc1", "standard"].contains(&&*ebs.volume_type);
            let problem = "must be gp2, io1, st1, sc1 or standard";
            check.refuse("ebs.volumeType", !known, problem);
            let empty = ebs.volume_size <= 0;
            check.refuse("ebs.volumeSize", empty, "must be above 0");
            let idle = ebs.volume_type == "io1" && ebs.iops <= 0;
            check.refuse("ebs.iops", idle, "must be above 0 for type io1");
        },
    );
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
