//! A Machine, as sets and health checks see it.

use std::time::Duration;

use super::machine::{
    BLOCKED, CHECK_FAILED, INSTANCE_EXISTS, INTERRUPTIBLE_LABEL, Machine, SOLD_OUT,
    STATE_ANNOTATION,
};
use crate::fleet::brake::is_released;
use crate::fleet::member::{Member, VmState};
use crate::model::{Blocked, Tags, Text};
use crate::node::{Node, instance_in, internal_ips};

const DELETE_MARKS: [&str; 2] = [
    "machine.openshift.io/delete-machine",
    "machine.openshift.io/cluster-api-delete-machine",
];
pub const REPAIR_ANNOTATION: &str = "host.metal3.io/external-remediation";
/// The clouds' words for a VM that is not running and will not by itself.
const STOPPED: [&str; 6] = [
    "stopping",
    "stopped",
    "terminated",
    "shutoff",
    "deallocating",
    "deallocated",
];

/// Whether the Machine with these annotations is to go first when its set shrinks.
pub fn is_marked(annotations: &Tags) -> bool {
    let has = |mark: &&str| annotations.get(*mark).is_some_and(|it| !it.is_empty());
    DELETE_MARKS.iter().any(has)
}

impl From<&Machine> for Member {
    fn from(machine: &Machine) -> Self {
        let (status, annotations) = (&machine.status, &machine.annotations);
        let controller = machine.controller();
        let mut errors = status.error_message.iter().chain(&status.error_reason);
        let error = errors.find(|error| !error.is_empty());
        Self {
            meta: machine.meta.clone(),
            labels: machine.labels.clone(),
            controller: controller.map(|owner| owner.uid.clone()),
            progressed: status.last_updated.unwrap_or(machine.meta.created),
            node: status.node_ref.as_ref().map(|node| node.name.clone()),
            failed: machine.is_failed(),
            trouble: error.or(machine.create_failure()).cloned(),
            vm: machine.vm_state(),
            spot: machine.is_spot(),
            errored: error.is_some(),
            unseen: machine.is_unseen(),
            hands_off: machine.is_paused()
                || (machine.has_provider_spec && machine.provider.is_none()),
            marked: is_marked(annotations),
            surge: machine.is_surge(),
            sold_out: machine.is_failed()
                && status.error_reason.as_deref() == Some(SOLD_OUT)
                && !machine.is_provisioned(),
            in_repair: annotations.contains_key(REPAIR_ANNOTATION),
            released: is_released(annotations),
        }
    }
}

impl Machine {
    pub fn is_spot(&self) -> bool {
        self.labels.contains_key(INTERRUPTIBLE_LABEL)
    }

    /// Whether the last look at the cloud failed.
    pub fn is_unseen(&self) -> bool {
        let exists = self.status.conditions.get(INSTANCE_EXISTS);
        // The cloud has answered for a copy whose VM is another Machine's.
        let foreign = Blocked::Foreign(Text::default()).reason();
        exists.is_some_and(|exists| exists.reason == CHECK_FAILED)
            && !self.status.conditions.has_reason(BLOCKED, foreign)
    }

    /// Why it has no VM, if it has none and says why.
    pub fn create_failure(&self) -> Option<&Text> {
        let (conditions, provider) = (&self.status.conditions, &self.status.provider_status);
        let kind = self.provider.as_ref()?.dialect.creation_condition;
        let refused = provider.conditions.get(kind);
        let refused = refused.filter(|it| it.reason == "MachineCreationFailed");
        // Some dialects have no providerStatus.
        let blocked = conditions
            .get(BLOCKED)
            .filter(|it| it.reason == "CreateFailed");
        let unseen = conditions.get(INSTANCE_EXISTS).filter(|_| self.is_unseen());
        let condition = unseen
            .or(refused)
            .or(blocked)
            .filter(|_| !self.is_provisioned())?;
        Some(&condition.message)
    }

