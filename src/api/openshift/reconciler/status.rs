//! The Machine's status as it should be. Only the difference from what is stored is written.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{BLOCKED, DedicatedHost, Hook, Machine, Status};
use crate::api::openshift::provider::{Dialect, ProviderSpec, StatusKeys};
use crate::api::{Patch, update_addresses};
use crate::model::{Blocked, Controllers, Event, Instance, Place, Power, Text, Time};

/// As [`BLOCKED`], from a process that runs health checks while another has the Machine job. Were there
/// one condition, each would remove the other's.
pub const REMEDIATION_BLOCKED: &str = "RemediationBlocked";
const CREATED: &str = "MachineCreationSucceeded";

/// The source and reason of an Event.
pub type EventKind = (&'static str, &'static str);

pub struct StatusPatch<'a> {
    machine: &'a Machine,
    dialect: &'a Dialect,
    now: Time,
    pub new: Status,
    /// Move `lastUpdated` even if nothing else changes.
    pub touch: bool,
    pub shows_hooks: bool,
    waiting: Waiting,
}

enum Waiting {
    No,
    /// Nothing is known yet of what the Machine waits for, so what is stored stands.
    AsStored,
    /// With the Event for when the obstacle is new.
    For(Blocked, Option<EventKind>),
}

impl<'a> StatusPatch<'a> {
    pub fn new(machine: &'a Machine, dialect: &'a Dialect, now: Time) -> Self {
        Self {
            machine,
            dialect,
            now,
            new: machine.status.clone(),
            touch: false,
            shows_hooks: false,
            waiting: Waiting::No,
        }
    }

    pub fn set_phase(&mut self, phase: &'static str) {
        self.new.phase = Text::new(phase);
        self.clear_error();
    }

    pub fn fail(&mut self, reason: Option<&str>, message: &str) {
        self.set_phase("Failed");
        self.set_error(reason, message);
        if !self.instance_state().is_empty() {
            *self.instance_state() = "Unknown".into();
        }
    }

    pub fn set_error(&mut self, reason: Option<&str>, message: &str) {
        self.new.error_reason = reason.map(Text::new);
        self.new.error_message = Some(message.into());
    }

    pub fn clear_error(&mut self) {
        (self.new.error_reason, self.new.error_message) = (None, None);
    }

    /// Returns whether this changed the condition.
    pub fn set(&mut self, kind: &str, wanted: Wanted<'_>) -> bool {
        self.new.conditions.set(kind, wanted, self.now).is_some()
    }

    pub fn set_instance(
        &mut self,
        instance: &Instance,
        spec: &ProviderSpec,
        place: Option<&Place>,
    ) {
        let addresses = spec.cloud.addresses(&self.machine.meta.key.name, instance);
        self.new.provider_status.instance_id =
            place.map_or(instance.id.clone(), |it| spec.cloud.status_id(it, instance));
        *self.instance_state() = instance.state.clone();
        if let Some(id) = instance.settings.get(Instance::OWN_HOST) {
            self.set_host(id);
        }
        // A VM that is going may show none, and a load balancer may still list them.
        if instance.power != Power::Failed || !instance.addresses.is_empty() {
            update_addresses(&mut self.new.addresses, addresses);
        }
    }

    pub fn set_host(&mut self, id: &Text) {
        self.new.provider_status.dedicated_host = Some(DedicatedHost { id: id.clone() });
    }

    fn instance_state(&mut self) -> &mut Text {
        match self.dialect.status.map(|keys| keys.state) {
            Some("instanceStatus") => &mut self.new.provider_status.instance_status,
            _ => &mut self.new.provider_status.instance_state,
        }
    }

    pub fn set_creation(&mut self, outcome: Result<(), &str>) {
        let kind = self.dialect.creation_condition;
        let conditions = &mut self.new.provider_status.conditions;
        let wanted = match outcome {
            Ok(()) if conditions.has_reason(kind, CREATED) => return,
            Ok(()) => Wanted::because("True", CREATED, "Machine successfully created"),
            Err(message) => Wanted::because("False", "MachineCreationFailed", message),
        };
        if let Some(changed) = conditions.set(kind, wanted, self.now) {
            changed.last_probe_time = self.dialect.probes_conditions.then_some(self.now);
        }
    }

    pub fn shows_creation(&self) -> bool {
        let conditions = &self.new.provider_status.conditions;
        conditions.get(self.dialect.creation_condition).is_some()
    }

    pub fn has_node(&self) -> bool {
        self.new.node_ref.is_some()
    }

    /// The `Paused` condition, where the cluster is migrating to Cluster API.
    pub fn show_authority(&mut self) {
        let Some(api) = self.machine.authority() else {
            return;
        };
        self.new.authoritative_api = api.clone();
        let (status, severity, reason) = match self.machine.is_paused() {
            true => ("True", "", "AuthoritativeAPINotMachineAPI"),
            false => ("False", "Info", "AuthoritativeAPIMachineAPI"),
        };
        if !self.new.conditions.has_reason("Paused", reason) {
            let message = format!("The AuthoritativeAPI status is set to '{api}'");
            let wanted = Wanted::because(status, reason, &message);
            self.set("Paused", Wanted { severity, ..wanted });
        }
    }

