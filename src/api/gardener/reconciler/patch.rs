//! The fields of a Gardener Machine that drover sets. Whatever is already so is left out.

use serde_json::json;

use crate::api::Patch;
use crate::api::gardener::machine::{Machine, NODE_LABEL, PRIORITY_ANNOTATION, Phase};
use crate::api::gardener::node::{Condition, IN_PLACE_UPDATE};
use crate::model::{Text, Time};

/// The `errorCode` of whatever a person has to correct.
pub const INVALID: &str = "InvalidArgument";
pub const CREATING: &str = "Creating machine on cloud provider";

/// The `type` of `lastOperation`.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Operation {
    Create,
    Update,
    HealthCheck,
    Delete,
    DrainNode,
    InPlaceUpdate,
}

impl Patch<'_, Machine> {
    pub(super) fn set_provider_id(&mut self, id: &Text) {
        if self.machine.provider_id != *id {
            self.set(&["spec", "providerID"], id);
        }
        if !self.machine.has_priority {
            self.annotate(PRIORITY_ANNOTATION, Some("3"));
        }
    }

    pub(super) fn set_node(&mut self, name: &Text) {
        if self.machine.node_label.as_ref() != Some(name) {
            self.set(&["metadata", "labels", NODE_LABEL], name);
        }
    }

    pub(super) fn set_phase(&mut self, phase: Phase) {
        if self.machine.phase() != phase {
            let timed = matches!(phase, Phase::Pending | Phase::Unknown);
            self.set_status(&["currentStatus", "phase"], phase);
            self.set_status(&["currentStatus", "timeoutActive"], timed);
            self.restart_timer();
        }
        if phase == Phase::Terminating {
            self.preserve_until(None);
        }
    }

    pub(super) fn restart_timer(&mut self) {
        self.set_status(&["currentStatus", "lastUpdateTime"], self.now);
    }

    pub(super) fn preserve_until(&mut self, expiry: Option<Time>) {
        let stored = &self.machine.status.current_status.preserve_expiry_time;
        self.update_status(&["currentStatus", "preserveExpiryTime"], stored, &expiry);
    }

    /// Takes back whatever this step has said of the expiry.
    pub(super) fn keep_expiry(&mut self) {
        let stored = self.machine.status.current_status.preserve_expiry_time;
        self.set_status(&["currentStatus", "preserveExpiryTime"], stored);
    }

    pub(super) fn processing(&mut self, operation: Operation, description: &str) {
        self.report(operation, "Processing", description, None);
    }

    pub(super) fn succeeded(&mut self, operation: Operation, description: &str) {
        self.report(operation, "Successful", description, None);
    }

    pub(super) fn failed(&mut self, operation: Operation, description: &str, code: Option<&str>) {
        self.report(operation, "Failed", description, code);
    }

    /// The code alone is no reason to write, as the legacy CRD prunes it. A later call wins.
    fn report(&mut self, operation: Operation, state: &str, description: &str, code: Option<&str>) {
        let (last, kind) = (&self.machine.status.last_operation, json!(operation));
        if kind == last.kind.as_str() && last.state == state && last.description == description {
            self.status.remove("lastOperation");
        } else {
            let operation = json!({"type": kind, "state": state, "description": description, "errorCode": code, "lastUpdateTime": self.now});
            self.set_status(&["lastOperation"], operation);
        }
    }

    /// Heartbeats and the order of the list are no reason to write. The MachineDeployment follows
    /// an in-place update by the reason in this copy.
    pub(super) fn copy_conditions(&mut self, conditions: &[Condition]) {
        let stored = &self.machine.status.conditions;
        let is_like = |old: &Condition, new: &Condition| {
            let is_at_same_step = *new.kind != IN_PLACE_UPDATE || old.reason == new.reason;
            old.kind == new.kind && old.status == new.status && is_at_same_step
        };
        let is_stored = |new| stored.iter().any(|old| is_like(old, new));
        if stored.len() != conditions.len() || !conditions.iter().all(is_stored) {
            self.set_status(&["conditions"], conditions);
        }
    }

    /// Every status carries the Node's name, for the legacy CRD.
    pub(super) fn with_node(mut self) -> Self {
        if let Some(name) = self.machine.node_name().filter(|_| !self.status.is_empty()) {
            self.set_status(&["node"], name);
        }
        self
    }
}
