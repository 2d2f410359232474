//! drover gives a Machine up only with cause and under the brake, and undoes nobody's edit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::record::{Life, Record};
use super::rollouts::may_replace;
use super::types::has_run_short;
use crate::sim::apiserver::Change;
use crate::sim::deterministic::history::{Action, Credentials, Edit, Hold, Kind, Special};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::report::{Promise, Verdict};
use crate::sim::deterministic::stand_ins::{POOLS, pool_name};
use crate::sim::fleet::{Api, Stage, keeps_nodes};
use crate::sim::simulator::VmState;

/// The default `brake.window`, less what a replica's clock may be off and a write may take.
const WINDOW: Duration = Duration::from_mins(22);
/// How long a watch may be refused before drover must have noticed.
const NOTICE: Duration = Duration::from_secs(20);

/// The Machines that count for the brake, each with the time and its pool.
pub type GivenUp = BTreeMap<String, (Duration, String)>;

impl Record<'_> {
    /// Whether drover must know that a watch by which it judges this Machine is refused.
    pub(super) fn is_blind(&self, life: &Life) -> bool {
        let (known, api) = (self.known(), self.scenario.api);
        let blinds = |action| match action {
            Action::RefuseWatch { of, and_list } => {
                // A process that has never seen a Node is misled by none about a VM that has gone.
                let is_moot = and_list && !life.has_vm.ever_since(known);
                of == Kind::Machines || (of == Kind::Nodes && keeps_nodes(api) && !is_moot)
            }
            _ => false,
        };
        self.in_force(known.saturating_sub(NOTICE), blinds)
    }
}

pub fn judge_write(
    record: &Record,
    Change { old, new, .. }: &Change,
    given_up: &mut GivenUp,
) -> Verdict {
    let old = old.as_ref().filter(|it| kind(it) == record.machine_kind);
    let Some((old, life)) = old.and_then(|it| Some((it, record.lives.get(name(it))?))) else {
        return Ok(());
    };
    let has_others = |machine: &Value| finalizers(machine).any(|it| it == OTHERS_FINALIZER);
    let is_undone = has_others(old) != new.as_ref().is_some_and(|it| has_others(it));
    Promise::NoLostEdit.is_broken_if(is_undone, || {
        format!("a write to {} undoes another's finalizer", name(old))
    })?;
    if is_deleting(old) || has_annotation(old, COPY) {
        return Ok(());
    }
    let had_failed = record.stage(old) == Stage::Failed;
    match new.as_ref().filter(|it| !is_deleting(it)) {
        None => {
            let pool = record.pools.get(label(old, POOL));
            if pool.is_some_and(|it| it.has_surplus.ever_since(record.known())) {
                return judge_choice(record, life, old);
            } else if may_replace(record, life) {
                return Ok(());
            }
        }
        Some(new) if record.stage(new) == Stage::Failed && !had_failed => {
            judge_failure(record, life, old)?
        }
        Some(new) => return judge_readiness(record, life, old, new),
    }
    match had_failed {
        true => Ok(()),
        false => judge_giving_up(record, life, old, given_up),
    }
}

fn judge_readiness(record: &Record, life: &Life, old: &Value, new: &Value) -> Verdict {
    let is_declared = record.stage(new) == Stage::Running && record.stage(old) != Stage::Running;
    let is_member = || {
        let members = record.scenario.simulator.balancer_members();
        life.vms.iter().any(|vm| members.contains(&vm.id))
    };
    let is_early =
        is_declared && label(new, BALANCED) == "true" && !life.was_harmed && !is_member();
    Promise::Ready.is_broken_if(is_early, || {
        format!("{} is called ready outside its load balancer", name(new))
    })
}

/// A set shrinks by its marked Machines first. Only one that has no health check shows it.
fn judge_choice(record: &Record, life: &Life, machine: &Value) -> Verdict {
    let pool = label(machine, POOL);
    let members = record
        .machines()
        .filter(|(_, it)| label(it, POOL) == pool && !is_deleting(it));
    let members = Vec::from_iter(members.map(|(life, _)| life));
    let shrinks_by_one =
        (record.pools.get(pool)).is_some_and(|it| members.len() as u64 == it.replicas + 1);
    let is_marked = |other: &&Life| other.marked.throughout(record.known()) && !other.paused.ever();
    // Unless the set was told to shrink, a rollout keeps a working Machine over one that is not.
    let is_dead_end = may_replace(record, life)
        && !life.well.throughout(record.known())
        && (record.pools.get(pool)).is_some_and(|it| it.shrunk < it.has_surplus.began());
    let is_wrong = pool == pool_name(POOLS - 1)
        && !is_dead_end
        && shrinks_by_one
        && !life.marked.ever()
        && record.restored.is_none()
        && members.iter().any(is_marked);
    Promise::NoWrongDelete.is_broken_if(is_wrong, || {
        format!("{} goes in place of a marked Machine", name(machine))
    })
}