    /// Whether this Node may be on the Machine's VM, although it is not linked.
    pub fn may_run(&self, node: &Node) -> bool {
        let (name, instance) = (&self.meta.key.name, instance_in(&node.provider_id));
        if let Some(owner) = &node.machine {
            return *owner == self.meta.key;
        }
        if let Some(id) = self.whereabouts().1.filter(|_| !instance.is_empty()) {
            return instance == id;
        }
        let ips = internal_ips(&self.status.addresses);
        // Names and addresses are recycled, and creation times are cut to whole seconds.
        node.meta.created + Duration::from_secs(1) > self.meta.created
            && (node.meta.key.name == *name || node.internal_ips.iter().any(|ip| ips.contains(ip)))
    }

    fn vm_state(&self) -> VmState {
        let status = &self.status.provider_status;
        let is_stopped = |state: &Text| STOPPED.iter().any(|it| state.eq_ignore_ascii_case(it));
        // Every controller stores this phase before it creates.
        let may_have_one = self.is_unseen() && self.status.phase == "Provisioning";
        if !self.is_provisioned() && self.status.node_ref.is_none() && !may_have_one {
            VmState::Never
        } else if self.is_failed()
            || is_stopped(&status.instance_state)
            || is_stopped(&status.instance_status)
            || self
                .annotations
                .get(STATE_ANNOTATION)
                .is_some_and(is_stopped)
        {
            VmState::Down
        } else {
            VmState::Up
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Object;

    fn machine(spec: Value, status: Value) -> Machine {
        let metadata =
            json!({"namespace": "ns", "name": "m", "creationTimestamp": "2020-01-01T00:00:00Z"});
        Machine::parse(&json!({"metadata": metadata, "spec": spec, "status": status}).to_string())
            .unwrap()
    }

    #[test]
    fn an_unlinked_node_is_known_by_its_instance_or_else_by_a_name_or_address_of_this_age() {
        let machine = machine(
            json!({"providerID": "alicloud://cn-hangzhou.i-1"}),
            json!({"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}),
        );
        for (name, year, id, address, owner, expected) in [
            ("x", 2020, "cn-hangzhou.i-1", "", None, true),
            ("m", 2020, "cn-hangzhou.i-2", "10.0.0.1", None, false),
            ("m", 2020, "", "", None, true),
            ("x", 2020, "", "10.0.0.1", None, true),
            ("x", 2019, "", "10.0.0.1", None, false),
            ("x", 2020, "", "10.0.0.1", Some("ns/other"), false),
            ("x", 2020, "", "", Some("ns/m"), true),
        ] {
            let annotations =
                Value::from_iter(owner.map(|it| ("machine.openshift.io/machine", it)));
            let node = json!({
                "metadata": {"name": name, "annotations": annotations, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
                "spec": {"providerID": id},
                "status": {"addresses": [{"type": "InternalIP", "address": address}]},
            });
            let parsed = Node::parse(&node.to_string()).unwrap();
            assert_eq!(machine.may_run(&parsed), expected, "{node}");
        }
    }

    #[test]
    fn an_error_is_no_mark_and_the_status_says_what_became_of_the_vm() {
        let read = |status| Member::from(&machine(json!({}), status));
        let refused = read(json!({"phase": "Failed", "errorMessage": "no such image"}));
        assert_eq!((refused.marked, refused.errored), (false, true));
        assert_eq!(refused.trouble.unwrap(), "no such image");
        assert_eq!(refused.vm, VmState::Never);
        for (state, expected) in [
            ("Running", VmState::Up),
            ("Stopped", VmState::Down),
            ("TERMINATED", VmState::Down),
        ] {
            let status = json!({"providerStatus": {"instanceId": "i", "instanceState": state}});
            assert_eq!(read(status).vm, expected);
        }
    }

    #[test]
    fn a_vm_that_the_cloud_denies_is_not_unseen() {
        for (reason, unseen) in [(CHECK_FAILED, true), ("InstanceNotSeen", false)] {
            let exists = json!({"type": INSTANCE_EXISTS, "status": "Unknown", "reason": reason});
            let machine = json!({"metadata": {"name": "m"}, "status": {"conditions": [exists]}});
            assert_eq!(
                Machine::parse(&machine.to_string()).unwrap().is_unseen(),
                unseen
            );
        }
    }
}
