//! The rules of a PacketMachineClass.

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::gardener::provider::{Marking, Provider, Support};
use crate::model::Text;

pub const PROVIDER: Provider = Provider {
    names: &["Packet", "EquinixMetal"],
    legacy_class: ("PacketMachineClass", "packetmachineclasses"),
    required_keys: &[&["apiToken"]],
    optional_keys: &[],
    check_credentials: None,
    support: Support::Validated {
        check,
        discontinued: "Packet (Equinix Metal) is discontinued; move the Machine to another cloud",
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    os: Text,
    machine_type: Text,
    project_id: Text,
    facility: Vec<Text>,
    tags: Vec<Text>,
}

fn check(spec: &Value, check: &mut Check) {
    let config: Config = check.decode("spec", spec);
    check.require("OS", &config.os);
    check.require("machineType", &config.machine_type);
    check.require("projectID", &config.project_id);
    let nowhere = config.facility.is_empty();
    check.refuse("facility", nowhere, "must list a facility");
    Marking::SLASHED.check(check, config.tags.iter());
}
