//! No VM is made twice, leaked, deleted unasked or deleted under its pods.

use std::time::Duration;

use serde_json::Value;

use super::record::{Life, NodeLife, Record};
use crate::sim::apiserver::Change;
use crate::sim::deterministic::history::{Action, Credentials, Edit, Fault, Hold, Who};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::report::{Promise, Verdict};
use crate::sim::fleet::Api;
use crate::sim::simulator::{Vm, VmChange, VmState};

/// The default `timeouts.lag_window`, less the time that a create may hang.
const TOLERATED_LAG: u16 = 240;
/// Gardener's default `pv_detach_timeout`, less what a replica's clock may be off.
const VOLUME_WAIT: Duration = Duration::from_secs(25);
/// How long drover relies on a finished drain, which only a pod that ignores the cordon can undo.
const TRUSTED: Duration = Duration::from_mins(1);
const BROKEN: Duration = Duration::from_mins(5);
/// Between two replicas' clocks.
const SKEW: Duration = Duration::from_mins(3);

impl Record<'_> {
    /// Whether the cloud may have denied this Machine's new VM for longer than the lag window, or
    /// etcd may have lost what drover stored of it.
    pub(super) fn has_misled(&self, life: &Life) -> bool {
        let is_long =
            |action| matches!(action, Action::ReadLag { seconds } if seconds > TOLERATED_LAG);
        let is_undeleted = life.unwanted.ever() && self.restored >= life.born;
        is_undeleted || self.met_while_new(life, |it| is_long(it) || it == Action::Restore)
    }

    /// Then a second or a leaked VM is allowed until it is collected.
    fn may_have_hidden_vm(&self, life: &Life) -> bool {
        // Nothing says where another controller made its VM.
        let hides = |action| match action {
            Action::Credentials(Credentials::OfAnotherAccount)
            | Action::Edit {
                how: Edit::Relocate,
                ..
            } => life.was_half_made,
            Action::CloudFaults {
                kind: Fault::Repeat,
                ..
            } => !self.scenario.descriptor.has_idempotent_create,
            _ => action == Action::EmptyListings,
        };
        life.was_abandoned || self.has_misled(life) || self.met_while_new(life, hides)
    }

    /// A part of this Machine's that is still in the cloud, though drover could have reached it.
    pub(super) fn part_left_by(&self, machine: &str, life: &Life) -> Option<String> {
        // A refused create may leave parts where the Machine then stops looking.
        let moves = |action| {
            matches!(
                action,
                Action::Credentials(Credentials::OfAnotherAccount)
                    | Action::Edit {
                        how: Edit::Relocate,
                        ..
                    }
            )
        };
        let is_moved =
            self.met(life.born.unwrap_or_default(), moves) && self.met_while_new(life, moves);
        // Nothing says that another controller's are this installation's.
        let is_foreign = life.was_half_made && self.may_have_hidden_vm(life);
        let mut parts = self.scenario.simulator.parts().into_iter();
        let part = parts.find(|it| it.machine == machine)?;
        (!is_moved && !is_foreign).then_some(part.what)
    }

    fn met_while_new(&self, life: &Life, is: impl Fn(Action) -> bool) -> bool {
        let (from, to) = (
            life.born.unwrap_or_default(),
            life.recorded.unwrap_or(self.now),
        );
        self.steps
            .iter()
            .any(|(action, start, end)| *start <= to && *end >= from && is(*action))
    }
}

/// A call of drover's has changed a VM.
pub fn judge_call(record: &Record, VmChange { old, new, .. }: &VmChange) -> Verdict {
    let Some(vm) = old.as_ref().or(new.as_ref()) else {
        return Ok(());
    };
    let stranger = Life::default();
    let life = record.lives.get(&vm.name).unwrap_or(&stranger);
    let is_paused = life.paused.throughout(record.known());
    Promise::HandsOff.is_broken_if(is_paused, || {
        format!("VM {} of the paused {} is changed", vm.id, vm.name)
    })?;
    let state = new.as_ref().map(|it| it.state);
    match (old, state) {
        (None, _) => judge_create(record, life, vm),
        (Some(_), None | Some(VmState::Stopping | VmState::Deleting))
            if state != Some(vm.state) =>
        {
            judge_end(record, life, vm)?;
            judge_drain(record, life, vm)
        }
        _ => Ok(()),
    }
}

fn judge_create(record: &Record, life: &Life, vm: &Vm) -> Verdict {
    let (name, is_excused) = (&vm.name, record.may_have_hidden_vm(life));
    let is_bare = life.has_finalizer.since().is_none() && !is_excused;
    Promise::NoLeak.is_broken_if(is_bare, || {
        format!("{name} gets a VM, and has no finalizer")
    })?;
    let has_one = life.vms.iter().any(|it| {
        it.state != VmState::Deleting
            && it.fault.is_none()
            && (it.account == vm.account || it.account == record.home)
    });
    Promise::NoDuplicate.is_broken_if(has_one && !is_excused, || {
        format!("{name} gets a second VM")
    })
}

