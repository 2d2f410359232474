//! From `Terminating` to no finalizer, through the stages that Gardener's own controller stores, so
//! that either can resume the other's work.

use std::sync::Arc;

use super::Reconcile;
use super::patch::Operation::Delete;
use crate::api::gardener::class::error_code;
use crate::api::gardener::machine::{DeletionStage as Stage, Phase};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::token::Token;
use crate::api::{KubeRequest, Lister, Method, Related};
use crate::lifecycle::Vm;
use crate::model::{Absence, Blocked, CloudError, ErrorClass, Holds, Instance, ObjectKey, Origin};

impl<W: Lister> Reconcile<'_, W> {
    pub(super) fn delete(&mut self) {
        use Phase::*;
        let (machine, phase) = (self.machine, self.machine.phase());
        let never_joined = matches!(phase, New | CrashLoopBackOff | Pending | Failed);
        if never_joined && self.inputs.needs_token() {
            self.memory.token.get_or_insert(Token::NEW);
        }
        let tokenless = self.withdraw_token();
        let node = self.own_node();
        // A description from before the deletion is not about it.
        let stored = (phase == Terminating).then(|| machine.deletion_stage());
        let stage = match stored.unwrap_or(Stage::Find) {
            stage if self.at.policy.hold.deletes => {
                self.pause(Holds::DELETES);
                self.provisioner.revoke();
                stage
            }
            Stage::Find => self.find_node(&node),
            Stage::Drain => self.drain(&node),
            Stage::Detach => self.detach(),
            stage if self.needs_drain(stage, &node) => {
                self.provisioner.hold();
                Stage::Drain
            }
            // Whatever the description says, the finalizer stays until the cloud shows no VM.
            stage if !self.delete_vm(stage) => stage,
            stage if matches!(node, Related::Missing) && self.awaits_watch() => stage,
            _ if self.delete_node(node) && tokenless => return self.patch.remove_finalizer(),
            _ => Stage::DeleteNode,
        };
        self.patch.set_phase(Terminating);
        let blocked = self.step.blocked.as_ref();
        let description = stage.describe(machine.had_failed(), blocked);
        match blocked.filter(|blocked| !is_wait(blocked)) {
            None => self.patch.processing(Delete, &description),
            Some(Blocked::Lookup(error) | Blocked::Delete(error)) => {
                self.patch
                    .failed(Delete, &description, Some(error_code(error)));
            }
            Some(_) => self.patch.failed(Delete, &description, None),
        }
    }

    /// `Missing` also if the Node of its name is, or may be, another Machine's.
    fn own_node(&mut self) -> Related<TargetNode> {
        let seen = self.provisioner.instance().map(|instance| &**instance);
        let node = self.inputs.node(seen, self.at);
        let Related::Found(found) = &node else {
            return node;
        };
        self.memory.saw_node = true;
        let is_anothers = self.inputs.is_anothers(found)
            || self.provisioner.vm().is_some_and(Vm::is_anothers)
            || self.machine.may_be_originals(found);
        if is_anothers { Related::Missing } else { node }
    }

    /// A VM that was never recorded may have joined all the same, and be running pods.
    fn find_node(&mut self, node: &Related<TargetNode>) -> Stage {
        // A copy has no intent, and only the cloud can tell it that an unlabelled Node is not its own.
        let is_doubtful = self.machine.intent.is_none()
            && matches!(node, Related::Found(node) if node.machine.is_none());
        if let Some(name) = self.inputs.node_name(None).filter(|_| !is_doubtful) {
            self.provisioner.revoke();
            self.patch.set_node(&name);
        } else if !self.find() {
            return Stage::Find;
        }
        match node {
            Related::Missing => Stage::NoNode,
            _ => Stage::Drain,
        }
    }

    /// Returns whether no VM is left.
    fn delete_vm(&mut self, stage: Stage) -> bool {
        let (lister, inputs, draining) = (self.at.lister, self.inputs, self.memory.draining());
        // That a VM other than the recorded one has no Node, the API server must say.
        let is_drained =
            |vm: &Arc<Instance>| stage != Stage::NoNode && inputs.subject.is_stored(&vm.id);
        let is_waived = !inputs.has_target || draining.is_overruled;
        let others = self.provisioner.remove_drained(
            false,
            &mut draining.drains,
            |found| is_waived || found.iter().all(is_drained),
            |since| lister.confirm_all::<TargetNode>(since),
        );
        let is_gone = self.provisioner.is_gone();
        let blocked = self.provisioner.vm().and_then(Vm::blocked);
        self.step.blocked = blocked.filter(|_| !is_gone).cloned();
        if let Absence::Doubtful(reason) = others {
            self.wait_for_nodes(reason);
        }
        is_gone
    }

    /// A Node that registered just before its VM went may not have shown yet. A cluster that cannot
    /// be asked holds nothing up.
    fn awaits_watch(&mut self) -> bool {
        let is_unseen = !self.memory.saw_node && self.inputs.has_target;
        let name = self
            .inputs
            .node_name(self.provisioner.instance().map(|vm| &**vm));
        let (Some(vm), Some(name), true) = (self.provisioner.vm(), name, is_unseen) else {
            return false;
        };
        let key = ObjectKey::new("", name);
        let live = self.at.lister.confirm::<TargetNode>(&key, vm.changed());
        if matches!(live, Related::Found(_)) {
            let reason = format!("waiting for the watch on Nodes to show Node {key}");
            self.step.blocked = Some(Blocked::Drain(reason));
        }
        matches!(live, Related::Loading | Related::Found(_))
    }

    /// Returns whether nothing of ours keeps the Node.
    fn delete_node(&mut self, node: Related<TargetNode>) -> bool {
        match node {
            Related::Found(node) if node.has_finalizer() => {
                self.write_node(&node, Method::Patch(node.release()));
            }
            Related::Found(node) if node.core.meta.deleted.is_none() => {
                self.write(KubeRequest::delete::<TargetNode>(&node.core.meta));
            }
            Related::Found(_) | Related::Missing => return true,
            Related::Loading => return false,
            Related::Unreadable(reason) => {
                self.step.blocked = Some(Blocked::Missing(format!("cannot read Nodes: {reason}")));
                return false;
            }
        }
        self.step.blocked = self.memory.obstacle();
        false
    }
}

