//! The launch spec of an EC2 instance, whichever API described it, and EC2's limits.
//!
//! A part that derives `Serialize` is sent as it is to `RunInstances`. One that derives
//! `Deserialize` too is also how Gardener spells it.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::semantics::CLOUD;
use crate::model::{
    HostOrder, INSTALLATION_TAG, InstanceId, LaunchSpec, NAME_TAG, Owner, Place, Tags, Text, VmSpec,
};

/// The tag that carries the UID of the Machine that drover made a VM for.
pub const UID_TAG: &str = "drover.io/machine-uid";
/// The tag that names the dedicated host which drover allocated for a VM.
pub const HOST_TAG: &str = "drover.io/dedicated-host";
pub const MAX_TAGS: usize = 50;
pub const VOLUME_TYPES: [&str; 9] = [
    "gp2", "gp3", "gp3a", "io1", "io2", "io2a", "st1", "sc1", "standard",
];
pub const MAX_USER_DATA_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub image: Reference,
    pub instance_type: Text,
    pub key_name: Option<Text>,
    pub profile: Profile,
    /// Narrows the filters of a subnet. Once resolved, it is the first subnet's.
    pub zone: Text,
    pub interfaces: Vec<Interface>,
    pub devices: Vec<Device>,
    /// Without those that name the owner, which the driver adds.
    pub tags: Tags,
    pub tags_interfaces: bool,
    pub market: Option<Market>,
    pub reservation: Reservation,
    pub placement: Placement,
    /// The tags of a host that is allocated for each VM, if one is.
    pub own_host: Option<Tags>,
    pub metadata: MetadataOptions,
    pub cpu: CpuOptions,
    pub ebs_optimized: bool,
    pub monitoring: bool,
    /// Host names come from the instance ID, with A and AAAA records.
    pub dual_stack: bool,
    /// Its interfaces pass traffic that is neither from nor for them.
    pub forwards: bool,
}

impl Spec {
    /// How many tags the driver adds, besides the marks and the installation.
    pub fn reserved_tags(&self) -> usize {
        2 + usize::from(self.own_host.is_some())
    }
}

impl VmSpec for Spec {
    fn instance_type(&self) -> &Text {
        &self.instance_type
    }

    fn with_instance_type(&self, name: &Text) -> LaunchSpec {
        LaunchSpec::new(Self {
            instance_type: name.clone(),
            ..self.clone()
        })
    }

    fn stock(&self) -> String {
        let subnet = self.interfaces.first().map(|it| &it.subnet);
        let market = (&self.market, &self.reservation);
        let volumes = Vec::from_iter(self.devices.iter().map(|it| &it.ebs.volume_type));
        format!(
            "{:?}",
            (&self.zone, subnet, &self.placement, market, volumes)
        )
    }

    fn is_spot(&self) -> bool {
        matches!(self.market, Some(Market::Spot { .. }))
    }

    fn tags(&self) -> Tags {
        self.tags.clone()
    }

    /// Every VM gets a `Name`, whether or not its API asks for one.
    fn has_room_for(&self, marks: &Tags, more: usize) -> bool {
        let added = marks.keys().filter(|key| !self.tags.contains_key(*key));
        self.tags.len() + added.count() + more.max(self.reserved_tags()) <= MAX_TAGS
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let text = |it: Option<&Text>| it.map(Text::to_string).unwrap_or_default();
        let first = self.interfaces.first();
        let groups = first.iter().flat_map(|it| &it.groups);
        vec![
            ("instance type", self.instance_type.to_string()),
            ("ImageId", text(self.image.id())),
            ("SubnetId", text(first.and_then(|it| it.subnet.id()))),
            (
                "SecurityGroupIds",
                groups.filter_map(Reference::id).sorted().join(","),
            ),
            ("KeyName", text(self.key_name.as_ref())),
        ]
    }

    fn zone(&self) -> Option<Text> {
        let subnet = self.interfaces.first()?.subnet.id();
        subnet
            .or(Some(&self.zone))
            .filter(|it| !it.is_empty())
            .cloned()
    }

    /// AWS does not promise that the instances of a spot launch differ in their launch index.
    fn is_batchable(&self) -> bool {
        self.own_host.is_none() && !self.is_spot()
    }

    fn max_user_data(&self) -> usize {
        MAX_USER_DATA_BYTES
    }

    fn host(&self) -> Option<HostOrder> {
        Some(HostOrder {
            tags: self.own_host.clone()?,
            zone: self.zone.clone(),
            instance_type: self.instance_type.clone(),
        })
    }

    fn on_host(&self, id: &Text) -> Option<LaunchSpec> {
        let mut spec = self.clone();
        spec.tags.insert(HOST_TAG.into(), id.clone());
        (spec.own_host, spec.placement.host_id) = (None, Some(id.clone()));
        Some(LaunchSpec::new(spec))
    }

    fn needs_initialization(&self) -> bool {
        self.forwards || self.interfaces.iter().any(|it| it.ipv6_prefixes > 0)
    }
}

/// A resource that the instance uses. A resolved spec holds IDs only.
#[derive(Clone, Debug, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub enum Reference {
    Id(Text),
    /// Each a name and its values.
    #[default]
    Filters(Vec<(Text, Vec<Text>)>),
}