fn judge_end(record: &Record, life: &Life, vm: &Vm) -> Verdict {
    let (id, name, known) = (&vm.id, &vm.name, record.known());
    let is_recorded = life.object.as_ref().is_some_and(|it| records(it, vm));
    let has_other = life.object.as_ref().is_some_and(|it| has_provider_id(it));
    let is_surplus = !is_recorded
        && (life.vms.len() > 1 || has_other || vm.state == VmState::Failed || vm.is_offline);
    let is_asked = life.unwanted.ever_since(known)
        || is_surplus
        || record.restored >= Some(known) && life.vms.len() > 1;
    Promise::NoWrongDelete
        .is_broken_if(!is_asked, || format!("VM {id} goes, and {name} needs it"))?;
    let is_held = record.in_force(known, |it| {
        matches!(it, Action::Hold(Hold::Deletes | Hold::All))
    });
    let is_hooked = is_recorded && life.hooked.throughout(known);
    Promise::HandsOff.is_broken_if(is_held || is_hooked, || {
        format!("VM {id} of {name} goes despite a hold or a hook")
    })
}

fn judge_drain(record: &Record, life: &Life, vm: &Vm) -> Verdict {
    let (api, host, known) = (record.scenario.api, &vm.host_name, record.known());
    // Cluster API's core drains the Node of a Machine, and a stopped VM runs no pod.
    let is_cores = api == Api::ClusterApi && life.has_finalizer.ever_since(known);
    let Some(node) = record
        .nodes
        .get(host)
        .filter(|it| it.provider_id == vm.provider_id && !is_cores && vm.state == VmState::Running)
    else {
        return Ok(());
    };
    // Kubernetes removes the pods of a Node that has gone, which an orphan's may have long ago.
    let is_nodeless = node.gone.throughout(known) && !life.has_finalizer.ever_since(known);
    if is_nodeless || may_force(record, life, host) {
        return Ok(());
    }
    let cordoned = node.cordoned.since().unwrap_or(record.now);
    // drover does not look again once a delete is in its queue, which would never end in a large
    // fleet. A throttle or a freeze keeps it there.
    let was_queued = record.met(cordoned, |it| {
        matches!(
            it,
            Action::Freeze(Who::Leader | Who::Both)
                | Action::CloudFaults {
                    kind: Fault::Throttle,
                    ..
                }
        )
    });
    let mut pods = record
        .pods
        .values()
        .filter(|(pod, since)| node_of(pod) == host && *since <= known);
    if let Some((pod, _)) = pods.find(|(pod, since)| {
        *since < cordoned || (is_guarded(pod) && *since + TRUSTED <= known && !was_queued)
    }) {
        return Err(Promise::Drains.broken(format!("VM {} goes under pod {}", vm.id, name(pod))));
    }
    let is_early = node.ready.throughout(known)
        && node.has_volumes.throughout(known)
        && node.has_pods.ever_since(record.ago(VOLUME_WAIT));
    Promise::Drains.is_broken_if(is_early, || {
        format!("VM {} goes with volumes attached", vm.id)
    })
}

fn is_guarded(pod: &Value) -> bool {
    label(pod, "app") == GUARDED
}

/// Gardener overrides budgets on a Node that has long been broken, and once a drain has had its time.
fn may_force(record: &Record, life: &Life, node: &str) -> bool {
    let is_broken = |it: &NodeLife| {
        it.unready.ever_since(record.known()) && it.unready.lasted(record.now) >= BROKEN - SKEW
    };
    // A restore brings old conditions back.
    let is_broken =
        record.nodes.get(node).is_none_or(is_broken) || record.restored >= Some(record.known());
    let has_limit =
        (life.object.as_ref()).is_some_and(|it| !field(it, &["spec", "drainTimeout"]).is_null());
    let began = record.ago(DRAIN_LIMIT - SKEW);
    let is_overdue = has_limit
        && life.unwanted.throughout(began)
        && !record.met(began, |it| it == Action::Hold(Hold::Deletes));
    record.scenario.api == Api::Gardener && (is_broken || is_overdue)
}

/// drover has changed an object.
pub fn judge_write(
    record: &Record,
    Change {
        old, new, evicted, ..
    }: &Change,
) -> Verdict {
    let Some(old) = old else {
        return Ok(());
    };
    let (key, is_deleted) = (
        name(old),
        !is_deleting(old) && new.as_ref().is_none_or(|it| is_deleting(it)),
    );
    let host_of = |node| Some(record.life_on(node)?.1);
    match kind(old) {
        machine if machine == record.machine_kind => {
            let is_released = has_drovers_finalizer(old)
                && new.as_ref().is_none_or(|it| !has_drovers_finalizer(it));
            let has_vm = |life: &Life| {
                life.vms.iter().any(|vm| vm.account == record.home)
                    && !record.may_have_hidden_vm(life)
            };
            let leaks = is_released && record.lives.get(key).is_some_and(has_vm);
            Promise::NoLeak.is_broken_if(leaks, || {
                format!("{key} loses its finalizer, and its VM exists")
            })?;
            let life = record
                .lives
                .get(key)
                .filter(|it| is_released && !record.may_have_hidden_vm(it));
            match life.and_then(|life| record.part_left_by(key, life)) {
                Some(part) => Err(Promise::NoLeak
                    .broken(format!("{key} loses its finalizer, and its {part} exists"))),
                None => Ok(()),
            }
        }
        "Pod" if is_deleted && !evicted && is_guarded(old) => {
            let is_wrong =
                host_of(node_of(old)).is_some_and(|life| !may_force(record, life, node_of(old)));
            Promise::Drains.is_broken_if(is_wrong, || {
                format!("pod {key} is deleted despite its budget")
            })
        }
        "Node" if is_deleted => {
            let is_needed = |life: &Life| {
                life.well.throughout(record.known()) && !life.unwanted.ever_since(record.known())
            };
            Promise::NoWrongDelete.is_broken_if(host_of(key).is_some_and(is_needed), || {
                format!("Node {key} goes, and its Machine needs it")
            })
        }
        _ => Ok(()),
    }
}
