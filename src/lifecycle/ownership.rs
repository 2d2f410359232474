//! Whose a VM is. A providerID alone does not say: a copied manifest keeps it.

use crate::model::{Instance, InstanceId, Meta, Owner, Place, Sabotage, Text};

/// What else is in the cluster.
pub trait Neighbours {
    fn asker(&self) -> &Meta;

    /// The Machines of this name, in every namespace that is watched.
    fn named(&self, name: &Text) -> Vec<Neighbour>;

    fn has_machine_with_uid(&self, uid: &str) -> bool;

    /// Whether a Node may be running on this VM. True while that is not known.
    fn has_node_on(&self, instance: &Instance) -> bool;

    /// The Machine, as `namespace/name`, that this VM's Node says it belongs to.
    fn machine_of_node_on(&self, instance: &Instance) -> Option<Text>;

    /// Whether a Machine of this name exists in the asking Machine's namespace.
    fn has_machine_named(&self, name: &Text) -> bool {
        let is_beside = |other: &Neighbour| other.meta.key.namespace == self.asker().key.namespace;
        self.named(name).iter().any(is_beside)
    }
}

pub struct Neighbour {
    pub meta: Meta,
    pub stored: Option<(Place, InstanceId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The owner may change and delete it.
    Ours,
    Anothers,
    /// No Machine in sight claims it, but its tags are not this cluster's, or its Node is another
    /// namespace's. Deleting it may destroy a stranger's VM, and forgetting it may leak ours, so a
    /// person has to decide.
    Disputed,
}

/// Judges a VM that was found by ID or by name.
pub fn ownership(owner: &Owner, instance: &Instance, neighbours: &dyn Neighbours) -> Ownership {
    if instance.was_made_for(owner) || Sabotage::IgnoreTags.is_on() {
        return Ownership::Ours;
    }
    // An ID that is only a name can pass to a stranger's VM, so there the marks must be present.
    let may_lack_marks =
        instance.id != instance.name && !in_another_cluster(owner, instance, neighbours);
    let is_marked = instance.has_marks(&owner.marks) || may_lack_marks;
    if is_claimed(owner, instance, neighbours) {
        Ownership::Anothers
    } else if is_marked && !serves_another_namespace(instance, neighbours) {
        Ownership::Ours
    } else {
        Ownership::Disputed
    }
}

/// Whether another Machine has a better claim to a VM that was not made for the owner.
fn is_claimed(owner: &Owner, instance: &Instance, neighbours: &dyn Neighbours) -> bool {
    let name = instance.machine_name(owner.naming);
    let name = name.unwrap_or(&instance.name);
    let named_as_another = *name != owner.name;
    // A restore from backup keeps a Machine's name and gives it a new UID.
    if let Some(uid) = &instance.uid_tag
        && (named_as_another || neighbours.has_machine_with_uid(uid))
    {
        return true;
    }
    if named_as_another && neighbours.has_machine_named(name) {
        return true;
    }
    let (asker, namesakes) = (neighbours.asker(), neighbours.named(name));
    namesakes.iter().any(|Neighbour { meta, stored }| {
        let is_elder = (meta.created, &meta.uid) < (asker.created, &asker.uid);
        (named_as_another || is_elder) && stored.iter().any(|(at, id)| instance.is_at(at, id))
    })
}

/// Nodes are the only sign of the Machines in a namespace that is not watched.
fn serves_another_namespace(instance: &Instance, neighbours: &dyn Neighbours) -> bool {
    let machine = neighbours.machine_of_node_on(instance);
    let place = machine.as_ref().and_then(|machine| machine.split_once('/'));
    place.is_some_and(|(namespace, _)| neighbours.asker().key.namespace != namespace)
}

/// Whether the VM has a mark like ours for another cluster: `kubernetes.io/cluster/<id>`,
/// `kubernetes.io-cluster-<id>` or `<namespace>-<id>`.
fn in_another_cluster(owner: &Owner, instance: &Instance, neighbours: &dyn Neighbours) -> bool {
    let namespace = format!("{}-", neighbours.asker().key.namespace);
    let kind = |key: &str| {
        let named = key.rsplit_once('/').or(key.split_once(".io-cluster-"));
        let kind = named.map(|(kind, _)| kind.to_owned());
        kind.or_else(|| key.starts_with(&namespace).then(|| namespace.clone()))
    };
    owner.marks.iter().any(|(mark, value)| {
        let mut tags = instance.tags.iter();
        tags.any(|(key, found)| {
            key != mark && found == value && kind(key).is_some() && kind(key) == kind(mark)
        })
    })
}
