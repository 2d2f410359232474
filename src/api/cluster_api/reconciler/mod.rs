//! The order of things for an infrastructure machine: the gates, then deletion or provisioning.

mod brake;
mod inputs;
mod inspect;
mod patch;

use self::inputs::{At, Inputs, awaited};
use super::{Infra, InfraMachine, Provider};
use crate::api::{Input, Lister, Managed, Patch, Reconciler, Step, Terms, Unready, Verdicts};
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::lifecycle::{Goal, Plan, Presence, ProvisionState, Provisioner, Retry};
use crate::model::{Blocked, ErrorClass, InstanceId, Place, Tags, Time};

/// Core may take a `failureReason` for final, so the cloud must call a spec invalid this many times
/// in a row before one is written. With the default back-off that takes about two minutes.
const REFUSALS_TO_FAIL: u32 = 8;

/// `BETA` is the version of the core API: 1 for v1beta1, 2 for v1beta2.
#[derive(Default)]
pub struct ClusterApiReconciler<const BETA: u8> {
    provisioning: ProvisionState,
    deletion_seen: Option<Time>,
    verdicts: Verdicts,
    /// The latest wait that an Event or the log has told of.
    told: Option<Box<str>>,
}

impl<const BETA: u8> Reconciler for ClusterApiReconciler<BETA> {
    type Machine = InfraMachine;

    const HAS_NODES: bool = false;

    fn step<W: Lister>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let inputs = Inputs::<BETA>::of(at);
        let subject = inputs.as_ref().ok().map(|inputs| &inputs.subject);
        match input {
            Input::Cloud(answer) => _ = self.provisioning.hear(answer, subject),
            Input::Brake(cause, answer) => self.verdicts.hear(cause, answer, at.now),
            _ => {}
        }
        let step = inputs.and_then(|inputs| match at.machine.meta.deleted {
            _ if !at.policy.controllers.machine => Err(awaited("controllers.machine is off")),
            Some(_) if !at.machine.has_finalizer() => Err(Unready::Foreign),
            Some(_) => self.delete(&inputs, at),
            None => self.provision(&inputs, at),
        });
        match step {
            Ok(step) => self.explain(step),
            Err(unready) => self.stand_by(unready),
        }
    }

    fn stored_id(machine: &InfraMachine) -> Option<(Place, InstanceId)> {
        Infra::parse_provider_id(&machine.provider_id)
    }

    fn labels(machine: &InfraMachine) -> &Tags {
        &machine.labels
    }
}

impl<const BETA: u8> ClusterApiReconciler<BETA> {
    /// Waits with no write, not even an Event. Someone else may act on the VM meanwhile.
    fn stand_by(&mut self, unready: Unready) -> Step {
        let mut step = Step::default();
        self.provisioning.forget();
        step.cloud = self.provisioning.revoke();
        match unready {
            Unready::Foreign => {}
            Unready::Loading => step.unchecked = true,
            Unready::Awaited(_, what) => step.note = self.news(format!("waiting: {what}")),
            Unready::Blocked(blocked) => step.blocked = Some(blocked),
        }
        step
    }

    fn delete<W: Lister>(
        &mut self,
        inputs: &Inputs<BETA>,
        at: &At<'_, W>,
    ) -> Result<Step, Unready> {
        let seen = *self.deletion_seen.get_or_insert(at.now);
        let unpaused = match inputs.confirm_unpaused(seen, at) {
            // The reply to the Cluster's read wakes us.
            Err(Unready::Loading) => false,
            other => other.map(|()| true)?,
        };
        let mut provisioner = Provisioner::new(&mut self.provisioning, &inputs.subject);
        let (mut step, mut patch) = (Step::default(), Patch::new(at.machine, at.now));
        step.blocked = provisioner.remove(false, |_| unpaused).blocked().cloned();
        if unpaused && provisioner.is_gone() {
            patch.remove_finalizer();
        }
        Ok(step.finish(provisioner.orders, patch))
    }

    fn provision<W: Lister>(
        &mut self,
        inputs: &Inputs<BETA>,
        at: &At<'_, W>,
    ) -> Result<Step, Unready> {
        let (machine, held) = (at.machine, at.machine.has_finalizer());
        let launch_args = match Unready::defer(inputs.launch_args(at)) {
            // It may have a VM already, which is looked for and tended meanwhile.
            Err(_) if held || machine.is_provisioned() => Err(Goal::NO_LAUNCH_ARGS),
            launch_args => launch_args?,
        };
        let mut provisioner = Provisioner::new(&mut self.provisioning, &inputs.subject);
        let progress = provisioner.run(Plan::new(launch_args, true), Retry::WithBackoff);
        let (mut step, mut patch) = (Step::default(), Patch::new(machine, at.now));
        (step.blocked, step.unchecked) = (progress.blocked, !progress.checked);

        // Until a VM is asked for or found there is nothing for a finalizer to protect.
        let is_found = !held && provisioner.instance().is_some();
        let found = || is_found.then(|| provisioner.intent());
        let intent = progress.intent.or_else(found);
        if held {
            patch.add_finalizer(provisioner.corrected_intent());
        }
        match &progress.presence {
            _ if !held && machine.is_provisioned() => patch.add_finalizer(None),
            _ if intent.is_some() => patch.add_finalizer(intent),
            Presence::Coming => patch.valid(),
            Presence::Absent if step.blocked.as_ref().is_some_and(is_shortage) => patch.valid(),
            Presence::Present(vm) => {
                patch.record(vm, provisioner.has_joined(vm), step.blocked.is_some())
            }
            Presence::Invalid(faults) => {
                step.blocked.take_if(|_| progress.refusals.is_none());
                if progress.refusals.is_none_or(|it| it >= REFUSALS_TO_FAIL) {
                    patch.invalid(faults);
                }
            }
            Presence::Missing { proven } if machine.vanished.is_none() => {
                let terms = Terms {
                    released: machine.released,
                    exempt: machine.is_spot(),
                    unseen: step.blocked.is_some(),
                    ..Terms::default()
                };
                step.suspect(*proven, terms);
                match self.verdicts.on(Self::CAUSE) {
                    Some(Ok(_)) if *proven => patch.vanished(),
                    Some(Err(hold)) => step.blocked = Some(hold.blocked()),
                    _ => {}
                }
            }
            _ => {}
        }
        // A release of the brake is for one loss.
        let is_decided =
            matches!(progress.presence, Presence::Present(_)) || machine.vanished.is_some();
        if machine.released && is_decided && patch.is_empty() {
            patch.annotate(RELEASE_ANNOTATION, None);
        }
        Ok(step.finish(provisioner.orders, patch))
    }

    /// The object has no conditions, so each new obstacle becomes an Event.
    fn explain(&mut self, mut step: Step) -> Step {
        match &step.blocked {
            Some(Blocked::LagWindow) => {}
            Some(blocked) => {
                let news = self.news(blocked.to_string());
                step.events.extend(news.as_deref().map(patch::warning));
            }
            None if step.wake.is_some() || step.write.is_some() => self.told = None,
            None => {}
        }
        step
    }

    fn news(&mut self, message: String) -> Option<String> {
        let before = self.told.replace(message.as_str().into());
        (before != self.told).then_some(message)
    }
}

fn is_shortage(blocked: &Blocked) -> bool {
    matches!(blocked, Blocked::Create(error)
        if matches!(error.class, ErrorClass::Capacity | ErrorClass::Quota))
}
