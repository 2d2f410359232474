//! The launch spec of an Alibaba ECS instance, whichever API described it, and ECS's limits.

use serde::Serialize;
use uuid::Uuid;

pub use super::semantics::CLOUD;
use crate::model::{InstanceId, LaunchSpec, Place, Sensitive, Tags, Text, VmSpec};

/// The tag that carries the UID of the Machine that drover made a VM for.
pub const UID_TAG: &str = "drover.io/machine-uid";

pub const MAX_TAGS: usize = 20;
pub const MAX_DATA_DISKS: usize = 16;
pub const MAX_USER_DATA_BYTES: usize = 32 * 1024;
const MAX_WINDOWS_HOST_NAME: usize = 15;
/// ECS takes one more, but a Node has its host name in a label.
const MAX_NODE_HOST_NAME: usize = 63;

/// Empty text and zero leave a setting to ECS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub instance_type: Text,
    pub image_id: Text,
    pub resource_group: Option<Reference>,
    /// The Machine's name if empty.
    pub instance_name: Text,
    pub host_name: HostName,
    pub description: Text,
    /// Without those that name the owner, which the driver adds.
    pub tags: Tags,
    pub network: Network,
    pub system_disk: Disk,
    pub data_disks: Vec<Disk>,
    /// Whether a data disk is called `<machine>-<name>-data-disk` instead of `<name>`.
    pub data_disks_named_after_machine: bool,
    pub io_optimized: Text,
    pub ram_role_name: Text,
    pub key_pair_name: Text,
    pub password: Option<Sensitive>,
    /// Used when the launch brings none from a Secret.
    pub user_data: Option<Sensitive>,
    pub security_enhancement_strategy: Text,
    pub deletion_protection: bool,
    pub tenancy: Text,
    pub dedicated_host_id: Text,
    pub affinity: Text,
    pub billing: Billing,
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
        let zone = (&self.network.zone_id, &self.network.v_switch);
        // ECS words a zone's lack of a kind of disk as a shortage too.
        let market = (self.is_spot(), &self.dedicated_host_id);
        format!("{:?}", (zone, market, &self.system_disk.category))
    }

    fn is_spot(&self) -> bool {
        self.billing.spot_strategy.starts_with("Spot")
    }

    fn tags(&self) -> Tags {
        self.tags.clone()
    }

    fn has_room_for(&self, marks: &Tags, more: usize) -> bool {
        let added = marks.keys().filter(|key| !self.tags.contains_key(*key));
        self.tags.len() + added.count() + more <= MAX_TAGS
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let id = |reference: &Reference| match reference {
            Reference::Id(id) => id.to_string(),
            _ => String::new(),
        };
        let (network, billing) = (&self.network, &self.billing);
        let mut groups = Vec::from_iter(network.security_groups.iter().map(id));
        groups.sort();
        vec![
            ("instance type", self.instance_type.to_string()),
            ("zone", network.zone_id.to_string()),
            ("deletion protection", self.deletion_protection.to_string()),
            ("ImageId", self.image_id.to_string()),
            ("VSwitchId", network.v_switch.iter().map(id).collect()),
            ("SecurityGroupIds", groups.join(",")),
            (
                "ResourceGroupId",
                self.resource_group.iter().map(id).collect(),
            ),
            ("KeyPairName", self.key_pair_name.to_string()),
            (
                "InstanceChargeType",
                billing.instance_charge_type.to_string(),
            ),
        ]
    }
}

/// A resource that the instance uses. A resolved spec holds IDs only.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    Id(Text),
    Name(Text),
    Tags(Tags),
}

