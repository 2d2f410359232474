//! What it takes to make a VM.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use dyn_eq::DynEq;
use dyn_hash::DynHash;

use super::{HostOrder, Naming, Owner, Sensitive, Shared, Tags, Text};

/// The tag or label that says which installation of drover made a VM.
pub const INSTALLATION_TAG: &str = "drover-installation";
/// On a VM with no room for that tag, it joins the installation to the UID in the UID tag.
const JOINER: char = '_';
/// The tag that carries a Machine's name, under [`Naming::NameTag`].
pub const NAME_TAG: &str = "Name";

/// What the shared code may ask of a cloud's own description of a VM.
pub trait VmSpec: Any + DynEq + DynHash + Debug + Send + Sync {
    fn instance_type(&self) -> &Text;

    fn with_instance_type(&self, name: &Text) -> LaunchSpec;

    /// What else, within a scope, decides whether the cloud has room for it, such as its zone. A
    /// shortage holds for the specs that have the same type and the same text.
    fn stock(&self) -> String;

    /// Whether the cloud may take its VMs back.
    fn is_spot(&self) -> bool;

    /// The GPUs that it adds to its instance type.
    fn attached_gpus(&self) -> u32 {
        0
    }

    /// As a listing will show them.
    fn tags(&self) -> Tags;

    /// Whether its VM can carry these marks, and this many more tags.
    fn has_room_for(&self, marks: &Tags, more: usize) -> bool;

    /// What [`drift`](super::drift) compares, by the names in [`Instance`](super::Instance)'s
    /// `settings`. An empty value is left to the cloud.
    fn settings(&self) -> Vec<(&'static str, String)>;

    /// For [`Resend::TokenInZone`](super::Resend::TokenInZone): specs with the same word launch in
    /// the same zone. `None` if a look-up decides the zone.
    fn zone(&self) -> Option<Text> {
        None
    }

    /// Whether alike launches may share a call, where the cloud [has such](super::Semantics).
    fn is_batchable(&self) -> bool {
        false
    }

    /// In bytes, if the cloud has dedicated hosts.
    fn max_user_data(&self) -> usize {
        usize::MAX
    }

    /// If each of its VMs gets a dedicated host of its own. Only a resolved spec knows the zone.
    fn host(&self) -> Option<HostOrder> {
        None
    }

    /// The spec of the VM on that host.
    fn on_host(&self, _id: &Text) -> Option<LaunchSpec> {
        None
    }

    fn needs_initialization(&self) -> bool {
        false
    }
}

dyn_eq::eq_trait_object!(VmSpec);
dyn_hash::hash_trait_object!(VmSpec);

/// The settings that the Machines of a set have in common, in their cloud's own type.
#[derive(Clone, Debug, derive_more::Deref, Eq, Hash)]
#[deref(forward)]
#[allow(
    clippy::derived_hash_with_manual_eq,
    reason = "the derive cannot compare trait objects"
)]
pub struct LaunchSpec(Arc<dyn VmSpec>);

impl PartialEq for LaunchSpec {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl LaunchSpec {
    pub fn new(spec: impl VmSpec) -> Self {
        Self(Arc::new(spec))
    }

    /// `None` if it is another cloud's.
    pub fn get<T: VmSpec>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

/// One create. The driver names and tags the VM so that it [answers to](super::Instance::answers_to)
/// `owner`, and adds the UID tag.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub owner: Owner,
    pub spec: Shared<LaunchSpec>,
    pub user_data: Option<Sensitive>,
    /// The same for every resend of one attempt.
    pub token: uuid::Uuid,
    /// Whether it may go in one call with others, under a token that it cannot send again alone.
    pub is_batchable: bool,
    /// Whether it is better withdrawn than sent, once its type is known to be sold out.
    pub may_fall_back: bool,
    /// No controller has sent a create for its Machine before. So it has no parts, but for those
    /// that this very launch has made, as a call may be sent again.
    pub is_first: bool,
}

impl Launch {
    /// Whether one call can carry both.
    pub fn is_like(&self, other: &Self) -> bool {
        self.is_batchable
            && other.is_batchable
            && self.spec == other.spec
            && self.owner.marks == other.owner.marks
            && self.user_data == other.user_data
    }

    /// The same create, of a VM that names its installation. Only a driver may read its owner.
    pub fn made_by(&self, installation: Text) -> Self {
        let (mut launch, mut marks) = (self.clone(), Tags::clone(&self.owner.marks));
        marks.insert(INSTALLATION_TAG.into(), installation.clone());
        let uid_and_name = 1 + usize::from(self.owner.naming == Naming::NameTag);
        match self.spec.has_room_for(&marks, uid_and_name) {
            true => launch.owner.marks = Shared::new(marks),
            false => launch.owner.uid = format!("{}{JOINER}{installation}", self.owner.uid).into(),
        }
        // A batch has room for nothing but UIDs.
        launch.is_batchable &= launch.owner.uid == self.owner.uid;
        launch
    }
}

/// Takes the Machine's UID out of a VM's tags, and leaves the installation as a tag of its own.
pub fn take_uid(tags: &mut Tags, key: &str) -> Option<Text> {
    let value = tags.remove(key)?;
    let Some((uid, installation)) = value.split_once(JOINER) else {
        return Some(value);
    };
    tags.insert(INSTALLATION_TAG.into(), installation.into());
    Some(uid.into())
}
