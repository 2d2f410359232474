//! The Machine as it should be. The difference from what it is becomes at most one write, metadata
//! and spec before status; with no difference there is none.

use serde_json::{Map, Value, json};

use crate::api::Step;
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{FINALIZER, Hook, INTERRUPTIBLE_LABEL, Machine, Status};
use crate::api::openshift::provider::Dialect;
use crate::api::openshift::provider::ProviderSpec;
use crate::lifecycle::Intent;
use crate::model::{Address, Blocked, Event, Instance, Tags, Text, Time, Write};
use crate::node::{LinkedNode, NodeRef};

pub const INSTANCE_MISSING: &str = "InstanceMissing";
/// drover's own condition, present only while the Machine waits for something.
pub const BLOCKED: &str = "Blocked";
const STATE_ANNOTATION: &str = "machine.openshift.io/instance-state";

pub struct Patch<'a> {
    pub step: Step,
    /// Move `lastUpdated` even if nothing else changes.
    pub touch: bool,
    machine: &'a Machine,
    now: Time,
    status: Status,
    status_events: Vec<Event>,
    /// The source and reason of the Event for a new obstacle.
    blocked_event: Option<(&'static str, &'static str)>,
    keeps_blocked: bool,
    shows_hooks: bool,
    labels: Tags,
    annotations: Map<String, Value>,
    finalizers: Option<Vec<Text>>,
    spec: Map<String, Value>,
    metadata_events: Vec<Event>,
}

impl<'a> Patch<'a> {
    pub fn new(machine: &'a Machine, now: Time) -> Self {
        Self {
            step: Step::default(),
            touch: false,
            machine,
            now,
            status: machine.status.clone(),
            status_events: Vec::new(),
            blocked_event: None,
            keeps_blocked: false,
            shows_hooks: false,
            labels: Tags::new(),
            annotations: Map::new(),
            finalizers: None,
            spec: Map::new(),
            metadata_events: Vec::new(),
        }
    }

    pub fn wake_by(&mut self, time: Time) {
        self.step.wake = Time::earliest(self.step.wake, Some(time));
    }

    pub fn add_finalizer(&mut self, intent: Option<Intent>) {
        if !self.machine.has_finalizer() {
            self.finalizers = Some(
                self.machine
                    .finalizers
                    .iter()
                    .cloned()
                    .chain([FINALIZER.into()])
                    .collect(),
            );
        }
        self.annotations
            .extend(intent.map(|intent| (Intent::ANNOTATION.into(), intent.annotation().into())));
    }

    pub fn remove_finalizer(&mut self) {
        if self.machine.has_finalizer() {
            self.finalizers = Some(
                self.machine
                    .finalizers
                    .iter()
                    .filter(|each| *each != FINALIZER)
                    .cloned()
                    .collect(),
            );
        }
    }

    /// The labels, annotation and providerID that come from the VM.
    pub fn describe(&mut self, instance: &Instance, region: &Text, provider_id: Text) {
        for (key, value) in [
            ("machine.openshift.io/region", region),
            ("machine.openshift.io/zone", &instance.zone),
            (
                "machine.openshift.io/instance-type",
                &instance.instance_type,
            ),
        ] {
            if !value.is_empty() {
                self.label(key, value);
            }
        }
        self.annotate_state(&instance.state);
        if instance.interruptible {
            self.label(INTERRUPTIBLE_LABEL, "");
            if !self
                .machine
                .node_template
                .labels
                .contains_key(INTERRUPTIBLE_LABEL)
            {
                self.spec.insert(
                    "metadata".into(),
                    json!({"labels": {INTERRUPTIBLE_LABEL: ""}}),
                );
            }
        }
        if provider_id != self.machine.provider_id {
            self.spec.insert("providerID".into(), json!(provider_id));
        }
    }

    pub fn amend_spec(&mut self, patch: Value) {
        if let Value::Object(fields) = patch {
            self.spec.extend(fields);
        }
    }

    fn label(&mut self, key: &str, value: &str) {
        if self.machine.labels.get(key).is_none_or(|old| old != value) {
            self.labels.insert(key.into(), value.into());
        }
    }

    pub fn annotate_state(&mut self, state: &str) {
        self.annotate(STATE_ANNOTATION, state);
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        if self
            .machine
            .annotations
            .get(key)
            .is_none_or(|old| old != value)
        {
            self.annotations.insert(key.into(), value.into());
        }
    }

    pub fn drop_annotation(&mut self, key: &str) {
        if self.machine.annotations.contains_key(key) {
            self.annotations.insert(key.into(), Value::Null);
        }
    }

