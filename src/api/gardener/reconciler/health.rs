//! A Machine that has its VM. Only its Node counts from here on. The cloud is asked nothing, unless
//! the brake needs to know.

mod brake;

use std::time::Duration;

use self::brake::TAKEN_BACK;
use super::creation::{CREATING, creation_timeout};
use super::inputs::{has_target, is_anothers};
use super::{At, GardenerReconciler, Inputs, Patch};
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::token::wants_token;
use crate::api::{KubeRequest, Related, Suspicion, World};
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::model::{ObjectKey, Time};

/// Times are stored in whole seconds, rounded down.
const ROUNDING: Duration = Duration::from_secs(1);

impl GardenerReconciler {
    /// `contact` is since when both API servers have answered.
    pub(super) fn tend<W: World>(
        &mut self,
        contact: Time,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let (machine, phase) = (at.machine, at.machine.phase());
        if !has_target(at) || matches!(phase, Phase::Other | Phase::Terminating | Phase::Available)
        {
            return;
        }
        let found = match inputs.node(None, at) {
            Related::Found(node) => Some(node),
            Related::Missing => None,
            Related::Loading | Related::Unreadable(_) => return draft.step.unchecked = true,
        };
        let node = found.as_deref();
        let ailment = ailment(node, inputs, at);
        if let Some(node) = node {
            draft.copy_conditions(&node.conditions);
        }
        keep_preserved(node, at, draft);
        if phase != Phase::Pending {
            self.withdraw_token(machine, draft);
        }
        let ours =
            node.filter(|node| !is_anothers(node, at) && !is_leaving_with_another(node, machine));
        let problem = ours.and_then(|node| self.sync(node, inputs, at, draft));
        draft.step.blocked.clone_from(&problem);
        let is_going = ours.filter(|node| takes_machine_along(node, machine));
        let is_well = ailment.is_none() && is_going.is_none();
        if machine.released && (is_well || phase == Phase::Failed) {
            draft.annotate(RELEASE_ANNOTATION, None);
        }

        match (phase, ailment) {
            (Phase::Pending, None) => {
                if inputs.user_data.as_ref().map_or(true, wants_token) {
                    self.token.get_or_insert_default();
                }
                draft.set_phase(Phase::Running);
                draft.report(
                    "Create",
                    "Successful",
                    "Its Node has joined the cluster",
                    None,
                );
            }
            (Phase::Pending, Some(ailment)) => {
                draft.report("Create", "Processing", CREATING, None);
                if draft.has_passed(joining_deadline(contact, at)) {
                    self.give_up(
                        "Create",
                        &format!("{ailment} at the end of the creation timeout"),
                        inputs,
                        at,
                        draft,
                    );
                }
            }
            (Phase::Running, None) => match problem {
                Some(problem) => draft.report("Update", "Failed", problem.to_string(), None),
                None if machine.status.last_operation.state == "Failed" => recover(draft),
                None => {}
            },
            (Phase::Running | Phase::Unknown, Some(ailment)) => {
                self.suspect(&ailment, contact, inputs, at, draft)
            }
            (Phase::Unknown, None) => recover(draft),
            (Phase::Failed, None) if machine.is_preserved(at.now) && machine.is_provisioned() => {
                recover(draft)
            }
            _ => {}
        }
        if let Some(node) = is_going {
            let reason = format!("Node {} is being deleted", node.core.meta.key);
            if self
                .has_consent("HealthCheck", &reason, false, inputs, at, draft)
                .is_some()
            {
                self.errands
                    .write(KubeRequest::delete::<Machine>(&machine.meta), draft);
            }
        }
    }

    fn suspect<W: World>(
        &mut self,
        ailment: &str,
        contact: Time,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let machine = at.machine;
        draft.set_phase(Phase::Unknown);
        draft.report("HealthCheck", "Processing", ailment, None);
        if health_timeout(at) == Duration::MAX || !at.policy.controllers.health_check {
            return;
        }
        draft.step.suspicion = Suspicion::Pending;
        draft.step.terms = self.terms(inputs, at, draft);
        if machine.phase() != Phase::Unknown {
            return;
        }
        if machine.since() + ROUNDING <= contact {
            // Its kubelet could not report while an API server was away.
            draft.restart_timer();
        } else if draft.has_passed(machine.since() + ROUNDING + health_timeout(at)) {
            self.give_up(
                "HealthCheck",
                &format!("{ailment} at the end of the health timeout"),
                inputs,
                at,
                draft,
            );
        }
    }

