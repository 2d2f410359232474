//! From `Deleting` to no finalizer: preDrain hooks, drain, preTerminate hooks, VM, Node.

use std::sync::Arc;

use super::drain::{DRAINED, are_nodes_listed, is_skipped, pause, waiting_for};
use super::patch::Patch;
use super::{At, Inputs, Link, OpenshiftReconciler, inputs};
use crate::api::World;
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::INSTANCE_EXISTS;
use crate::lifecycle::{Drains, Goal, Presence, Vm};
use crate::model::{Blocked, Holds, Instance, Power, Time, Verb};
use crate::node::Wish;

/// A state that a VM leaves within this many polls is not worth the writes that would show it.
const FLEETING_POLLS: u32 = 3;

pub struct Deletion {
    pub drains: Drains,
    /// When this process learnt of it.
    pub seen: Time,
    /// A hook has kept the VM since its drain ended.
    was_kept: bool,
}

impl OpenshiftReconciler {
    /// Returns what is to become of the Node.
    pub(super) fn delete<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Wish {
        draft.set_phase("Deleting");
        // A Node that joins late must not outlive its Machine.
        if !draft.has_node() {
            self.record_node(at, draft);
        }
        let begin = || {
            Box::new(Deletion {
                drains: Drains::default(),
                seen: at.now,
                was_kept: false,
            })
        };
        let mut deletion = self.deletion.take().unwrap_or_else(begin);
        let wish = self.proceed(&mut deletion, inputs, at, draft);
        self.deletion = Some(deletion);
        wish
    }

    fn proceed<W: World>(
        &mut self,
        deletion: &mut Deletion,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Wish {
        let (machine, hooks) = (at.machine, &at.machine.hooks.pre_terminate);
        let drained = machine.status.conditions.is_true(DRAINED);
        if at.policy.hold.deletes {
            pause(&mut deletion.drains, draft);
            draft.block(Holds::DELETES, None);
        } else if !drained && self.must_look_first(at) {
            self.remove(inputs, at, draft, |_| false);
            return Wish::Nothing;
        } else {
            if hooks.is_empty() && std::mem::take(&mut deletion.was_kept) {
                deletion.drains.doubt();
            }
            if self.drain(deletion, at, draft) && drained {
                if hooks.is_empty() && machine.status.phase == "Deleting" {
                    return self.terminate(deletion, inputs, at, draft);
                } else if !hooks.is_empty() {
                    deletion.was_kept = true;
                    draft.block(waiting_for("preTerminate", hooks), None);
                }
            }
        }
        self.advance(Goal::Hold, inputs, at, draft);
        Wish::Nothing
    }

    /// A Node may have joined while no controller ran. Only the VM says that it is this Machine's,
    /// as a copied manifest has a providerID too.
    fn must_look_first<W: World>(&self, at: &At<'_, W>) -> bool {
        let has_looked = |vm: &Vm| vm.has_looked() || *vm.presence() == Presence::Gone;
        at.machine.is_provisioned()
            && at.machine.status.node_ref.is_none()
            && !is_skipped(at)
            && !self.vm.as_ref().is_some_and(has_looked)
    }

    fn terminate<W: World>(
        &mut self,
        deletion: &mut Deletion,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Wish {
        let (drains, mut doubt, mut expired) = (&mut deletion.drains, None, false);
        let asked = drains.asked.take().unwrap_or(at.now);
        // Every Node in memory has been drained. That a running VM has none, the API server must say.
        let may_change = |found: &[Arc<Instance>]| {
            expired = found.iter().any(|vm| vm.power == Power::Running) && drains.expire(at.now);
            if expired {
                return false;
            }
            let has_node = |vm| !at.world.nodes_at_stake(std::slice::from_ref(vm)).is_empty();
            let is_clear = |vm: &Arc<Instance>| vm.power == Power::Stopped;
            let is_known = found.iter().all(is_clear) || matches!(found, [vm] if has_node(vm));
            if is_known || is_skipped(at) {
                return true;
            }
            drains.asked = Some(asked);
            doubt = are_nodes_listed(asked, at).err();
            doubt.is_none()
        };
        self.remove(inputs, at, draft, may_change);
        doubt.into_iter().for_each(|doubt| doubt.show(draft));
        let Some(vm) = &self.vm else {
            return Wish::Nothing;
        };
        if expired {
            draft.keep_blocked();
            draft.wake_by(at.now);
        } else if vm.blocked().is_some() {
            deletion.drains.note_obstacle(at.now);
        }
        match vm.presence() {
            Presence::Present(instance)
                if at.now >= vm.changed() + at.policy.timeouts.poll * FLEETING_POLLS =>
            {
                draft.annotate_state(&instance.state)
            }
            Presence::Gone => {
                if self.is_node_gone(deletion, at, draft) {
                    draft.remove_finalizer();
                    draft.on_metadata(inputs.event(Verb::Delete, "No instance is left"));
                }
                return Wish::Remove;
            }
            _ => {}
        }
        Wish::Nothing
    }

    fn remove<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
        may_change: impl FnOnce(&[Arc<Instance>]) -> bool,
    ) {
        let (subject, dialect) = (inputs.subject(at), inputs.provider.dialect);
        let begin = || Vm::new(inputs::history(at), subject.timeouts, at.now);
        let vm = self.vm.get_or_insert_with(begin);
        draft
            .step
            .remove(vm, dialect.stops_before_delete, &subject, may_change);
        if let Some(blocked) = vm.blocked() {
            let event =
                (*blocked != Blocked::LagWindow).then(|| (dialect.event_source, "FailedDelete"));
            draft.block(blocked.clone(), event);
        } else if matches!(vm.presence(), Presence::Present(_))
            && at
                .machine
                .status
                .conditions
                .get(INSTANCE_EXISTS)
                .is_some_and(|it| it.status == "Unknown")
        {
            draft.set(INSTANCE_EXISTS, Wanted::TRUE);
        }
    }

    /// A stalled watch lacks a Node that exists, so its word is not enough.
    fn is_node_gone<W: World>(
        &self,
        deletion: &Deletion,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        match &self.link {
            Link::Unanswered => false,
            Link::Node(node) => node.deleting,
            Link::NoNode if self.saw_node || !draft.has_node() => true,
            Link::NoNode => {
                let listed = are_nodes_listed(deletion.seen, at).map_err(|doubt| doubt.show(draft));
                listed.is_ok() && at.world.nodes_at_stake(&[]).is_empty()
            }
        }
    }
}
