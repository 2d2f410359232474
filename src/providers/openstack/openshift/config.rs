//! The fields of an OpenstackProviderSpec. Those that nothing reads are here so that they are known.

#![allow(dead_code, reason = "the Go controller ignores some fields too")]

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub clouds_secret: Option<Reference>,
    pub cloud_name: Text,
    pub user_data_secret: Option<Reference>,
    pub flavor: Text,
    pub image: Text,
    pub key_name: Text,
    pub availability_zone: Text,
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    pub security_groups: Vec<SecurityGroup>,
    pub trunk: bool,
    pub tags: Vec<Text>,
    pub server_metadata: Tags,
    pub config_drive: bool,
    pub root_volume: Option<RootVolume>,
    pub additional_block_devices: Vec<BlockDevice>,
    #[serde(rename = "serverGroupID")]
    pub server_group_id: Text,
    pub server_group_name: Text,
    #[serde(rename = "floatingIP")]
    pub floating_ip: Text,
    ssh_user_name: Text,
    primary_subnet: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub name: Text,
    pub namespace: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub uuid: Text,
    pub filter: Filter,
    pub subnets: Vec<Subnet>,
    pub no_allowed_address_pairs: bool,
    pub port_tags: Vec<Text>,
    pub vnic_type: Text,
    pub profile: Tags,
    pub port_security: Option<bool>,
    fixed_ip: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub uuid: Text,
    pub filter: Filter,
    pub port_tags: Vec<Text>,
    port_security: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecurityGroup {
    pub uuid: Text,
    pub name: Text,
    pub filter: Filter,
}

/// Of a network, a subnet or a security group.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    pub id: Text,
    pub name: Text,
    pub description: Text,
    pub project_id: Text,
    pub tenant_id: Text,
    pub tags: Text,
    pub tags_any: Text,
    pub not_tags: Text,
    pub not_tags_any: Text,
    pub ip_version: u32,
    #[serde(rename = "gateway_ip")]
    pub gateway_ip: Text,
    pub cidr: Text,
    pub ipv6_address_mode: Text,
    pub ipv6_ra_mode: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    #[serde(rename = "networkID")]
    pub network_id: Text,
    pub name_suffix: Text,
    pub description: Text,
    pub admin_state_up: Option<bool>,
    pub mac_address: Text,
    #[serde(rename = "fixedIPs")]
    pub fixed_ips: Vec<FixedIp>,
    pub security_groups: Vec<Text>,
    pub allowed_address_pairs: Vec<Pair>,
    pub tags: Vec<Text>,
    pub vnic_type: Text,
    pub profile: Tags,
    pub port_security: Option<bool>,
    pub trunk: Option<bool>,
    #[serde(rename = "tenantID")]
    tenant_id: Text,
    #[serde(rename = "projectID")]
    project_id: Text,
    #[serde(rename = "hostID")]
    host_id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FixedIp {
    #[serde(rename = "subnetID")]
    pub subnet_id: Text,
    pub ip_address: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pair {
    pub ip_address: Text,
    pub mac_address: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RootVolume {
    pub disk_size: u32,
    pub volume_type: Text,
    pub availability_zone: Text,
    #[serde(rename = "sourceUUID")]
    pub source_uuid: Text,
    source_type: Text,
    device_type: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BlockDevice {
    pub name: Text,
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
    pub storage: Storage,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Storage {
    pub r#type: Option<StorageType>,
    pub volume: StorageVolume,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum StorageType {
    Local,
    Volume,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageVolume {
    pub r#type: Text,
    pub availability_zone: Text,
}
