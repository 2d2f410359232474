//! The fields of an OpenStack class.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    #[serde(rename = "imageID")]
    pub image_id: Text,
    pub image_name: Text,
    pub region: Text,
    pub flavor_name: Text,
    pub availability_zone: Text,
    pub key_name: Text,
    pub security_groups: Vec<Text>,
    pub tags: Tags,
    #[serde(rename = "networkID")]
    pub network_id: Text,
    pub networks: Vec<Network>,
    #[serde(rename = "subnetID")]
    pub subnet_id: Text,
    #[serde(rename = "subnetIDs")]
    pub subnet_ids: Vec<Text>,
    pub pod_network_cidr: Text,
    #[serde(rename = "podNetworkCIDRs")]
    pub pod_network_cidrs: Vec<Text>,
    pub root_disk_size: u32,
    pub root_disk_type: Text,
    pub use_config_drive: bool,
    #[serde(rename = "serverGroupID")]
    pub server_group_id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub id: Text,
    pub name: Text,
    pub pod_network: bool,
}
