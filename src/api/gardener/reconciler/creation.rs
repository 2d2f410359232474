//! From a new Machine to `Pending`: the bootstrap token, the VM, and what the autoscaler is told.

use std::time::Duration;

use super::inputs::{INVALID, has_target};
use super::{At, GardenerReconciler, Inputs, Patch, Purpose};
use crate::api::World;
use crate::api::gardener::class::error_code;
use crate::api::gardener::machine::Phase;
use crate::api::gardener::token::{Token, fill_in, wants_token};
use crate::lifecycle::{Goal, Presence, Recipe, Vm};
use crate::model::{Blocked, ErrorClass, Instance, Tags, Time};

pub const CREATING: &str = "Creating machine on cloud provider";

pub fn creation_timeout<W: World>(at: &At<'_, W>) -> Duration {
    at.machine
        .overrides
        .creation
        .unwrap_or(at.policy.gardener.creation_timeout)
}

fn token_life<W: World>(at: &At<'_, W>) -> Duration {
    creation_timeout(at).clamp(Duration::from_mins(1), Duration::from_hours(24))
}

impl GardenerReconciler {
    pub(super) fn create<W: World>(
        &mut self,
        contact: Time,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let machine = at.machine;
        // A finalizer without our intent is another controller's, which may have sent a create.
        self.vm.take_if(|vm| {
            vm.is_fresh() && !vm.is_asking() && machine.has_finalizer() && machine.intent.is_none()
        });
        let overdue = draft.has_passed(machine.meta.created.max(contact) + creation_timeout(at));
        if let Some(refusal) = self
            .vm
            .as_deref()
            .and_then(|vm| refusal(vm, inputs))
            .filter(|_| overdue && !machine.is_provisioned())
        {
            explain(refusal, draft);
            return self.fail(None, at, draft);
        }
        self.reconsider(inputs, draft);

        let needs_token = has_target(at) && inputs.user_data.as_ref().is_ok_and(wants_token);
        let token = self
            .token
            .as_ref()
            .and_then(|token| token.value(token_life(at), at.now));
        let lacks_token = needs_token && token.is_none();
        let recipe = match (inputs.spec.clone(), &inputs.user_data) {
            (Some(spec), Ok(data)) => Ok(Recipe {
                spec,
                user_data: Some(fill_in(data, &machine.meta.key.name, token)),
            }),
            (_, faults) => Err(Blocked::Missing(faults.clone().err().unwrap_or_default())),
        };
        // Each further try could leave a new doubt, and the Machine would never be given up.
        let last_word = self.vm.as_deref().and_then(Vm::blocked);
        let recipe = match last_word.filter(|blocked| overdue && is_refused_create(blocked)) {
            Some(refusal) => recipe.and(Err(refusal.clone())),
            None => recipe,
        };
        let may_create = machine.has_finalizer() && !lacks_token;
        let (vm, attempt) = self.advance(
            Goal::Run {
                recipe,
                may_create,
                repair: Tags::new(),
            },
            inputs,
            at,
            draft,
        );
        let (presence, mut blocked) = (vm.presence().clone(), vm.blocked().cloned());
        let is_fresh = vm.is_fresh();
        draft.step.unchecked = !vm.has_looked() && blocked.is_none();
        // The refusal is news of this step, and nothing else may come to wake the next.
        if overdue && !machine.is_provisioned() && refusal(vm, inputs).is_some() {
            draft.step.wake = Some(at.now);
        }
        if let Some(attempt) = attempt {
            draft.add_finalizer(Some(inputs.intent(attempt, vm.account())));
        } else if machine.is_provisioned() && !machine.has_finalizer() {
            draft.add_finalizer(None);
        }
        // After a restart, the lack of a VM is no news. The last create's error still stands.
        let is_under_way =
            presence == Presence::Coming || (is_fresh && presence == Presence::Absent);
        match presence {
            Presence::Present(instance) => {
                record(&instance, vm, inputs, draft);
                return announce(Some(&instance), at, draft);
            }
            // Its Node decides from here on. A Machine that has had a VM never gets another.
            Presence::Missing { proven: true } if has_target(at) => {
                return announce(None, at, draft);
            }
            Presence::Absent if lacks_token && !at.policy.hold.creates => {
                if self.errands.is_ready(draft) {
                    let groups = &at.policy.gardener.bootstrap_token_groups;
                    let first = if is_fresh {
                        Token::default()
                    } else {
                        Token::RESUMED
                    };
                    let kube_request = self.token.get_or_insert(first).obtain(
                        &machine.meta,
                        groups,
                        token_life(at),
                        at.now,
                    );
                    self.errands.send(Purpose::Token, kube_request, draft);
                }
                blocked = self
                    .errands
                    .failure()
                    .map(|reason| Blocked::Missing(reason.to_owned()))
                    .or(blocked);
            }
            Presence::Invalid(_) => {
                let retry_at = at.now + at.policy.timeouts.retry.max;
                let (_, retry_at) = self.refused.get_or_insert((inputs.spec.clone(), retry_at));
                draft.has_passed(*retry_at);
            }
            _ => {}
        }
        // The class's own faults say more than what the cloud makes of them.
        let faults = inputs
            .user_data
            .as_ref()
            .err()
            .filter(|_| blocked.is_some() && !machine.is_provisioned());
        match faults.cloned().map(Blocked::Invalid).or(blocked) {
            Some(blocked @ (Blocked::LagWindow | Blocked::Held(_))) => {
                draft.report("Create", "Processing", blocked.to_string(), None);
                draft.step.blocked = Some(blocked);
            }
            Some(blocked) => {
                draft.set_phase(Phase::CrashLoopBackOff);
                explain(blocked, draft);
            }
            // The autoscaler gives up on a Machine for as long as it shows an error.
            None if is_under_way && machine.status.last_operation.state == "Failed" => {
                draft.report("Create", "Processing", CREATING, None)
            }
            None => {}
        }
    }

