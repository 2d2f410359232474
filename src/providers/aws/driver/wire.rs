//! EC2's replies, as far as drover reads them.

use std::net::IpAddr;

use itertools::{Itertools, chain};
use serde::Deserialize;

use super::batch;
use crate::cloud::errors::{fits, scrub};
use crate::cloud::wire::time;
use crate::model::AddressKind::{ExternalDns, ExternalIp, InternalDns, InternalIp};
use crate::model::{Address, Instance, InstanceId, NAME_TAG, Power, Shared, Tags, Text, take_uid};
use crate::providers::aws::spec::{HOST_TAG, UID_TAG};

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Set<T> {
    #[serde(default)]
    pub item: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

/// A reply without its list is unreadable, so that it never passes for an empty one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    #[serde(
        rename = "reservationSet",
        alias = "imagesSet",
        alias = "subnetSet",
        alias = "securityGroupInfo",
        alias = "availabilityZoneInfo",
        alias = "instanceTypeSet",
        alias = "vpcSet",
        alias = "dhcpOptionsSet",
        alias = "hostSet"
    )]
    pub list: Set<T>,
    pub next_token: Option<String>,
}

/// A reply of which only its coming matters.
#[derive(Deserialize)]
pub struct Done {}

/// The instances of one launch.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation<T> {
    #[serde(default)]
    pub owner_id: Text,
    pub instances_set: Set<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launched {
    pub instance_id: InstanceId,
    pub ami_launch_index: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ec2Instance {
    pub instance_id: InstanceId,
    instance_state: State,
    placement: Placement,
    ami_launch_index: Option<usize>,
    state_reason: Option<Reason>,
    #[serde(default)]
    instance_type: Text,
    instance_lifecycle: Option<Text>,
    image_id: Option<Text>,
    key_name: Option<Text>,
    subnet_id: Option<Text>,
    pub vpc_id: Option<Text>,
    launch_time: Option<Text>,
    pub private_ip_address: Option<Text>,
    private_dns_name: Option<Text>,
    ip_address: Option<Text>,
    dns_name: Option<Text>,
    #[serde(default)]
    group_set: Set<Group>,
    #[serde(default)]
    tag_set: Set<Tag>,
    #[serde(default)]
    pub network_interface_set: Set<Interface>,
    #[serde(default)]
    block_device_mapping: Set<Mapping>,
}

#[derive(Deserialize)]
struct State {
    name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reason {
    code: String,
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    availability_zone: Text,
    host_id: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub group_id: Text,
}

#[derive(Deserialize)]
struct Tag {
    key: Text,
    #[serde(default)]
    value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub network_interface_id: Text,
    pub interface_type: Text,
    pub source_dest_check: Option<bool>,
    pub attachment: Attachment,
    pub ipv6_prefix_set: Set<Done>,
    pub ipv6_addresses_set: Set<Ip>,
    private_ip_addresses_set: Set<Ip>,
    status: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    pub device_index: u32,
    pub network_card_index: u32,
    attach_time: Option<Text>,
}

#[derive(Deserialize)]
pub struct Ip {
    #[serde(default, rename = "privateIpAddress", alias = "ipv6Address")]
    pub address: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    ebs: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    volume_id: Option<Text>,
    delete_on_termination: bool,
}

/// The reasons for which a sound instance ends.
const ORDINARY_ENDS: &str = "Client.UserInitiated* Client.InstanceInitiated* Server.SpotInstance*";

impl Ec2Instance {
    pub fn is_running(&self) -> bool {
        self.instance_state.name == "running"
    }

    /// The primary one first.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        let all = self.network_interface_set.item.iter();
        all.sorted_by_key(|it| (it.attachment.network_card_index, it.attachment.device_index))
    }

    /// `domains` are those of its VPC's DHCP options.
    pub fn into_instance(self, domains: &[Text]) -> Instance {
        let mut tags = Tags::from_iter(
            self.tag_set
                .item
                .iter()
                .map(|it| (it.key.clone(), it.value.clone())),
        );
        let (name_tag, host) = (tags.remove(NAME_TAG), self.placement.host_id.clone());
        let uid_tag =
            take_uid(&mut tags, UID_TAG).map(|tag| batch::owner(tag, self.ami_launch_index));
        let groups = self
            .group_set
            .item
            .iter()
            .map(|it| &it.group_id)
            .sorted()
            .join(",");
        let settings = [
            ("ImageId", self.image_id.clone()),
            ("SubnetId", self.subnet_id.clone()),
            ("SecurityGroupIds", Some(groups.into())),
            ("KeyName", self.key_name.clone()),
            (
                Instance::OWN_HOST,
                host.filter(|it| tags.get(HOST_TAG) == Some(it)),
            ),
        ];
        let settings = settings
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)));
        // A volume that outlives the VM was attached since, and is a claim's.
        let volumes = self.block_device_mapping.item.iter().map(|it| &it.ebs);
        let disks = volumes.filter(|it| it.delete_on_termination && name_tag.is_none());
        // `launchTime` is of the last start, and the first interface stays attached.
        let attached = self
            .interfaces()
            .filter_map(|it| it.attachment.attach_time.clone());
        let started = time(self.launch_time.clone());
        let (power, state) = self.state();
        Instance {
            name: name_tag.clone().unwrap_or_default(),
            unnamed_disks: disks.filter_map(|it| it.volume_id.clone()).collect(),
            name_tag,
            uid_tag,
            tags: Shared::new(tags),
            power,
            state,
            addresses: self.addresses(domains).into(),
            created: attached.map(|it| time(Some(it))).fold(started, Ord::min),
            started,
            interruptible: self.instance_lifecycle.is_some_and(|it| it == "spot"),
            sold_out: (self.state_reason.as_ref())
                .is_some_and(|it| it.code == "Server.InsufficientInstanceCapacity"),
            termination_notice: power == Power::Failed
                && self
                    .state_reason
                    .is_some_and(|it| it.code.starts_with("Server.SpotInstance")),
            settings: Shared::new(settings.collect()),
            id: self.instance_id,
            zone: self.placement.availability_zone,
            instance_type: self.instance_type,
            ..Instance::default()
        }
    }

    fn state(&self) -> (Power, Text) {
        let name = &self.instance_state.name;
        let power = match name.as_str() {
            "pending" => Power::Starting,
            "running" => Power::Running,
            "stopping" => Power::Stopping,
            "stopped" => Power::Stopped,
            "shutting-down" => Power::Failed,
            "terminated" => Power::Deleted,
            _ => Power::Other,
        };
        let is_ending = matches!(power, Power::Failed | Power::Deleted);
        let is_fault =
            |it: &&Reason| is_ending && !it.code.is_empty() && !fits(ORDINARY_ENDS, &it.code);
        match self.state_reason.as_ref().filter(is_fault) {
            Some(reason) => (
                power,
                format!("{name}: {}", scrub(&reason.message, [])).into(),
            ),
            None => (power, name.clone()),
        }
    }

    /// In the order of OpenShift's controller.
    fn addresses(&self, domains: &[Text]) -> Vec<Address> {
        let in_use = self.interfaces().filter(|it| it.status == "in-use");
        let ips = in_use.flat_map(|it| {
            chain(
                &it.ipv6_addresses_set.item,
                &it.private_ip_addresses_set.item,
            )
        });
        let ips = ips.map(|it| &it.address).chain(&self.private_ip_address);
        let ips = ips.filter_map(|it| Some(it.parse::<IpAddr>().ok()?.to_string().into()));
        let name = self.private_dns_name.iter().filter(|it| !it.is_empty());
        let label = name.clone().filter_map(|it| it.split('.').next());
        let in_domains = label
            .cartesian_product(domains)
            .map(|(label, domain)| format!("{label}.{domain}").into());
        let all = chain!(
            ips.map(|it| (InternalIp, it)),
            self.ip_address.clone().map(|it| (ExternalIp, it)),
            name.cloned().chain(in_domains).map(|it| (InternalDns, it)),
            self.dns_name.clone().map(|it| (ExternalDns, it)),
        );
        let all = all
            .filter(|(_, address): &(_, Text)| !address.is_empty())
            .unique();
        all.map(|(kind, address)| Address { kind, address })
            .collect()
    }
}
