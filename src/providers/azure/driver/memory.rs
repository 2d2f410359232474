//! What a driver remembers, to save calls. All of it can be learnt again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use url::Url;
use uuid::Uuid;

use super::kind::Kind;
use super::ownership::bare_uid;
use super::view::View;
use super::wire::{Resource, key};
use crate::model::{
    Action, Address, CloudError, HashMap, InstanceId, OperationId, Shared, Tags, Text,
};

/// How long something is kept after it was last of use.
const KEPT: Duration = Duration::from_hours(1);
/// How long a part that was seen to be ready is taken to be so still.
const READY: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Memory {
    /// By name.
    vms: HashMap<Text, Known>,
    /// The parts of creates in progress, by name in lower case.
    steps: HashMap<(Kind, Text), Step>,
    pub operations: HashMap<OperationId, Operation>,
    pub leftovers: HashMap<InstanceId, Claim>,
    /// How many pages each list had when it was last read to its end.
    pub pages: HashMap<Action, usize>,
    /// Whether a VM was seen or made in an availability set.
    pub uses_sets: bool,
    /// Otherwise, until when the group is taken to have none.
    pub setless_until: Option<Instant>,
    pruned: Option<Instant>,
}

/// About the VM of one name, whether or not it exists.
#[derive(smart_default::SmartDefault)]
pub struct Known {
    /// Tells it from an earlier VM of its name.
    vm_id: Text,
    pub view: Option<View>,
    /// They stay the same for a VM's life.
    pub addresses: Option<Box<[Address]>>,
    /// Its disks that Azure will not delete with it, or that were made ahead of it.
    pub disks: Vec<Text>,
    /// Azure deletes its OS disk with it, or has answered a delete that there is none.
    pub leaves_no_os_disk: bool,
    /// Its availability set is one that a create makes if it is missing.
    pub has_own_set: bool,
    /// As its spec spells it.
    pub size: Option<Text>,
    /// Why its last create failed.
    pub failure: Option<Box<CloudError>>,
    /// The disks that a create was refused for, as they exist.
    pub in_the_way: BTreeSet<Text>,
    /// Whether a data disk goes with a Machine, where a VM or a refusal has shown it. By the
    /// Machine's UID and the disk's name.
    doomed: BTreeMap<(Text, Text), bool>,
    #[default(Instant::now())]
    used: Instant,
}

struct Step {
    /// The attempt that it is ready for.
    token: Option<Uuid>,
    part: Option<Resource>,
    at: Instant,
}

/// What an operation will have done when it ends well.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
    /// For this attempt.
    Made(Uuid),
    Changed,
    Gone,
}

#[derive(Clone)]
pub struct Operation {
    pub kind: Kind,
    pub name: Text,
    pub goal: Goal,
    /// `None` if only the resource can tell how it stands.
    pub link: Option<Url>,
    /// Whether the link answers with a status, and not by its HTTP code.
    pub has_status: bool,
    pub began: Instant,
    /// The last `Retry-After`.
    pub pause: Option<Duration>,
    pub due: Instant,
}

/// Whose a leftover was found to be.
#[derive(Clone)]
pub struct Claim {
    pub machine: Text,
    /// Those that a search gave to a part that has none.
    pub marks: Option<Shared<Tags>>,
    pub used: Instant,
}

impl Known {
    pub fn note_doom(&mut self, uid: &str, disk: &str, is_doomed: bool) {
        self.doomed
            .insert((bare_uid(uid).into(), key(disk)), is_doomed);
    }

    pub fn is_doomed(&self, uid: &str, disk: &str) -> Option<bool> {
        self.doomed.get(&(bare_uid(uid).into(), key(disk))).copied()
    }
}

impl Memory {
    pub fn named(&mut self, name: &str) -> &mut Known {
        self.prune();
        let known = self.vms.entry(key(name)).or_default();
        known.used = Instant::now();
        known
    }

    /// Forgets what was true only of an earlier VM of its name.
    pub fn of(&mut self, vm: &Resource) -> &mut Known {
        let (known, id) = (self.named(&vm.name), &vm.properties.vm_id);
        // The list of power states may not say which VM it means.
        if id.is_empty() {
            return known;
        }
        let earlier = std::mem::replace(&mut known.vm_id, id.clone());
        if !earlier.is_empty() && earlier != *id {
            (known.view, known.addresses) = (None, None);
        }
        known
    }

    /// Notes a part as a create saw it, and the attempt that it is ready for.
    pub fn note(&mut self, kind: Kind, name: &str, token: Option<Uuid>, part: Option<Resource>) {
        let earlier = self.steps.remove(&(kind, key(name))).and_then(|it| it.part);
        let (part, at) = (part.or(earlier), Instant::now());
        self.steps
            .insert((kind, key(name)), Step { token, part, at });
    }

    pub fn is_ready(&self, kind: Kind, name: &str, token: Uuid) -> bool {
        let step = self.steps.get(&(kind, key(name)));
        step.is_some_and(|it| it.token == Some(token) && it.at.elapsed() < READY)
    }

    pub fn has_noted(&self, kind: Kind, name: &str) -> bool {
        self.steps.contains_key(&(kind, key(name)))
    }

    pub fn noted(&self, kind: Kind, name: &str) -> Option<&Resource> {
        self.steps.get(&(kind, key(name)))?.part.as_ref()
    }

    /// The next create looks at it again.
    pub fn doubt(&mut self, kind: Kind, name: &str) {
        self.steps
            .get_mut(&(kind, key(name)))
            .into_iter()
            .for_each(|it| it.token = None);
    }

    pub fn forget(&mut self, kind: Kind, name: &str) {
        self.steps.remove(&(kind, key(name)));
    }

    /// How many parts have been made for VMs that have not been seen yet.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// A part's list is about as long as that of VMs.
    pub fn pages_of(&self, list: Action) -> usize {
        let of_vms = self.pages.get(Kind::Vm.calls().list);
        self.pages.get(list).or(of_vms).copied().unwrap_or(1)
    }

    fn prune(&mut self) {
        if self.pruned.is_some_and(|at| at.elapsed() < READY) {
            return;
        }
        self.pruned = Some(Instant::now());
        self.vms.retain(|_, it| it.used.elapsed() < KEPT);
        self.steps.retain(|_, it| it.at.elapsed() < 3 * READY);
        self.operations.retain(|_, it| it.due.elapsed() < KEPT);
        self.leftovers.retain(|_, it| it.used.elapsed() < KEPT);
    }
}
