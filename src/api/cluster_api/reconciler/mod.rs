//! The order of things for a GCPMachine: the gates, then deletion or provisioning.

mod inputs;
mod inspect;
mod patch;

use self::inputs::{Inputs, Wait, history};
use super::InfraMachine;
use super::{Infra, Provider};
use crate::api::{
    CloudOrder, FleetMember, Input, Reconciler, Situation, Stage, Step, Suspicion, Terms, World,
};
use crate::fleet::brake::Hold;
use crate::lifecycle::{Goal, Presence, Subject, Vm};
use crate::model::{
    Blocked, ErrorClass, InstanceId, LaunchSpec, Place, Scope, Shared, Tags, Text, Time,
};

type At<'a, W> = Situation<'a, InfraMachine, W>;

/// Core may take a `failureReason` for final, so the cloud must call a spec invalid this many times
/// in a row before one is written. With the default back-off that takes about two minutes.
const REFUSALS_TO_FAIL: u32 = 8;

/// `BETA` is the version of the core API: 1 for v1beta1, 2 for v1beta2.
#[derive(Default)]
pub struct ClusterApiReconciler<const BETA: u8> {
    /// Made when the gates open, from what the object says at that time.
    vm: Option<Vm>,
    deletion_seen: Option<Time>,
    /// What was found invalid. Another spec or scope gets another try.
    refused: Option<Box<Attempt>>,
    verdict: Option<Box<Result<(), Hold>>>,
    /// The latest wait that an Event or the log has told of.
    told: Option<String>,
}

type Attempt = (Result<Scope, Blocked>, Result<Shared<LaunchSpec>, Blocked>);

impl<const BETA: u8> Reconciler for ClusterApiReconciler<BETA> {
    type Machine = InfraMachine;

    const HAS_NODES: bool = false;

    fn step<W: World>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let inputs = Inputs::<BETA>::of(at);
        match (input, &mut self.vm, &inputs) {
            (Input::Cloud(answer), Some(vm), Ok(inputs)) => {
                vm.hear(answer, &inputs.subject(at));
            }
            (Input::Cloud(_), ..) => self.vm = None,
            (Input::Brake(_, verdict), ..) => self.verdict = verdict.map(Box::new),
            _ => {}
        }
        let step = inputs.and_then(|inputs| match at.machine.meta.deleted {
            _ if !at.policy.controllers.machine => {
                Err(Wait::Ordinary("controllers.machine is off".to_owned()))
            }
            Some(_) if !at.machine.has_finalizer() => Ok(self.let_go()),
            Some(_) => self.delete(&inputs, at),
            None => self.provision(&inputs, at),
        });
        step.unwrap_or_else(|wait| self.stand_by(wait))
    }

    fn stored_id(machine: &InfraMachine) -> Option<(Place, InstanceId)> {
        Infra::parse_provider_id(&machine.provider_id)
    }

    fn labels(machine: &InfraMachine) -> &Tags {
        &machine.labels
    }
}

impl FleetMember for InfraMachine {
    fn fleet(&self) -> Option<Text> {
        Some(format!("{}/{}", self.meta.key.namespace, self.cluster).into())
    }

    fn lost_at(&self) -> Option<Time> {
        patch::vanished_at(self).filter(|_| !self.is_spot())
    }

    fn pool(&self) -> Text {
        let owners = ["deployment-name", "control-plane-name", "set-name"];
        let label = |owner| {
            self.labels
                .get(format!("cluster.x-k8s.io/{owner}").as_str())
        };
        owners
            .into_iter()
            .find_map(label)
            .cloned()
            .unwrap_or_default()
    }

    fn zone(&self) -> Text {
        let place = Infra::parse_provider_id(&self.provider_id);
        place.map_or_else(Text::default, |(place, _)| place.location)
    }

    fn stage(&self) -> Stage {
        match (self.is_provisioned(), self.status.failure_reason.is_some()) {
            (true, true) => Stage::Lost,
            (true, false) if self.status.ready => Stage::Running,
            (true, false) => Stage::Booting,
            (false, true) => Stage::Refused,
            (false, false) => Stage::Creating,
        }
    }
}

impl<const BETA: u8> ClusterApiReconciler<BETA> {
    /// Someone else may act on the VM from now on, so what we know of it is dropped.
    fn let_go(&mut self) -> Step {
        self.vm.take_if(|vm| !vm.is_asking());
        Step {
            cloud: self.vm.as_ref().map(|_| CloudOrder::Revoke),
            ..Step::default()
        }
    }

    /// Waits with no write, not even an Event.
    fn stand_by(&mut self, wait: Wait) -> Step {
        let mut step = self.let_go();
        match wait {
            Wait::Loading => step.unchecked = true,
            Wait::Ordinary(reason) => step.note = self.news(format!("waiting: {reason}")),
            Wait::Blocked(blocked) => step.blocked = Some(blocked),
        }
        step
    }

    fn delete<W: World>(&mut self, inputs: &Inputs<BETA>, at: &At<'_, W>) -> Result<Step, Wait> {
        let seen = *self.deletion_seen.get_or_insert(at.now);
        let unpaused = match inputs.confirm_unpaused(seen, at) {
            Ok(()) => true,
            Err(Wait::Loading) => false,
            Err(wait) => return Err(wait),
        };
        let subject = Subject {
            confirmed: at.confirmed && unpaused,
            ..inputs.subject(at)
        };
        let mut step = Step::default();
        let vm = self.vm(at);
        step.follow(
            vm.advance(Goal::Remove { stop_first: false }, &subject),
            &subject,
        );
        // While only the Cluster's read is outstanding, its reply is what wakes us.
        step.confirm &= !at.confirmed;
        if unpaused && *vm.presence() == Presence::Gone {
            step.write = Some(patch::release(at.machine));
        }
        step.blocked = vm.blocked().cloned();
        Ok(self.explain(step))
    }

