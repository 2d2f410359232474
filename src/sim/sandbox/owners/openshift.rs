//! The garbage collector, for the Machines of a deleted MachineSet.

use super::namespace::{Kind, Namespace, is_deleted, name};
use crate::api::openshift::machine::API_VERSION;
use crate::sim::Result;
use crate::sim::objects::text;

const SET: Kind = (API_VERSION, "MachineSet");
const MACHINE: Kind = (API_VERSION, "Machine");
const OWNER: &str = "/metadata/ownerReferences/0/uid";

/// `seen` has the UIDs of the sets that may have Machines, so that these are listed only after one
/// has gone.
pub async fn collect(namespace: &Namespace, seen: &mut Vec<String>) -> Result<()> {
    let sets = namespace.all(SET).list().await?;
    let mut live = Vec::from_iter(sets.iter().map(|set| text(set, "/metadata/uid").to_owned()));
    seen.retain(|uid| !live.contains(uid));
    if !seen.is_empty() {
        let machines = namespace.all(MACHINE);
        let mut left = machines.list().await?;
        left.retain(|machine| seen.iter().any(|uid| text(machine, OWNER) == uid));
        for machine in left.iter().filter(|machine| !is_deleted(machine)) {
            machines.delete(name(machine)).await?;
        }
        // A create may still be under way, so a set is forgotten only once it has no Machines.
        seen.retain(|uid| left.iter().any(|machine| text(machine, OWNER) == uid));
    }
    seen.append(&mut live);
    Ok(())
}
