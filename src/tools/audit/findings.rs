//! Where Machines, VMs and Nodes disagree. Pure.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::model::{Blocked, Instance, InstanceId, Owner, Place, Scope, Text, Time};
use crate::node::{Links, Node};
use crate::tools::age;
use crate::tools::family::{Machine, Roster};
use crate::tools::survey::{Survey, claim};

pub struct Evidence {
    /// The UIDs of the Machines to report on. The others only own things.
    pub chosen: HashSet<Text>,
    /// By UID, with where the look was.
    pub surveys: HashMap<Text, (Place, Survey)>,
    pub marked: Vec<Marked>,
    pub nodes: Vec<Arc<Node>>,
    pub stuck_after: Duration,
    pub now: Time,
}

/// A VM with a cluster's tags.
#[derive(Clone)]
pub struct Marked {
    pub scope: Scope,
    /// Any Machine of that cluster.
    pub owner: Owner,
    pub instance: Arc<Instance>,
}

#[derive(Clone, Default, Serialize)]
pub struct Finding {
    kind: &'static str,
    pub machine: Option<String>,
    vm: Option<InstanceId>,
    node: Option<Text>,
    since: Option<Time>,
    detail: String,
}

impl Finding {
    /// What it is about, however it is worded.
    pub fn key(&self) -> (&'static str, Option<String>, Option<Text>, Option<Text>) {
        (
            self.kind,
            self.machine.clone(),
            self.vm.clone(),
            self.node.clone(),
        )
    }

    pub fn row(&self) -> [String; 5] {
        let cell = |text: Option<&str>| text.unwrap_or("-").to_owned();
        let (machine, vm, node) = (
            self.machine.as_deref(),
            self.vm.as_deref(),
            self.node.as_deref(),
        );
        [
            self.kind.to_owned(),
            cell(machine),
            cell(vm),
            cell(node),
            self.detail.clone(),
        ]
    }
}

/// Where IDs are names, they recur in other projects and zones.
pub fn vm_key(instance: &Instance) -> [Text; 3] {
    [&instance.id, &instance.project, &instance.zone].map(Text::clone)
}

impl Evidence {
    pub fn vm_count(&self) -> usize {
        let own = self
            .surveys
            .values()
            .flat_map(|(_, survey)| &survey.instance);
        let all = own.chain(self.marked.iter().map(|vm| &vm.instance));
        all.map(|instance| vm_key(instance))
            .collect::<HashSet<_>>()
            .len()
    }

    /// The marked VMs that no Machine points at: by ID, or in its own place by UID tag or name.
    pub fn unclaimed(&self, roster: &Roster) -> Vec<Marked> {
        let mut stored = HashMap::<_, Vec<_>>::new();
        for (place, id) in roster.machines.iter().flat_map(|machine| &machine.stored) {
            stored.entry(id).or_default().push(place);
        }
        let is_claimed = |Marked {
                              scope,
                              owner,
                              instance,
                          }: &Marked| {
            let is_near = |machine: &Machine| {
                let looked = self.surveys.get(&machine.meta.uid).map(|(place, _)| place);
                let place = looked.or(machine.stored.as_ref().map(|(place, _)| place));
                place.is_none_or(|place| place.location == scope.place.location)
            };
            let mut places = stored.get(&instance.id).into_iter().flatten();
            let name = instance.machine_name(owner.naming);
            places.any(|place| instance.is_at(place, &instance.id))
                || instance
                    .uid_tag
                    .as_ref()
                    .is_some_and(|uid| roster.with_uid(uid).is_some_and(is_near))
                || name.is_some_and(|name| roster.named(name).any(is_near))
        };
        self.marked
            .iter()
            .filter(|vm| !is_claimed(vm))
            .cloned()
            .collect()
    }

