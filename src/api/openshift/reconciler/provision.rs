//! From a new Machine to `Running`, and what keeps it there.

use super::patch::Patch;
use super::{At, Inputs, OpenshiftReconciler, SOURCE};
use crate::api::World;
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{CHECK_FAILED, INSTANCE_EXISTS};
use crate::lifecycle::{Goal, Presence, Vm};
use crate::model::{Blocked, Event, Instance, Text, Verb};

impl OpenshiftReconciler {
    pub(super) fn provision<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let machine = at.machine;
        let Some(recipe) = inputs.recipe(at) else {
            return draft.keep_blocked();
        };
        // A finalizer without our intent is another controller's, which may have sent a create.
        self.vm.take_if(|vm| {
            vm.is_fresh() && !vm.is_asking() && machine.has_finalizer() && machine.intent.is_none()
        });
        let instance = self.vm.as_ref().and_then(Vm::instance);
        let repair = instance
            .map(|instance| inputs.provider.repair_tags(&inputs.owner, instance))
            .unwrap_or_default();
        let may_create = machine.has_finalizer() && machine.status.phase == "Provisioning";
        let attempt = self.advance(
            Goal::Run {
                recipe,
                may_create,
                repair,
            },
            inputs,
            at,
            draft,
        );
        let Some(vm) = &self.vm else { return };
        let (presence, blocked) = (vm.presence().clone(), vm.blocked().cloned());
        let checked = vm.has_looked() || blocked.is_some() || presence != Presence::Unknown;
        draft.step.unchecked = !checked;

        // The first look comes before the finalizer, so that one write stores it, the attempt and
        // the account. Until then nothing has been made, and there is nothing to protect.
        if !machine.has_finalizer() && machine.is_provisioned() {
            return draft.add_finalizer(None);
        }
        let recorded = machine
            .intent
            .as_ref()
            .and_then(|intent| intent.account.as_ref());
        let seen_elsewhere = vm.instance().is_some()
            && recorded.is_some_and(|recorded| Some(recorded) != vm.account());
        if attempt.is_some() || seen_elsewhere || (!machine.has_finalizer() && checked) {
            return draft.add_finalizer(Some(
                inputs.intent(attempt.unwrap_or(vm.attempt()), vm.account()),
            ));
        }
        if !checked {
            return draft.keep_blocked();
        }
        self.report_duplicates(draft);
        if blocked.is_none() {
            clear_errors(&presence, inputs, at, draft);
        }
        match presence {
            Presence::Unknown | Presence::Coming | Presence::Gone => {}
            Presence::Absent => {
                draft.set_phase("Provisioning");
                draft.set(INSTANCE_EXISTS, not_created());
            }
            Presence::Present(instance) => self.record(&instance, inputs, at, draft),
            // The reason must stand as written, as the brake counts by it after a restart.
            Presence::Missing { proven } if self.verdicts.give_up(proven, inputs, at, draft) => {
                return;
            }
            Presence::Missing { .. } => {}
            Presence::Invalid(faults) => {
                draft.set_creation(inputs.provider.dialect, Err(&faults));
                draft.on_status(Event::warning(
                    inputs.provider.dialect.event_source,
                    "FailedCreate",
                    &faults,
                ));
                return draft.fail(
                    inputs.provider.dialect,
                    Some("InvalidConfiguration"),
                    &faults,
                );
            }
        }
        if let Some(blocked) = blocked {
            explain(blocked, inputs, at, draft);
        }
    }

    fn record<W: World>(
        &mut self,
        instance: &Instance,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        let dialect = inputs.provider.dialect;
        let region = inputs
            .place
            .as_ref()
            .map(|place| Text::new(place.region()))
            .unwrap_or_default();
        draft.describe(instance, &region, inputs.provider_id(instance));
        if !at.machine.is_provisioned()
            && instance.was_made_for(&inputs.owner)
            && !instance.shielded
            && let Some(patch) = inputs.provider.shielding_off(None)
        {
            draft.amend_spec(patch);
        }
        draft.set_instance(inputs.provider, instance);
        draft.set_creation(dialect, Ok(()));
        draft.set(INSTANCE_EXISTS, Wanted::TRUE);
        self.record_node(at, draft);
        // After a restart nothing is known of its groups yet, and the phase must not go back.
        let has_joined = at.machine.status.phase == "Running"
            || (self.vm.as_ref()).is_some_and(|vm| vm.has_joined(instance, &inputs.subject(at)));
        draft.set_phase(if draft.has_node() && has_joined {
            "Running"
        } else {
            "Provisioned"
        });
        if at.machine.status.phase == "Provisioning" {
            draft
                .on_status(inputs.event(Verb::Create, format!("Created instance {}", instance.id)));
        }
    }

    fn report_duplicates(&mut self, draft: &mut Patch<'_>) {
        let ids: Vec<&str> = self
            .vm
            .iter()
            .flat_map(Vm::duplicates)
            .map(|id| id.as_str())
            .collect();
        if ids.len() > std::mem::replace(&mut self.reported_duplicates, ids.len()) {
            let message = format!(
                "More instances carry this Machine's name: {}. Deleting the Machine deletes them all",
                ids.join(", ")
            );
            draft.step.note = Some(message.clone());
            draft
                .step
                .events
                .push(Event::warning(SOURCE, "DuplicateInstance", message));
        }
    }
}

fn not_created() -> Wanted<'static> {
    Wanted::warning("InstanceNotCreated", "Instance has not been created")
}

/// Withdraws the errors that are stored, in the states that otherwise cost no write.
fn clear_errors<W: World>(
    presence: &Presence,
    inputs: &Inputs<'_>,
    at: &At<'_, W>,
    draft: &mut Patch<'_>,
) {
    let (status, dialect) = (&at.machine.status, inputs.provider.dialect);
    let exists = match presence {
        Presence::Coming => {
            let conditions = &status.provider_status.conditions;
            if conditions.get(dialect.creation_condition).is_some() {
                draft.set_creation(dialect, Ok(()));
            }
            not_created()
        }
        Presence::Missing { .. } => Wanted::because(
            "Unknown",
            "InstanceNotSeen",
            "The cloud answers, and does not show the instance",
        ),
        _ => return,
    };
    let stored = status.conditions.get(INSTANCE_EXISTS);
    if stored.is_some_and(|stored| stored.reason == CHECK_FAILED) {
        draft.set(INSTANCE_EXISTS, exists);
    }
}

/// Also shows the obstacle where OpenShift's tools look for it.
fn explain<W: World>(blocked: Blocked, inputs: &Inputs<'_>, at: &At<'_, W>, draft: &mut Patch<'_>) {
    if matches!(blocked, Blocked::Held(_)) {
        return draft.block(blocked, None);
    }
    let message = blocked.to_string();
    let unseen = inputs.subject(at).scope.is_err()
        || matches!(
            blocked,
            Blocked::Lookup(_)
                | Blocked::WrongAccount(_)
                | Blocked::Foreign(_)
                | Blocked::Disputed(_)
        );
    if unseen {
        draft.set(
            INSTANCE_EXISTS,
            Wanted::because("Unknown", CHECK_FAILED, &message),
        );
    } else if !at.machine.is_provisioned() && blocked != Blocked::LagWindow {
        draft.set_creation(inputs.provider.dialect, Err(&message));
    }
    let reason = if at.machine.is_provisioned() {
        "FailedUpdate"
    } else {
        "FailedCreate"
    };
    let event =
        (blocked != Blocked::LagWindow).then(|| (inputs.provider.dialect.event_source, reason));
    draft.block(blocked, event);
}