    pub fn set_phase(&mut self, phase: &'static str) {
        self.status.phase = Text::new(phase);
        (self.status.error_reason, self.status.error_message) = (None, None);
    }

    pub fn fail(&mut self, dialect: &Dialect, reason: Option<&str>, message: &str) {
        self.set_phase("Failed");
        (self.status.error_reason, self.status.error_message) =
            (reason.map(Text::new), Some(message.into()));
        self.annotate_state("Unknown");
        let state = state_of(&mut self.status, dialect);
        if !state.is_empty() {
            *state = "Unknown".into();
        }
    }

    /// Returns whether this changed the condition.
    pub fn set(&mut self, kind: &str, wanted: Wanted<'_>) -> bool {
        self.status.conditions.set(kind, wanted, self.now).is_some()
    }

    pub fn set_instance(&mut self, spec: &ProviderSpec, instance: &Instance) {
        let dialect = spec.dialect;
        self.status.provider_status.instance_id = instance.id.clone();
        *state_of(&mut self.status, dialect) = instance.state.clone();
        let addresses = spec.cloud.addresses(&self.machine.meta.key.name, instance);
        // Another controller's order is as good as ours.
        let covers =
            |one: &[Address], other: &[Address]| other.iter().all(|each| one.contains(each));
        if !covers(&addresses, &self.status.addresses)
            || !covers(&self.status.addresses, &addresses)
        {
            self.status.addresses = addresses.into();
        }
    }

    pub fn set_creation(&mut self, dialect: &Dialect, outcome: Result<(), &str>) {
        let (kind, conditions) = (
            dialect.creation_condition,
            &mut self.status.provider_status.conditions,
        );
        let wanted = match outcome {
            Ok(())
                if conditions
                    .get(kind)
                    .is_some_and(|old| old.reason == "MachineCreationSucceeded") =>
            {
                return;
            }
            Ok(()) => Wanted::because(
                "True",
                "MachineCreationSucceeded",
                "Machine successfully created",
            ),
            Err(message) => Wanted::because("False", "MachineCreationFailed", message),
        };
        if let Some(changed) = conditions.set(kind, wanted, self.now) {
            changed.last_probe_time = dialect.probes_conditions.then_some(self.now);
        }
    }

    pub fn link(&mut self, node: &LinkedNode) {
        self.status.node_ref = Some(NodeRef {
            name: node.name.clone(),
            uid: node.uid.clone(),
        });
    }

    pub fn has_node(&self) -> bool {
        self.status.node_ref.is_some()
    }

    /// The `Paused` condition, where the cluster is migrating to Cluster API.
    pub fn show_authority(&mut self) {
        let Some(api) = self.machine.authority() else {
            return;
        };
        self.status.authoritative_api = api.clone();
        let message = format!("The AuthoritativeAPI status is set to '{api}'");
        let wanted = if self.machine.is_paused() {
            Wanted::because("True", "AuthoritativeAPINotMachineAPI", &message)
        } else {
            Wanted {
                severity: "Info",
                ..Wanted::because("False", "AuthoritativeAPIMachineAPI", &message)
            }
        };
        if self
            .status
            .conditions
            .get("Paused")
            .is_none_or(|old| old.reason != wanted.reason)
        {
            self.set("Paused", wanted);
        }
    }

    pub fn show_hooks(&mut self) {
        self.shows_hooks = true;
    }

    pub fn block(&mut self, blocked: Blocked, event: Option<(&'static str, &'static str)>) {
        (self.step.blocked, self.blocked_event) = (Some(blocked), event);
    }

    /// Nothing is known yet of what the Machine waits for, so what is stored stands.
    pub fn keep_blocked(&mut self) {
        self.keeps_blocked = true;
    }

    pub fn on_status(&mut self, event: Event) {
        self.status_events.push(event);
    }

    pub fn on_metadata(&mut self, event: Event) {
        self.metadata_events.push(event);
    }

    pub fn finish(mut self) -> Step {
        self.step.write = self.metadata_write().or_else(|| self.status_write());
        self.step
    }

    fn metadata_write(&mut self) -> Option<Write> {
        let mut metadata = Map::new();
        if !self.labels.is_empty() {
            metadata.insert("labels".into(), json!(self.labels));
        }
        if !self.annotations.is_empty() {
            metadata.insert("annotations".into(), json!(self.annotations));
        }
        metadata.extend(
            self.finalizers
                .take()
                .map(|finalizers| ("finalizers".to_owned(), json!(finalizers))),
        );
        let patch = match (metadata.is_empty(), self.spec.is_empty()) {
            (true, true) => return None,
            (_, true) => json!({"metadata": metadata}),
            (_, false) => json!({"metadata": metadata, "spec": self.spec}),
        };
        Some(Write {
            to_status: false,
            patch,
            events: std::mem::take(&mut self.metadata_events),
        })
    }