    pub fn findings(&self, roster: &Roster) -> Vec<Finding> {
        let chosen = roster
            .machines
            .iter()
            .filter(|it| self.chosen.contains(&it.meta.uid));
        let mut all: Vec<_> = chosen
            .flat_map(|machine| self.of_machine(machine))
            .collect();
        all.extend(self.unclaimed(roster).iter().map(|vm| self.orphan(vm)));
        all.extend(self.stray_nodes(roster));
        all.sort_by_cached_key(Finding::key);
        all
    }

    fn of_machine(&self, machine: &Machine) -> Vec<Finding> {
        let (record, stored) = (&machine.record, machine.stored.as_ref().map(|(_, id)| id));
        let finding = |kind, vm: Option<&InstanceId>, detail: String| Finding {
            kind,
            machine: Some(machine.meta.key.to_string()),
            vm: vm.cloned(),
            node: record.node.clone(),
            since: None,
            detail,
        };
        let mut found = Vec::new();
        if let Some(since) = machine
            .meta
            .deleted
            .filter(|it| self.now - *it >= self.stuck_after)
        {
            let cause = match (&record.stated, record.foreign_finalizers.as_slice()) {
                (Some(wait), _) => wait.message.clone(),
                (None, []) => "run drover explain on it".to_owned(),
                (None, others) => format!("it also has the finalizers {}", others.join(", ")),
            };
            let detail = format!("deleted {} ago; {cause}", age(self.now - since));
            found.push(Finding {
                since: Some(since),
                ..finding("stuck-deletion", stored, detail)
            });
        }
        let Some((place, survey)) = self.surveys.get(&machine.meta.uid) else {
            return found;
        };
        if survey.missing && machine.meta.deleted.is_none() {
            let detail = format!("the Machine's VM is not in {}", place.location);
            found.push(finding("missing-vm", stored, detail));
        }
        let own = stored.or(survey.instance.as_ref().map(|instance| &instance.id));
        for id in &survey.duplicates {
            let detail = format!(
                "the Machine's own VM is {}",
                own.map_or("unknown", Text::as_str)
            );
            found.push(Finding {
                node: None,
                ..finding("duplicate-vm", Some(id), detail)
            });
        }
        if let Some(
            blocked @ (Blocked::Foreign(id) | Blocked::Disputed(id) | Blocked::NameTaken(id)),
        ) = &survey.blocked
        {
            found.push(finding("disputed-vm", Some(id), blocked.to_string()));
        }
        found
    }

    fn orphan(&self, vm: &Marked) -> Finding {
        let Instance {
            id,
            name,
            instance_type,
            zone,
            state,
            created,
            ..
        } = &*vm.instance;
        let age = age(self.now - *created);
        Finding {
            kind: "orphan-vm",
            vm: Some(id.clone()),
            since: Some(*created),
            detail: format!("{name:?}, {instance_type} in {zone}, {state}, {age} old"),
            ..Finding::default()
        }
    }

    fn stray_nodes(&self, roster: &Roster) -> Vec<Finding> {
        let mut links = Links::default();
        self.nodes
            .iter()
            .for_each(|node| drop(links.put(node.clone())));
        let mut owned = HashSet::new();
        for machine in &roster.machines {
            let (uid, survey) = (&machine.meta.uid, self.surveys.get(&machine.meta.uid));
            links.claim(
                uid,
                claim(machine, survey.and_then(|(_, it)| it.instance.as_deref())),
            );
            owned.extend(links.node_of(uid).map(|node| node.meta.uid.clone()));
        }
        let strays = self
            .nodes
            .iter()
            .filter(|it| !owned.contains(&it.meta.uid) && it.meta.deleted.is_none());
        let finding = |node: &Arc<Node>| Finding {
            kind: "node-without-machine",
            node: Some(node.meta.key.name.clone()),
            since: Some(node.meta.created),
            detail: format!(
                "{}, providerID {:?}, {} old",
                if node.is_ready() { "Ready" } else { "NotReady" },
                node.provider_id,
                age(self.now - node.meta.created)
            ),
            ..Finding::default()
        };
        strays.map(finding).collect()
    }
}
