//! The fields of an Azure class.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Tags, Text};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub location: Text,
    pub resource_group: Text,
    pub subnet_info: Subnet,
    pub cloud_configuration: CloudName,
    pub properties: Properties,
    pub tags: Tags,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CloudName {
    pub name: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub vnet_name: Text,
    pub subnet_name: Text,
    pub vnet_resource_group: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    pub hardware_profile: Hardware,
    pub storage_profile: Storage,
    pub os_profile: System,
    pub network_profile: Network,
    pub zone: Option<i64>,
    pub machine_set: Option<MachineSet>,
    pub availability_set: Option<Reference>,
    pub virtual_machine_scale_set: Option<Reference>,
    #[serde(rename = "identityID")]
    pub identity_id: Text,
    pub diagnostics_profile: Option<Diagnostics>,
    pub security_profile: Security,
    pub capacity_reservation: Reservation,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    pub vm_size: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct System {
    pub admin_username: Text,
    pub linux_configuration: Linux,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Linux {
    pub disable_password_authentication: bool,
    pub ssh: Ssh,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ssh {
    pub public_keys: PublicKey,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PublicKey {
    pub path: Text,
    pub key_data: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub accelerated_networking: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MachineSet {
    pub id: Text,
    pub kind: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Diagnostics {
    pub enabled: bool,
    #[serde(rename = "storageURI")]
    pub storage_uri: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub security_type: Text,
    pub uefi_settings: Uefi,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Uefi {
    pub vtpm_enabled: Option<bool>,
    pub secure_boot_enabled: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reservation {
    #[serde(rename = "capacityReservationGroupID")]
    pub group_id: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    pub image_reference: Image,
    pub disk_controller_type: Text,
    pub os_disk: OsDisk,
    pub data_disks: Vec<DataDisk>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub id: Text,
    pub urn: Text,
    #[serde(rename = "communityGalleryImageID")]
    pub community_id: Text,
    #[serde(rename = "sharedGalleryImageID")]
    pub shared_id: Text,
    pub skip_marketplace_agreement: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    pub create_option: Text,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i64,
    pub caching: Text,
    pub managed_disk: ManagedDisk,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedDisk {
    pub storage_account_type: Text,
    pub security_profile: DiskSecurity,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSecurity {
    pub security_encryption_type: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataDisk {
    pub name: Text,
    pub lun: Option<i64>,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i64,
    pub storage_account_type: Text,
    pub caching: Text,
    pub image_ref: Option<Image>,
}
