//! A Machine that has its VM. Only its Node counts from here on. The cloud is asked nothing, unless
//! the brake needs to know.

use std::time::Duration;

use super::Reconcile;
use super::patch::CREATING;
use super::patch::Operation::{self, Create, HealthCheck, Update};
use crate::api::gardener::machine::{Machine, Phase, Remark};
use crate::api::gardener::node::{Preserve, TargetNode};
use crate::api::gardener::token::{Token, wants_token};
use crate::api::{KubeRequest, Lister, Related};
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::model::{ObjectKey, Time};

/// Times are stored in whole seconds, rounded down.
const ROUNDING: Duration = Duration::from_secs(1);

impl<W: Lister> Reconcile<'_, W> {
    /// `contact` is since when both API servers have answered.
    pub(super) fn tend(&mut self, contact: Time) {
        use Phase::*;
        let (machine, phase, inputs) = (self.machine, self.machine.phase(), self.inputs);
        if !inputs.has_target || matches!(phase, Other | Terminating | Available) {
            return;
        }
        let Ok(found) = inputs.node(None, self.at).if_any("its Node") else {
            return self.step.unchecked = true;
        };
        let node = found.as_deref();
        let ailment = self.ailment(node);
        node.inspect(|node| self.patch.copy_conditions(&node.conditions));
        self.keep_preserved(node);
        if phase != Pending {
            self.withdraw_token();
        }
        let ours =
            node.filter(|it| !inputs.is_anothers(it) && !is_leaving_with_another(it, machine));
        let problem = ours.and_then(|node| self.sync_node(node));
        self.step.blocked.clone_from(&problem);
        let going = ours.filter(|node| machine.goes_with(node));
        if machine.released && (phase == Failed || (ailment.is_none() && going.is_none())) {
            self.patch.annotate(RELEASE_ANNOTATION, None);
        }

        match (phase, ailment) {
            (Pending, None) => {
                if inputs.user_data.as_ref().map_or(true, wants_token) {
                    self.memory.token.get_or_insert(Token::NEW);
                }
                self.patch.set_phase(Running);
                self.patch
                    .succeeded(Create, "Its Node has joined the cluster");
            }
            (Pending, Some(ailment)) => {
                self.patch.processing(Create, CREATING);
                if self.has_passed(self.joining_deadline(contact)) {
                    let reason = format!("{ailment} at the end of the creation timeout");
                    self.give_up(Create, reason);
                }
            }
            (Running, None) => match problem {
                Some(problem) => self.patch.failed(Update, &problem.to_string(), None),
                None if machine.status.last_operation.state == "Failed" => self.recover(),
                None => {}
            },
            (Running | Unknown, Some(ailment)) => self.suspect(&ailment, contact),
            (Unknown, None) => self.recover(),
            (Failed, None) if machine.is_preserved(self.at.now) && machine.is_provisioned() => {
                self.recover();
            }
            _ => {}
        }
        if let Some(node) = going {
            let reason = format!("Node {} is being deleted", node.core.meta.key);
            if self.consent(HealthCheck, &reason, false).is_some() {
                self.write(KubeRequest::delete::<Machine>(&machine.meta));
            }
        }
    }

    fn suspect(&mut self, ailment: &str, contact: Time) {
        let (timeout, since) = (self.inputs.health_timeout, self.machine.since() + ROUNDING);
        self.patch.set_phase(Phase::Unknown);
        self.patch.processing(HealthCheck, ailment);
        if timeout == Duration::MAX || !self.at.policy.controllers.health_check {
            return;
        }
        self.tell_brake(false, false);
        if self.machine.phase() != Phase::Unknown {
            return;
        }
        if since <= contact {
            // Its kubelet could not report while an API server was away.
            self.patch.restart_timer();
        } else if self.has_passed(since + timeout) {
            let reason = format!("{ailment} at the end of the health timeout");
            self.give_up(HealthCheck, reason);
        }
    }

    /// Fails the Machine once the fleet consents, and a read of the Node that began after that agrees.
    fn give_up(&mut self, operation: Operation, mut reason: String) {
        let in_turn = self.machine.phase() == Phase::Unknown;
        let Some(consented) = self.consent(operation, &reason, in_turn) else {
            return;
        };
        let read = |name| self.at.lister.confirm(&ObjectKey::new("", name), consented);
        let live = self.inputs.node_name(None).map_or(Related::Missing, read);
        if let Ok(node) = live.if_any("its Node")
            && self.ailment(node.as_deref()).is_some()
        {
            reason.extend(self.step.terms.exempt.then_some(Remark::TAKEN_BACK));
            self.patch.failed(operation, &reason, None);
            self.fail(node.as_deref());
        }
    }

    /// The expiry goes in the same write, as the MachineSet would not wait for a second.
    pub(super) fn fail(&mut self, node: Option<&TargetNode>) {
        self.patch.set_phase(Phase::Failed);
        let (machine, now) = (self.machine, self.at.now);
        if preservation(node, machine) == Preserve::WhenFailed && !machine.is_preserved(now) {
            self.patch
                .preserve_until(Some(now + self.inputs.preserve_timeout));
        }
    }

    fn recover(&mut self) {
        self.patch.set_phase(Phase::Running);
        self.patch.succeeded(HealthCheck, "Its Node is healthy");
    }

    /// A VM that was made after the Machine's time was up, as after an outage, gets the whole time.
    fn joining_deadline(&self, contact: Time) -> Time {
        let (created, timeout) = (self.machine.meta.created, self.inputs.creation_timeout);
        let late = Some(self.machine.since()).filter(|pending| *pending >= created + timeout);
        late.unwrap_or(created).max(contact) + timeout
    }

    /// Why the Machine is not healthy, if it is not.
    fn ailment(&self, node: Option<&TargetNode>) -> Option<String> {
        let listed = self.machine.overrides.node_conditions.as_ref();
        let is_joining = matches!(self.machine.phase(), Phase::Pending | Phase::Failed);
        let problem = match node {
            None => "does not exist".to_owned(),
            Some(node) if is_joining && node.is_starting() => {
                "waits for its critical components".to_owned()
            }
            Some(node) => {
                node.ailment(listed.unwrap_or(&self.at.policy.gardener.node_conditions))?
            }
        };
        let name = self.inputs.node_name(None).unwrap_or_default();
        Some(format!("Node {name} {problem}"))
    }

    /// An expiry that has passed stays, or `now` would begin again.
    fn keep_preserved(&mut self, node: Option<&TargetNode>) {
        let (machine, phase, now) = (self.machine, self.machine.phase(), self.at.now);
        let expiry = machine.status.current_status.preserve_expiry_time;
        let renewed = Some(now + self.inputs.preserve_timeout);
        let wanted = match (preservation(node, machine), expiry) {
            (Preserve::Never, _) => None,
            (Preserve::Unasked, Some(expiry)) if expiry <= now => None,
            (Preserve::Now, None) => renewed,
            (Preserve::WhenFailed, None) if phase == Phase::Failed => renewed,
            (Preserve::WhenFailed, Some(_)) if phase == Phase::Running => None,
            _ => expiry.inspect(|expiry| _ = self.has_passed(*expiry)),
        };
        self.patch.preserve_until(wanted);
    }
}

/// A Machine that is deleted before its Node joins never labels it, and a copy must not either.
fn is_leaving_with_another(node: &TargetNode, machine: &Machine) -> bool {
    let is_told = |kind| node.condition(kind).is_some_and(|it| *it.status == "True");
    machine.may_be_originals(node)
        && machine.intent.is_none()
        && (is_told("Terminating") || is_told("Termination"))
}

/// The Node's word wins. The legacy CRD has nowhere to keep an expiry.
fn preservation(node: Option<&TargetNode>, machine: &Machine) -> Preserve {
    let word = node.and_then(|node| node.preserve).or(machine.preserve);
    (word.filter(|_| !machine.is_legacy())).unwrap_or(Preserve::Unasked)
}
