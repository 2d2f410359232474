//! From a new Machine to `Pending`: the bootstrap token, the VM, and what the autoscaler is told.

use std::time::Duration;

use super::Reconcile;
use super::deletion::is_wait;
use super::memory::Purpose;
use super::patch::{CREATING, INVALID, Operation::Create};
use crate::api::gardener::class::error_code;
use crate::api::gardener::machine::{INSTANCE_TYPE_LABEL, Phase};
use crate::api::gardener::token::Token;
use crate::api::{Lister, Managed, fallback};
use crate::lifecycle::{Plan, Presence, Retry, Vm};
use crate::model::{Blocked, CloudError, ErrorClass, Instance, Text, Time, is_label_value};

/// Of a bootstrap token.
const SHORTEST_LIFE: Duration = Duration::from_mins(1);
const LONGEST_LIFE: Duration = Duration::from_hours(24);

impl<W: Lister> Reconcile<'_, W> {
    /// `contact` is since when both API servers have answered.
    pub(super) fn create(&mut self, contact: Time) {
        let (at, machine, inputs) = (self.at, self.machine, self.inputs);
        self.provisioner.forget_if_taken();
        let overdue = self.has_passed(machine.meta.created.max(contact) + inputs.creation_timeout);
        let may_fail = overdue && !machine.is_provisioned();
        if let Some(refusal) = self.refusal().filter(|_| may_fail) {
            self.explain(refusal);
            return self.fail(None);
        }
        let life = inputs.creation_timeout.clamp(SHORTEST_LIFE, LONGEST_LIFE);
        let token = self.memory.token.as_ref();
        let token = token.and_then(|token| token.value(life, at.now));
        let lacks_token = inputs.needs_token() && token.is_none();
        // A renewal deletes the token for a moment, or for good if drover is cut short. So it waits
        // until no create that carries the token can make a VM.
        let is_in_use = lacks_token
            && matches!(self.memory.token, Some(Token::Held(..)))
            && (self.provisioner.vm()).is_some_and(|vm| vm.is_asking() || vm.may_exist());
        let last_word = self.provisioner.vm().and_then(Vm::blocked);
        let launch_args = match (inputs.launch_args(token), last_word) {
            (Err(faults), _) => Err(Blocked::Missing(faults.to_string())),
            // Each further try could leave a new doubt, and the Machine would never be given up.
            (_, Some(refusal)) if overdue && is_refused_create(refusal) => Err(refusal.clone()),
            _ if is_in_use => Err(Blocked::LagWindow),
            (launch_args, _) => launch_args,
        };
        let retry = Retry::After(at.policy.timeouts.retry.max);
        let progress = self
            .provisioner
            .run(Plan::new(launch_args, !lacks_token), retry);
        let (presence, mut blocked) = (progress.presence, progress.blocked);
        self.step.unchecked = !progress.checked;
        // The refusal is news of this step, and nothing else may come to wake the next.
        if may_fail && self.refusal().is_some() {
            self.step.wake = Some(at.now);
        }
        let intent = (progress.intent).or_else(|| self.provisioner.corrected_intent());
        if intent.is_some() || machine.is_provisioned() {
            self.add_finalizer(intent);
        }
        let is_fresh = self.provisioner.vm().is_some_and(Vm::is_fresh);
        match &presence {
            Presence::Present(instance) => {
                self.record(instance);
                return match self.provisioner.is_initialized(instance) {
                    // Once it is Pending, the cloud is asked nothing more.
                    true if self.provisioner.may_remove_twin() => {}
                    true => self.announce(Some(instance)),
                    false => self.await_initialization(instance, blocked, contact),
                };
            }
            // Its Node decides from here on. A Machine that has had a VM never gets another.
            Presence::Missing { proven: true } if inputs.has_target => return self.announce(None),
            Presence::Absent if lacks_token && !is_in_use && !at.policy.hold.creates => {
                if self.may_send() {
                    let first = if is_fresh { Token::NEW } else { Token::RESUMED };
                    let token = self.memory.token.get_or_insert(first);
                    let groups = &at.policy.gardener.bootstrap_token_groups;
                    let request = token.obtain(&machine.meta, groups, life, at.now);
                    self.send(Purpose::Token, request);
                }
                let error = self.memory.repeated_error();
                blocked = error.map(Blocked::Missing).or(blocked);
            }
            _ => {}
        }
        // After a restart, the lack of a VM is no news. The last create's error still stands.
        let is_under_way =
            presence == Presence::Coming || (is_fresh && presence == Presence::Absent);
        // The class's own faults say more than what the cloud makes of them.
        let faults = (inputs.user_data.as_ref().err()).filter(|_| !machine.is_provisioned());
        match blocked.map(|blocked| faults.cloned().unwrap_or(blocked)) {
            Some(blocked) if is_wait(&blocked) => {
                self.patch.processing(Create, &blocked.to_string());
                self.step.blocked = Some(blocked);
            }
            Some(blocked) => {
                self.patch.set_phase(Phase::CrashLoopBackOff);
                self.explain(blocked);
            }
            // The autoscaler gives up on a Machine for as long as it shows an error.
            None if is_under_way && machine.status.last_operation.state == "Failed" => {
                self.patch.processing(Create, CREATING);
            }
            None => {}
        }
    }

    /// Looks for the VM, and makes none. Returns whether the look has ended, well or not.
    pub(super) fn find(&mut self) -> bool {
        let vm = self.provisioner.find();
        let has_ended = !vm.is_asking();
        // A stored providerID says that reads show the VM, and they may yet miss one that is starting.
        let shown = vm.instance().filter(|_| *vm.presence() != Presence::Coming);
        shown.cloned().inspect(|instance| self.record(instance));
        has_ended
    }

    /// Why there is no VM, if the cloud has said so in as many words. Throttling, lost replies,
    /// refused credentials and a broken class are left out: a replacement would fare no better.
    fn refusal(&self) -> Option<Blocked> {
        let vm = self.provisioner.vm()?;
        let is_definite = match vm.blocked()? {
            Blocked::Missing(_) => self.inputs.stranded,
            Blocked::NameTaken(_) => true,
            other => is_refused_create(other),
        };
        let is_absent = matches!(vm.presence(), Presence::Absent | Presence::Invalid(_));
        let is_final = is_definite && is_absent && !vm.is_asking() && !vm.may_exist();
        vm.blocked().filter(|_| is_final).cloned()
    }

    fn explain(&mut self, blocked: Blocked) {
        let (prefix, code) = match &blocked {
            Blocked::Create(error) | Blocked::Lookup(error) => {
                ("Cloud provider message - ", error_code(error))
            }
            _ => ("", INVALID),
        };
        self.patch
            .failed(Create, &format!("{prefix}{blocked}"), Some(code));
        self.step.blocked = Some(blocked);
    }

    fn await_initialization(&mut self, vm: &Instance, blocked: Option<Blocked>, contact: Time) {
        let faults = self.inputs.user_data.clone().err();
        let blocked = blocked.or(faults.filter(|_| self.inputs.subject.spec.is_none()));
        if let Some(blocked) = blocked.as_ref().filter(|it| !is_wait(it)) {
            let description = format!("Provider error: {blocked}. Initialize VM Instance");
            self.patch.set_phase(Phase::CrashLoopBackOff);
            self.patch
                .failed(Create, &description, Some("Uninitialized"));
        }
        self.step.blocked.clone_from(&blocked);
        if let Some(Blocked::Update(error)) = blocked
            && is_refusal(&error)
            && self.has_passed(vm.created.max(contact) + self.inputs.creation_timeout)
            // Otherwise it would stay a suspect, and use up the brake's allowance.
            && let Ok(node) = self.inputs.node(None, self.at).if_any("its Node")
            && self.ailment(node.as_deref()).is_some()
        {
            let reason =
                format!("Its VM is not initialized at the end of the creation timeout: {error}");
            self.give_up(Create, reason);
        }
    }

    fn record(&mut self, instance: &Instance) {
        self.add_finalizer(Some(self.provisioner.intent()));
        self.patch
            .set_provider_id(&self.inputs.provider_id(instance));
        let node = self.inputs.node_name(Some(instance));
        node.inspect(|name| self.patch.set_node(name));
        let (label, got) = (INSTANCE_TYPE_LABEL, &instance.instance_type);
        let may_differ = self.inputs.class.fallback_types.is_some() || self.fallback().is_some();
        if may_differ && is_label_value(got) && self.machine.labels.get(label) != Some(got) {
            self.patch.set(&["metadata", "labels", label], got);
        }
    }

    /// The instance type of the latest attempt, if that was not the class's own.
    fn fallback(&self) -> Option<&Text> {
        self.machine.intent()?.instance_type.as_ref()
    }

    fn announce(&mut self, instance: Option<&Instance>) {
        let got = instance.map(|it| &it.instance_type);
        if let Some(got) = got.filter(|got| self.fallback() == Some(got))
            && let Some(spec) = &self.inputs.subject.spec
        {
            // The one field of the status that is the provider's own, and that no later step rewrites.
            let state = fallback::describe(got, spec.instance_type());
            self.patch.set_status(&["lastKnownState"], state);
        }
        if let Some(instance) = instance.filter(|_| !self.inputs.has_target) {
            self.patch.set_phase(Phase::Available);
            self.patch.set_status(&["addresses"], &instance.addresses);
            self.patch
                .succeeded(Create, "Created machine on cloud provider");
        } else {
            self.patch.set_phase(Phase::Pending);
            self.patch.processing(Create, CREATING);
        }
    }
}

fn is_refused_create(blocked: &Blocked) -> bool {
    matches!(blocked, Blocked::Create(error) if is_refusal(error))
}

fn is_refusal(error: &CloudError) -> bool {
    use ErrorClass::*;
    matches!(
        error.class,
        Capacity | Quota | InvalidConfig | TokenMismatch | Unrecognised
    )
}
