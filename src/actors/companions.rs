//! Starts the OpenShift controllers that stand beside the Machines' own.

use std::rc::Rc;

use super::capacity::Capacities;
use super::engine::Engine;
use super::health_check::Checks;
use super::machine_set::Sets;
use super::mirror::Mirror;
use super::orphans::{self, OpenshiftSites};
use super::rounds::Rounds;
use super::shielding::Shields;
use crate::api::openshift::MachineFlow;

pub fn start(engine: &Rc<Engine<MachineFlow>>) {
    let hub = &engine.hub;
    let on = hub.policy.controllers;
    if on.machine_set || on.machine {
        let sets = Mirror::watch(hub, hub.namespace.clone());
        if on.machine_set {
            Rounds::launch(engine, sets.clone(), |_| Sets);
        }
        // Only the machine controller talks to the cloud, so sizes are its job, as on OpenShift.
        if on.machine {
            Rounds::launch(engine, sets.clone(), |_| Capacities);
            Rounds::launch(engine, sets.clone(), |_| Shields);
            orphans::start(engine, OpenshiftSites::new(engine, sets));
        }
    }
    if on.health_check {
        Rounds::launch(
            engine,
            Mirror::watch(hub, hub.namespace.clone()),
            Checks::new,
        );
    }
}