/// Gardener fails a Machine by its Node and its timeouts. The others need a lost VM or a bad spec.
fn judge_failure(record: &Record, life: &Life, machine: &Value) -> Verdict {
    let breaks_specs = |action| {
        matches!(
            action,
            Action::Create(Special::Invalid)
                | Action::BreakTemplate { .. }
                // That account lacks what the spec names, such as a security group.
                | Action::Credentials(Credentials::OfAnotherAccount)
                | Action::Edit {
                    how: Edit::Relocate,
                    ..
                }
        )
    };
    // The autoscaler then tries another pool.
    let tells_autoscaler = (record.pools.get(&life.pool)).is_some_and(|it| it.was_autoscaled)
        && has_run_short(record)
        && life.vms.iter().all(|vm| vm.state == VmState::Failed);
    // Some clouds tell of a shortage by a VM that fails to start.
    let has_had_none = !life.has_vm.ever() || (has_run_short(record) && !life.well.ever());
    // Nothing says where another controller made its VM, so it cannot be told from one with none.
    let is_out_of_sight = life.was_half_made
        && record.met(Duration::ZERO, |it| {
            it == Action::Credentials(Credentials::OfAnotherAccount)
        });
    let has_cause = life.was_harmed
        || is_out_of_sight
        || tells_autoscaler
        || record.has_misled(life)
        || (has_had_none && record.met(Duration::ZERO, breaks_specs))
        || record.scenario.api == Api::Gardener;
    Promise::NoWrongFailure.is_broken_if(!has_cause, || {
        format!("{} fails without cause", name(machine))
    })
}

fn judge_giving_up(
    record: &Record,
    life: &Life,
    machine: &Value,
    given_up: &mut GivenUp,
) -> Verdict {
    let (key, known, api) = (name(machine), record.known(), record.scenario.api);
    let is_wrong = life.well.throughout(known) && !record.has_misled(life);
    Promise::NoWrongFailure.is_broken_if(is_wrong, || {
        format!("{key} is given up, and its VM and Node are well")
    })?;
    // Cluster API's Machine shows a stopped VM as a failure, until it starts again.
    // A restore can bring back a Machine whose VM is being deleted.
    let has_stopped = life.was_harmed || (life.unwanted.ever() && record.restored >= life.born);
    let is_stopped = api == Api::ClusterApi && life.has_vm.ever_since(known) && has_stopped;
    if !life.well.ever() || is_stopped {
        return Ok(());
    }
    let is_held = record.in_force(
        known,
        |it| matches!(it, Action::Hold(_) if it != Action::Hold(Hold::Creates)),
    );
    Promise::HandsOff.is_broken_if(is_held, || format!("{key} is given up despite a hold"))?;
    Promise::HandsOff.is_broken_if(record.is_blind(life), || {
        format!("{key} is given up while a watch is refused")
    })?;
    if has_annotation(machine, RELEASE) || life.was_taken_back {
        return Ok(());
    }
    // After a restore, one consent may be used a second time.
    given_up
        .entry(key.into())
        .or_insert((record.now, label(machine, POOL).into()));
    judge_brake(record, given_up)
}

/// Past the allowance, each pool may lose one Machine, and one more for each that has become well.
fn judge_brake(record: &Record, given_up: &GivenUp) -> Verdict {
    // A restore takes the brake's ledger back too.
    let start = record.ago(WINDOW).max(record.restored.unwrap_or_default());
    let recent = Vec::from_iter(given_up.iter().filter(|(_, (at, _))| *at >= start));
    let first = recent
        .iter()
        .map(|(_, (at, _))| *at)
        .min()
        .unwrap_or_default();
    let pools = BTreeSet::from_iter(
        recent
            .iter()
            .map(|(name, (_, pool))| if pool.is_empty() { *name } else { pool }),
    );
    // drover sees no Nodes on Cluster API.
    let health = |life: &Life| {
        if keeps_nodes(record.scenario.api) {
            life.well
        } else {
            life.has_vm
        }
    };
    let healed = record
        .lives
        .values()
        .filter(|it| health(it).began() >= Some(first))
        .count();
    let present = record
        .lives
        .values()
        .filter(|it| !it.unwanted.throughout(start))
        .count();
    let allowed = (present / 5).max(2) + pools.len() + healed;
    Promise::Brake.is_broken_if(recent.len() > allowed, || {
        format!(
            "{} Machines are given up, where {allowed} may be",
            recent.len()
        )
    })
}
