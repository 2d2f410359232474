//! The settings of a VM and its parts, whichever API describes them. An empty text is left to Azure.

use itertools::Itertools;
use serde::Serialize;

use super::names::DISKS_TAG;
pub use super::semantics::CLOUD;
use crate::model::{LaunchSpec, Tags, Text, VmSpec};

pub const MAX_TAGS: usize = 50;
pub const MAX_TAG_VALUE: usize = 256;
pub const MAX_USER_DATA: usize = 65_535;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub size: Text,
    pub zone: Text,
    pub grouping: Grouping,
    pub image: Image,
    pub terms: Terms,
    pub os_disk: OsDisk,
    pub data_disks: Vec<DataDisk>,
    pub disk_controller: Text,
    pub ultra_ssd: Option<bool>,
    pub network: Network,
    pub login: Login,
    /// A resource ID, or a name in the VM's group.
    pub identity: Text,
    pub spot: Option<Spot>,
    pub security: Security,
    pub diagnostics: Option<Diagnostics>,
    pub reservation_group: Text,
    pub tags: Tags,
    /// Whether to look the size up first. Gardener's credentials need not be able to.
    pub checks_size: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Grouping {
    #[default]
    None,
    /// A resource ID, or a name in the VM's group.
    AvailabilitySet(Text),
    ScaleSet(Text),
    /// An availability set that comes with its first VM and goes with its last. Resolving keeps it
    /// only for a size that has no zones, and finds its fault domains.
    Own {
        name: Text,
        fault_domains: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub enum Image {
    /// A resource ID, which may leave out its subscription.
    #[default]
    Id(Text),
    /// Publisher, offer, SKU and version.
    Urn([Text; 4]),
    Community(Text),
    Shared(Text),
}

/// Those of a marketplace image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Terms {
    #[default]
    None,
    /// Resolving looks the image's plan up.
    Unknown,
    ToAccept(Plan),
    /// By the user.
    Accepted(Plan),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub struct Plan {
    pub publisher: Text,
    pub product: Text,
    pub name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OsDisk {
    /// What follows the Machine's name.
    pub suffix: &'static str,
    pub os_type: Text,
    pub create_option: Text,
    pub size_gb: i64,
    pub caching: Text,
    pub is_ephemeral: bool,
    pub storage_type: Text,
    pub encryption_set: Text,
    pub security_encryption: Text,
    pub security_encryption_set: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataDisk {
    /// What follows the Machine's name.
    pub suffix: Text,
    pub lun: i64,
    pub size_gb: i64,
    pub caching: Text,
    pub storage_type: Text,
    pub encryption_set: Text,
    /// It is the user's, and outlives its VM.
    pub is_kept: bool,
    /// With one, the disk is made first and then attached.
    pub image: Option<Image>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Network {
    /// Of the virtual network. All else is in the VM's group.
    pub group: Text,
    pub vnet: Text,
    pub subnet: Text,
    /// The name of the IP configuration, if it is not the interface's.
    pub configuration: Option<&'static str>,
    pub is_accelerated: Option<bool>,
    pub forwards: bool,
    pub has_public_address: bool,
    /// Resolving leaves it on only if the subnet has IPv6.
    pub has_ipv6: bool,
    pub security_group: Text,
    pub application_groups: Vec<Text>,
    pub public_balancer: Text,
    pub internal_balancer: Text,
    /// A position among the public balancer's rules.
    pub nat_rule: Option<u32>,
    pub resolved: Links,
}

/// Resource IDs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Links {
    pub subnet: Text,
    pub pools: Vec<Text>,
    pub nat_rule: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: Text,
    pub is_windows: bool,
    /// Otherwise the VM gets a random password, which nobody learns.
    pub is_key_only: bool,
    pub key_path: Text,
    pub key: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spot {
    /// A decimal number.
    pub max_price: Option<Text>,
}

/// Named as Azure names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    pub encryption_at_host: Option<bool>,
    pub security_type: Text,
    pub uefi_settings: Uefi,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Uefi {
    pub secure_boot_enabled: Option<bool>,
    pub v_tpm_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostics {
    pub enabled: bool,
    pub storage_uri: Text,
}

impl Spec {
    /// The tag that lists the data disks which go with the VM, as far as a value has room.
    pub fn disks_tag(&self) -> Option<(Text, Text)> {
        let doomed = self.data_disks.iter().filter(|it| !it.is_kept);
        let mut length = 0;
        let mut fitting = doomed.map(|it| &it.suffix).take_while(|suffix| {
            length += suffix.len() + 1;
            length <= MAX_TAG_VALUE
        });
        let value = fitting.join(",");
        (!value.is_empty()).then(|| (DISKS_TAG.into(), value.into()))
    }
}

impl VmSpec for Spec {
    fn instance_type(&self) -> &Text {
        &self.size
    }

    fn with_instance_type(&self, name: &Text) -> LaunchSpec {
        LaunchSpec::new(Self {
            size: name.clone(),
            ..self.clone()
        })
    }

    fn stock(&self) -> String {
        let Self {
            zone,
            grouping,
            spot,
            reservation_group,
            ..
        } = self;
        format!("{zone} {grouping:?} {spot:?} {reservation_group}")
    }

    fn is_spot(&self) -> bool {
        self.spot.is_some()
    }

    fn tags(&self) -> Tags {
        self.tags.clone()
    }

    fn has_room_for(&self, marks: &Tags, more: usize) -> bool {
        let keys = self.tags.keys().merge(marks.keys()).dedup();
        keys.count() + self.disks_tag().iter().count() + more <= MAX_TAGS
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        vec![
            ("instance type", self.size.to_string()),
            ("zone", self.zone.to_string()),
        ]
    }
}
