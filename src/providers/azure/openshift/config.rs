//! The fields of an `AzureMachineProviderSpec`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub location: Text,
    pub resource_group: Text,
    pub network_resource_group: Text,
    pub vm_size: Text,
    pub zone: Text,
    pub image: Image,
    pub os_disk: OsDisk,
    pub data_disks: Vec<DataDisk>,
    #[serde(rename = "ultraSSDCapability")]
    pub ultra_ssd_capability: Option<Switch>,
    pub vnet: Text,
    pub subnet: Text,
    pub security_group: Text,
    pub application_security_groups: Vec<Text>,
    pub accelerated_networking: bool,
    pub public_load_balancer: Text,
    pub internal_load_balancer: Text,
    pub nat_rule: Option<u32>,
    #[serde(rename = "publicIP")]
    pub public_ip: bool,
    pub managed_identity: Text,
    pub ssh_public_key: Text,
    #[serde(rename = "spotVMOptions")]
    pub spot_vm_options: Option<Spot>,
    pub availability_set: Text,
    pub security_profile: Option<Security>,
    pub diagnostics: Diagnostics,
    #[serde(rename = "capacityReservationGroupID")]
    pub capacity_reservation_group_id: Text,
    pub tags: Tags,
    pub user_data_secret: Option<Reference>,
    pub credentials_secret: Option<Reference>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
pub enum Switch {
    #[default]
    Disabled,
    Enabled,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub name: Text,
    pub namespace: Text,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
pub struct Image {
    #[serde(rename = "resourceID")]
    pub resource_id: Text,
    pub publisher: Text,
    pub offer: Text,
    pub sku: Text,
    pub version: Text,
    pub r#type: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    pub os_type: Text,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i64,
    pub caching_type: Text,
    pub disk_settings: DiskSettings,
    pub managed_disk: ManagedOsDisk,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSettings {
    pub ephemeral_storage_location: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedOsDisk {
    pub storage_account_type: Text,
    pub disk_encryption_set: EncryptionSet,
    pub security_profile: DiskSecurity,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EncryptionSet {
    pub id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSecurity {
    pub security_encryption_type: Text,
    pub disk_encryption_set: EncryptionSet,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataDisk {
    pub name_suffix: Text,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i64,
    pub lun: i64,
    pub caching_type: Text,
    pub deletion_policy: Text,
    pub managed_disk: ManagedDataDisk,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedDataDisk {
    pub storage_account_type: Text,
    pub disk_encryption_set: EncryptionSet,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spot {
    pub max_price: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub encryption_at_host: Option<bool>,
    pub settings: SecuritySettings,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecuritySettings {
    pub security_type: Text,
    pub trusted_launch: Option<Firmware>,
    #[serde(rename = "confidentialVM")]
    pub confidential_vm: Option<Firmware>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Firmware {
    pub uefi_settings: Uefi,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Uefi {
    pub secure_boot: Switch,
    pub virtualized_trusted_platform_module: Switch,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Diagnostics {
    pub boot: Option<BootDiagnostics>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootDiagnostics {
    pub storage_account_type: Text,
    pub customer_managed: Option<StorageAccount>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StorageAccount {
    #[serde(rename = "storageAccountURI")]
    pub uri: Text,
}
