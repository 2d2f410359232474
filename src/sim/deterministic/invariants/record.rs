//! What the API server and the cloud have seen so far.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::fact::Fact;
use super::pool::{Make, Pool};
use crate::sim::deterministic::event::Event;
use crate::sim::deterministic::history::{Action, Fault};
use crate::sim::deterministic::network::Network;
use crate::sim::deterministic::objects::*;
use crate::sim::fleet::{Scenario, Stage, keeps_sets};
use crate::sim::simulator::{Vm, VmChange, VmState};

/// A Machine and its VMs, which have its name. No name is used twice.
#[derive(Default)]
pub struct Life {
    pub object: Option<Arc<Value>>,
    pub born: Option<Duration>,
    pub vms: Vec<Arc<Vm>>,
    /// It is being deleted, or has gone.
    pub unwanted: Fact,
    pub has_finalizer: Fact,
    /// It has lost its finalizer by another's doing.
    pub was_abandoned: bool,
    pub paused: Fact,
    pub hooked: Fact,
    pub marked: Fact,
    pub has_vm: Fact,
    /// Its VM runs, and its Node is Ready.
    pub well: Fact,
    /// Someone has stopped, removed or taken back a VM of its.
    pub was_harmed: bool,
    pub was_taken_back: bool,
    /// Another controller made its VM.
    pub was_half_made: bool,
    /// When it first named a VM.
    pub recorded: Option<Duration>,
    /// Its pool, and what it was first made from. Both outlast it.
    pub pool: String,
    pub make: Make,
    /// Someone has since given it a spec that would make another VM.
    pub was_respecified: bool,
    pub is_control_plane: Fact,
    /// drover has deleted it while it was well.
    pub was_retired: bool,
}

#[derive(Default)]
pub struct NodeLife {
    pub object: Option<Arc<Value>>,
    pub provider_id: String,
    pub gone: Fact,
    pub ready: Fact,
    pub unready: Fact,
    pub cordoned: Fact,
    pub has_volumes: Fact,
    pub has_pods: Fact,
}

pub struct Record<'a> {
    pub scenario: &'a Scenario,
    /// The account of the sample credentials.
    pub home: &'a str,
    pub machine_kind: &'static str,
    pub now: Duration,
    pub lives: BTreeMap<String, Life>,
    pub nodes: BTreeMap<String, NodeLife>,
    /// Those that are live, each with the time since which it has been.
    pub pods: BTreeMap<String, (Arc<Value>, Duration)>,
    pub pools: BTreeMap<String, Pool>,
    pub holders: BTreeMap<String, String>,
    pub hibernating: Fact,
    pub restored: Option<Duration>,
    /// Each with its start and its end.
    pub steps: Vec<(Action, Duration, Duration)>,
}

impl<'a> Record<'a> {
    pub fn new(network: &'a Network) -> Self {
        Self {
            machine_kind: network.scenario.machine_type().1,
            scenario: &network.scenario,
            home: &network.home,
            now: Duration::ZERO,
            lives: BTreeMap::new(),
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            pools: BTreeMap::new(),
            holders: BTreeMap::new(),
            hibernating: Fact::default(),
            restored: None,
            steps: Vec::new(),
        }
    }

    pub fn ago(&self, time: Duration) -> Duration {
        self.now.saturating_sub(time)
    }

    /// Whether such an action has been in force at some moment since `time`.
    pub fn met(&self, time: Duration, is: impl Fn(Action) -> bool) -> bool {
        self.steps
            .iter()
            .any(|(action, _, end)| *end >= time && is(*action))
    }

    /// Whether one such action has been in force at every moment since `time`.
    pub fn in_force(&self, time: Duration, is: impl Fn(Action) -> bool) -> bool {
        let mut steps = self.steps.iter();
        steps.any(|(action, start, end)| *start <= time && self.now < *end && is(*action))
    }

    /// What was so by this time, drover must know. It trusts a read for 30 s, and no controller can
    /// help a request that hangs, or a pause between its read and its write.
    pub fn known(&self) -> Duration {
        let delays = |action| match action {
            Action::CloudFaults { kind, .. } | Action::ApiFaults { kind, .. } => {
                kind == Fault::Hang
            }
            _ => matches!(action, Action::Freeze(_)),
        };
        match self.met(self.ago(Duration::from_mins(3)), delays) {
            true => self.ago(Duration::from_mins(3)),
            false => self.ago(Duration::from_secs(45)),
        }
    }

    pub fn stage(&self, machine: &Value) -> Stage {
        self.scenario.stage(field(machine, &["status"]))
    }

