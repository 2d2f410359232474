//! The launch spec of a Compute Engine instance, whichever API described it, and the names that
//! Compute Engine takes.
//!
//! An image, network or type is a short name, which the driver completes from the scope's project
//! and zone, or a path or URL, which is sent as it is. Empty text and zero leave a field unsent.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::semantics::{CLOUD, region_of};
use crate::model::{Address, AddressKind, Instance, LaunchSpec, Sensitive, Tags, Text, VmSpec};

/// The label that holds the UID of the Machine that a VM was made for.
pub const UID_LABEL: &str = "drover-machine-uid";

/// A network tag appears among a VM's tags, and an owner's marks, under this prefix and with an
/// empty value. No label can clash, as a label has no colon.
pub const NETWORK_TAG: &str = "network-tag:";

pub const MAX_METADATA_VALUE: usize = 256 * 1024;
pub const MAX_LABELS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub machine_type: Text,
    pub description: Text,
    pub min_cpu_platform: Text,
    pub disks: Vec<Disk>,
    pub interfaces: Vec<Interface>,
    pub service_accounts: Vec<ServiceAccount>,
    pub labels: Tags,
    pub network_tags: Vec<Text>,
    /// An entry here outranks the user data.
    pub metadata: BTreeMap<Text, Sensitive>,
    pub boot_script: BootScript,
    /// Bound to the VM and its disks.
    pub resource_tags: Vec<ResourceTag>,
    /// Whether a tag that is missing or hidden is left out, rather than keeping the VM from being made.
    pub skips_unresolved_tags: bool,
    pub can_ip_forward: bool,
    pub deletion_protection: bool,
    pub nested_virtualization: Option<bool>,
    pub scheduling: Scheduling,
    pub gpus: Vec<Gpu>,
    pub shielding: Shielding,
    pub confidential: Option<Confidential>,
}

impl Spec {
    /// Without the spaces that people leave around names.
    pub fn trimmed(mut self) -> Self {
        let mut names = vec![&mut self.machine_type];
        names.extend(self.gpus.iter_mut().map(|gpu| &mut gpu.kind));
        for disk in &mut self.disks {
            names.extend([&mut disk.disk_type, &mut disk.image]);
        }
        for nic in &mut self.interfaces {
            names.extend([&mut nic.project, &mut nic.network, &mut nic.subnetwork]);
        }
        for account in &mut self.service_accounts {
            names.extend(account.scopes.iter_mut().chain([&mut account.email]));
        }
        names
            .into_iter()
            .for_each(|name| *name = name.trim().into());
        self
    }
}

impl VmSpec for Spec {
    fn instance_type(&self) -> &Text {
        &self.machine_type
    }

    fn with_instance_type(&self, name: &Text) -> LaunchSpec {
        LaunchSpec::new(Self {
            machine_type: name.clone(),
            ..self.clone()
        })
    }

    fn stock(&self) -> String {
        // Disks and addresses run out too.
        let disks = Vec::from_iter(self.disks.iter().map(|it| &it.disk_type));
        format!(
            "{:?}",
            (self.is_spot(), &self.gpus, disks, &self.interfaces)
        )
    }

    fn is_spot(&self) -> bool {
        self.scheduling.is_interruptible()
    }

    fn attached_gpus(&self) -> u32 {
        self.gpus.first().map_or(0, |gpu| gpu.count)
    }

    fn tags(&self) -> Tags {
        let network_tags = self.network_tags.iter().map(|tag| network_tag(tag));
        self.labels
            .clone()
            .into_iter()
            .chain(network_tags)
            .collect()
    }

    fn has_room_for(&self, marks: &Tags, more: usize) -> bool {
        let is_added =
            |key: &&Text| !self.labels.contains_key(*key) && !key.starts_with(NETWORK_TAG);
        self.labels.len() + marks.keys().filter(is_added).count() + more <= MAX_LABELS
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let short = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let (nic, account) = (self.interfaces.first(), self.service_accounts.first());
        // "default" stands for an address that only the project knows.
        let email = account
            .map(|it| it.email.to_string())
            .filter(|it| it != "default");
        vec![
            ("instance type", short(&self.machine_type)),
            ("deletion protection", self.deletion_protection.to_string()),
            (
                "network",
                nic.iter().map(|nic| short(&nic.network)).collect(),
            ),
            (
                "subnetwork",
                nic.iter().map(|nic| short(&nic.subnetwork)).collect(),
            ),
            ("canIpForward", self.can_ip_forward.to_string()),
            ("serviceAccount", email.unwrap_or_default()),
        ]
    }
}

