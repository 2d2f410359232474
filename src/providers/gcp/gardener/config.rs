//! The fields of a GCP class.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};
use crate::providers::gcp::manifest::Entry;
use crate::providers::gcp::spec::{Maintenance, ServiceAccount};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub machine_type: Text,
    pub region: Text,
    pub zone: Text,
    pub description: Text,
    pub can_ip_forward: bool,
    pub deletion_protection: bool,
    pub min_cpu_platform: Text,
    pub labels: Tags,
    pub tags: Vec<Text>,
    pub metadata: Vec<Entry>,
    pub service_accounts: Vec<ServiceAccount>,
    pub gpu: Option<Gpu>,
    pub scheduling: Scheduling,
    pub shielded_instance_configuration: Option<Shielded>,
    pub advanced_machine_features: Features,
    pub disks: Vec<Disk>,
    pub network_interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gpu {
    pub accelerator_type: Text,
    pub count: u32,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    pub automatic_restart: bool,
    pub on_host_maintenance: Option<Maintenance>,
    pub preemptible: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Shielded {
    pub secure_boot: bool,
    pub vtpm: Option<bool>,
    pub integrity_monitoring: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Features {
    pub enable_nested_virtualization: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub boot: bool,
    pub auto_delete: Option<bool>,
    pub size_gb: u64,
    pub r#type: Text,
    pub interface: Text,
    pub image: Text,
    pub labels: Tags,
    pub provisioned_iops: u64,
    pub provisioned_throughput: u64,
    pub storage_pool: Text,
    pub encryption: Option<Encryption>,
}

impl Disk {
    pub fn is_scratch(&self) -> bool {
        self.r#type.eq_ignore_ascii_case("SCRATCH")
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Encryption {
    pub kms_key_name: Text,
    pub kms_key_service_account: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub network: Text,
    pub subnetwork: Text,
    #[serde(rename = "disableExternalIP")]
    pub disable_external_ip: bool,
    pub stack_type: Text,
    #[serde(rename = "ipv6accessType")]
    pub ipv6_access_type: Text,
    #[serde(rename = "useAliasIPs")]
    pub use_alias_ips: bool,
    pub ip_cidr_range: Text,
    pub subnetwork_range_name: Text,
}
