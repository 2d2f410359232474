//! What a GCPMachine is to say. Of its spec, only the providerID is ever written.

use serde_json::{Value, json};

use crate::api::cluster_api::infra_machine::{FINALIZER, InfraMachine, Status};
use crate::api::cluster_api::{Infra, Provider};
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::lifecycle::Intent;
use crate::model::{Address, Event, Instance, Power, Time, Write};

const SOURCE: &str = Infra::EVENT_SOURCE;
const REASON: &str = Infra::EVENT_REASON;
/// The time follows, as the status has no other place for it.
const VANISHED: &str =
    "The instance no longer exists and is not rebuilt; replace the Machine. Missing since ";

pub fn warning(message: &str) -> Event {
    Event::warning(SOURCE, REASON, message)
}

pub fn hold(machine: &InfraMachine, intent: Option<Intent>) -> Write {
    let mut finalizers = machine.finalizers.to_vec();
    finalizers.extend((!machine.has_finalizer()).then(|| FINALIZER.into()));
    let annotations = intent
        .iter()
        .map(|intent| (Intent::ANNOTATION, intent.annotation()));
    object(
        json!({"metadata": {"finalizers": finalizers, "annotations": Value::from_iter(annotations)}}),
    )
}

pub fn release(machine: &InfraMachine) -> Write {
    let others = machine.finalizers.iter().filter(|each| *each != FINALIZER);
    object(json!({"metadata": {"finalizers": Vec::from_iter(others)}}))
}

/// A release of the brake is for one loss.
pub fn end_release() -> Write {
    object(json!({"metadata": {"annotations": {RELEASE_ANNOTATION: null}}}))
}

/// The providerID comes first, because core reads it as soon as the status is ready.
pub fn record(
    machine: &InfraMachine,
    instance: &Instance,
    has_joined: bool,
    is_blocked: bool,
) -> Option<Write> {
    if machine.provider_id.is_empty() {
        return Some(object(
            json!({"spec": {"providerID": Infra::provider_id(instance)}}),
        ));
    }
    let mut new = sound(machine.status.clone());
    new.instance_state = Some(instance.state.clone());
    let addresses = Infra::addresses(instance);
    // Another controller's order is as good as ours.
    let covers = |one: &[Address], other: &[Address]| other.iter().all(|each| one.contains(each));
    if !covers(&addresses, &new.addresses) || !covers(&new.addresses, &addresses) {
        new.addresses = addresses.into();
    }
    match instance.power {
        Power::Running if has_joined => new.ready = true,
        // Core reads nothing before `ready`, so one write will do unless the joining is held up.
        Power::Running if !is_blocked && machine.status == Status::default() => return None,
        // Compute Engine ends the other states by itself, such as a repair of the host.
        Power::Running | Power::Starting | Power::Other => {}
        Power::Stopping | Power::Stopped | Power::Failed => {
            let message = format!(
                "{} instance state {} is unexpected",
                Infra::MACHINE.kind,
                instance.state
            );
            new = failed(new, "UpdateError", &message);
        }
    }
    status(machine, new)
}

/// The cloud has taken the spec, so an earlier refusal no longer stands.
pub fn valid(machine: &InfraMachine) -> Option<Write> {
    status(machine, sound(machine.status.clone()))
}

pub fn invalid(machine: &InfraMachine, faults: &str) -> Option<Write> {
    status(
        machine,
        failed(machine.status.clone(), "InvalidConfiguration", faults),
    )
}

pub fn vanished(machine: &InfraMachine, now: Time) -> Option<Write> {
    let stateless = Status {
        instance_state: None,
        ..machine.status.clone()
    };
    status(
        machine,
        failed(stateless, "UpdateError", &format!("{VANISHED}{now}")),
    )
}

pub fn vanished_at(machine: &InfraMachine) -> Option<Time> {
    let time = machine
        .status
        .failure_message
        .as_ref()?
        .strip_prefix(VANISHED)?;
    time.parse::<jiff::Timestamp>().ok().map(Time::from)
}

fn sound(status: Status) -> Status {
    Status {
        failure_reason: None,
        failure_message: None,
        ..status
    }
}

fn failed(status: Status, reason: &str, message: &str) -> Status {
    Status {
        failure_reason: Some(reason.into()),
        failure_message: Some(message.into()),
        ..status
    }
}

fn object(patch: Value) -> Write {
    Write {
        to_status: false,
        patch,
        events: Vec::new(),
    }
}

fn status(machine: &InfraMachine, new: Status) -> Option<Write> {
    let old = &machine.status;
    let is_up = |status: &Status| {
        let is_running = status.instance_state.as_deref() == Some(Infra::RUNNING);
        status.ready && is_running && status.failure_message.is_none()
    };
    let event = match &new.failure_message {
        _ if new == *old => return None,
        Some(message) => (new.failure_message != old.failure_message).then(|| warning(message)),
        None => (is_up(&new) && !is_up(old))
            .then(|| Event::normal(SOURCE, REASON, "The instance is running")),
    };
    Some(Write {
        to_status: true,
        patch: json!({"status": new}),
        events: Vec::from_iter(event),
    })
}
