//! What an infrastructure machine is to say. Of its spec, only the providerID is ever written.

use serde_json::{Value, json};

use crate::api::cluster_api::infra_machine::{InfraMachine, Status};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::{Patch, update_addresses};
use crate::model::{Event, Instance, Power};

pub fn warning(message: &str) -> Event {
    Event::warning(Infra::EVENT_SOURCE, Infra::EVENT_REASON, message)
}

impl Patch<'_, InfraMachine> {
    /// The providerID comes first, because core reads it as soon as the status is ready.
    pub(super) fn record(&mut self, instance: &Instance, has_joined: bool, is_blocked: bool) {
        let (old, state) = (&self.machine.status, &instance.state);
        if self.machine.provider_id.is_empty() {
            return self.set(&["spec", "providerID"], Infra::provider_id(instance));
        }
        let mut new = old.clone().failed(None);
        new.instance_state = Some(state.clone());
        update_addresses(&mut new.addresses, Infra::addresses(instance));
        match instance.power {
            Power::Running if has_joined => new.ready = true,
            // Core reads nothing before `ready`, so one write will do unless the joining is held up.
            Power::Running if !is_blocked && *old == Status::default() => return,
            // The cloud ends the other states by itself, such as a repair of the host.
            Power::Running | Power::Starting | Power::Leftover | Power::Other => {}
            Power::Stopping | Power::Stopped | Power::Failed | Power::Deleted => {
                let kind = Infra::MACHINE.kind;
                let message = format!("{kind} instance state {state} is unexpected");
                new = new.failed(Some(("UpdateError", &message)));
            }
        }
        self.replace_status(new);
    }

    /// The cloud has taken the spec, so an earlier refusal no longer stands.
    pub(super) fn valid(&mut self) {
        self.replace_status(self.machine.status.clone().failed(None));
    }

    pub(super) fn invalid(&mut self, faults: &str) {
        let failure = Some(("InvalidConfiguration", faults));
        self.replace_status(self.machine.status.clone().failed(failure));
    }

    pub(super) fn vanished(&mut self) {
        self.replace_status(self.machine.status.clone().vanished(self.now));
    }

    fn replace_status(&mut self, new: Status) {
        let old = &self.machine.status;
        let is_up = |status: &Status| {
            let is_running = status.instance_state.as_deref() == Some(Infra::RUNNING);
            status.ready && is_running && status.failure_message.is_none()
        };
        let (source, reason) = (Infra::EVENT_SOURCE, Infra::EVENT_REASON);
        self.status_events.extend(match &new.failure_message {
            _ if new == *old => return,
            Some(message) => (new.failure_message != old.failure_message).then(|| warning(message)),
            None => (is_up(&new) && !is_up(old))
                .then(|| Event::normal(source, reason, "The instance is running")),
        });
        if let Value::Object(fields) = json!(new) {
            self.status = fields;
        }
    }
}
