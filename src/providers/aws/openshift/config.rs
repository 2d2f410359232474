//! The fields of an `AWSMachineProviderConfig`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Text;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub ami: Ref,
    pub instance_type: Text,
    pub key_name: Option<Text>,
    pub placement: Placement,
    pub subnet: Ref,
    pub security_groups: Vec<Ref>,
    pub iam_instance_profile: Option<Ref>,
    pub device_index: u32,
    pub public_ip: Option<bool>,
    pub network_interface_type: Option<InterfaceType>,
    pub block_devices: Vec<BlockDevice>,
    pub spot_market_options: Option<SpotOptions>,
    pub market_type: Option<MarketType>,
    pub capacity_reservation_id: Option<Text>,
    pub placement_group_name: Option<Text>,
    pub placement_group_partition: Option<u32>,
    pub metadata_service_options: MetadataOptions,
    pub cpu_options: Option<CpuOptions>,
    pub load_balancers: Vec<LoadBalancer>,
    pub tags: Vec<Tag>,
    pub user_data_secret: Option<SecretName>,
    pub credentials_secret: Option<SecretName>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretName {
    pub name: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ref {
    pub id: Option<Text>,
    pub arn: Option<Text>,
    pub filters: Vec<Filter>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    pub name: Text,
    pub values: Vec<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub region: Text,
    pub availability_zone: Text,
    pub tenancy: Option<Tenancy>,
    pub host: Option<Host>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    Default,
    Dedicated,
    Host,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    pub affinity: Option<Affinity>,
    pub dedicated_host: Option<DedicatedHost>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum Affinity {
    AnyAvailable,
    DedicatedHost,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DedicatedHost {
    pub id: Option<Text>,
    pub allocation_strategy: Option<Strategy>,
    pub dynamic_host_allocation: Option<Allocation>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum Strategy {
    UserProvided,
    Dynamic,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Allocation {
    pub tags: Vec<Tag>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum InterfaceType {
    Ena,
    Efa,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDevice {
    pub device_name: Option<Text>,
    pub ebs: Option<Ebs>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ebs {
    pub volume_size: Option<u32>,
    pub volume_type: Option<Text>,
    pub iops: Option<u32>,
    pub throughput_mib: Option<u32>,
    pub encrypted: Option<bool>,
    pub kms_key: Ref,
    pub delete_on_termination: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpotOptions {
    pub max_price: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum MarketType {
    OnDemand,
    Spot,
    CapacityBlock,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MetadataOptions {
    pub authentication: Option<Authentication>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum Authentication {
    Required,
    Optional,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuOptions {
    pub confidential_compute: Option<Confidential>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum Confidential {
    Disabled,
    #[serde(rename = "AMDEncryptedVirtualizationNestedPaging")]
    SevSnp,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadBalancer {
    pub name: Text,
    #[serde(rename = "type")]
    pub kind: Option<BalancerType>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BalancerType {
    Classic,
    Network,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tag {
    pub name: Text,
    pub value: Text,
}
