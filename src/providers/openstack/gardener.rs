//! The rules of an OpenStackMachineClass.

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::gardener::provider::{Marking, Provider, Support};
use crate::model::{Tags, Text};

pub const PROVIDER: Provider = Provider {
    names: &["OpenStack"],
    legacy_class: ("OpenStackMachineClass", "openstackmachineclasses"),
    required_keys: &[
        &["authURL"],
        &["username"],
        &["password"],
        &["domainName", "domainID"],
        &["tenantName", "tenantID"],
    ],
    optional_keys: &[],
    check_credentials: None,
    support: Support::Validated {
        check,
        discontinued: None,
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    image_id: Text,
    image_name: Text,
    region: Text,
    flavor_name: Text,
    availability_zone: Text,
    key_name: Text,
    network_id: Text,
    networks: Vec<Network>,
    pod_network_cidr: Text,
    root_disk_size: i64,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    id: Text,
    name: Text,
}

fn check(spec: &Value, check: &mut Check) {
    let config: Config = check.decode("spec", spec);
    let bare = config.image_id.is_empty() && config.image_name.is_empty();
    check.refuse("imageName", bare, "is required without an imageID");
    check.require("region", &config.region);
    check.require("flavorName", &config.flavor_name);
    check.require("availabilityZone", &config.availability_zone);
    check.require("keyName", &config.key_name);
    check.require("podNetworkCidr", &config.pod_network_cidr);
    let negative = config.root_disk_size < 0;
    check.refuse("rootDiskSize", negative, "must not be negative");
    let unclear = config.network_id.is_empty() == config.networks.is_empty();
    let problem = "give exactly one of networks and networkID";
    check.refuse("networks", unclear, problem);
    check.each(
        "networks",
        &config.networks,
        |check, Network { id, name }| {
            let unclear = id.is_empty() == name.is_empty();
            let problem = "must have exactly one of id and name";
            check.refuse("", unclear, problem);
        },
    );
    Marking::DOTTED.check(check, config.tags.keys());
}