    fn provision<W: World>(&mut self, inputs: &Inputs<BETA>, at: &At<'_, W>) -> Result<Step, Wait> {
        let machine = at.machine;
        let held = machine.has_finalizer();
        let (recipe, ordinary) = match inputs.recipe(at) {
            Ok(recipe) => (Ok(recipe), None),
            Err(Wait::Blocked(blocked)) => (Err(blocked), None),
            Err(wait) if !held && !machine.is_provisioned() => return Err(wait),
            // It may have a VM already, which is looked for and tended meanwhile.
            Err(Wait::Loading | Wait::Ordinary(_)) => {
                let blocked = Blocked::Missing(String::new());
                (Err(blocked.clone()), Some(blocked))
            }
        };
        let spec = recipe.as_ref().map(|recipe| recipe.spec.clone());
        let attempt = (inputs.scope.clone(), spec.map_err(Blocked::clone));
        let is_faulty = matches!(recipe, Err(Blocked::Invalid(_)));
        let mended = self
            .refused
            .take()
            .is_some_and(|refused| *refused != attempt);
        // A finalizer without our intent is another controller's, which may have sent a create.
        let taken = held && machine.intent.is_none();
        self.vm
            .take_if(|vm| !vm.is_asking() && (mended || (taken && vm.is_fresh())));

        let (mut step, subject) = (Step::default(), inputs.subject(at));
        let goal = Goal::Run {
            recipe,
            may_create: held,
            repair: Tags::new(),
        };
        let vm = self.vm(at);
        // What the cloud lacks now, it may have in a minute.
        if vm.refusals().is_some_and(|(_, due)| due <= at.now) {
            vm.reconsider();
        }
        let store = step.follow(vm.advance(goal, &subject), &subject);
        let presence = vm.presence().clone();
        step.blocked = vm
            .blocked()
            .filter(|blocked| Some(*blocked) != ordinary.as_ref())
            .cloned();
        step.unchecked =
            !vm.has_looked() && vm.blocked().is_none() && presence == Presence::Unknown;

        // Until a VM is asked for or found there is nothing for a finalizer to protect.
        let store = store.or((!held && vm.instance().is_some()).then_some(vm.attempt()));
        let is_decided =
            matches!(presence, Presence::Present(_)) || patch::vanished_at(machine).is_some();
        step.write = match (store, presence) {
            _ if !held && machine.is_provisioned() => Some(patch::hold(machine, None)),
            (Some(attempt), _) => Some(patch::hold(
                machine,
                Some(inputs.intent(attempt, vm.account())),
            )),
            (None, Presence::Coming) => patch::valid(machine),
            (None, Presence::Absent) if step.blocked.as_ref().is_some_and(is_shortage) => {
                patch::valid(machine)
            }
            (None, Presence::Present(instance)) => {
                let joined = vm.has_joined(&instance, &subject);
                patch::record(machine, &instance, joined, step.blocked.is_some())
            }
            (None, Presence::Invalid(faults)) => {
                let refusals = vm.refusals().filter(|_| !is_faulty);
                self.refused = Some(Box::new(attempt));
                match refusals {
                    Some((_, due)) => step.wake = Some(due),
                    None => step.blocked = None,
                }
                let is_lasting = refusals.is_none_or(|(count, _)| count >= REFUSALS_TO_FAIL);
                is_lasting
                    .then(|| patch::invalid(machine, &faults))
                    .flatten()
            }
            (None, Presence::Missing { proven }) if patch::vanished_at(machine).is_none() => {
                let consent = self.ask_brake(proven, machine, &mut step);
                consent.then(|| patch::vanished(machine, at.now)).flatten()
            }
            _ => None,
        };
        if machine.released && is_decided {
            step.write.get_or_insert_with(patch::end_release);
        }
        Ok(self.explain(step))
    }

    fn vm<W: World>(&mut self, at: &At<'_, W>) -> &mut Vm {
        self.vm
            .get_or_insert_with(|| Vm::new(history(at), &at.policy.timeouts, at.now))
    }

    /// Returns whether the VM may be reported as vanished.
    fn ask_brake(&self, proven: bool, machine: &InfraMachine, step: &mut Step) -> bool {
        step.suspicion = if proven {
            Suspicion::Due
        } else {
            Suspicion::Pending
        };
        step.terms = Terms {
            released: machine.released,
            exempt: machine.is_spot(),
            unseen: step.blocked.is_some(),
            ..Terms::default()
        };
        match self.verdict.as_deref() {
            Some(Ok(())) => proven,
            Some(Err(hold)) => {
                step.blocked = Some(hold.blocked());
                false
            }
            None => false,
        }
    }

    /// A GCPMachine has no conditions, so each new obstacle becomes an Event.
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
        let before = self.told.replace(message);
        self.told
            .clone()
            .filter(|told| Some(told) != before.as_ref())
    }
}

fn is_shortage(blocked: &Blocked) -> bool {
    matches!(blocked, Blocked::Create(error)
        if matches!(error.class, ErrorClass::Capacity | ErrorClass::Quota))
}
