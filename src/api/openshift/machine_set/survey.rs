//! A set's Machines beside its template and their Nodes: who has drifted, and where a rollout stands.

use super::MachineSet;
use super::drift::Drift;
use crate::api::openshift::machine::{Machine, is_control_plane};
use crate::api::openshift::member::is_marked;
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::{Member, VmState};
use crate::fleet::rollout::{Halt, Rollout, Standing};
use crate::model::{Fault, HashMap, HashSet, Holds, Time};
use crate::node::Node;

/// One of the set's Machines, also if it is being deleted.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub member: &'a Member,
    pub machine: &'a Machine,
    pub node: Option<&'a Node>,
}

/// Why a set that has annotations for rolling updates makes none.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

pub struct Survey<'a> {
    pub drift: Drift<'a>,
    /// `None` for a set that does not ask.
    pub rollout: Result<Option<Rollout>, Refusal>,
}

impl Replica<'_> {
    /// Whether a rollout may delete it.
    pub fn is_replaceable(&self) -> bool {
        !self.member.hands_off
            && !is_control_plane(&self.machine.labels)
            && !self.node.is_some_and(|it| it.control_plane)
    }
}

impl MachineSet {
    pub fn survey<'m>(
        &self,
        spec: &SetSpec,
        replicas: impl Iterator<Item = Replica<'m>>,
        hold: Holds,
        now: Time,
    ) -> Survey<'_> {
        let (mut drift, mut rollout) = (Drift::new(self), self.empty_rollout(hold, now));
        // Machines that are alike lack the same.
        let mut lacks = HashMap::default();
        for replica in replicas {
            let (
                Replica {
                    member,
                    machine,
                    node,
                },
                uid,
            ) = (&replica, &replica.member.meta.uid);
            let has_drifted = drift.add(machine);
            let Ok(Some(rollout)) = &mut rollout else {
                continue;
            };
            let ready = node.and_then(|it| it.condition("Ready")?.since);
            let standing = Standing {
                outdated: has_drifted && replica.is_replaceable(),
                // A Node stays Ready for a while after its VM has stopped.
                available: member.vm != VmState::Down
                    && node
                        .and_then(Node::ready_since)
                        .is_some_and(|it| spec.is_available(it, now)),
                has_node: node.is_some() || member.node.is_some(),
                since: ready.unwrap_or(member.meta.created),
            };
            rollout.standings.insert(uid.clone(), standing);
            if member.meta.deleted.is_some() {
                rollout.leaving.push(Member::clone(member));
            } else if !has_drifted
                && !member.failed
                && replica.is_replaceable()
                && rollout.halt.is_none()
            {
                let known = lacks.entry((&machine.common, &machine.provider));
                if *known.or_insert_with(|| self.update_in_place(machine).is_some()) {
                    rollout.to_update.insert(uid.clone());
                }
            }
        }
        Survey { drift, rollout }
    }

    /// The Node of a drifted Machine that has not recorded it yet, as after a hold. Without it, a
    /// rollout would take the Machine for one that runs no pod.
    pub fn unlinked_node<'n>(
        &self,
        machine: &Machine,
        mut nodes: impl Iterator<Item = &'n Node>,
    ) -> Option<&'n Node> {
        let is_at_risk = matches!(self.rolling, Ok(Some(_)))
            && machine.status.node_ref.is_none()
            && !self.differences(machine).is_empty();
        is_at_risk.then(|| nodes.find(|it| machine.may_run(it)))?
    }

    fn empty_rollout(&self, hold: Holds, now: Time) -> Result<Option<Rollout>, Refusal> {
        let refuse = |reason, message: String| Refusal { reason, message };
        let rolling = self.rolling.as_ref();
        let rolling = rolling.map_err(|faults| refuse("InvalidAnnotation", Fault::list(faults)))?;
        let Some(rolling) = rolling else {
            return Ok(None);
        };
        if let Some(fault) = self.never_rolls() {
            return Err(refuse("NotRollable", fault.to_string()));
        } else if let Some(faults) = self.template_faults() {
            return Err(refuse("InvalidTemplate", faults));
        }
        // A hold on remediation is about Machines that look lost, and a rollout was asked for.
        let mut held = hold.each().into_iter();
        let held = held.find(|(name, is_on)| *is_on && *name != "remediation");
        let halt = rolling.is_paused.then_some(Halt::Paused);
        Ok(Some(Rollout {
            strategy: rolling.strategy,
            halt: halt.or(held.map(|(name, _)| Halt::Held(name))),
            is_autoscaled: self.options.is_autoscaled,
            standings: HashMap::default(),
            leaving: Vec::new(),
            to_update: HashSet::default(),
            now,
        }))
    }

    /// What rules a rolling update out, whatever the annotations say.
    pub fn never_rolls(&self) -> Option<Fault> {
        let metadata = &self.template.metadata;
        if is_control_plane(&metadata.labels) {
            let problem =
                "make control-plane Machines, which are never rolled; use a ControlPlaneMachineSet";
            return Some(Fault::new("spec.template.metadata.labels", problem));
        }
        let problem =
            "mark every new Machine for deletion, so a rollout would never end; remove the mark";
        is_marked(&metadata.annotations)
            .then(|| Fault::new("spec.template.metadata.annotations", problem))
    }

    /// Why no VM can be made from the template, and no Machine compared with it.
    pub fn template_faults(&self) -> Option<String> {
        let faults = self.provider.as_ref()?.launch.as_ref().err()?;
        let in_template =
            |it: &Fault| Fault::new(format!("spec.template.{}", it.field), &it.problem);
        Some(Fault::list(&Vec::from_iter(faults.iter().map(in_template))))
    }
}
