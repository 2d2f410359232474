//! What a Machine asks of its cloud. It asks about itself alone, and never learns of batching.

use std::sync::Arc;

use super::{
    Capacity, Change, CloudError, Few, Instance, InstanceId, Launch, LaunchSpec, Owner, Shared,
    Tags, Text, Time, TypeChoice,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Exists(Lookup),
    /// Every VM with these marks, in a routine sweep begun after this time.
    Census(Shared<Tags>, Time),
    Create(Arc<Launch>),
    Update(InstanceId, Change),
    Delete(InstanceId),
    /// Whether the networks and image of this spec exist in the account.
    Check(Shared<LaunchSpec>),
    /// The size of an instance type.
    Measure(Text),
    Choose(Arc<TypeChoice>),
}

impl Request {
    /// Whether it is a look-up that only waits for a routine sweep.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Exists(lookup) if matches!(lookup.way, LookupKind::Sweep(_)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub owner: Owner,
    pub ids: Few<InstanceId>,
    pub way: LookupKind,
}

/// How to look, from the cheapest to the dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupKind {
    /// By ID and name, in a routine sweep begun after this time. Proves presence only.
    Sweep(Time),
    /// By name and soon: in a sweep begun after this time, or directly if that is cheaper.
    Survey(Time),
    ById,
    ByName,
}

pub type Answer = Result<Outcome, CloudError>;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Seen(Sighting),
    Created(InstanceId),
    Done,
    /// The delete has run to its end, which proves that the VM is gone.
    Deleted,
    Resolved(Shared<LaunchSpec>),
    Measured(Capacity),
    /// An instance type.
    Chosen(Text),
    /// Withdrawn before it took effect.
    Revoked,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    pub instances: Vec<Arc<Instance>>,
    /// Those that the cloud says have gone.
    pub deleted: Vec<Arc<Instance>>,
    /// When the look began. It says nothing of what happened later.
    pub as_of: Time,
    pub account: Text,
    /// Whether these credentials have seen any VM of the owner's cluster.
    pub knows_cluster: bool,
    /// Whether other Machines seem about to be created too.
    pub is_crowded: bool,
    /// Whether the limits have room for a rollout to look more often.
    pub is_urgent: bool,
}