/// As it appears among a VM's tags.
pub fn network_tag(tag: &str) -> (Text, Text) {
    (format!("{NETWORK_TAG}{tag}").into(), Text::default())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub boot: bool,
    pub auto_delete: bool,
    /// A local SSD rather than a persistent disk.
    pub scratch: bool,
    pub size_gb: u64,
    pub disk_type: Text,
    /// `NVME` or `SCSI`.
    pub interface: Text,
    pub image: Text,
    pub labels: Tags,
    pub provisioned_iops: u64,
    pub provisioned_throughput: u64,
    pub storage_pool: Text,
    pub encryption: Option<Encryption>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encryption {
    pub key: DiskKey,
    pub service_account: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DiskKey {
    /// `projects/…/cryptoKeys/…`, or the same from `locations/` on for the scope's project.
    Kms(Text),
    /// The base64 text that Compute Engine takes.
    Raw(Sensitive),
    RsaEncrypted(Sensitive),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interface {
    /// The host project of a shared VPC.
    pub project: Text,
    pub network: Text,
    pub subnetwork: Text,
    pub public_ip: bool,
    /// Such as `IPV4_IPV6`.
    pub stack_type: Text,
    /// `INTERNAL` or `EXTERNAL`.
    pub ipv6_access_type: Text,
    pub alias_ranges: Vec<AliasRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AliasRange {
    #[serde(rename = "ipCidrRange")]
    pub cidr: Text,
    #[serde(rename = "subnetworkRangeName")]
    pub subnetwork_range: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServiceAccount {
    pub email: Text,
    pub scopes: Vec<Text>,
}

/// Which metadata entry carries the user data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum BootScript {
    /// `user-data`.
    #[default]
    UserData,
    /// `sysprep-specialize-script-ps1`, without any `<powershell>` wrapper.
    Windows,
    /// `user-data` for a `#cloud-config`, and `startup-script` for anything else.
    ByContent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResourceTag {
    /// The parent is an organisation or a project.
    Named {
        parent: Text,
        key: Text,
        value: Text,
    },
    /// `tagKeys/…` and `tagValues/…`, which resolving turns a named tag into.
    Ids { key: Text, value: Text },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    pub preemptible: bool,
    pub model: Option<ProvisioningModel>,
    pub automatic_restart: Option<bool>,
    pub on_host_maintenance: Option<Maintenance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all(serialize = "UPPERCASE"))]
pub enum ProvisioningModel {
    Standard,
    Spot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all(serialize = "UPPERCASE"))]
pub enum Maintenance {
    Terminate,
    Migrate,
}

impl Scheduling {
    pub fn is_interruptible(&self) -> bool {
        self.preemptible || self.model == Some(ProvisioningModel::Spot)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gpu {
    #[serde(rename = "type")]
    pub kind: Text,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Shielding {
    /// Left to Compute Engine.
    #[default]
    Unset,
    /// Resolving makes it [`USUAL`](Self::USUAL) for a UEFI boot image, and otherwise
    /// [`OFF`](Self::OFF).
    ByImage,
    Set {
        #[serde(rename = "enableSecureBoot")]
        secure_boot: bool,
        #[serde(rename = "enableVtpm")]
        vtpm: bool,
        #[serde(rename = "enableIntegrityMonitoring")]
        integrity_monitoring: bool,
    },
}

impl Shielding {
    pub const USUAL: Self = Self::Set {
        secure_boot: false,
        vtpm: true,
        integrity_monitoring: true,
    };
    pub const OFF: Self = Self::Set {
        secure_boot: false,
        vtpm: false,
        integrity_monitoring: false,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Confidential {
    /// The technology is left to Compute Engine.
    #[serde(rename = "")]
    Any,
    Sev,
    SevSnp,
    Tdx,
}

/// The three names under which a VM's Node may join.
pub fn internal_names(instance: &Instance) -> [Address; 3] {
    let (name, zone, project) = (&instance.name, &instance.zone, &instance.project);
    let names = [
        format!("{name}.{zone}.c.{project}.internal"),
        format!("{name}.c.{project}.internal"),
        name.to_string(),
    ];
    names.map(|name| Address {
        kind: AddressKind::InternalDns,
        address: name.into(),
    })
}

/// Whether a VM, zone, group, type or network tag can be called this.
pub fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(allowed)
}

/// An ID, a number, or an old ID with its domain, such as `example.com:shop`.
pub fn is_project(project: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.:".contains(c);
    project.len() <= 128
        && project.starts_with(|c: char| c.is_ascii_alphanumeric())
        && project.chars().all(allowed)
}

pub fn name_problem(name: &str) -> Option<String> {
    (!is_name(name)).then(|| {
        format!(
            "{name:?} is not a name that Compute Engine takes: use 1 to 63 lower-case letters, \
             digits and hyphens, from a letter to a letter or digit"
        )
    })
}

pub fn label_problem(key: &str, value: &str) -> Option<String> {
    // Letters of scripts that have no case are allowed too.
    let letter = |c: char| c.is_alphabetic() && !c.is_uppercase();
    let fits = |text: &str| {
        let allowed = |c: char| letter(c) || c.is_numeric() || c == '_' || c == '-';
        text.chars().count() <= 63 && text.chars().all(allowed)
    };
    let rule = "up to 63 lower-case letters, digits, underscores and hyphens";
    if !fits(key) || !key.starts_with(letter) {
        Some(format!(
            "{key:?} is not a label key that Compute Engine takes: use {rule}, a letter first"
        ))
    } else {
        (!fits(value)).then(|| {
            format!("label {key} has a value that Compute Engine does not take: use {rule}")
        })
    }
}

pub fn metadata_problem(key: &str, value: &[u8]) -> Option<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if key.is_empty() || key.len() > 128 || !key.chars().all(allowed) {
        Some(format!(
            "{key:?} is not a metadata key: use 1 to 128 letters, digits, underscores and hyphens"
        ))
    } else {
        (value.len() > MAX_METADATA_VALUE).then(|| {
            format!(
                "the value of {key} has {} bytes, and Compute Engine takes {MAX_METADATA_VALUE}",
                value.len()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubernetes_names_that_do_not_fit_are_refused() {
        assert!(is_name("a") && is_name("worker-1") && is_name(&"a".repeat(63)));
        for name in ["", "1a", "a-", "a.b", "A", "a/b", "..", &"a".repeat(64)] {
            assert!(!is_name(name), "{name}");
        }
    }

    #[test]
    fn labels_take_no_slash_dot_or_capital() {
        assert_eq!(label_problem("team_a", ""), None);
        assert_eq!(label_problem("部門", "1-a"), None);
        for (key, value) in [("a/b", ""), ("1a", ""), ("", ""), ("a", "B"), ("a", "1.2")] {
            assert!(label_problem(key, value).is_some(), "{key}={value}");
        }
    }
}
