//! From `Terminating` to no finalizer. The stage is a phrase in `lastOperation.description`, spelled
//! as Gardener's own controller spells it, so that either can resume the other's work.

use std::sync::Arc;

use super::inputs::{has_target, history, is_anothers};
use super::{At, GardenerReconciler, Inputs, Patch};
use crate::api::gardener::class::error_code;
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::token::wants_token;
use crate::api::{Absence, KubeRequest, Method, Related, World};
use crate::lifecycle::{Goal, Presence, Vm};
use crate::model::{Blocked, Holds, Instance, ObjectKey, Power};

/// Kept in the description until the Node has been told, as the phase no longer shows it.
const HAD_FAILED: &str = "The Machine had failed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Find,
    Drain,
    Detach,
    /// As `DeleteVm`, with no drain before it, as no Node was known.
    NoNode,
    DeleteVm,
    DeleteNode,
    Release,
}

const PHRASES: [(Stage, &str); 7] = [
    (
        Stage::Find,
        "Set machine status to termination. Now, getting VM Status",
    ),
    (Stage::Drain, "Initiate node drain"),
    (Stage::Detach, "Delete Volume Attachments"),
    (
        Stage::NoNode,
        "Skipping drain as no Node was found. Initiate VM deletion",
    ),
    (Stage::DeleteVm, "Initiate VM deletion"),
    (Stage::DeleteNode, "Initiate node object deletion"),
    (Stage::Release, "Initiate machine object finalizer removal"),
];

impl Stage {
    pub fn of(machine: &Machine) -> Self {
        let description = &machine.status.last_operation.description;
        let found = PHRASES
            .iter()
            .find(|(_, phrase)| description.contains(phrase));
        match found.map_or(Self::Find, |(stage, _)| *stage) {
            // Gardener's own controller goes on in other words.
            Self::DeleteVm if description.contains("Skipping drain") => Self::NoNode,
            stage => stage,
        }
    }

    /// A description of this stage that begins with `note`.
    pub fn after(self, note: &str) -> String {
        let phrase = PHRASES
            .iter()
            .filter(|(stage, _)| *stage == self)
            .map(|(_, phrase)| *phrase);
        let parts: Vec<_> = [note]
            .into_iter()
            .filter(|note| !note.is_empty())
            .chain(phrase)
            .collect();
        parts.join(". ")
    }
}

pub fn had_failed(machine: &Machine) -> bool {
    machine.phase() == Phase::Failed
        || machine
            .status
            .last_operation
            .description
            .starts_with(HAD_FAILED)
}

