//! The garbage collector, for the Machines of a deleted MachineSet. The sets are drover's job.

use std::collections::HashSet;

use super::cache::{Entry, Watches, Write};
use super::sets::BATCH;
use crate::api::openshift::machine::API_VERSION;

pub fn start(watches: &mut Watches) -> impl FnMut() -> Vec<Write> + Send + use<> {
    let sets = watches.start((API_VERSION, "MachineSet"), Default::default(), |_| ());
    let machines = watches.start((API_VERSION, "Machine"), Default::default(), |_| ());
    // A Machine may show before its set does, so only a set that was seen can be missed.
    let mut seen = HashSet::new();
    move || {
        let live: HashSet<_> = sets.read().values().map(|it| it.uid.clone()).collect();
        seen.extend(live.iter().cloned());
        let has_lost_its_set = |machine: &&Entry<()>| {
            let mut owner = machine.owner.iter();
            !machine.deleted && owner.any(|uid| seen.contains(uid) && !live.contains(uid))
        };
        let all = machines.read();
        let lost = all.values().filter(has_lost_its_set).take(BATCH);
        lost.map(|it| machines.delete(&it.key, Default::default()))
            .collect()
    }
}
