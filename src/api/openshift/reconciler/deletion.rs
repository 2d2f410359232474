//! From `Deleting` to no finalizer: preDrain hooks, drain, preTerminate hooks, VM, Node.

use std::sync::Arc;

use super::drain::waiting_for;
use super::{Link, Reconcile};
use crate::api::Lister;
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{DRAINED, INSTANCE_EXISTS, STATE_ANNOTATION};
use crate::lifecycle::{Drains, Presence, Vm};
use crate::model::{Absence, Blocked, Holds, Instance, Power, Time};
use crate::node::{Node, NodeIntent};

/// A state that a VM leaves within this many polls is not worth the writes that would show it.
const FLEETING_POLLS: u32 = 3;

impl<W: Lister> Reconcile<'_, W> {
    /// Returns what is to become of the Node.
    pub(super) fn delete(&mut self) -> NodeIntent {
        self.status.set_phase("Deleting");
        // A Node that joins late must not outlive its Machine.
        if !self.status.has_node() {
            self.record_node();
        }
        let mut drains = self.memory.drains.take().unwrap_or_default();
        let seen = drains.seen(self.at.now);
        let wish = self.proceed(&mut drains, seen);
        self.memory.drains = Some(drains);
        wish
    }

    fn proceed(&mut self, drains: &mut Drains, seen: Time) -> NodeIntent {
        let (machine, hooks) = (self.machine, &self.machine.hooks.pre_terminate);
        let drained = machine.status.conditions.is_true(DRAINED);
        if self.at.policy.hold.deletes {
            self.pause(drains, Holds::DELETES, None);
        } else if !drained && self.must_look_first() {
            self.provisioner.remove(self.stops_first(), |_| false);
            self.show_removal();
            return NodeIntent::Nothing;
        } else {
            if hooks.is_empty() && std::mem::take(&mut drains.was_hooked) {
                drains.doubt();
            }
            if self.drain(drains, seen) && drained {
                if let Some(blocked) = waiting_for("preTerminate", hooks) {
                    drains.was_hooked = true;
                    self.status.block(blocked, None);
                } else if machine.status.phase == "Deleting" {
                    return self.terminate(drains, seen);
                }
            }
        }
        self.provisioner.hold();
        NodeIntent::Nothing
    }

    /// A Node may have joined while no controller ran. Only the VM says that it is this Machine's,
    /// as a copied manifest has a providerID too.
    fn must_look_first(&self) -> bool {
        self.machine.is_provisioned()
            && self.machine.status.node_ref.is_none()
            && !self.machine.skips_drain()
            && self.provisioner.vm().and_then(Vm::looked).is_none()
            && !self.provisioner.is_gone()
    }

    fn stops_first(&self) -> bool {
        self.inputs.provider.dialect.stops_before_delete
    }

    fn terminate(&mut self, drains: &mut Drains, seen: Time) -> NodeIntent {
        let (at, stops_first) = (self.at, self.stops_first());
        // That a running VM has no Node, the API server must say.
        let is_covered = |found: &[Arc<Instance>]| {
            found.iter().all(|vm| vm.power == Power::Stopped)
                || (found.len() == 1 && !at.lister.nodes_at_stake(found).is_empty())
                || at.machine.skips_drain()
        };
        let list_nodes = |since| at.lister.confirm_all::<Node>(since);
        let provisioner = &mut self.provisioner;
        let others = provisioner.remove_drained(stops_first, drains, is_covered, list_nodes);
        self.show_removal();
        self.is_confirmed(others);
        let lasting = at.policy.timeouts.poll * FLEETING_POLLS;
        let vm = self.provisioner.vm();
        match vm.map(|vm| (vm.presence().clone(), vm.changed())) {
            Some((Presence::Present(instance), since)) if at.now >= since + lasting => {
                self.annotate(STATE_ANNOTATION, Some(&instance.state));
            }
            Some((Presence::Gone, _)) => {
                if self.is_node_gone(seen) {
                    self.patch.remove_finalizer();
                }
                return NodeIntent::Remove;
            }
            _ => {}
        }
        NodeIntent::Nothing
    }

    fn show_removal(&mut self) {
        let Some(vm) = self.provisioner.vm() else {
            return;
        };
        let exists = self.machine.status.conditions.get(INSTANCE_EXISTS);
        if let Some(blocked) = vm.blocked() {
            let source = self.inputs.provider.dialect.event_source;
            let event = (*blocked != Blocked::LagWindow).then_some((source, "FailedDelete"));
            self.status.block(blocked.clone(), event);
        } else if matches!(vm.presence(), Presence::Present(_))
            && exists.is_some_and(|exists| exists.status == "Unknown")
        {
            self.status.set(INSTANCE_EXISTS, Wanted::TRUE);
        }
    }

    /// A stalled watch lacks a Node that exists, so its word is not enough.
    fn is_node_gone(&mut self, seen: Time) -> bool {
        match &self.memory.link {
            Link::Unanswered => false,
            Link::Node(node) => node.deleting,
            Link::NoNode if self.memory.saw_node || !self.status.has_node() => true,
            Link::NoNode => {
                self.is_confirmed(self.at.lister.confirm_all::<Node>(seen))
                    && self.at.lister.nodes_at_stake(&[]).is_empty()
            }
        }
    }

    /// Whether the Nodes in memory are all. If they may not be, the status says why.
    pub(super) fn is_confirmed(&mut self, others: Absence) -> bool {
        match others {
            Absence::Confirmed => return true,
            Absence::Loading => self.status.keep_blocked(),
            Absence::Doubtful(reason) => self.status.block(Blocked::Drain(reason), None),
        }
        false
    }
}
