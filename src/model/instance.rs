//! A VM, as much of it as drover needs.

use serde::{Deserialize, Serialize};

use super::{Naming, Owner, Place, Shared, Tags, Text, Time};

/// What the cloud's calls take to address a VM within a place.
pub type InstanceId = Text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub name: Text,
    /// The tag `Name`. It and the UID tag stand apart so that a set's VMs can share `tags`.
    pub name_tag: Option<Text>,
    /// The UID of the Machine that drover made this VM for.
    pub uid_tag: Option<Text>,
    pub tags: Shared<Tags>,
    pub power: Power,
    /// The cloud's own word for the state. For a VM that has failed, also the cloud's reason.
    pub state: Text,
    pub project: Text,
    /// Where a place does not say it, or the zone is not the place's location.
    pub region: Text,
    pub zone: Text,
    pub instance_type: Text,
    /// Internal addresses first, the primary one leading.
    pub addresses: Box<[Address]>,
    pub created: Time,
    pub started: Time,
    pub interruptible: bool,
    /// The cloud has given notice that it will take this VM back. Some tell only the VM itself.
    pub termination_notice: bool,
    /// It never ran, as the cloud had no room for it after all.
    pub sold_out: bool,
    pub deletion_protected: bool,
    /// It has secure boot or a virtual TPM, where the cloud says.
    pub shielded: bool,
    /// More of what it was made with, by the cloud's names, for [`drift`](super::drift).
    pub settings: Shared<Tags>,
    /// The IDs of its disks, while it waits to be [named](super::Change::Name).
    pub unnamed_disks: Box<[Text]>,
}

impl Instance {
    /// The key in `settings` of the dedicated host that drover allocated for this VM.
    pub const OWN_HOST: &str = "own host";

    /// The name of the Machine that this VM says it belongs to.
    pub fn machine_name(&self, naming: Naming) -> Option<&Text> {
        match naming {
            Naming::NameTag => self.name_tag.as_ref(),
            Naming::InstanceName => Some(&self.name),
        }
    }

    /// Whether this is the VM that `id` names in `place`. Where IDs are names, they recur in other
    /// projects and zones.
    pub fn is_at(&self, place: &Place, id: &InstanceId) -> bool {
        let same_place = (place.location.is_empty()
            || [&self.zone, &self.region].contains(&&place.location))
            && (place.project.is_empty() || self.project == place.project);
        self.id == *id && (self.id != self.name || same_place)
    }

    pub fn has_marks(&self, marks: &Tags) -> bool {
        let has = |(key, value)| self.tags.get::<Text>(key) == Some(value);
        !marks.is_empty() && marks.iter().all(has)
    }

    pub fn was_made_for(&self, owner: &Owner) -> bool {
        self.uid_tag.as_ref() == Some(&owner.uid)
    }

    pub fn is_leftover(&self) -> bool {
        self.power == Power::Leftover
    }

    /// Whether this VM, whoever's it is, keeps another of the owner's name from being made.
    pub fn holds_name_of(&self, owner: &Owner) -> bool {
        owner.naming == Naming::InstanceName && self.id == owner.name
    }

    /// Whether a look-up by name should return this VM.
    pub fn answers_to(&self, owner: &Owner) -> bool {
        self.was_made_for(owner)
            || self.holds_name_of(owner)
            || (self.machine_name(owner.naming) == Some(&owner.name)
                && self.has_marks(&owner.marks))
    }
}

/// What the cloud's state means to the lifecycle. In all but `Deleted` and `Leftover` the VM exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    Starting,
    Running,
    Stopping,
    Stopped,
    /// The cloud could not make it, or it has broken. Only a delete helps.
    Failed,
    /// It has gone, and a look by ID still shows why. No listing or search has it.
    Deleted,
    /// Not a VM, but a part that was made for one and that none holds: a port, a disk. It has its
    /// Machine's name and tags and an ID that no VM has, and `state` says what it is. Its delete
    /// removes it alone.
    Leftover,
    /// A state that drover does not know; clouds add new ones.
    #[default]
    Other,
}

/// A Kubernetes `NodeAddress`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: AddressKind,
    pub address: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AddressKind {
    #[serde(rename = "InternalIP")]
    InternalIp,
    #[serde(rename = "ExternalIP")]
    ExternalIp,
    #[serde(rename = "InternalDNS")]
    InternalDns,
    #[serde(rename = "ExternalDNS")]
    ExternalDns,
    Hostname,
    #[serde(other)]
    Other,
}
