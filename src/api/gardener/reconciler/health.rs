//! A Machine that has its VM. Only its Node counts from here on. The cloud is asked nothing, unless
//! the brake needs to know.

use std::time::Duration;

use super::Reconcile;
use super::patch::CREATING;
use super::patch::Operation::{self, Create, HealthCheck, Update};
use crate::api::gardener::machine::{Machine, Phase, Remark};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::token::{Token, wants_token};
use crate::api::gardener::update::Progress;
use crate::api::{KubeRequest, Lister, Related};
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::lifecycle::Drains;
use crate::model::{ObjectKey, Time};

/// Times are stored in whole seconds, rounded down.
const ROUNDING: Duration = Duration::from_secs(1);

impl<W: Lister> Reconcile<'_, W> {
    /// `contact` is since when both API servers have answered.
    pub(super) fn tend(&mut self, contact: Time) {
        use Phase::*;
        let (machine, phase, inputs) = (self.machine, self.machine.phase(), self.inputs);
        if matches!(phase, Other | Terminating) {
            return;
        }
        if !inputs.has_target || phase == Available {
            return drop(self.preserve(None));
        }
        let Ok(found) = inputs.node(None, self.at).if_any("its Node") else {
            return self.step.unchecked = true;
        };
        let (node, ours) = (found.as_deref(), self.ours(found.as_deref()));
        let ailment = self.ailment(node);
        node.inspect(|node| self.patch.copy_conditions(&node.conditions));
        if phase != Pending {
            self.withdraw_token();
        }
        // Only a preserved Machine is still there to come back, and its Node is then not drained.
        let is_kept = machine.is_preserved(self.at.now) && machine.is_provisioned();
        let comes_back = phase == Failed && is_kept && ailment.is_none();
        let preserving = (!comes_back).then(|| self.preserve(ours)).flatten();
        let staying = ours.filter(|node| node.core.meta.deleted.is_none());
        let (updating, is_drained) = staying.map_or((None, false), |it| self.advance_update(it));
        let problem = ours.and_then(|node| self.sync_node(node, preserving.or(updating)));
        if machine.drain_started.is_some() && !self.is_vacating {
            self.patch.annotate(Drains::STARTED, None);
        }
        let is_under_update = self.show_update(ours, ailment.as_deref(), is_drained, contact);
        self.step.blocked = problem.clone().or(self.step.blocked.take());
        let going = ours.filter(|node| machine.goes_with(node));
        if machine.released && (phase == Failed || (ailment.is_none() && going.is_none())) {
            self.patch.annotate(RELEASE_ANNOTATION, None);
        }

        match (phase, ailment) {
            _ if is_under_update => {}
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
            (Failed, _) if comes_back => self.recover(),
            _ => {}
        }
        if let Some(node) = going {
            let reason = format!("Node {} is being deleted", node.core.meta.key);
            if self.consent(HealthCheck, &reason, false).is_some() {
                self.write(KubeRequest::delete::<Machine>(&machine.meta));
            }
        }
    }

    /// The Node of its name, unless that is another Machine's.
    pub(super) fn ours<'n>(&self, node: Option<&'n TargetNode>) -> Option<&'n TargetNode> {
        node.filter(|it| !self.inputs.is_anothers(it) && !is_leaving_with_another(it, self.machine))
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
    pub(super) fn give_up(&mut self, operation: Operation, mut reason: String) {
        let in_turn = self.machine.phase() == Phase::Unknown;
        let Some(consented) = self.consent(operation, &reason, in_turn) else {
            return;
        };
        let read = |name| self.at.lister.confirm(&ObjectKey::new("", name), consented);
        let live = self.inputs.node_name(None).map_or(Related::Missing, read);
        if let Ok(node) = live.if_any("its Node")
            && self.ailment(node.as_deref()).is_some()
            && !(self.ours(node.as_deref()).and_then(Progress::due))
                .is_some_and(Progress::is_disruptive)
        {
            reason.extend(self.step.terms.exempt.then_some(Remark::TAKEN_BACK));
            self.patch.failed(operation, &reason, None);
            self.fail(self.ours(node.as_deref()));
        }
    }

    pub(super) fn recover(&mut self) {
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
    pub(super) fn ailment(&self, node: Option<&TargetNode>) -> Option<String> {
        let listed = self.machine.overrides.node_conditions.as_ref();
        let is_joining = matches!(
            self.machine.phase(),
            Phase::CrashLoopBackOff | Phase::Pending | Phase::Failed
        );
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
}

/// A Machine that is deleted before its Node joins never labels it, and a copy must not either.
fn is_leaving_with_another(node: &TargetNode, machine: &Machine) -> bool {
    let is_told = |kind| node.condition(kind).is_some_and(|it| *it.status == "True");
    machine.may_be_originals(node)
        && machine.intent.is_none()
        && (is_told("Terminating") || is_told("Termination"))
}
