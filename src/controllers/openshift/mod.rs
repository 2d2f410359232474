//! Starts the OpenShift controllers that stand beside the Machines' own.

mod capacity;
mod health_check;
mod machine_set;
mod reconcile_loop;
mod remediation;
mod shielding;
mod snapshot;
mod template_lookup;

use std::rc::Rc;

use self::capacity::Capacities;
use self::health_check::Checks;
use self::machine_set::Sets;
use self::reconcile_loop::ReconcileLoop;
use self::shielding::Shields;
use super::orphans::{self, OpenshiftSites};
use crate::api::openshift::OpenshiftReconciler;
use crate::engine::informer::Informer;
use crate::engine::shared::Engine;

pub fn start(engine: &Rc<Engine<OpenshiftReconciler>>) {
    let context = &engine.context;
    let on = context.policy.controllers;
    if on.machine_set || on.machine {
        let sets = Informer::watch(context, context.namespace.clone());
        if on.machine_set {
            ReconcileLoop::launch(engine, sets.clone(), |_| Sets);
        }
        // Only the machine controller talks to the cloud, so sizes are its job, as on OpenShift.
        if on.machine {
            ReconcileLoop::launch(engine, sets.clone(), |_| Capacities);
            ReconcileLoop::launch(engine, sets.clone(), |_| Shields);
            orphans::start(engine, OpenshiftSites::new(engine, sets));
        }
    }
    if on.health_check {
        ReconcileLoop::launch(
            engine,
            Informer::watch(context, context.namespace.clone()),
            Checks::new,
        );
    }
}
