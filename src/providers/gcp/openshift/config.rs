//! The fields of a `GCPMachineProviderSpec`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};
use crate::providers::gcp::manifest::{Confidential, Entry, ResourceTag, Shielded};
use crate::providers::gcp::spec::{Gpu, Maintenance, ProvisioningModel, ServiceAccount};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    #[serde(rename = "projectID")]
    pub project_id: Text,
    pub region: Text,
    pub zone: Text,
    pub machine_type: Text,
    pub disks: Vec<Disk>,
    pub network_interfaces: Vec<Interface>,
    pub service_accounts: Vec<ServiceAccount>,
    pub tags: Vec<Text>,
    #[serde(rename = "canIPForward")]
    pub can_ip_forward: bool,
    pub deletion_protection: bool,
    pub labels: Tags,
    pub resource_manager_tags: Vec<ResourceTag>,
    pub gcp_metadata: Vec<Entry>,
    pub preemptible: bool,
    pub provisioning_model: Option<ProvisioningModel>,
    pub restart_policy: Option<RestartPolicy>,
    pub on_host_maintenance: Option<Maintenance>,
    pub gpus: Vec<Gpu>,
    pub shielded_instance_config: Shielded,
    pub confidential_compute: Option<Confidential>,
    pub target_pools: Vec<Text>,
    pub user_data_secret: Option<Reference>,
    pub credentials_secret: Option<Reference>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub name: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub boot: bool,
    pub auto_delete: bool,
    pub size_gb: u64,
    pub r#type: Text,
    pub image: Text,
    pub labels: Tags,
    pub encryption_key: EncryptionKey,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EncryptionKey {
    pub kms_key: Option<KmsKey>,
    pub kms_key_service_account: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KmsKey {
    pub name: Text,
    pub key_ring: Text,
    pub location: Text,
    #[serde(rename = "projectID")]
    pub project_id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub network: Text,
    pub subnetwork: Text,
    #[serde(rename = "projectID")]
    pub project_id: Text,
    #[serde(rename = "publicIP")]
    pub public_ip: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
pub enum RestartPolicy {
    Never,
    Always,
}
