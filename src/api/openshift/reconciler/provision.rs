//! How provisioning shows on the Machine, from new to `Running`.

use itertools::Itertools;

use super::{Reconcile, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::infrastructure::Infrastructure;
use crate::api::openshift::machine::{
    CHECK_FAILED, CLUSTER_LABEL, INSTANCE_EXISTS, INSTANCE_TYPE_LABEL, INTERRUPTIBLE_LABEL,
    SOLD_OUT, STATE_ANNOTATION, SYNC_TAGS_ANNOTATION,
};
use crate::api::{Lister, Managed, Related, Unready, fallback};
use crate::lifecycle::{Plan, Presence, Retry, Vm};
use crate::model::{Blocked, Event, Instance, ObjectKey, Place, is_label_value};

const FALLBACK_TYPE: &str = "FallbackInstanceType";
const NOT_CREATED: Wanted = Wanted::warning("InstanceNotCreated", "Instance has not been created");

impl<W: Lister> Reconcile<'_, W> {
    pub(super) fn provision(&mut self) {
        let (machine, inputs, provider) = (self.machine, self.inputs, self.inputs.provider);
        let is_unsent =
            !machine.is_provisioned() && machine.intent().is_none_or(|it| it.attempt == 0);
        let scope = inputs.subject.scope.as_ref().ok().filter(|_| is_unsent);
        let inherited = scope.map(|scope| provider.cloud.inherited(provider, scope));
        if let Some(fields) = inherited.filter(|it| !it.is_empty()) {
            self.status.keep_blocked();
            return self.patch.set(&["spec", "providerSpec", "value"], fields);
        }
        let Ok(launch_args) = Unready::defer(inputs.launch_args(self.at)) else {
            return self.status.keep_blocked();
        };
        // No create may follow the verdict that is about to fail it.
        let launch_args = self.last_refusal().map_or(launch_args, Err);
        let mut plan = Plan::new(launch_args, machine.status.phase == "Provisioning");
        if let Some(vm) = self.provisioner.instance() {
            let keeps_all = provider.dialect.restores_all_tags
                || machine.annotations.contains_key(SYNC_TAGS_ANNOTATION);
            let launch = keeps_all.then(|| inputs.launch(self.at).ok()).flatten();
            let own = launch
                .map(|it| provider.cloud.tags(&it))
                .unwrap_or_default();
            plan.repair = provider.repair_tags(&inputs.subject.owner, vm, own);
        }
        let progress = self.provisioner.run(plan, Retry::Never);
        self.step.unchecked = !progress.checked;

        // With the attempt at the latest, as the Machine is read without defaults from then on.
        let has_no_vm = progress.intent.is_some() || progress.presence == Presence::Absent;
        if (progress.checked || has_no_vm)
            && let Some(defaults) = provider.defaults_patch(inputs.credentials, has_no_vm)
        {
            self.patch.set(&["spec", "providerSpec", "value"], defaults);
        }
        // The first look comes before the finalizer, so that one write stores it, the attempt and
        // the account. Until then nothing has been made, and there is nothing to protect.
        if !machine.has_finalizer() && machine.is_provisioned() {
            return self.patch.add_finalizer(None);
        }
        let is_due = !machine.has_finalizer() && progress.checked;
        let current = || is_due.then(|| self.provisioner.intent());
        if let Some(intent) = progress.intent.or_else(current) {
            return self.patch.add_finalizer(Some(inputs.pin(intent)));
        }
        if let Some(intent) = self.provisioner.corrected_intent() {
            self.patch.add_finalizer(Some(inputs.pin(intent)));
        }
        if !progress.checked {
            return self.status.keep_blocked();
        }
        if let Some(id) = self.provisioner.vm().and_then(Vm::new_host) {
            self.status.set_host(id);
        }
        self.report_duplicates();
        if progress.blocked.is_none() {
            self.clear_errors(&progress.presence);
        }
        match progress.presence {
            Presence::Unknown | Presence::Coming | Presence::Gone => {}
            Presence::Absent => {
                self.status.set_phase("Provisioning");
                self.status.set(INSTANCE_EXISTS, NOT_CREATED);
            }
            Presence::Present(instance) => self.record(&instance),
            // The reason must stand as written, as the brake counts by it after a restart.
            Presence::Missing { proven } if self.give_up(proven) => return,
            Presence::Missing { .. } => {}
            Presence::Invalid(faults) => {
                return self.fail_to_create("InvalidConfiguration", &faults);
            }
        }
        match self.last_refusal() {
            Some(refusal) => self.fail_to_create(SOLD_OUT, &refusal.to_string()),
            None => progress.blocked.into_iter().for_each(|it| self.explain(it)),
        }
    }

    fn fail_to_create(&mut self, reason: &str, message: &str) {
        let source = self.inputs.provider.dialect.event_source;
        let event = Event::warning(source, "FailedCreate", message);
        self.patch.status_events.push(event);
        self.status.set_creation(Err(message));
        self.fail(Some(reason), message);
    }

    /// Whether this is to be told to an autoscaler. For a surge it would lower the set's replicas.
    fn is_sold_out(&self, blocked: &Blocked) -> bool {
        matches!(blocked, Blocked::Create(error) if error.is_all_types_out())
            && !self.machine.is_surge()
    }

    /// Why the Machine fails, if all its types are out and an autoscaler is there to try another
    /// pool. Older ones read `errorMessage` alone, and newer ones want the phase `Failed` too.
    fn last_refusal(&self) -> Option<Blocked> {
        let vm = self.provisioner.vm()?;
        let is_final = self.inputs.is_autoscaled()
            && *vm.presence() == Presence::Absent
            && !vm.is_asking()
            && !vm.may_exist();
        let refusal = vm.blocked().filter(|it| is_final && self.is_sold_out(it));
        refusal.cloned()
    }

    /// For a Machine with no cluster ID. A new one gets the Infrastructure's, as from the webhook.
    pub(super) fn name_cluster(&mut self) {
        self.provisioner.hold();
        let key = ObjectKey::new("", Infrastructure::NAME);
        let is_open =
            self.machine.takes_defaults() && !self.machine.labels.contains_key(CLUSTER_LABEL);
        match is_open.then(|| self.at.lister.get::<Infrastructure>(&key)) {
            Some(Related::Loading) => self.status.keep_blocked(),
            Some(Related::Found(it)) if !it.cluster_id.is_empty() => {
                self.patch
                    .set(&["metadata", "labels", CLUSTER_LABEL], &it.cluster_id);
            }
            _ => {
                let problem = format!(
                    "metadata.labels: {CLUSTER_LABEL} is missing; set it to the cluster's ID"
                );
                self.status
                    .block(Blocked::Invalid(problem), Some((SOURCE, "FailedValidate")));
            }
        }
    }

    pub(super) fn fail(&mut self, reason: Option<&str>, message: &str) {
        self.status.fail(reason, message);
        self.annotate(STATE_ANNOTATION, Some("Unknown"));
    }

    fn record(&mut self, instance: &Instance) {
        let (machine, inputs) = (self.machine, self.inputs);
        self.describe(instance);
        if !machine.is_provisioned()
            && instance.was_made_for(&inputs.subject.owner)
            && !instance.shielded
            && let Some(serde_json::Value::Object(fields)) = inputs.provider.shielding_off(None)
        {
            for (field, value) in fields {
                self.patch.set(&["spec", &field], value);
            }
        }
        self.status
            .set_instance(instance, inputs.provider, inputs.subject.place.as_ref());
        self.status.set_creation(Ok(()));
        self.status.set(INSTANCE_EXISTS, Wanted::TRUE);
        let fallback = machine.intent().and_then(|it| it.instance_type.as_ref());
        match fallback.filter(|it| **it == instance.instance_type) {
            Some(got) => {
                let message = fallback::describe(got, &inputs.provider.instance_type);
                (self.status).set(FALLBACK_TYPE, Wanted::because("True", SOLD_OUT, &message));
            }
            None => self.status.new.conditions.remove(FALLBACK_TYPE),
        }
        self.record_node();
        // After a restart nothing is known of its groups yet, and the phase must not go back.
        let has_joined = machine.status.phase == "Running" || self.provisioner.has_joined(instance);
        match self.status.has_node() && has_joined {
            true => self.status.set_phase("Running"),
            false => self.status.set_phase("Provisioned"),
        }
    }

    /// The labels, annotation and providerID that come from the VM.
    fn describe(&mut self, vm: &Instance) {
        let (machine, place) = (self.machine, self.inputs.subject.place.as_ref());
        let region = place.map(Place::region).filter(|it| !it.is_empty());
        let region = region.unwrap_or(&vm.region);
        let labels = [
            ("machine.openshift.io/region", region),
            ("machine.openshift.io/zone", &vm.zone),
            (INSTANCE_TYPE_LABEL, &vm.instance_type),
        ];
        // One that the API server refuses would keep the providerID from being stored.
        let known = labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty() && is_label_value(value));
        for (key, value) in known.chain(vm.interruptible.then_some((INTERRUPTIBLE_LABEL, ""))) {
            if machine.labels.get(key).is_none_or(|old| old != value) {
                self.patch.set(&["metadata", "labels", key], value);
            }
        }
        self.annotate(STATE_ANNOTATION, Some(&vm.state));
        if let Some(key) = self.inputs.provider.dialect.id_annotation {
            self.annotate(key, Some(&vm.id));
        }
        let on_node = &machine.node_template.labels;
        if vm.interruptible && !on_node.contains_key(INTERRUPTIBLE_LABEL) {
            self.patch
                .set(&["spec", "metadata", "labels", INTERRUPTIBLE_LABEL], "");
        }
        let provider_id = self.inputs.provider_id(vm);
        if provider_id != machine.provider_id {
            self.patch.set(&["spec", "providerID"], provider_id);
        }
    }

    fn report_duplicates(&mut self) {
        let ids = Vec::from_iter(self.provisioner.vm().into_iter().flat_map(Vm::duplicates));
        let count = u8::try_from(ids.len()).unwrap_or(u8::MAX);
        if count > std::mem::replace(&mut self.memory.reported_duplicates, count) {
            let message = format!(
                "More instances carry this Machine's name: {}. Deleting the Machine deletes them all",
                ids.iter().join(", ")
            );
            self.step.warn(SOURCE, "DuplicateInstance", message);
        }
    }

    /// Withdraws the errors that are stored, in the states that otherwise cost no write.
    fn clear_errors(&mut self, presence: &Presence) {
        let stored = &self.machine.status;
        let unseen = "The cloud answers, and does not show the instance";
        let exists = match presence {
            Presence::Coming => NOT_CREATED,
            Presence::Missing { .. } => Wanted::because("Unknown", "InstanceNotSeen", unseen),
            _ => return,
        };
        if *presence == Presence::Coming && self.status.shows_creation() {
            self.status.set_creation(Ok(()));
            self.status.clear_error();
        }
        if stored.conditions.has_reason(INSTANCE_EXISTS, CHECK_FAILED) {
            self.status.set(INSTANCE_EXISTS, exists);
        }
    }

    /// Also shows the obstacle where OpenShift's tools look for it.
    fn explain(&mut self, blocked: Blocked) {
        use Blocked::*;
        let (message, provisioned) = (blocked.to_string(), self.machine.is_provisioned());
        let is_unseen = self.inputs.subject.scope.is_err()
            || matches!(
                blocked,
                Lookup(_) | WrongAccount(_) | Foreign(_) | Disputed(_)
            );
        if matches!(blocked, Held(_) | LagWindow) {
            return self.status.block(blocked, None);
        } else if is_unseen {
            let unchecked = Wanted::because("Unknown", CHECK_FAILED, &message);
            self.status.set(INSTANCE_EXISTS, unchecked);
        } else if !provisioned {
            self.status.set_creation(Err(&message));
        }
        if self.is_sold_out(&blocked) {
            self.status.set_error(Some(SOLD_OUT), &message);
        }
        let source = self.inputs.provider.dialect.event_source;
        match provisioned {
            true => self.status.block(blocked, Some((source, "FailedUpdate"))),
            false => self.status.block(blocked, Some((source, "FailedCreate"))),
        }
    }
}
