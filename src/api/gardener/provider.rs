//! What a cloud must say to serve this API.

use itertools::Itertools;
use serde_json::Value;

use crate::api::check::Check;
use crate::model::{
    AddressKind, Cloud, Fault, Instance, InstanceId, LaunchSpec, Place, Registered, Route, Secret,
    Shared, Tags, Text,
};

/// A cloud that Gardener's classes describe.
#[derive(Debug)]
pub struct Provider {
    /// What a MachineClass's `provider` may say, in any case. The first is the usual spelling.
    pub names: &'static [&'static str],
    /// The kind and plural of its legacy class.
    pub legacy_class: (&'static str, &'static str),
    /// The keys that its Secrets must have, and may have.
    pub required_keys: &'static [Aliases],
    pub optional_keys: &'static [Aliases],
    /// What is wrong with those keys, where the lists cannot say it. Each has its remedy.
    pub check_credentials: Option<fn(&Secret) -> Vec<String>>,
    pub support: Support,
}

/// The names that one setting goes by. The first that is present wins.
pub type Aliases = &'static [&'static str];

#[derive(Debug)]
pub enum Support {
    Driven(&'static Driver),
    /// A legacy class is held to its rules, and no VM is made.
    Validated {
        /// Takes the class's `spec`.
        check: fn(&Value, &mut Check),
        /// Why there will never be a driver, and what to do.
        discontinued: &'static str,
    },
}

/// Reads a cloud's classes, and spells its VMs as Gardener's provider for it does.
#[derive(Debug)]
pub struct Driver {
    pub cloud: Cloud,
    /// The fields that `read` reads.
    pub shape: fn() -> Value,
    /// Takes the description of the VM, and the faults found so far.
    pub read: fn(&Value, Rules, Check) -> Driven,
    /// Gardener's own controller destroys a VM whose ID differs from this by one character.
    pub provider_id: fn(&Place, &Instance) -> Text,
    pub parse_provider_id: fn(&str) -> Option<(Place, InstanceId)>,
    pub node_name: NodeName,
    /// The launch spec with what the annotations of a Machine's `nodeTemplate` add to it.
    pub launch_with: Option<fn(&Shared<LaunchSpec>, &Tags) -> Launchable>,
    /// The labels `provider` and `service` of Gardener's series for cloud calls.
    pub metric_labels: [&'static str; 2],
}

#[derive(Debug)]
pub enum NodeName {
    Derived(fn(machine_name: &str, &InstanceId) -> Text),
    /// The VM's first internal DNS name, which a later VM may get too.
    InternalDns,
}

impl NodeName {
    /// `None` if only a VM that is not in sight, or not yet running, can say.
    pub fn of(&self, machine_name: &str, id: &InstanceId, vm: Option<&Instance>) -> Option<Text> {
        match self {
            Self::Derived(name) => Some(name(machine_name, id)),
            Self::InternalDns => {
                let mut addresses = vm?.addresses.iter();
                Some(
                    addresses
                        .find(|it| it.kind == AddressKind::InternalDns)?
                        .address
                        .clone(),
                )
            }
        }
    }
}

/// A launch spec, or all that is wrong with it.
pub type Launchable = Result<Shared<LaunchSpec>, Vec<Fault>>;

/// The place and marks are read apart from the launch spec, so a broken class can still delete.
#[derive(Debug)]
pub struct Driven {
    pub driver: &'static Driver,
    pub place: Option<Place>,
    /// Where the class chooses among a vendor's clouds.
    pub route: Option<Shared<Route>>,
    /// The cluster and role tags. Empty unless there are both, as one alone matches strangers.
    pub marks: Shared<Tags>,
    pub launch: Launchable,
}

impl Provider {
    /// From a MachineClass's `provider`.
    pub fn named(name: &str) -> Option<&'static Self> {
        let is_it = |known: &&str| known.eq_ignore_ascii_case(name.trim());
        <&Self>::all().find(|provider| provider.names.iter().any(is_it))
    }

    pub fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }

    pub fn driver(&self) -> Option<&'static Driver> {
        match self.support {
            Support::Driven(driver) => Some(driver),
            Support::Validated { .. } => None,
        }
    }
}

pub fn driven(cloud: Cloud) -> Option<&'static Driver> {
    drivers().find(|driver| driver.cloud == cloud)
}

pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    drivers().find_map(|driver| (driver.parse_provider_id)(id.trim()))
}

fn drivers() -> impl Iterator<Item = &'static Driver> {
    <&Provider>::all().filter_map(Provider::driver)
}

/// Which rules a class is held to.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Current,
    Legacy,
}

impl Rules {
    /// The field that describes the VM.
    pub fn root(self) -> &'static str {
        match self {
            Self::Current => "providerSpec",
            Self::Legacy => "spec",
        }
    }
}

/// What the keys of a cloud's cluster tag and role tag contain.
pub struct Marking([&'static str; 2]);

impl Marking {
    pub const SLASHED: Self = Self(["kubernetes.io/cluster/", "kubernetes.io/role/"]);
    pub const DOTTED: Self = Self(["kubernetes.io-cluster-", "kubernetes.io-role-"]);
    pub const DASHED: Self = Self(["kubernetes-io-cluster-", "kubernetes-io-role-"]);

    pub fn is_mark(&self, key: &str) -> bool {
        self.0.iter().any(|part| key.contains(part))
    }

    /// Whether both are among `keys`.
    pub fn check<'a>(
        &self,
        check: &mut Check,
        keys: impl Iterator<Item = &'a Text> + Clone,
    ) -> bool {
        let is_missing = |part: &&str| !keys.clone().any(|key| key.contains(part));
        let missing = self.0.into_iter().filter(is_missing).join("<name> and ");
        check.refuse(
            "tags",
            !missing.is_empty(),
            format!("must include {missing}<name>"),
        );
        missing.is_empty()
    }
}