    pub fn machines(&self) -> impl Iterator<Item = (&Life, &Arc<Value>)> {
        self.lives
            .values()
            .filter_map(|life| Some((life, life.object.as_ref()?)))
    }

    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Step(step, end) => self.steps.push((step.action, self.now, *end)),
            Event::Object(change) => {
                if let Some(object) = change.new.as_ref().or(change.old.as_ref()) {
                    self.put(object, change.new.is_some(), is_drover(&change.user));
                }
            }
            Event::Restored(objects) => self.restore(objects),
            Event::Vm(change) => self.note_vm(change),
            Event::Sent(..) | Event::Exit(..) => {}
        }
    }

    fn restore(&mut self, objects: &[Arc<Value>]) {
        self.restored = Some(self.now);
        let nodes = self.nodes.values().filter_map(|it| it.object.as_ref());
        let pods = self.pods.values().map(|(pod, _)| pod);
        let before = self.machines().map(|(_, it)| it).chain(nodes).chain(pods);
        let is_kept = |old: &Value| {
            objects
                .iter()
                .any(|it| (kind(it), name(it)) == (kind(old), name(old)))
        };
        for lost in Vec::from_iter(before.filter(|it| !is_kept(it)).cloned()) {
            self.put(&lost, false, false);
        }
        self.holders.clear();
        objects.iter().for_each(|it| self.put(it, true, false));
    }

    fn put(&mut self, object: &Arc<Value>, exists: bool, by_drover: bool) {
        let (key, now, kept) = (name(object), self.now, exists.then(|| object.clone()));
        match kind(object) {
            machine if machine == self.machine_kind => {
                let life = self.lives.entry(key.into()).or_default();
                let has_finalizer = exists && has_drovers_finalizer(object);
                life.was_abandoned |=
                    !by_drover && !has_finalizer && life.has_finalizer.since().is_some();
                life.has_finalizer.set(has_finalizer, now);
                let was_wanted = life.unwanted.since().is_none();
                life.unwanted.set(!exists || is_deleting(object), now);
                life.paused.set(exists && is_paused(object), now);
                life.hooked.set(exists && has_hook(object), now);
                life.marked.set(exists && has_annotation(object, MARK), now);
                life.is_control_plane
                    .set(label(object, ROLE) == "master", now);
                life.was_retired = life.unwanted.since().is_some()
                    && (life.was_retired || by_drover && was_wanted && life.well.since().is_some());
                if !label(object, POOL).is_empty() && keeps_sets(self.scenario.api) {
                    let make = Make::of(object, self.scenario.descriptor);
                    match life.born {
                        None => (life.pool, life.make) = (label(object, POOL).into(), make),
                        Some(_) => life.was_respecified |= make != life.make,
                    }
                }
                life.born.get_or_insert(now);
                life.recorded = life.recorded.or(has_provider_id(object).then_some(now));
                life.object = kept;
                self.count(label(object, POOL));
            }
            "MachineSet" => {
                let pool = self.pools.entry(key.into()).or_default();
                pool.put(object, self.scenario.descriptor, now);
                self.count(key);
            }
            "Node" => {
                let node = self.nodes.entry(key.into()).or_default();
                node.gone.set(!exists, now);
                node.ready.set(exists && readiness(object) == "True", now);
                node.unready.set(node.ready.since().is_none(), now);
                node.cordoned.set(exists && is_cordoned(object), now);
                node.has_volumes.set(exists && has_volumes(object), now);
                node.provider_id = provider_id(object).into();
                node.object = kept;
                if let Some((machine, _)) = self.life_on(key) {
                    self.check_health(&machine.clone());
                }
            }
            "Pod" => {
                match kept.filter(|it| is_live(it)) {
                    Some(pod) => {
                        self.pods.entry(key.into()).or_insert((pod, now)).0 = object.clone()
                    }
                    None => drop(self.pods.remove(key)),
                }
                let has_pods = self
                    .pods
                    .values()
                    .any(|(it, _)| node_of(it) == node_of(object));
                let node = self.nodes.entry(node_of(object).into()).or_default();
                node.has_pods.set(has_pods, now);
            }
            "Lease" => drop(self.holders.insert(key.into(), holder(object).into())),
            "Deployment" => self
                .hibernating
                .set(field(object, &["spec", "replicas"]) == 0, now),
            _ => {}
        }
    }

    fn count(&mut self, pool: &str) {
        let members = self
            .machines()
            .filter(|(_, it)| label(it, POOL) == pool && !is_deleting(it));
        let (members, now) = (members.count() as u64, self.now);
        if let Some(pool) = self.pools.get_mut(pool) {
            pool.has_surplus.set(members > pool.replicas, now);
        }
    }

    fn note_vm(&mut self, VmChange { old, new, by_call }: &VmChange) {
        let Some(vm) = new.as_ref().or(old.as_ref()) else {
            return;
        };
        let life = self.lives.entry(vm.name.clone()).or_default();
        let runs =
            |it: &Option<Arc<Vm>>| it.as_ref().is_some_and(|vm| vm.state == VmState::Running);
        life.was_harmed |= !by_call && runs(old) && !runs(new);
        life.was_taken_back |= vm.interrupted;
        life.was_half_made |= !by_call && old.is_none();
        life.vms.retain(|it| it.serial != vm.serial);
        life.vms.extend(new.clone());
        life.has_vm.set(!life.vms.is_empty(), self.now);
        self.check_health(&vm.name);
    }

    fn check_health(&mut self, machine: &str) {
        let is_well = |vm: &Arc<Vm>| {
            let is_ready = self
                .nodes
                .get(&vm.host_name)
                .is_some_and(|it| it.ready.since().is_some() && it.provider_id == vm.provider_id);
            is_ready && vm.state == VmState::Running && !vm.interrupted
        };
        if let Some(life) = self.lives.get_mut(machine) {
            life.well.set(
                !life.vms.is_empty() && life.vms.iter().all(is_well),
                self.now,
            );
        }
    }

    /// Of the VM that has this Node's name.
    pub fn life_on(&self, node: &str) -> Option<(&String, &Life)> {
        self.lives
            .iter()
            .find(|(_, life)| life.vms.iter().any(|vm| vm.host_name == node))
    }
}