    fn status_write(&mut self) -> Option<Write> {
        let old = &self.machine.status;
        self.status.conditions.keep_times_of(&old.conditions);
        if self.shows_hooks {
            self.update_hooks();
        }
        // A health check's start-up timeout counts from `lastUpdated`, and must not be put off by
        // the news that the brake holds the remediation back.
        let news = self.touch || self.status != *old;
        self.update_blocked();
        if !news && self.status == *old {
            return None;
        }
        let new = &self.status;
        let mut status = Map::new();
        let mut put = |field: &str, changed: bool, value: &dyn Fn() -> Value| {
            status.extend(changed.then(|| (field.to_owned(), value())))
        };
        put("lastUpdated", news, &|| json!(self.now));
        put("phase", new.phase != old.phase, &|| json!(new.phase));
        put("addresses", new.addresses != old.addresses, &|| {
            json!(new.addresses)
        });
        put("conditions", new.conditions != old.conditions, &|| {
            json!(new.conditions)
        });
        put("errorReason", new.error_reason != old.error_reason, &|| {
            json!(new.error_reason)
        });
        put(
            "errorMessage",
            new.error_message != old.error_message,
            &|| json!(new.error_message),
        );
        put(
            "authoritativeAPI",
            new.authoritative_api != old.authoritative_api,
            &|| json!(new.authoritative_api),
        );
        put(
            "providerStatus",
            new.provider_status != old.provider_status,
            &|| self.provider_status(),
        );
        put("nodeRef", new.node_ref != old.node_ref, &|| {
            json!(
                new.node_ref
                    .as_ref()
                    .map(|node| json!({"kind": "Node", "name": node.name, "uid": node.uid}))
            )
        });
        Some(Write {
            to_status: true,
            patch: json!({"status": status}),
            events: std::mem::take(&mut self.status_events),
        })
    }

    /// In the shape and words of OpenShift's controller, so that a takeover rewrites nothing.
    fn update_hooks(&mut self) {
        let hooks = &self.machine.hooks;
        let writing_anyway = self.status != self.machine.status;
        for (kind, operation, hooks) in [
            ("Drainable", "Drain", &hooks.pre_drain),
            ("Terminable", "Terminate", &hooks.pre_terminate),
        ] {
            if !hooks.is_empty() {
                let each: Vec<_> = hooks
                    .iter()
                    .map(|Hook { name, owner }| format!("{{Name:{name} Owner:{owner}}}"))
                    .collect();
                let message = format!(
                    "{operation} operation currently blocked by: [{}]",
                    each.join(" ")
                );
                self.set(kind, Wanted::warning("HookPresent", &message));
            } else if writing_anyway || self.status.conditions.get(kind).is_some() {
                self.set(kind, Wanted::TRUE);
            }
        }
    }

    fn update_blocked(&mut self) {
        match self.step.blocked.clone() {
            Some(blocked) => {
                let message = blocked.to_string();
                let is_new = self.set(BLOCKED, Wanted::because("True", blocked.reason(), &message));
                if let Some((source, reason)) = self.blocked_event.filter(|_| is_new) {
                    // A hook is someone's wish, not a fault.
                    self.on_status(Event {
                        warning: !matches!(blocked, Blocked::Hook(_)),
                        source,
                        reason,
                        message,
                    });
                }
            }
            None if self.keeps_blocked => {}
            None => self.status.conditions.remove(BLOCKED),
        }
    }

    fn provider_status(&self) -> Value {
        let status = &self.status.provider_status;
        let header = self
            .machine
            .provider
            .as_ref()
            .and_then(|provider| provider.dialect.status_header);
        let (api_version, kind) = header.unwrap_or_default();
        let texts = [
            ("apiVersion", api_version),
            ("kind", kind),
            ("instanceId", &status.instance_id),
            ("instanceState", &status.instance_state),
            ("instanceStatus", &status.instance_status),
        ];
        let present = texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(field, text)| (field, json!(text)));
        present
            .chain([("conditions", json!(status.conditions))])
            .collect()
    }
}

fn state_of<'a>(status: &'a mut Status, dialect: &Dialect) -> &'a mut Text {
    let status = &mut status.provider_status;
    if dialect.state_key == "instanceStatus" {
        &mut status.instance_status
    } else {
        &mut status.instance_state
    }
}
