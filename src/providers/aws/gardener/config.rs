//! The fields of a providerSpec.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};
use crate::providers::aws::spec::{
    CpuOptions, MetadataOptions, Placement, Profile, Reservation, Volume,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub ami: Text,
    pub region: Text,
    pub machine_type: Text,
    pub iam: Profile,
    pub key_name: Option<Text>,
    pub network_interfaces: Vec<Interface>,
    pub block_devices: Vec<Device>,
    pub tags: Tags,
    pub src_and_dst_checks_enabled: Option<bool>,
    /// Even an empty one asks for a spot instance, which only the raw field shows.
    pub spot_price: Option<Text>,
    pub instance_market_options: Option<MarketOptions>,
    pub capacity_reservation: Reservation,
    pub instance_metadata_options: MetadataOptions,
    pub cpu_options: CpuOptions,
    pub placement: Placement,
    pub ebs_optimized: bool,
    pub monitoring: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    #[serde(rename = "subnetID")]
    pub subnet_id: Text,
    #[serde(rename = "securityGroupIDs")]
    pub security_group_ids: Vec<Text>,
    #[serde(rename = "associatePublicIPAddress")]
    pub associate_public_ip_address: Option<bool>,
    pub delete_on_termination: Option<bool>,
    pub description: Option<Text>,
    pub interface_type: Option<Text>,
    pub network_card_index: Option<u32>,
    pub device_index: Option<u32>,
    pub ipv6_address_count: Option<u32>,
    pub primary_ipv6: Option<bool>,
    pub ipv6_prefix_count: u32,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub device_name: Text,
    pub ebs: Volume,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MarketOptions {
    pub market_type: Option<Text>,
}