    pub fn block(&mut self, blocked: Blocked, event: Option<EventKind>) {
        self.waiting = Waiting::For(blocked, event);
    }

    pub fn keep_blocked(&mut self) {
        if matches!(self.waiting, Waiting::No) {
            self.waiting = Waiting::AsStored;
        }
    }

    /// Adds the difference to `patch`. Returns what the Machine waits for.
    pub fn finish(mut self, patch: &mut Patch<'_, Machine>, jobs: Controllers) -> Option<Blocked> {
        let old = &self.machine.status;
        if self.dialect.status.is_none() {
            self.new.provider_status.clone_from(&old.provider_status);
        }
        self.new.conditions.keep_times_of(&old.conditions);
        if self.shows_hooks {
            self.update_hooks();
        }
        // A health check's start-up timeout counts from `lastUpdated`, and must not be put off by
        // the news that the brake holds the remediation back.
        if self.touch || self.new != *old {
            patch.set_status(&["lastUpdated"], self.now);
        }
        let own = match (jobs.machine, jobs.health_check) {
            (true, true) => {
                self.new.conditions.remove(REMEDIATION_BLOCKED);
                Some(BLOCKED)
            }
            (true, false) => Some(BLOCKED),
            (false, true) => Some(REMEDIATION_BLOCKED),
            (false, false) => None,
        };
        let blocked = own.and_then(|kind| self.update_blocked(kind, &mut patch.status_events));
        let new = &self.new;
        patch.update_status(&["phase"], &old.phase, &new.phase);
        patch.update_status(&["addresses"], &old.addresses, &new.addresses);
        patch.update_status(&["conditions"], &old.conditions, &new.conditions);
        patch.update_status(&["errorReason"], &old.error_reason, &new.error_reason);
        patch.update_status(&["errorMessage"], &old.error_message, &new.error_message);
        let (old_api, new_api) = (&old.authoritative_api, &new.authoritative_api);
        patch.update_status(&["authoritativeAPI"], old_api, new_api);
        if new.provider_status != old.provider_status {
            patch.set_status(&["providerStatus"], self.provider_status());
        }
        if let Some(node) = &new.node_ref
            && new.node_ref != old.node_ref
        {
            let reference = json!({"kind": "Node", "name": node.name, "uid": node.uid});
            patch.set_status(&["nodeRef"], reference);
        }
        blocked
    }

    /// In the shape and words of OpenShift's controller, so that a takeover rewrites nothing.
    fn update_hooks(&mut self) {
        let hooks = &self.machine.hooks;
        let writing_anyway = self.new != self.machine.status;
        for (kind, operation, hooks) in [
            ("Drainable", "Drain", &hooks.pre_drain),
            ("Terminable", "Terminate", &hooks.pre_terminate),
        ] {
            if !hooks.is_empty() {
                let spell = |Hook { name, owner }: &Hook| format!("{{Name:{name} Owner:{owner}}}");
                let all = hooks.iter().map(spell).join(" ");
                let message = format!("{operation} operation currently blocked by: [{all}]");
                self.set(kind, Wanted::warning("HookPresent", &message));
            } else if writing_anyway || self.new.conditions.get(kind).is_some() {
                self.set(kind, Wanted::TRUE);
            }
        }
    }

    fn update_blocked(&mut self, kind: &str, events: &mut Vec<Event>) -> Option<Blocked> {
        match std::mem::replace(&mut self.waiting, Waiting::No) {
            Waiting::No => self.new.conditions.remove(kind),
            Waiting::AsStored => {}
            Waiting::For(blocked, event) => {
                let message = blocked.to_string();
                let is_new = self.set(kind, Wanted::because("True", blocked.reason(), &message));
                events.extend(event.filter(|_| is_new).map(|(source, reason)| Event {
                    // A hook is someone's wish, not a fault.
                    warning: !matches!(blocked, Blocked::Hook(_)),
                    ..Event::normal(source, reason, message)
                }));
                return Some(blocked);
            }
        }
        None
    }

    fn provider_status(&self) -> Value {
        let status = &self.new.provider_status;
        let (api_version, kind) = self.dialect.status_header.unwrap_or_default();
        let keys = self.dialect.status.unwrap_or(StatusKeys::USUAL);
        let state_key = match keys.state {
            "instanceStatus" => StatusKeys::USUAL.state,
            own => own,
        };
        let texts = [
            ("apiVersion", api_version),
            ("kind", kind),
            (keys.id, &status.instance_id),
            (state_key, &status.instance_state),
            ("instanceStatus", &status.instance_status),
        ];
        let present = texts.into_iter().filter(|(_, text)| !text.is_empty());
        let fields = present.map(|(field, text)| (field, json!(text)));
        let host = status.dedicated_host.iter();
        let fields = fields.chain(host.map(|it| ("dedicatedHost", json!({"id": it.id}))));
        Value::from_iter(fields.chain([("conditions", json!(status.conditions))]))
    }
}
