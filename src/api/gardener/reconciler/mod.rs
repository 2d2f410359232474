//! The order of things for a Gardener Machine. Its MachineSet deletes it as soon as it is `Failed`,
//! so only two places write that phase: `creation`, when there is no VM, and `health`, with consent.
//!
//! ```text
//! (new) ⇄ CrashLoopBackOff ─▶ Pending ─▶ Running ⇄ Unknown
//!                └──────────────┴─▶ Failed ◀─────────┘        any phase ─▶ Terminating
//! ```

mod creation;
mod deletion;
mod drain;
mod health;
mod inputs;
mod inspect;
mod patch;
mod requests;
mod sync;

use std::time::Duration;

use self::inputs::{Absence, Inputs};
use self::patch::Patch;
use self::requests::{KubeRequests, Purpose};
use super::machine::{Machine, Phase};
use super::provider::parse_provider_id;
use super::token::Token;
use crate::api::{CloudOrder, Input, Reconciler, Reply, Situation, Step, Suspicion, World};
use crate::fleet::brake::{Cause, Hold};
use crate::lifecycle::{Goal, Vm};
use crate::model::{Blocked, InstanceId, LaunchSpec, Place, Shared, Tags, Time};

const SOURCE: &str = "machine-controller";
const MIGRATION: Duration = Duration::from_mins(10);

type At<'a, W> = Situation<'a, Machine, W>;

#[derive(Default)]
pub struct GardenerReconciler {
    vm: Option<Box<Vm>>,
    /// The spec that the cloud called invalid, and when to try it again.
    refused: Option<(Option<Shared<LaunchSpec>>, Time)>,
    token: Option<Token>,
    errands: KubeRequests,
    /// When the fleet consented to giving the Machine up, or why it does not.
    verdict: Option<Result<Time, Box<Hold>>>,
    draining: Option<Box<drain::Draining>>,
    /// The watch has shown a Node of its name since the Machine was deleted.
    saw_node: bool,
    had_finalizer: bool,
    /// When someone was found to have taken the finalizer off.
    stripped: Option<Time>,
    noted: bool,
}

impl Reconciler for GardenerReconciler {
    type Machine = Machine;

    /// The link is by name, so each Machine reads its Node as it reads its class.
    const HAS_NODES: bool = false;
    const CAUSE: Cause = Cause::Unhealthy;

    fn step<W: World>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let mut draft = Patch::new(at.machine, at.now);
        self.mind_finalizer(at.machine, at.now, &mut draft);
        let inputs = Inputs::of(at);
        self.hear(input, inputs.as_ref().ok(), at);
        // A restore of etcd can undo a deletion.
        self.draining.take_if(|_| at.machine.meta.deleted.is_none());
        match &inputs {
            Ok(inputs) => self.decide(inputs, at, &mut draft),
            Err(absence) => self.stand_by(absence, at, &mut draft),
        }
        if draft.step.suspicion != Suspicion::Due {
            self.verdict = None;
        }
        draft.finish()
    }

    fn stored_id(machine: &Machine) -> Option<(Place, InstanceId)> {
        parse_provider_id(&machine.provider_id)
    }

    fn labels(machine: &Machine) -> &Tags {
        &machine.labels
    }
}

impl GardenerReconciler {
    /// A control-plane migration strips the finalizer and then deletes the Machine, whose VM must
    /// stay. So one that was taken off is put back only if the Machine outlives that by far.
    fn mind_finalizer(&mut self, machine: &Machine, now: Time, draft: &mut Patch<'_>) {
        self.had_finalizer |= machine.has_finalizer();
        let had_one = machine.intent.is_some() || (self.had_finalizer && machine.is_provisioned());
        let is_stripped = had_one && !machine.has_finalizer();
        self.stripped = is_stripped.then(|| self.stripped.unwrap_or(now));
        draft.leaves_finalizer = self
            .stripped
            .is_some_and(|at| !draft.has_passed(at + MIGRATION));
    }

    fn hear<W: World>(&mut self, input: Input, inputs: Option<&Inputs<'_>>, at: &At<'_, W>) {
        match input {
            Input::Cloud(answer) => match (&mut self.vm, inputs) {
                (Some(vm), Some(inputs)) => drop(vm.hear(answer, &inputs.subject(at))),
                _ => self.vm = None,
            },
            Input::KubeRequest(reply) => self.hear_errand(*reply, at),
            Input::Brake(_, verdict) => {
                self.verdict = verdict.map(|verdict| verdict.map(|()| at.now).map_err(Box::new));
            }
            Input::Wake | Input::Node(_) | Input::Drained(..) => {}
        }
    }