impl Reference {
    /// `None` if it is blank.
    pub fn by_id(id: &str) -> Option<Self> {
        (!id.trim().is_empty()).then(|| Self::Id(id.trim().into()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum HostName {
    #[default]
    OfMachine,
    /// What resolving makes of `OfMachine` for a Windows image.
    OfWindowsMachine,
    Fixed(Text),
    /// ECS derives one from the instance ID.
    Generated,
}

impl HostName {
    /// `None` leaves it to ECS. A Machine's name stays as it is if ECS takes it.
    pub fn for_machine(&self, name: &str) -> Option<Text> {
        let is_sound = host_name_problem(name).is_none();
        let suits_windows = name.len() <= MAX_WINDOWS_HOST_NAME
            && !name.contains('.')
            && !name.bytes().all(|b| b.is_ascii_digit());
        Some(match self {
            Self::Generated => return None,
            Self::Fixed(name) => name.clone(),
            Self::OfMachine if is_sound => name.into(),
            Self::OfWindowsMachine if is_sound && suits_windows => name.into(),
            Self::OfMachine => derived_host_name(name, MAX_NODE_HOST_NAME),
            Self::OfWindowsMachine => derived_host_name(name, MAX_WINDOWS_HOST_NAME),
        })
    }
}

/// It ends in a hash of the whole name, because two Nodes must never share one.
fn derived_host_name(name: &str, length: usize) -> Text {
    let (hash, _) = Uuid::new_v5(&Uuid::NAMESPACE_DNS, name.as_bytes()).as_u64_pair();
    let ending = format!("-{:010x}", hash >> 24);
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let mut stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    stem.truncate(length - ending.len());
    format!("{}{ending}", stem.trim_end_matches('-')).into()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Network {
    /// Narrows look-ups by name or tags.
    pub vpc_id: Text,
    /// Chooses among matching vSwitches. Where the two disagree, the vSwitch decides.
    pub zone_id: Text,
    pub v_switch: Option<Reference>,
    pub security_groups: Vec<Reference>,
    pub private_ip_address: Text,
    /// In Mbit/s.
    pub bandwidth_in: u32,
    /// In Mbit/s. Above zero, the instance gets a public address.
    pub bandwidth_out: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub name: Text,
    pub description: Text,
    pub category: Text,
    pub performance_level: Text,
    pub size_gib: u32,
    pub snapshot_id: Text,
    pub device: Text,
    pub encrypted: bool,
    pub kms_key_id: Text,
    pub delete_with_instance: Option<bool>,
}

/// Serialised as parameters of `RunInstances`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Billing {
    pub instance_charge_type: Text,
    pub internet_charge_type: Text,
    pub spot_strategy: Text,
    pub period: u32,
    pub period_unit: Text,
    pub auto_renew: bool,
    pub auto_renew_period: u32,
}

/// A region as people write it.
pub fn place(region: &str) -> Option<Place> {
    let region = region.trim().to_ascii_lowercase();
    is_region(&region).then(|| Place {
        cloud: CLOUD,
        location: region.into(),
        project: Text::default(),
    })
}

/// The two parts of a providerID, if they can be a region and an instance ID.
pub fn locate((region, instance): (&str, &str)) -> Option<(Place, InstanceId)> {
    let serial = instance.strip_prefix("i-")?;
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-';
    let is_sound = !serial.is_empty() && serial.bytes().all(is_plain);
    Some((place(region).filter(|_| is_sound)?, instance.into()))
}

/// Whether this has the form of a region ID, and so is safe as one label of a host name.
pub fn is_region(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
    };
    text.len() <= 63 && text.split('-').all(is_word)
}

/// The rule that a tag breaks, if any.
pub fn tag_problem(key: &str, value: &str) -> Option<&'static str> {
    let has_url = |text: &str| text.contains("http://") || text.contains("https://");
    if !(1..=128).contains(&key.chars().count()) {
        Some("a tag's key must have 1 to 128 characters")
    } else if key.starts_with("aliyun") || key.starts_with("acs:") {
        Some("a tag's key must not start with \"aliyun\" or \"acs:\"")
    } else if value.chars().count() > 128 {
        Some("a tag's value must have at most 128 characters")
    } else if has_url(key) || has_url(value) {
        Some("a tag must not contain \"http://\" or \"https://\"")
    } else {
        None
    }
}

pub fn instance_name_problem(name: &str) -> Option<&'static str> {
    let fits = (2..=128).contains(&name.chars().count())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || ":_.-".contains(c));
    (!fits).then_some("an ECS instance name must have 2 to 128 letters, digits or \":_.-\"")
}

pub fn host_name_problem(name: &str) -> Option<&'static str> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric());
    let fits = (2..=64).contains(&name.len()) && name.split(['.', '-']).all(is_word);
    (!fits).then_some(
        "an ECS host name must have 2 to 64 characters: letters and digits, joined by single dots or hyphens",
    )
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_machine_gets_a_host_name_of_its_own_that_ecs_takes() {
        let long = "a-".repeat(60);
        let [one, other] = ["b", "c"].map(|last| format!("{long}{last}"));
        let names = ["a-b", "a--b", "a---b", "a.b", "a", "1234", &one, &other];
        for (kind, most) in [(HostName::OfMachine, 63), (HostName::OfWindowsMachine, 15)] {
            let hosts = HashSet::from(names.map(|name| kind.for_machine(name).unwrap()));
            assert_eq!(hosts.len(), names.len());
            assert!(hosts.contains("a-b"));
            for kept in ["a.b", "1234"] {
                assert_eq!(hosts.contains(kept), kind == HostName::OfMachine);
            }
            for host in hosts {
                assert!(
                    host_name_problem(&host).is_none() && host.len() <= most,
                    "{host}"
                );
            }
        }
    }

    /// ECS refuses a client token that comes back with another host name.
    #[test]
    fn a_derived_host_name_never_changes() {
        assert_eq!(
            HostName::OfMachine.for_machine("a--b").unwrap(),
            "a-b-f6483836f8"
        );
    }
}
