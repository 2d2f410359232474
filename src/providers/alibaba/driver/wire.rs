//! The parts of ECS's replies that drover reads. A list that was asked for must be there, so that
//! a damaged reply is never taken for an empty one. Details may be missing or null.

use std::net::IpAddr;

use itertools::{Itertools, chain};
use serde::Deserialize;

use crate::cloud::wire::time;
use crate::model::AddressKind::{ExternalIp, InternalDns, InternalIp};
use crate::model::{Address, Capacity, Instance, NAME_TAG, Power, Shared, Tags, Text, take_uid};
use crate::providers::alibaba::spec::UID_TAG;

/// Every list is wrapped in an object, under a name of its own.
#[derive(Deserialize)]
pub struct List<T> {
    #[serde(alias = "Instance", alias = "InstanceIdSet", alias = "InstanceType")]
    #[serde(alias = "InstanceResponse", alias = "Image", alias = "ResourceGroup")]
    #[serde(alias = "SecurityGroup", alias = "VSwitch")]
    pub items: Vec<T>,
}

/// A list among an instance's details.
#[derive(Deserialize)]
struct Details<T> {
    #[serde(alias = "Tag", alias = "IpAddress", alias = "NetworkInterface")]
    #[serde(alias = "PrivateIpSet", alias = "Ipv6Set", alias = "SecurityGroupId")]
    #[serde(alias = "LockReason")]
    items: Option<Vec<T>>,
}

fn each<T>(details: &Option<Details<T>>) -> impl Iterator<Item = &T> {
    details.iter().flat_map(|details| &details.items).flatten()
}

