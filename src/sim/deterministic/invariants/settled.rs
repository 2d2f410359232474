//! What must be so some time after the last fault.

use serde_json::Value;

use super::record::{Life, Record};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::report::{Promise, Verdict};
use crate::sim::fleet::{Api, Stage};

pub fn judge(record: &Record) -> Verdict {
    let members = record.scenario.simulator.balancer_members();
    for (life, machine) in record.machines() {
        if let Some(lack) = lack(record, life, machine, &members) {
            return Err(Promise::Converges.broken(format!("{} {lack}", name(machine))));
        }
    }
    for (key, pool) in &record.pools {
        let count = record
            .machines()
            .filter(|(_, it)| label(it, POOL) == key)
            .count();
        Promise::Converges.is_broken_if(count as u64 != pool.replicas, || {
            format!("{key} has {count} Machines, not {}", pool.replicas)
        })?;
    }
    for (key, life) in &record.lives {
        let mut spare = life
            .vms
            .iter()
            .filter(|vm| life.object.as_ref().is_none_or(|it| !records(it, vm)));
        if let Some(vm) = spare.next() {
            let promise = if life.object.is_some() {
                Promise::NoDuplicate
            } else {
                Promise::NoLeak
            };
            return Err(promise.broken(format!("VM {} of {key} is left", vm.id)));
        }
        let part = life
            .object
            .is_none()
            .then(|| record.part_left_by(key, life));
        if let Some(part) = part.flatten() {
            return Err(Promise::NoLeak.broken(format!("the {part} of {key} is left")));
        }
    }
    let exists = |id: &String| {
        record
            .lives
            .values()
            .any(|life| life.vms.iter().any(|vm| vm.id == *id))
    };
    // Only its Machine says which load balancer a VM is in.
    match members
        .iter()
        .find(|id| !exists(id) && record.restored.is_none())
    {
        Some(id) => {
            Err(Promise::NoLeak.broken(format!("VM {id} has gone, and is in a load balancer")))
        }
        None => Ok(()),
    }
}

fn lack(record: &Record, life: &Life, machine: &Value, members: &[String]) -> Option<&'static str> {
    let vm = life.vms.iter().find(|vm| records(machine, vm));
    let is_left_out =
        label(machine, BALANCED) == "true" && vm.is_some_and(|vm| !members.contains(&vm.id));
    let is_mislabelled = record.scenario.api == Api::Openshift
        && vm.is_some_and(|vm| label(machine, TYPE_LABEL) != vm.instance_type);
    let lacks = [
        (is_deleting(machine), "is still being deleted"),
        (vm.is_none(), "has no VM"),
        (life.well.since().is_none(), "has no Ready Node"),
        (
            record.stage(machine) != Stage::Running,
            "does not show that it runs",
        ),
        (is_left_out, "is not in its load balancer"),
        (is_mislabelled, "does not show its VM's type"),
        (
            !word(machine, &["status", "errorMessage"]).is_empty(),
            "keeps an error",
        ),
        (
            has_annotation(machine, RELEASE),
            "keeps its release from the brake",
        ),
    ];
    lacks
        .into_iter()
        .find_map(|(lacks, what)| lacks.then_some(what))
}