    fn hear_errand<W: World>(&mut self, reply: Reply, at: &At<'_, W>) {
        let outcome = match (self.errands.close(), &mut self.token, reply) {
            (Some(Purpose::Token), Some(token), reply) => {
                let outcome = token.hear(reply, &at.machine.meta);
                outcome.map_err(|reason| format!("cannot store its bootstrap token: {reason}"))
            }
            (Some(Purpose::Drain), _, reply) => {
                self.draining.get_or_insert_default().hear(reply, at)
            }
            (_, _, Reply::Failed(reason)) => {
                Err(format!("a write for its Node was refused: {reason}"))
            }
            _ => Ok(()),
        };
        self.errands.record(outcome, at);
    }

    fn decide<W: World>(&mut self, inputs: &Inputs<'_>, at: &At<'_, W>, draft: &mut Patch<'_>) {
        let machine = at.machine;
        match (
            machine.meta.deleted,
            at.world.in_contact_since(),
            machine.phase(),
        ) {
            (Some(_), ..) if machine.has_finalizer() => self.delete(inputs, at, draft),
            (Some(_), ..) => self.hold(draft),
            (None, None, _) => self.hold(draft),
            (None, Some(contact), Phase::New | Phase::CrashLoopBackOff) => {
                self.create(contact, inputs, at, draft)
            }
            (None, Some(contact), phase) => {
                if machine.is_provisioned() || phase == Phase::Failed {
                    self.hold(draft);
                } else {
                    self.find(inputs, at, draft);
                }
                if machine.is_provisioned() {
                    draft.add_finalizer(None);
                }
                self.tend(contact, inputs, at, draft);
            }
        }
        // The turn is kept until the Machine has gone, as watches show `Failed` too late.
        let given_up = machine.phase() == Phase::Failed || machine.meta.deleted.is_some();
        if given_up && matches!(self.verdict, Some(Ok(_))) && !machine.is_preserved(at.now) {
            draft.step.suspicion = Suspicion::Due;
        }
    }

    /// Without a class that it can drive, drover fails, drains and releases nothing.
    fn stand_by<W: World>(&mut self, absence: &Absence, at: &At<'_, W>, draft: &mut Patch<'_>) {
        self.hold(draft);
        match absence {
            Absence::Loading => draft.step.unchecked = true,
            Absence::Foreign if std::mem::replace(&mut self.noted, true) => {}
            Absence::Foreign => {
                draft.step.note =
                    Some("left alone: its class is for another controller".to_owned());
            }
            Absence::Unusable(_)
                if at.machine.phase() == Phase::Failed && at.machine.meta.deleted.is_none() => {}
            Absence::Unusable(blocked) => {
                let (kind, description) = match (at.machine.meta.deleted, at.machine.phase()) {
                    (Some(_), _) => (
                        "Delete",
                        deletion::Stage::of(at.machine).after(&blocked.to_string()),
                    ),
                    (None, Phase::New | Phase::CrashLoopBackOff) => ("Create", blocked.to_string()),
                    (None, _) => ("HealthCheck", blocked.to_string()),
                };
                if at.machine.phase() != Phase::Other {
                    draft.report(kind, "Failed", description, Some(inputs::INVALID));
                }
                draft.step.blocked = Some(Blocked::clone(blocked));
            }
        }
    }

    /// Asks the cloud nothing more.
    fn hold(&mut self, draft: &mut Patch<'_>) {
        if self.vm.as_ref().is_some_and(|vm| vm.is_asking()) {
            draft.step.cloud = Some(CloudOrder::Revoke);
        }
    }

    /// Moves the VM towards `goal`. Also returns the attempt to store, if one is needed first.
    fn advance<W: World>(
        &mut self,
        goal: Goal,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> (&Vm, Option<u32>) {
        let subject = inputs.subject(at);
        let begin = || Box::new(Vm::new(inputs::history(at), subject.timeouts, at.now));
        let vm = self.vm.get_or_insert_with(begin);
        let attempt = draft.step.follow(vm.advance(goal, &subject), &subject);
        (vm, attempt)
    }

    /// Returns whether the token has gone.
    fn withdraw_token(&mut self, machine: &Machine, draft: &mut Patch<'_>) -> bool {
        if let Some(token) = self.token.as_mut().filter(|_| self.errands.is_idle()) {
            match token.withdraw(&machine.meta) {
                Some(kube_request) => self.errands.send(Purpose::Token, kube_request, draft),
                None => return true,
            }
        }
        self.token.is_none()
    }
}