impl GardenerReconciler {
    pub(super) fn delete<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let machine = at.machine;
        let never_joined = matches!(
            machine.phase(),
            Phase::New | Phase::CrashLoopBackOff | Phase::Pending | Phase::Failed
        );
        if never_joined && has_target(at) && inputs.user_data.as_ref().is_ok_and(wants_token) {
            self.token.get_or_insert_default();
        }
        let tokenless = self.withdraw_token(machine, draft);
        let seen = self.vm.as_deref().and_then(Vm::instance);
        let node = inputs.node(seen.map(|instance| &instance.id), at);
        self.saw_node |= matches!(node, Related::Found(_));
        let node = match node {
            Related::Found(node) if is_anothers(&node, at) => Related::Missing,
            Related::Found(_) if self.vm.as_deref().is_some_and(Vm::is_anothers) => {
                Related::Missing
            }
            // With no label to say whose it is, a Node older than the Machine may be the original's.
            Related::Found(node)
                if node.machine.is_none() && node.core.meta.created < machine.meta.created =>
            {
                Related::Missing
            }
            node => node,
        };
        // A description from before the deletion is not about it.
        let stored = (machine.phase() == Phase::Terminating).then(|| Stage::of(machine));
        let stage = match stored.unwrap_or(Stage::Find) {
            stage if at.policy.hold.deletes => {
                self.draining.get_or_insert_default().pause(at, draft);
                self.hold(draft);
                draft.step.blocked = Some(Holds::DELETES);
                stage
            }
            Stage::Find => self.find_node(&node, inputs, at, draft),
            Stage::Drain => self.drain(&node, inputs, at, draft),
            Stage::Detach => self.detach(inputs.node_name(None), draft),
            stage if self.needs_drain(stage, &node, inputs, at) => {
                self.advance(Goal::Hold, inputs, at, draft);
                Stage::Drain
            }
            // Whatever the description says, the finalizer stays until the cloud shows no VM.
            stage if !self.delete_vm(stage, inputs, at, draft) => stage,
            stage => match node {
                Related::Missing if self.awaits_watch(inputs, at, draft) => stage,
                Related::Missing if tokenless => return draft.remove_finalizer(),
                Related::Found(node) if self.delete_node(&node, draft) && tokenless => {
                    return draft.remove_finalizer();
                }
                Related::Unreadable(reason) => {
                    draft.step.blocked =
                        Some(Blocked::Missing(format!("cannot read Nodes: {reason}")));
                    Stage::DeleteNode
                }
                _ => Stage::DeleteNode,
            },
        };
        draft.set_phase(Phase::Terminating);
        let (state, code) = match &draft.step.blocked {
            Some(Blocked::Lookup(error) | Blocked::Delete(error)) => {
                ("Failed", Some(error_code(error)))
            }
            Some(Blocked::LagWindow | Blocked::Held(_) | Blocked::DrainCap) | None => {
                ("Processing", None)
            }
            Some(_) => ("Failed", None),
        };
        let failed = (stage <= Stage::Drain && had_failed(machine)).then(|| HAD_FAILED.to_owned());
        let notes: Vec<_> = failed
            .into_iter()
            .chain(draft.step.blocked.as_ref().map(Blocked::to_string))
            .collect();
        draft.report("Delete", state, stage.after(&notes.join(". ")), code);
    }

    /// A VM that was never recorded may have joined all the same, and be running pods.
    fn find_node<W: World>(
        &mut self,
        node: &Related<TargetNode>,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Stage {
        // A copy has no intent, and only the cloud can tell it that an unlabelled Node is not its own.
        let is_doubtful = at.machine.intent.is_none()
            && matches!(node, Related::Found(node) if node.machine.is_none());
        if let Some(name) = inputs.node_name(None).filter(|_| !is_doubtful) {
            self.hold(draft);
            draft.set_node(&name);
        } else if !self.find(inputs, at, draft) {
            return Stage::Find;
        }
        match node {
            Related::Missing => Stage::NoNode,
            _ => Stage::Drain,
        }
    }

    /// Returns whether no VM is left.
    fn delete_vm<W: World>(
        &mut self,
        stage: Stage,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        let subject = inputs.subject(at);
        let begin = || Box::new(Vm::new(history(at), subject.timeouts, at.now));
        let (vm, draining) = (
            self.vm.get_or_insert_with(begin),
            self.draining.get_or_insert_default(),
        );
        let (asked, mut doubt) = (draining.drains.asked.take().unwrap_or(at.now), None);
        let mut expired = false;
        // Every Node in memory has been drained. That any other VM has none, the API server must say.
        let may_change = |found: &[Arc<Instance>]| {
            if found.iter().any(|vm| vm.power == Power::Running) && draining.drains.expire(at.now) {
                expired = true;
                return false;
            }
            let is_drained = |vm: &Arc<Instance>| {
                stage != Stage::NoNode && Some(&vm.id) == inputs.stored_id.as_ref()
            };
            if !has_target(at) || draining.is_overruled || found.iter().all(is_drained) {
                return true;
            }
            draining.drains.asked = Some(asked);
            match at.world.confirm_all::<TargetNode>(asked) {
                Absence::Confirmed => return true,
                Absence::Loading => {}
                Absence::Doubtful(reason) => doubt = Some(reason),
            }
            false
        };
        draft.step.remove(vm, false, &subject, may_change);
        let is_gone = *vm.presence() == Presence::Gone;
        draft.step.blocked = vm.blocked().cloned().filter(|_| !is_gone);
        if expired {
            draft.step.wake = Some(at.now);
        } else if draft.step.blocked.is_some() {
            draining.drains.note_obstacle(at.now);
        }
        if let Some(reason) = doubt {
            draining.wait_for_nodes(reason, at, draft);
        }
        is_gone
    }

    /// A Node that registered just before its VM went may not have shown yet. A cluster that cannot
    /// be asked holds nothing up.
    fn awaits_watch<W: World>(
        &self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        let Some(vm) = self
            .vm
            .as_deref()
            .filter(|_| !self.saw_node && has_target(at))
        else {
            return false;
        };
        let name = inputs.node_name(vm.instance().map(|instance| &instance.id));
        name.is_some_and(|name| {
            let key = ObjectKey::new("", name);
            let live = at.world.confirm::<TargetNode>(&key, vm.changed());
            if matches!(live, Related::Found(_)) {
                let reason = format!("waiting for the watch on Nodes to show Node {key}");
                draft.step.blocked = Some(Blocked::Drain(reason));
            }
            matches!(live, Related::Loading | Related::Found(_))
        })
    }

    /// Returns whether nothing of ours keeps the Node.
    fn delete_node(&mut self, node: &TargetNode, draft: &mut Patch<'_>) -> bool {
        if node.has_finalizer() {
            self.write_node(node, Method::Patch(node.release()), draft);
        } else if node.core.meta.deleted.is_none() {
            self.errands
                .write(KubeRequest::delete::<TargetNode>(&node.core.meta), draft);
        } else {
            return true;
        }
        draft.step.blocked = self
            .errands
            .failure()
            .map(|reason| Blocked::Drain(reason.to_owned()));
        false
    }
}
