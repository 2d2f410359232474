//! Where VMs are looked for, and what is found there.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use crate::api::inspect::Inspect;
use crate::api::reconciler::Managed;
use crate::api::{Lister, Policy, Related};
use crate::model::{Instance, Meta, Naming, ObjectKey, Owner, Place, Scope, Shared, Tags, Text};

/// What an API gives the search.
pub trait Collect: Inspect<Machine: Managed> {
    /// Where the Machine's VM is, or where its create was sent.
    fn place(machine: &Self::Machine) -> Option<Place> {
        let stored = Self::stored_id(machine).map(|(place, _)| place);
        stored.or_else(|| machine.intent()?.place.clone())
    }

    fn site(of: &Self::Machine, at: Place, lister: &impl Lister) -> Result<Site, SiteError>;

    /// Whether another controller has taken the Machine over, or is about to.
    fn is_paused(_: &Self::Machine) -> bool {
        false
    }

    fn delete_scope(policy: &Policy) -> DeleteScope {
        match policy.orphans.delete {
            true => DeleteScope::Own,
            false => DeleteScope::Nothing,
        }
    }
}

/// Which VMs with a cluster's tags are drover's to delete. Never another installation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum DeleteScope {
    #[default]
    Nothing,
    Own,
    /// Also those that name no installation, unless they have a Machine's name.
    UnknownOrphans,
    Unknown,
}

/// One place in which one cluster has VMs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub scope: Scope,
    pub marks: Shared<Tags>,
    pub naming: Naming,
    /// Where the cluster's Machines are.
    pub namespace: Text,
    /// What new VMs are tagged with.
    pub installation: Option<Text>,
    /// The Cluster whose workload cluster its VMs join. Empty if that is drover's own target.
    pub workload: Text,
    /// Those that its VMs may be in. Unlike an instance group, a pool keeps a deleted VM.
    pub target_pools: Vec<Text>,
}

/// Why there is no site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SiteError {
    Loading,
    /// Something that it takes is missing, so its VMs cannot be seen.
    Unusable,
    /// Its VMs may be passing to another installation.
    Paused,
    /// It is for another controller.
    Foreign,
}

pub fn found<T>(related: Related<T>) -> Result<Arc<T>, SiteError> {
    match related {
        Related::Found(found) => Ok(found),
        Related::Loading => Err(SiteError::Loading),
        Related::Missing | Related::Unreadable(_) => Err(SiteError::Unusable),
    }
}

/// Names an installation after an object that its Machines depend on. A restart keeps that
/// object's UID; a restore from backup, a move and a second cluster each have another.
pub fn installation(namespace: &Text, object: &Meta) -> Text {
    let name = format!("drover.io/installation/{namespace}/{}", object.uid);
    let (_, low) = Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).as_u64_pair();
    format!("{low:016x}").into()
}

/// A VM, and the site that listed it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub site: Arc<Site>,
    pub instance: Arc<Instance>,
}

impl Listed {
    /// Tells it from a later VM of its name too.
    pub fn key(&self) -> Text {
        let (vm, location) = (&self.instance, &self.site.scope.place.location);
        format!("{}/{location}/{}/{}", vm.project, vm.id, vm.created).into()
    }

    /// The Machine that it says it was made for.
    pub fn machine(&self) -> ObjectKey {
        let name = self.instance.machine_name(self.site.naming);
        let name = name.unwrap_or(&self.instance.name);
        ObjectKey::new(self.site.namespace.clone(), name.clone())
    }

    /// Those of every site that lists it, as no VM says which pools it is in.
    pub fn target_pools<'a>(&self, listed: &'a [Self]) -> BTreeSet<&'a Text> {
        let key = self.key();
        let is_same = |it: &&Self| it.instance.id == self.instance.id && it.key() == key;
        let same = listed.iter().filter(is_same);
        same.flat_map(|it| &it.site.target_pools).collect()
    }

    pub fn owner(&self) -> Owner {
        let uid = self.instance.uid_tag.clone().unwrap_or_default();
        self.site.owner(self.machine().name, uid)
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (vm, place) = (&self.instance, &self.site.scope.place);
        let what = if vm.is_leftover() { "leftover" } else { "VM" };
        write!(f, "{what} {} ({:?} in {place})", vm.id, vm.name)
    }
}

impl Site {
    pub fn owner(&self, name: Text, uid: Text) -> Owner {
        Owner {
            name,
            uid,
            naming: self.naming,
            marks: self.marks.clone(),
        }
    }

    /// The same for every site of one cluster.
    pub(super) fn fleet(&self) -> Text {
        format!("{}/{:?}", self.namespace, *self.marks).into()
    }

    /// The same for every site whose VMs join one cluster.
    pub fn node_cluster(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), self.workload.clone())
    }
}

/// What one search could see.
#[derive(Default)]
pub struct Survey {
    pub listed: Vec<Listed>,
    pub seen: Vec<Arc<Site>>,
    pub failed: Vec<Arc<Site>>,
    /// Some site is not even known.
    pub has_gaps: bool,
}

impl Survey {
    /// Whether every VM of this namespace's clusters would have been found.
    pub fn is_whole(&self, namespace: &Text) -> bool {
        !self.has_gaps && self.failed.iter().all(|site| site.namespace != *namespace)
    }

    /// Whether a VM of this site would have been found. A changed Secret makes another site.
    pub fn covers(&self, site: &Site) -> bool {
        let is_same = |it: &Arc<Site>| it.scope.place == site.scope.place && it.marks == site.marks;
        self.seen.iter().any(is_same) || !(self.has_gaps || self.failed.iter().any(is_same))
    }
}
