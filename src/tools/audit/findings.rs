//! Where Machines, VMs and Nodes disagree. Pure.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use crate::model::{Blocked, Instance, InstanceId, Owner, Place, Scope, Text, Time};
use crate::node::Node;
use crate::tools::report::age;
use crate::tools::snapshot::{Machine, Snapshot};
use crate::tools::vm::{VmStatus, nodes_of, readiness};

/// A VM with a cluster's tags: where it was seen, any Machine of that cluster, and the VM.
pub type Tagged = (Scope, Owner, Arc<Instance>);

pub struct Evidence {
    /// By the Machine's UID, with where the look was.
    pub vms: HashMap<Text, (Place, VmStatus)>,
    pub tagged: Vec<Tagged>,
    pub nodes: Vec<Arc<Node>>,
    pub stuck_after: Duration,
    pub now: Time,
}

#[derive(Default, Serialize)]
pub struct Finding {
    kind: &'static str,
    pub machine: Option<Text>,
    vm: Option<InstanceId>,
    node: Option<Text>,
    since: Option<Time>,
    detail: String,
}

impl Finding {
    /// What it is about, however it is worded.
    pub fn key(&self) -> (&'static str, [Option<Text>; 3]) {
        let about = [&self.machine, &self.vm, &self.node];
        (self.kind, about.map(Option::clone))
    }

    pub fn row(&self) -> [&str; 5] {
        let about = [&self.machine, &self.vm, &self.node];
        let [machine, vm, node] = about.map(|it| it.as_deref().unwrap_or("-"));
        [self.kind, machine, vm, node, &self.detail]
    }
}

/// Where IDs are names, they recur in other projects and zones.
pub fn vm_key(instance: &Arc<Instance>) -> [Text; 3] {
    [&instance.id, &instance.project, &instance.zone].map(Text::clone)
}

impl Evidence {
    pub fn vm_count(&self) -> usize {
        let own = self.vms.values().flat_map(|(_, vm)| &vm.instance);
        let all = own.chain(self.tagged.iter().map(|(.., instance)| instance));
        all.filter(|it| !it.is_leftover())
            .map(vm_key)
            .unique()
            .count()
    }

    /// The tagged VMs that no Machine points at: by ID, or in its own place by UID tag or name.
    pub fn unclaimed(&self, snapshot: &Snapshot<'_>) -> impl Iterator<Item = &Tagged> {
        let stored = snapshot.machines.iter().flat_map(|it| &it.stored);
        let stored = stored.map(|(place, id)| (id, place)).into_group_map();
        self.tagged.iter().filter(move |(scope, owner, instance)| {
            let is_near = |machine: &Machine| {
                let looked = self.vms.get(&machine.meta.uid).map(|(place, _)| place);
                let place = looked.or(machine.stored.as_ref().map(|(place, _)| place));
                place.is_none_or(|place| place.location == scope.place.location)
            };
            let mut places = stored.get(&instance.id).into_iter().flatten();
            let (uid, name) = (&instance.uid_tag, instance.machine_name(owner.naming));
            let is_claimed = places.any(|place| instance.is_at(place, &instance.id))
                || uid.iter().flat_map(|it| snapshot.with_uid(it)).any(is_near)
                || name.is_some_and(|name| snapshot.named(name).any(is_near));
            !is_claimed
        })
    }

    pub fn findings(&self, snapshot: &Snapshot<'_>) -> Vec<Finding> {
        let mut all = Vec::from_iter(snapshot.selected().flat_map(|it| self.of_machine(it)));
        all.extend(self.unclaimed(snapshot).map(|(.., vm)| self.orphan(vm)));
        let vm_of = |it: &Machine| self.vms.get(&it.meta.uid)?.1.instance.as_deref();
        let owners = snapshot.machines.iter().map(|it| (it, vm_of(it)));
        let owned = nodes_of(owners, &self.nodes);
        let owned: HashSet<_> = owned.iter().map(|node| &node.meta.uid).collect();
        let is_stray = |it: &&Arc<Node>| !owned.contains(&it.meta.uid) && it.meta.deleted.is_none();
        all.extend(self.nodes.iter().filter(is_stray).map(|it| self.stray(it)));
        all.sort_by_cached_key(Finding::key);
        all
    }

    fn of_machine(&self, machine: &Machine) -> Vec<Finding> {
        let (record, stored) = (&machine.record, machine.stored.as_ref().map(|(_, id)| id));
        let finding = |kind, vm: Option<&InstanceId>, detail: String| Finding {
            kind,
            machine: Some(machine.meta.key.to_string().into()),
            vm: vm.cloned(),
            node: record.node.clone().filter(|_| kind != "duplicate-vm"),
            since: machine.meta.deleted.filter(|_| kind == "stuck-deletion"),
            detail,
        };
        let mut found = Vec::new();
        let deleted_for = machine.meta.deleted.map(|since| self.now - since);
        if let Some(span) = deleted_for.filter(|span| *span >= self.stuck_after) {
            let cause = match (&record.stated, record.foreign_finalizers.as_slice()) {
                (Some(wait), _) => wait.message.clone(),
                (None, []) => "run drover explain on it".to_owned(),
                (None, others) => format!("it also has the finalizers {}", others.join(", ")),
            };
            let detail = format!("deleted {} ago; {cause}", age(span));
            found.push(finding("stuck-deletion", stored, detail));
        }
        let Some((place, vm)) = self.vms.get(&machine.meta.uid) else {
            return found;
        };
        if vm.missing && deleted_for.is_none() {
            let detail = format!("the Machine's VM is not in {place}");
            found.push(finding("missing-vm", stored, detail));
        }
        let own = stored.or(vm.instance.as_ref().map(|instance| &instance.id));
        for id in &vm.duplicates {
            let own = own.map_or("unknown", Text::as_str);
            let detail = format!("the Machine's own VM is {own}");
            found.push(finding("duplicate-vm", Some(id), detail));
        }
        if let Some(blocked) = &vm.blocked
            && let Blocked::Foreign(id) | Blocked::Disputed(id) | Blocked::NameTaken(id) = blocked
        {
            found.push(finding("disputed-vm", Some(id), blocked.to_string()));
        }
        found
    }

    fn orphan(&self, vm: &Instance) -> Finding {
        let (name, state, age) = (&vm.name, &vm.state, age(self.now - vm.created));
        let (size, zone) = (&vm.instance_type, &vm.zone);
        let (kind, detail) = match vm.is_leftover() {
            true => ("orphan-part", format!("{state} made for {name:?}")),
            false => (
                "orphan-vm",
                format!("{name:?}, {size} in {zone}, {state}, {age} old"),
            ),
        };
        Finding {
            kind,
            vm: Some(vm.id.clone()),
            since: Some(vm.created).filter(|it| *it != Time::EPOCH),
            detail,
            ..Finding::default()
        }
    }

    fn stray(&self, node: &Node) -> Finding {
        let (id, age) = (&node.provider_id, age(self.now - node.meta.created));
        Finding {
            kind: "node-without-machine",
            node: Some(node.meta.key.name.clone()),
            since: Some(node.meta.created),
            detail: format!("{}, providerID {id:?}, {age} old", readiness(node)),
            ..Finding::default()
        }
    }
}
