//! The fields of all three generations of the Alibaba providerSpec, as one shape.

use schemars::JsonSchema;
use serde::Deserialize;

use super::dialect;
use crate::api::openshift::provider::Dialect;
use crate::model::Text;

/// Not `Debug`, as it holds a password.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub instance_type: Text,
    pub image_id: Text,
    pub region_id: Text,
    pub vpc_id: Text,
    pub ram_role_name: Text,
    #[serde(rename = "userDataSecret")]
    _user_data_secret: SecretReference,
    #[serde(rename = "credentialsSecret")]
    _credentials_secret: SecretReference,

    // v1 only.
    pub resource_group: Option<Reference>,
    pub bandwidth: Option<Bandwidth>,
    pub system_disk: Option<Disk>,
    pub tag: Vec<Tag>,

    // v1 and v1beta1.
    pub zone_id: Text,
    pub security_groups: Vec<Reference>,
    pub v_switch: Option<Reference>,
    pub data_disk: Vec<Disk>,
    pub tenancy: Option<Tenancy>,

    // v1beta1 only.
    pub resource_group_id: Text,
    pub host_name: Text,
    pub description: Text,
    pub password: String,
    pub user_data: String,
    pub system_disk_performance_level: Text,
    pub io_optimized: Text,
    pub security_enhancement_strategy: Text,
    pub dedicated_host_id: Text,
    pub affinity: Text,
    pub internet_max_bandwidth_in: i64,
    pub internet_max_bandwidth_out: u32,
    pub internet_charge_type: Text,
    pub instance_charge_type: Text,
    pub spot_strategy: Text,
    pub period: u32,
    pub period_unit: Text,
    pub auto_renew: bool,
    pub auto_renew_period: u32,

    // v1beta1 and v1alpha1.
    pub security_group_id: Text,
    pub v_switch_id: Text,
    pub system_disk_category: Text,
    pub system_disk_size: u32,
    pub system_disk_disk_name: Text,
    pub system_disk_description: Text,
    pub tags: Vec<Tag>,
    pub instance_name: Text,
    pub key_pair_name: Text,
    pub deletion_protection: bool,

    // v1alpha1 only.
    pub public_ip: Option<bool>,
    pub data_disks: Vec<Disk>,
}

impl Config {
    /// The newest generation that the fields in use give away. Real manifests get `apiVersion`
    /// wrong, so it has no say.
    pub fn dialect(&self) -> &'static Dialect {
        let references = || self.security_groups.iter().chain(&self.v_switch);
        let any_set = |texts: &[&str]| texts.iter().any(|text| !text.is_empty());
        let v1 = self.resource_group.is_some()
            || self.bandwidth.is_some()
            || self.system_disk.is_some()
            || !self.tag.is_empty()
            || references().any(|reference| reference.r#type.is_some());
        let v1alpha1 = self.public_ip.is_some() || !self.data_disks.is_empty();
        let v1beta1 = references().next().is_some()
            || !self.data_disk.is_empty()
            || self.tenancy.is_some()
            || self.internet_max_bandwidth_in != 0
            || self.internet_max_bandwidth_out != 0
            || any_set(&[
                &self.zone_id,
                &self.resource_group_id,
                &self.host_name,
                &self.description,
                &self.password,
                &self.system_disk_performance_level,
                &self.io_optimized,
                &self.dedicated_host_id,
                &self.internet_charge_type,
                &self.instance_charge_type,
            ]);
        let flat = any_set(&[&self.security_group_id, &self.v_switch_id]);
        match (v1, v1beta1, v1alpha1) {
            (false, _, true) => dialect::V1ALPHA1,
            (false, true, false) => dialect::V1BETA1,
            (false, false, false) if flat => dialect::V1ALPHA1,
            _ => dialect::V1,
        }
    }
}

/// Decoded only so that a wrong shape is a fault.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SecretReference {
    #[serde(rename = "name")]
    _name: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    pub r#type: Option<ReferenceType>,
    pub id: Text,
    pub name: Text,
    pub tags: Vec<Tag>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum ReferenceType {
    #[serde(rename = "ID")]
    Id,
    Name,
    Tags,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tag {
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Bandwidth {
    /// Signed, because ECS reports "no limit set" as -1 and people copy that.
    pub internet_max_bandwidth_in: i64,
    pub internet_max_bandwidth_out: u32,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub name: Text,
    pub disk_name: Text,
    pub description: Text,
    pub category: Text,
    pub performance_level: Text,
    pub size: u32,
    pub snapshot_id: Text,
    pub device: Text,
    pub kms_key_id: Text,
    pub encrypted: bool,
    pub disk_encryption: Option<Encryption>,
    pub delete_with_instance: Option<bool>,
    pub disk_preservation: Option<Preservation>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encryption {
    Disabled,
    Encrypted,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
pub enum Preservation {
    DeleteWithInstance,
    PreserveDisk,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    Default,
    Host,
}
