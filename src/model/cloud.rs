//! A cloud, as the shared code knows it: by what it declares, and never by its name.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Text, TypeName};

/// What a cloud plugs into a folder that may not import it. `providers/mod.rs` implements this for
/// each such type, so the registry is complete at compile time.
pub trait Registered: Sized {
    fn all() -> impl Iterator<Item = Self>;
}

/// A cloud that drover drives. Two are equal if their names are.
#[derive(Clone, Copy, derive_more::Debug, derive_more::Display)]
#[debug("{self}")]
#[display("{}", _0.name)]
pub struct Cloud(pub &'static CloudInfo);

pub struct CloudInfo {
    /// As in `[clouds.<name>]`, metric labels and stored intents.
    pub name: &'static str,
    /// The region of a place's location.
    pub region_of: fn(&str) -> &str,
    /// `None` if no instance type can have this name.
    pub read_type: fn(&str) -> Option<TypeName>,
    pub semantics: Semantics,
}

/// How a cloud behaves, where clouds differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Semantics {
    pub naming: Naming,
    pub resend: Resend,
    /// One call can create several alike VMs. Each carries its Machine's UID from the start, and is
    /// named afterwards.
    pub batches_creates: bool,
    /// An accepted create may still fail while its VM starts, so the VM is recorded once it runs.
    pub fails_late: bool,
    /// Some settings can only be given to a VM that exists, by
    /// [`Initialize`](super::Change::Initialize).
    pub initializes: bool,
    /// A target pool may list a VM by its address, which a VM that has gone no longer shows.
    pub pools_list_addresses: bool,
    /// A create makes parts that outlive the VM, such as ports or disks. The driver shows each that
    /// no VM holds as a [`Leftover`](super::Power::Leftover).
    pub leaves_parts: bool,
    /// A providerID alone does not lead to its VM, and another group or account can look the same
    /// in every name. So where the VM is gets stored even on a Machine that is taken over.
    pub pins_at_takeover: bool,
    /// It can say how many GPUs an instance type has.
    pub counts_gpus: bool,
}

impl Semantics {
    /// The simplest cloud, for others to say how they differ.
    pub const PLAIN: Self = Self {
        naming: Naming::NameTag,
        resend: Resend::Token,
        batches_creates: false,
        fails_late: false,
        initializes: false,
        pools_list_addresses: false,
        leaves_parts: false,
        pins_at_takeover: false,
        counts_gpus: true,
    };
}

/// What makes a create harmless that is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    Token,
    /// The token, if the create goes to the same zone, and went in a call of its own.
    TokenInZone,
    Name,
    /// So none is sent again until a search after the lag window has found no VM.
    Nothing,
}

/// Where a VM carries its Machine's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Naming {
    NameTag,
    InstanceName,
}

impl Cloud {
    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn semantics(self) -> Semantics {
        self.0.semantics
    }

    pub fn read_type(self, name: &str) -> Option<TypeName> {
        (self.0.read_type)(name)
    }
}

impl PartialEq for Cloud {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Cloud {}

impl PartialOrd for Cloud {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Cloud {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl Hash for Cloud {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Serialize for Cloud {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Cloud {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = Text::deserialize(deserializer)?;
        let known = Self::all().find(|cloud| name == cloud.name());
        known.ok_or_else(|| de::Error::custom("drover drives no such cloud"))
    }
}