    /// Looks for the VM, and makes none. Returns whether the look has ended, well or not.
    pub(super) fn find<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        let recipe = Err(Blocked::Missing("no VM is to be made".to_owned()));
        let (vm, _) = self.advance(
            Goal::Run {
                recipe,
                may_create: false,
                repair: Tags::new(),
            },
            inputs,
            at,
            draft,
        );
        // A stored providerID says that reads show the VM, and they may yet miss one that is starting.
        if let Some(instance) = vm.instance().filter(|_| *vm.presence() != Presence::Coming) {
            record(instance, vm, inputs, draft);
        }
        !vm.is_asking()
    }

    /// On Gardener no error is final: a network that is missing now may be there in a minute.
    fn reconsider(&mut self, inputs: &Inputs<'_>, draft: &mut Patch<'_>) {
        let due = self
            .refused
            .take_if(|(spec, retry_at)| *spec != inputs.spec || draft.has_passed(*retry_at));
        if let Some((vm, _)) = self.vm.as_mut().zip(due) {
            vm.reconsider();
        }
    }
}

/// Why there is no VM, if the cloud has said so in as many words. Throttling, lost replies, refused
/// credentials and a broken class are left out: a replacement would fare no better.
fn refusal(vm: &Vm, inputs: &Inputs<'_>) -> Option<Blocked> {
    if vm.is_asking()
        || vm.may_exist()
        || !matches!(vm.presence(), Presence::Absent | Presence::Invalid(_))
    {
        return None;
    }
    let is_definite = |blocked: &&Blocked| match blocked {
        Blocked::Missing(_) => inputs.stranded,
        Blocked::NameTaken(_) => true,
        other => is_refused_create(other),
    };
    vm.blocked().filter(is_definite).cloned()
}

fn is_refused_create(blocked: &Blocked) -> bool {
    use ErrorClass::*;
    matches!(blocked, Blocked::Create(error)
        if matches!(error.class, Capacity | Quota | InvalidConfig | TokenMismatch | Unrecognised))
}

fn explain(blocked: Blocked, draft: &mut Patch<'_>) {
    let (description, code) = match &blocked {
        Blocked::Create(error) | Blocked::Lookup(error) => (
            format!("Cloud provider message - {blocked}"),
            error_code(error),
        ),
        _ => (blocked.to_string(), INVALID),
    };
    draft.report("Create", "Failed", description, Some(code));
    draft.step.blocked = Some(blocked);
}

fn record(instance: &Instance, vm: &Vm, inputs: &Inputs<'_>, draft: &mut Patch<'_>) {
    draft.add_finalizer(Some(inputs.intent(vm.attempt(), vm.account())));
    draft.set_provider_id(&inputs.provider_id(instance));
    inputs
        .node_name(Some(&instance.id))
        .inspect(|name| draft.set_node(name));
}

fn announce<W: World>(instance: Option<&Instance>, at: &At<'_, W>, draft: &mut Patch<'_>) {
    match instance.filter(|_| !has_target(at)) {
        Some(instance) => {
            draft.set_phase(Phase::Available);
            draft.set_addresses(&instance.addresses);
            draft.report(
                "Create",
                "Successful",
                "Created machine on cloud provider",
                None,
            );
        }
        None => {
            draft.set_phase(Phase::Pending);
            draft.report("Create", "Processing", CREATING, None);
        }
    }
}
