//! The order of things for a Gardener Machine. Its MachineSet deletes it as soon as it is `Failed`,
//! so that phase is written only by `creation` when there is no VM, or else by `health` with consent.
//!
//! ```text
//! (new) ⇄ CrashLoopBackOff ─▶ Pending ─▶ Running ⇄ Unknown
//!                └──────────────┴─▶ Failed ◀─────────┘        any phase ─▶ Terminating
//!
//! Running ─▶ InPlaceUpdating ─▶ InPlaceUpdateSuccessful ─▶ Running
//!                   └─▶ InPlaceUpdateFailed ─┘
//! ```

mod brake;
mod creation;
mod deletion;
mod drain;
mod health;
mod in_place;
mod inputs;
mod inspect;
mod memory;
mod patch;
mod preserve;
mod requests;

use std::time::Duration;

use self::inputs::{At, Inputs};
use self::memory::Memory;
use self::patch::{INVALID, Operation};
use super::machine::{Machine, Phase};
use super::node::TargetNode;
use super::provider::parse_provider_id;

use crate::api::{Absence, Input, Lister, Managed, Patch, Reconciler, Step, Suspicion, Unready};
use crate::fleet::brake::Cause;
use crate::lifecycle::{Intent, Orders, ProvisionState, Provisioner};
use crate::model::{Instance, InstanceId, Place, Sabotage, Tags, Time};

const SOURCE: &str = "machine-controller";
const MIGRATION: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct GardenerReconciler {
    provisioning: ProvisionState,
    memory: Memory,
}

/// One step of one Machine.
struct Reconcile<'a, W> {
    at: &'a At<'a, W>,
    machine: &'a Machine,
    inputs: &'a Inputs<'a>,
    provisioner: Provisioner<'a>,
    memory: &'a mut Memory,
    patch: Patch<'a, Machine>,
    step: Step,
    /// The finalizer is not to be put back yet.
    is_migrating: bool,
    /// This step drains the Node, though the Machine stays.
    is_vacating: bool,
}

impl Reconciler for GardenerReconciler {
    type Machine = Machine;

    /// The link is by name, so each Machine reads its Node as it reads its class.
    const HAS_NODES: bool = false;
    const CAUSE: Cause = Cause::Unhealthy;

    /// Two VMs of one Machine may share a Node's name, so that counts only without a providerID.
    fn has_node_on(lister: &impl Lister, vm: &Instance) -> bool {
        let is_its = |TargetNode { core: node, .. }: &TargetNode| {
            node.is_on(vm) || (node.provider_id.is_empty() && node.meta.key.name == vm.name)
        };
        let listing = || lister.confirm_all::<TargetNode>(Time::EPOCH);
        lister.find(is_its).is_some() || !matches!(listing(), Absence::Confirmed)
    }

    fn step<W: Lister>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let (inputs, memory, mut step) = (Inputs::of(at), &mut self.memory, Step::default());
        // A control-plane migration strips the finalizer and then deletes the Machine, whose VM must
        // stay. So one that was taken off is put back only if the Machine outlives that by far.
        let stripped = memory.mind_finalizer(at.machine, at.now);
        let is_migrating = stripped.is_some_and(|it| !step.has_passed(it + MIGRATION, at.now));
        let subject = inputs.as_ref().ok().map(|inputs| &inputs.subject);
        match input {
            Input::Cloud(answer) => _ = self.provisioning.hear(answer, subject),
            Input::KubeRequest(reply) => memory.hear(*reply, at),
            Input::Brake(cause, answer) => memory.verdicts.hear(cause, answer, at.now),
            Input::Wake | Input::Node(_) | Input::Drained(..) => {}
        }
        // A deletion trusts no drain from before it, and a restore of etcd can undo a deletion.
        let is_deleted = at.machine.meta.deleted.is_some();
        (memory.draining).take_if(|it| it.asked.is_some() == is_deleted);
        let step = match &inputs {
            Ok(inputs) => Reconcile {
                at,
                machine: at.machine,
                inputs,
                provisioner: Provisioner::new(&mut self.provisioning, &inputs.subject),
                memory,
                patch: Patch::new(at.machine, at.now),
                step,
                is_migrating,
                is_vacating: false,
            }
            .decide(),
            Err(unready) => self.stand_by(unready, step, at),
        };
        if step.suspicion != Suspicion::Due {
            self.memory.verdicts = Default::default();
        }
        step
    }

    fn stored_id(machine: &Machine) -> Option<(Place, InstanceId)> {
        let (place, id) = parse_provider_id(&machine.provider_id)?;
        let intended = machine.intent.as_ref().and_then(|it| it.place.as_ref());
        Some((place.completed_by(intended), id))
    }

    fn labels(machine: &Machine) -> &Tags {
        &machine.labels
    }
}

