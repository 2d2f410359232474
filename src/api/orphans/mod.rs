//! VMs that no Machine uses: where to look for them, whose they are, and which may go.

mod claims;
mod node;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

pub use self::claims::{Claim, Claims, Maker, Standing, Suspect, suspects};
pub use self::node::{CORDONED_LABEL, node_on};
pub use self::verdict::{Judge, Kept, Reach};
use super::inspect::Inspect;
use super::{Policy, Related, World};
use crate::model::{
    Instance, Meta, Naming, Object, ObjectKey, Owner, Place, Scope, Shared, Tags, Text,
};

/// What an API family gives the search.
pub trait Collect: Inspect {
    /// Where the Machine's VM is, or where its create was sent.
    fn place(machine: &Self::Machine) -> Option<Place>;

    fn site<W: World>(
        machine: &Self::Machine,
        place: Place,
        world: &W,
        policy: &Policy,
    ) -> Result<Site, Lack>;

    /// Whether another controller has taken the Machine over, or is about to.
    fn is_paused(_: &Self::Machine) -> bool {
        false
    }

    fn reach(policy: &Policy) -> Reach {
        match policy.orphans.delete {
            true => Reach::Own,
            false => Reach::Nothing,
        }
    }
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
    pub nodes: NodeSource,
    /// Those that its VMs may be in. Unlike an instance group, a pool keeps a deleted VM.
    pub target_pools: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NodeSource {
    /// The cluster whose Nodes drover watches.
    Target,
    /// The workload cluster of the Cluster with this name.
    Workload(Text),
    /// drover is given no cluster, though the VMs may join one.
    None,
}

/// Why there is no site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lack {
    Loading,
    /// Something that it takes is missing, so its VMs cannot be seen.
    Unusable,
    /// Its VMs may be passing to another installation.
    Paused,
    /// It is for another controller.
    Foreign,
}

pub fn found<T: Object>(related: Related<T>) -> Result<Arc<T>, Lack> {
    match related {
        Related::Found(found) => Ok(found),
        Related::Loading => Err(Lack::Loading),
        Related::Missing | Related::Unreadable(_) => Err(Lack::Unusable),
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
        let Instance {
            id,
            project,
            created,
            ..
        } = &*self.instance;
        let location = &self.site.scope.place.location;
        format!("{project}/{location}/{id}/{created}").into()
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
    fn fleet(&self) -> Text {
        format!("{}/{:?}", self.namespace, *self.marks).into()
    }
}