/// Whether it ends in the ordinary course of things, or was asked for. Anything else is reported as
/// `Failed`, for which Gardener's Worker fails the shoot's reconciliation and its health check.
pub(super) fn is_wait(blocked: &Blocked) -> bool {
    use Blocked::*;
    match blocked {
        LagWindow | Held(_) | Brake(_) | Drain(_) | DrainCap => true,
        // A VM that is still starting or stopping cannot be deleted yet.
        Delete(CloudError {
            class: ErrorClass::Busy,
            origin: Origin::Call,
            ..
        }) => true,
        Lookup(error) | Create(error) | Update(error) | Delete(error) => {
            error.is_throttled() || error.code == CloudError::NOT_SENT
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_limits_and_drains_are_waits_and_errors_are_not() {
        let error = |class, code: &str| CloudError::new(class, code, "");
        let waits = [
            Holds::DELETES,
            Blocked::LagWindow,
            Blocked::DrainCap,
            Blocked::Brake(String::new()),
            Blocked::Drain(String::new()),
            Blocked::Create(error(ErrorClass::Throttled(None), "Slow")),
            Blocked::Lookup(error(ErrorClass::Busy, CloudError::NOT_SENT)),
            Blocked::Delete(error(ErrorClass::Busy, "Starting")),
        ];
        let faults = [
            Blocked::DrainFailed(String::new()),
            Blocked::Missing(String::new()),
            Blocked::Protected("vm".into()),
            Blocked::Create(error(ErrorClass::Capacity, "SoldOut")),
            Blocked::Lookup(error(ErrorClass::Auth, "Denied")),
            Blocked::Delete(error(ErrorClass::OutcomeUnknown, "NoReply")),
        ];
        assert_eq!(waits.iter().find(|it| !is_wait(it)), None);
        assert_eq!(faults.iter().find(|it| is_wait(it)), None);
    }
}