/// Any reply that holds a list.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page<T> {
    #[serde(alias = "Instances", alias = "InstanceTypes", alias = "Images")]
    #[serde(alias = "ResourceGroups", alias = "SecurityGroups")]
    #[serde(alias = "VSwitches", alias = "InstanceIdSets")]
    #[serde(alias = "InstanceResponses")]
    pub list: List<T>,
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Identity {
    pub account_id: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct StopResult {
    pub instance_id: Text,
    pub code: Option<Text>,
    pub message: Option<String>,
}

/// A reply that says only that the call was carried out.
#[derive(Deserialize)]
pub struct Done {
    #[serde(rename = "RequestId")]
    _request_id: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InstanceType {
    pub instance_type_id: Text,
    cpu_core_count: u32,
    /// In GiB, and not always whole.
    memory_size: f64,
    #[serde(rename = "GPUAmount")]
    gpu_amount: Option<u32>,
    cpu_architecture: Option<Text>,
}

impl From<InstanceType> for Capacity {
    fn from(wire: InstanceType) -> Self {
        Self {
            cpus: wire.cpu_core_count,
            memory_mib: (wire.memory_size * 1024.0) as u64,
            gpus: wire.gpu_amount.unwrap_or(0),
            architecture: match wire.cpu_architecture.as_deref() {
                Some("X86") => Some("amd64".into()),
                Some("ARM") => Some("arm64".into()),
                _ => None,
            },
        }
    }
}

/// What an instance says of its type.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InstanceSize {
    pub instance_type: Text,
    cpu: u32,
    /// In MiB.
    memory: u64,
    #[serde(rename = "GPUAmount")]
    gpu_amount: Option<u32>,
}

impl From<InstanceSize> for Capacity {
    fn from(wire: InstanceSize) -> Self {
        Self {
            cpus: wire.cpu,
            memory_mib: wire.memory,
            gpus: wire.gpu_amount.unwrap_or(0),
            architecture: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct EcsInstance {
    instance_id: Text,
    instance_name: Option<Text>,
    host_name: Option<Text>,
    status: Option<Text>,
    zone_id: Option<Text>,
    instance_type: Option<Text>,
    creation_time: Option<Text>,
    start_time: Option<Text>,
    spot_strategy: Option<Text>,
    deletion_protection: Option<bool>,
    image_id: Option<Text>,
    resource_group_id: Option<Text>,
    key_pair_name: Option<Text>,
    instance_charge_type: Option<Text>,
    security_group_ids: Option<Details<Text>>,
    tags: Option<Details<Tag>>,
    vpc_attributes: Option<VpcAttributes>,
    network_interfaces: Option<Details<Interface>>,
    inner_ip_address: Option<Details<Text>>,
    public_ip_address: Option<Details<Text>>,
    eip_address: Option<Ip>,
    operation_locks: Option<Details<Lock>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Lock {
    lock_reason: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    tag_key: Text,
    tag_value: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VpcAttributes {
    v_switch_id: Option<Text>,
    private_ip_address: Option<Details<Text>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    r#type: Option<Text>,
    primary_ip_address: Option<Text>,
    private_ip_sets: Option<Details<Ip>>,
    ipv6_sets: Option<Details<Ip>>,
}

#[derive(Deserialize)]
struct Ip {
    #[serde(alias = "IpAddress", alias = "PrivateIpAddress", alias = "Ipv6Address")]
    address: Option<Text>,
}

impl EcsInstance {
    fn settings(&self) -> Tags {
        let groups = each(&self.security_group_ids).sorted().join(",");
        let vpc = self.vpc_attributes.as_ref();
        let all = [
            ("ImageId", self.image_id.clone()),
            ("VSwitchId", vpc.and_then(|vpc| vpc.v_switch_id.clone())),
            ("SecurityGroupIds", Some(groups.into())),
            ("ResourceGroupId", self.resource_group_id.clone()),
            ("KeyPairName", self.key_pair_name.clone()),
            ("InstanceChargeType", self.instance_charge_type.clone()),
        ];
        let known = |(name, value): (&str, _)| Some((name.into(), value?));
        all.into_iter().filter_map(known).collect()
    }

    fn addresses(&self, machine_name: Option<&Text>) -> Box<[Address]> {
        let (vpc, interfaces) = (&self.vpc_attributes, || each(&self.network_interfaces));
        let primary = interfaces().filter(|nic| nic.r#type.as_deref() == Some("Primary"));
        let of_interfaces = interfaces().flat_map(|nic| {
            let sets = each(&nic.private_ip_sets).chain(each(&nic.ipv6_sets));
            chain(&nic.primary_ip_address, sets.flat_map(|ip| &ip.address))
        });
        let internal = primary
            .flat_map(|nic| &nic.primary_ip_address)
            .chain(vpc.iter().flat_map(|vpc| each(&vpc.private_ip_address)))
            .chain(of_interfaces)
            .chain(each(&self.inner_ip_address))
            .map(|text| (InternalIp, text));
        let external = each(&self.public_ip_address)
            .chain(self.eip_address.iter().flat_map(|ip| &ip.address))
            .map(|text| (ExternalIp, text));
        let ips = chain(internal, external)
            .filter_map(|(kind, text)| Some((kind, text.parse::<IpAddr>().ok()?)))
            .unique()
            .map(|(kind, ip)| (kind, Text::from(ip.to_string())));
        // The Node joins under the host name, which is news only if it is not the Machine's name.
        let host = self.host_name.as_ref().map(|host| host.to_lowercase());
        let host = host.filter(|it| !it.is_empty() && machine_name.is_some_and(|name| name != it));
        ips.chain(host.map(|host| (InternalDns, host.into())))
            .map(|(kind, address)| Address { kind, address })
            .collect()
    }
}

impl From<EcsInstance> for Instance {
    fn from(wire: EcsInstance) -> Self {
        let mut tags: Tags = each(&wire.tags)
            .map(|it| (it.tag_key.clone(), it.tag_value.clone().unwrap_or_default()))
            .collect();
        Self {
            addresses: wire.addresses(tags.get(NAME_TAG)),
            unnamed_disks: Box::default(),
            settings: Shared::new(wire.settings()),
            id: wire.instance_id,
            name: wire.instance_name.unwrap_or_default(),
            name_tag: tags.remove(NAME_TAG),
            uid_tag: take_uid(&mut tags, UID_TAG),
            tags: Shared::new(tags),
            power: match wire.status.as_deref() {
                Some("Pending" | "Starting") => Power::Starting,
                Some("Running") => Power::Running,
                Some("Stopping") => Power::Stopping,
                Some("Stopped") => Power::Stopped,
                _ => Power::Other,
            },
            state: wire.status.unwrap_or_default(),
            project: Text::default(),
            region: Text::default(),
            zone: wire.zone_id.unwrap_or_default(),
            instance_type: wire.instance_type.unwrap_or_default(),
            created: time(wire.creation_time),
            started: time(wire.start_time),
            interruptible: wire.spot_strategy.is_some_and(|it| it.starts_with("Spot")),
            sold_out: false,
            termination_notice: each(&wire.operation_locks)
                .any(|lock| lock.lock_reason.as_deref() == Some("Recycling")),
            deletion_protected: wire.deletion_protection.unwrap_or(false),
            shielded: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_primary_address_leads_and_none_repeats() {
        let wire = json!({
            "InstanceId": "i-1", "Status": "Hibernating", "Tags": null,
            "CreationTime": "2017-12-10T04:04Z", "SpotStrategy": "SpotAsPriceGo",
            "NetworkInterfaces": {"NetworkInterface": [
                {"Type": "Secondary", "PrimaryIpAddress": "10.0.0.9"},
                {"Type": "Primary", "PrimaryIpAddress": "10.0.0.1",
                 "PrivateIpSets": {"PrivateIpSet": [{"PrivateIpAddress": "10.0.0.1"}]},
                 "Ipv6Sets": {"Ipv6Set": [{"Ipv6Address": "FD00:0::1"}]}},
            ]},
            "InnerIpAddress": {}, "PublicIpAddress": {"IpAddress": [""]},
            "EipAddress": {"IpAddress": "192.0.2.1"},
        });
        let instance = Instance::from(serde_json::from_value::<EcsInstance>(wire).unwrap());
        let addresses: Vec<_> = instance
            .addresses
            .iter()
            .map(|a| a.address.as_str())
            .collect();
        assert_eq!(addresses, ["10.0.0.1", "10.0.0.9", "fd00::1", "192.0.2.1"]);
        assert_eq!(instance.addresses[3].kind, ExternalIp);
        assert_eq!(instance.created.to_string(), "2017-12-10T04:04:00Z");
        assert_eq!(
            (instance.power, instance.interruptible),
            (Power::Other, true)
        );
    }
}