impl Reference {
    pub fn id(&self) -> Option<&Text> {
        match self {
            Self::Id(id) => Some(id),
            Self::Filters(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all(serialize = "PascalCase"))]
pub struct Profile {
    pub name: Option<Text>,
    pub arn: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Interface {
    #[serde(skip)]
    pub subnet: Reference,
    #[serde(skip)]
    pub groups: Vec<Reference>,
    /// Assigned once the instance exists.
    #[serde(skip)]
    pub ipv6_prefixes: u32,
    pub device_index: u32,
    pub network_card_index: Option<u32>,
    pub interface_type: Option<Text>,
    pub description: Option<Text>,
    pub associate_public_ip_address: Option<bool>,
    /// What resolving makes of a public address in a Wavelength zone.
    pub associate_carrier_ip_address: Option<bool>,
    pub delete_on_termination: bool,
    pub ipv6_address_count: Option<u32>,
    pub primary_ipv6: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Device {
    /// Until it is resolved, `None` stands for the image's root device.
    pub device_name: Option<Text>,
    pub ebs: Volume,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    rename_all(serialize = "PascalCase", deserialize = "camelCase")
)]
pub struct Volume {
    pub volume_size: Option<u32>,
    pub volume_type: Option<Text>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: Option<bool>,
    #[serde(rename(deserialize = "kmsKeyID"))]
    pub kms_key_id: Option<Text>,
    #[serde(rename(deserialize = "snapshotID"))]
    pub snapshot_id: Option<Text>,
    pub delete_on_termination: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Market {
    /// One-time, and terminated when taken back.
    Spot { max_price: Option<Text> },
    /// By EC2's name, such as `capacity-block`.
    Other(Text),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reservation {
    pub capacity_reservation_preference: Option<Text>,
    pub capacity_reservation_id: Option<Text>,
    pub capacity_reservation_resource_group_arn: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    rename_all(serialize = "PascalCase", deserialize = "camelCase")
)]
pub struct Placement {
    pub availability_zone: Option<Text>,
    pub group_id: Option<Text>,
    pub group_name: Option<Text>,
    pub partition_number: Option<u32>,
    pub tenancy: Option<Text>,
    pub affinity: Option<Text>,
    pub host_id: Option<Text>,
    pub host_resource_group_arn: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    rename_all(serialize = "PascalCase", deserialize = "camelCase")
)]
pub struct MetadataOptions {
    pub http_endpoint: Option<Text>,
    pub http_tokens: Option<Text>,
    pub http_put_response_hop_limit: Option<u32>,
    pub http_protocol_ipv6: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    rename_all(serialize = "PascalCase", deserialize = "camelCase")
)]
pub struct CpuOptions {
    pub core_count: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub amd_sev_snp: Option<Text>,
}

/// A region as people write it.
pub fn place(region: &str) -> Option<Place> {
    let region = region.trim().to_ascii_lowercase();
    (region_of(&region) == Some(&region)).then(|| Place {
        cloud: CLOUD,
        location: region.into(),
        project: Text::default(),
    })
}

/// `us-west-2` for `us-west-2a`, `us-west-2-lax-1a` and itself. It is safe in a host name.
pub fn region_of(zone: &str) -> Option<&str> {
    let digits = zone.find(|c: char| c.is_ascii_digit())?;
    let (words, rest) = zone.split_at_checked(digits)?;
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase());
    let words = words.strip_suffix('-').filter(|it| it.contains('-'))?;
    let end = digits + rest.bytes().take_while(u8::is_ascii_digit).count();
    zone.get(..end)
        .filter(|_| end < 64 && words.split('-').all(is_word))
}

/// Reads `aws:///<zone or region>/<instance>`.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    let (zone, instance) = id
        .strip_prefix("aws://")?
        .trim_start_matches('/')
        .split_once('/')?;
    let serial = instance.strip_prefix("i-")?;
    let is_sound = !serial.is_empty() && serial.bytes().all(|b| b.is_ascii_alphanumeric());
    Some((
        place(region_of(zone)?).filter(|_| is_sound)?,
        instance.into(),
    ))
}

/// The rule that a tag breaks, if any.
pub fn tag_problem(key: &str, value: &str) -> Option<&'static str> {
    if !(1..=128).contains(&key.chars().count()) {
        Some("a tag's key must have 1 to 128 characters")
    } else if key.to_ascii_lowercase().starts_with("aws:") {
        Some("a tag's key must not start with \"aws:\"")
    } else if value.chars().count() > 256 {
        Some("a tag's value must have at most 256 characters")
    } else {
        None
    }
}

pub fn price_problem(price: &str) -> Option<&'static str> {
    let is_sound = price
        .parse::<f64>()
        .is_ok_and(|it| it.is_finite() && it > 0.0);
    (!is_sound).then_some("must be US dollars an hour, such as \"0.05\", or be empty")
}

/// The tags that tell a Machine's resources from its neighbours'.
pub fn identity(owner: &Owner) -> Tags {
    [
        (NAME_TAG.into(), owner.name.clone()),
        (UID_TAG.into(), owner.uid.clone()),
    ]
    .into()
}

/// Whether drover alone sets this tag.
pub fn is_own_tag(key: &str) -> bool {
    [NAME_TAG, UID_TAG, HOST_TAG, INSTALLATION_TAG].contains(&key)
}