impl GardenerReconciler {
    /// Without a class that it can drive, drover fails, drains and releases nothing.
    fn stand_by<W>(&mut self, unready: &Unready, mut step: Step, at: &At<'_, W>) -> Step {
        let (machine, mut patch) = (at.machine, Patch::new(at.machine, at.now));
        let (phase, deleting) = (machine.phase(), machine.meta.deleted.is_some());
        step.cloud = self.provisioning.revoke();
        match unready {
            Unready::Loading | Unready::Awaited(..) => step.unchecked = true,
            Unready::Foreign if std::mem::replace(&mut self.memory.noted, true) => {}
            Unready::Foreign => {
                step.note = Some("left alone: its class is for another controller".to_owned());
            }
            Unready::Blocked(_) if phase == Phase::Failed && !deleting => {}
            Unready::Blocked(blocked) => {
                let stage = machine.deletion_stage();
                let (operation, description) = match phase {
                    _ if deleting => (Operation::Delete, stage.describe(false, Some(blocked))),
                    Phase::New | Phase::CrashLoopBackOff => {
                        (Operation::Create, blocked.to_string())
                    }
                    _ => (Operation::HealthCheck, blocked.to_string()),
                };
                if phase != Phase::Other {
                    patch.failed(operation, &description, Some(INVALID));
                }
                step.blocked = Some(blocked.clone());
            }
        }
        step.finish(Orders::default(), patch.with_node())
    }
}

impl<W: Lister> Reconcile<'_, W> {
    fn decide(mut self) -> Step {
        let (machine, phase) = (self.machine, self.machine.phase());
        match (machine.meta.deleted, self.at.lister.in_contact_since()) {
            (Some(_), _) if machine.has_finalizer() => self.delete(),
            (Some(_), _) | (None, None) => self.provisioner.revoke(),
            (None, Some(contact)) if matches!(phase, Phase::New | Phase::CrashLoopBackOff) => {
                self.create(contact);
            }
            (None, Some(contact)) => {
                if machine.is_provisioned() {
                    let pin = self.inputs.is_placed_by_node;
                    self.add_finalizer(pin.then(|| self.provisioner.intent()));
                }
                let knows_node = machine.is_provisioned() && self.inputs.node_name(None).is_some();
                match knows_node || phase == Phase::Failed {
                    true => self.provisioner.revoke(),
                    false => _ = self.find(),
                }
                self.tend(contact);
            }
        }
        if machine.meta.deleted.is_none() && !self.is_vacating {
            self.memory.draining = None;
        }
        // The turn is kept until the Machine has gone, as watches show `Failed` too late.
        let given_up = phase == Phase::Failed || machine.meta.deleted.is_some();
        let has_turn = matches!(self.memory.verdicts.on(Cause::Unhealthy), Some(Ok(_)));
        if given_up && has_turn && !machine.is_preserved(self.at.now) {
            self.step.suspicion = Suspicion::Due;
        }
        self.step
            .finish(self.provisioner.orders, self.patch.with_node())
    }

    fn add_finalizer(&mut self, intent: Option<Intent>) {
        if !self.is_migrating || Sabotage::IgnoreDeployment.is_on() {
            self.patch.add_finalizer(intent);
        }
    }

    /// If it has not, the reconciler is woken when it does.
    fn has_passed(&mut self, time: Time) -> bool {
        self.step.has_passed(time, self.at.now)
    }
}