    /// Fails the Machine once the fleet consents, and a read of the Node that began after that agrees.
    fn give_up<W: World>(
        &mut self,
        kind: &str,
        reason: &str,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let in_turn = at.machine.phase() == Phase::Unknown;
        let Some(consented) = self.has_consent(kind, reason, in_turn, inputs, at, draft) else {
            return;
        };
        let live = match inputs.node_name(None) {
            Some(name) => at
                .world
                .confirm::<TargetNode>(&ObjectKey::new("", name), consented),
            None => Related::Missing,
        };
        let node = match live {
            Related::Found(node) => Some(node),
            Related::Missing => None,
            Related::Loading | Related::Unreadable(_) => return,
        };
        if ailment(node.as_deref(), inputs, at).is_some() {
            let cause = draft.step.terms.exempt.then_some(TAKEN_BACK);
            let description = format!("{reason}{}", cause.unwrap_or_default());
            draft.report(kind, "Failed", description, None);
            self.fail(node.as_deref(), at, draft);
        }
    }

    /// The expiry goes in the same write, as the MachineSet would not wait for a second.
    pub(super) fn fail<W: World>(
        &self,
        node: Option<&TargetNode>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        draft.set_phase(Phase::Failed);
        if matches!(preservation(node, at), "when-failed" | "auto-preserved")
            && !at.machine.is_preserved(at.now)
        {
            draft.preserve_until(Some(preserve_expiry(at)));
        }
    }
}

fn health_timeout<W: World>(at: &At<'_, W>) -> Duration {
    at.machine
        .overrides
        .health
        .unwrap_or(at.policy.gardener.health_timeout)
}

/// A VM that was made after the Machine's time was up, as after an outage, gets the whole time.
fn joining_deadline<W: World>(contact: Time, at: &At<'_, W>) -> Time {
    let (created, pending, timeout) = (
        at.machine.meta.created,
        at.machine.since(),
        creation_timeout(at),
    );
    let start = if pending >= created + timeout {
        pending
    } else {
        created
    };
    start.max(contact) + timeout
}

/// Why the Machine is not healthy, if it is not.
fn ailment<W: World>(
    node: Option<&TargetNode>,
    inputs: &Inputs<'_>,
    at: &At<'_, W>,
) -> Option<String> {
    let listed = at.machine.overrides.node_conditions.as_ref();
    let problem = match node {
        None => "does not exist".to_owned(),
        Some(node)
            if matches!(at.machine.phase(), Phase::Pending | Phase::Failed)
                && node.is_starting() =>
        {
            "waits for its critical components".to_owned()
        }
        Some(node) => node.ailment(listed.unwrap_or(&at.policy.gardener.node_conditions))?,
    };
    Some(format!(
        "Node {} {problem}",
        inputs.node_name(None).unwrap_or_default()
    ))
}

fn recover(draft: &mut Patch<'_>) {
    draft.set_phase(Phase::Running);
    draft.report("HealthCheck", "Successful", "Its Node is healthy", None);
}

/// A Machine that is deleted before its Node joins never labels it, and a copy must not either.
fn is_leaving_with_another(node: &TargetNode, machine: &Machine) -> bool {
    let is_unclaimed = node.machine.is_none() && node.core.meta.created < machine.meta.created;
    let mut told = ["Terminating", "Termination"]
        .into_iter()
        .filter_map(|kind| node.condition(kind));
    is_unclaimed && machine.intent.is_none() && told.any(|it| *it.status == "True")
}

/// Deleting a Node deletes its Machine, unless the Node is left over from an earlier one.
pub fn takes_machine_along(node: &TargetNode, machine: &Machine) -> bool {
    let left_over =
        machine.phase() == Phase::Pending && node.core.meta.created < machine.meta.created;
    node.core.meta.deleted.is_some() && node.has_finalizer() && !left_over
}

/// The Node's word wins. The legacy CRD has nowhere to keep an expiry.
fn preservation<'a, W: World>(node: Option<&'a TargetNode>, at: &At<'a, W>) -> &'a str {
    let word = node
        .and_then(|node| node.preserve.as_ref())
        .or(at.machine.preserve.as_ref());
    word.filter(|_| !at.machine.is_legacy())
        .map_or("", |word| word.trim())
}

fn preserve_expiry<W: World>(at: &At<'_, W>) -> Time {
    at.now
        + at.machine
            .overrides
            .preserve
            .unwrap_or(at.policy.gardener.preserve_timeout)
}

/// An expiry that has passed stays, or `now` would begin again.
fn keep_preserved<W: World>(node: Option<&TargetNode>, at: &At<'_, W>, draft: &mut Patch<'_>) {
    let (expiry, failed) = (
        at.machine.status.current_status.preserve_expiry_time,
        at.machine.phase() == Phase::Failed,
    );
    match (preservation(node, at), expiry) {
        ("false", _) => draft.preserve_until(None),
        ("", Some(expiry)) if expiry <= at.now => draft.preserve_until(None),
        ("now", None) => draft.preserve_until(Some(preserve_expiry(at))),
        ("when-failed" | "auto-preserved", None) if failed => {
            draft.preserve_until(Some(preserve_expiry(at)))
        }
        ("when-failed" | "auto-preserved", Some(_)) if at.machine.phase() == Phase::Running => {
            draft.preserve_until(None)
        }
        (_, Some(expiry)) => drop(draft.has_passed(expiry)),
        _ => {}
    }
}
