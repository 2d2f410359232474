//! What one step wants changed on its Machine. Whatever is already so is left out.

use serde_json::{Map, Value, json};

use crate::api::Step;
use crate::api::gardener::machine::{
    MACHINE_FINALIZER, Machine, NODE_LABEL, PRIORITY_ANNOTATION, Phase,
};
use crate::api::gardener::node::Condition;
use crate::lifecycle::Intent;
use crate::model::{Address, Text, Time, Write};

pub struct Patch<'a> {
    machine: &'a Machine,
    now: Time,
    pub step: Step,
    /// The finalizer is not to be added.
    pub leaves_finalizer: bool,
    metadata: Map<String, Value>,
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
    spec: Map<String, Value>,
    status: Map<String, Value>,
    current: Map<String, Value>,
}

impl<'a> Patch<'a> {
    pub fn new(machine: &'a Machine, now: Time) -> Self {
        Self {
            machine,
            now,
            step: Step::default(),
            leaves_finalizer: false,
            metadata: Map::new(),
            labels: Map::new(),
            annotations: Map::new(),
            spec: Map::new(),
            status: Map::new(),
            current: Map::new(),
        }
    }

    /// If it has not, the reconciler is woken when it does.
    pub fn has_passed(&mut self, time: Time) -> bool {
        if self.now < time {
            self.step.wake = Time::earliest(self.step.wake, Some(time));
        }
        self.now >= time
    }

    pub fn add_finalizer(&mut self, intent: Option<Intent>) {
        if self.leaves_finalizer {
            return;
        }
        if !self.machine.has_finalizer() {
            let mut finalizers = self.machine.finalizers.clone();
            finalizers.push(MACHINE_FINALIZER.into());
            self.metadata.insert("finalizers".into(), json!(finalizers));
        }
        if let Some(intent) = intent.filter(|intent| self.machine.intent.as_deref() != Some(intent))
        {
            self.annotate(Intent::ANNOTATION, Some(&intent.annotation()));
        }
    }

    pub fn remove_finalizer(&mut self) {
        let mut finalizers = self.machine.finalizers.clone();
        finalizers.retain(|each| each != MACHINE_FINALIZER);
        self.metadata.insert("finalizers".into(), json!(finalizers));
    }

    pub fn set_provider_id(&mut self, id: &Text) {
        if self.machine.provider_id != *id {
            self.spec.insert("providerID".into(), json!(id));
        }
        if !self.machine.has_priority {
            self.annotations
                .insert(PRIORITY_ANNOTATION.into(), "3".into());
        }
    }

    /// `None` removes it. The Machine keeps few annotations, so the caller knows if this is a change.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        self.annotations.insert(key.into(), json!(value));
    }

    pub fn set_node(&mut self, name: &Text) {
        if self.machine.node_label.as_ref() != Some(name) {
            self.labels.insert(NODE_LABEL.into(), json!(name));
        }
    }

    pub fn set_phase(&mut self, phase: Phase) {
        if self.machine.phase() != phase {
            let timed = matches!(phase, Phase::Pending | Phase::Unknown);
            self.current.insert("phase".into(), json!(phase));
            self.current.insert("timeoutActive".into(), timed.into());
            self.restart_timer();
        }
    }

    pub fn restart_timer(&mut self) {
        self.current
            .insert("lastUpdateTime".into(), json!(self.now));
    }

    pub fn preserve_until(&mut self, expiry: Option<Time>) {
        if self.machine.status.current_status.preserve_expiry_time != expiry {
            self.current
                .insert("preserveExpiryTime".into(), json!(expiry));
        }
    }

    /// The code alone is no reason to write, as the legacy CRD prunes it. A later call wins.
    pub fn report(
        &mut self,
        kind: &str,
        state: &str,
        description: impl Into<String>,
        code: Option<&str>,
    ) {
        let (last, description) = (&self.machine.status.last_operation, description.into());
        if last.kind == kind && last.state == state && last.description == description {
            self.status.remove("lastOperation");
        } else {
            let operation = json!({"type": kind, "state": state, "description": description, "errorCode": code, "lastUpdateTime": self.now});
            self.status.insert("lastOperation".into(), operation);
        }
    }

    /// Heartbeats and the order of the list are no reason to write.
    pub fn copy_conditions(&mut self, conditions: &[Condition]) {
        let stored = &self.machine.status.conditions;
        let is_stored = |new: &Condition| {
            stored
                .iter()
                .any(|old| old.kind == new.kind && old.status == new.status)
        };
        if stored.len() != conditions.len() || !conditions.iter().all(is_stored) {
            self.status.insert("conditions".into(), json!(conditions));
        }
    }

    pub fn set_addresses(&mut self, addresses: &[Address]) {
        self.status.insert("addresses".into(), json!(addresses));
    }

    /// The object goes before its status: a phase must never be stored ahead of the providerID.
    pub fn finish(mut self) -> Step {
        nest(&mut self.metadata, "labels", self.labels);
        nest(&mut self.metadata, "annotations", self.annotations);
        nest(&mut self.status, "currentStatus", self.current);
        let mut patch = Map::new();
        nest(&mut patch, "metadata", self.metadata);
        nest(&mut patch, "spec", self.spec);
        let to_status = patch.is_empty();
        if to_status && !self.status.is_empty() {
            let node = self
                .machine
                .node_name()
                .map(|name| ("node".into(), json!(name)));
            self.status.extend(node);
            nest(&mut patch, "status", self.status);
        }
        self.step.write = (!patch.is_empty()).then(|| Write {
            to_status,
            patch: patch.into(),
            events: Vec::new(),
        });
        self.step
    }
}

fn nest(parent: &mut Map<String, Value>, key: &str, child: Map<String, Value>) {
    if !child.is_empty() {
        parent.insert(key.into(), child.into());
    }
}
