//! The kinds of resource that make up a Machine.

use crate::model::Action;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Vm,
    Interface,
    Address,
    Disk,
    Set,
}

/// An `api-version`, and the one that Stack Hub serves in its place.
pub type Versions = [&'static str; 2];

pub const COMPUTE: Versions = ["2026-04-01", "2019-03-01"];
pub const NETWORK: Versions = ["2026-05-01", "2017-10-01"];

pub struct Calls {
    /// The type, as in a resource ID.
    pub path: &'static str,
    pub versions: Versions,
    /// In messages, and at the start of a leftover's ID.
    pub noun: &'static str,
    pub get: Action,
    pub list: Action,
    pub put: Action,
    pub delete: Action,
    /// Reads one of its operations.
    pub poll: Action,
}

macro_rules! calls {
    ($service:literal, $type:literal, $versions:expr, $noun:literal, $poll:literal) => {
        &Calls {
            path: concat!("Microsoft.", $service, "/", $type),
            versions: $versions,
            noun: $noun,
            get: concat!($type, ".get"),
            list: concat!($type, ".list"),
            put: concat!($type, ".put"),
            delete: concat!($type, ".delete"),
            poll: $poll,
        }
    };
}

impl Kind {
    pub const PARTS: [Self; 4] = [Self::Interface, Self::Address, Self::Disk, Self::Set];

    pub fn calls(self) -> &'static Calls {
        match self {
            Self::Vm => calls!(
                "Compute",
                "virtualMachines",
                COMPUTE,
                "VM",
                "operations.get"
            ),
            Self::Interface => calls!(
                "Network",
                "networkInterfaces",
                NETWORK,
                "interface",
                "networkOperations.get"
            ),
            Self::Address => calls!(
                "Network",
                "publicIPAddresses",
                NETWORK,
                "address",
                "networkOperations.get"
            ),
            Self::Disk => calls!(
                "Compute",
                "disks",
                ["2026-03-02", "2017-03-30"],
                "disk",
                "operations.get"
            ),
            Self::Set => calls!(
                "Compute",
                "availabilitySets",
                COMPUTE,
                "availabilitySet",
                "operations.get"
            ),
        }
    }

    pub fn noun(self) -> &'static str {
        self.calls().noun
    }
}
