//! A Machine, as sets and health checks see it.

use super::machine::Machine;
use crate::fleet::brake::is_released;
use crate::fleet::member::Member;

const DELETE_MARKS: [&str; 2] = [
    "machine.openshift.io/delete-machine",
    "machine.openshift.io/cluster-api-delete-machine",
];
pub const REPAIR_ANNOTATION: &str = "host.metal3.io/external-remediation";

impl From<&Machine> for Member {
    fn from(machine: &Machine) -> Self {
        let (status, annotations) = (&machine.status, &machine.annotations);
        let controller = machine.owners.iter().find(|owner| owner.controller);
        let marks = DELETE_MARKS
            .iter()
            .filter_map(|mark| annotations.get(*mark));
        let mut marks = marks
            .chain(&status.error_reason)
            .chain(&status.error_message);
        Self {
            meta: machine.meta.clone(),
            labels: machine.labels.clone(),
            controller: controller.map(|owner| owner.uid.clone()),
            progressed: status.last_updated.unwrap_or(machine.meta.created),
            node: status.node_ref.as_ref().map(|node| node.name.clone()),
            failed: machine.is_failed(),
            hands_off: machine.is_paused()
                || (machine.has_provider_spec && machine.provider.is_none()),
            marked: marks.any(|mark| !mark.is_empty()),
            in_repair: annotations.contains_key(REPAIR_ANNOTATION),
            released: is_released(annotations),
        }
    }
}
