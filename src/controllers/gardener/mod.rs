//! The loops that only Gardener has.

mod api_check;
mod class_finalizers;
mod class_secrets;
mod classes;
pub mod deployment;
mod fallback_types;
mod metrics;
mod stray_nodes;

use std::rc::Rc;

use self::classes::Classes;
use super::orphans;
use crate::api::Target;
use crate::api::gardener::GardenerReconciler;
use crate::engine::Engine;
use crate::k8s::spawn_critical;

pub fn start(engine: &Rc<Engine<GardenerReconciler>>, per_machine_metrics: bool) {
    let (context, policy) = (&engine.context, &engine.context.policy);
    spawn_critical(metrics::feed(engine.clone(), per_machine_metrics));
    spawn_critical(api_check::run(context.clone()));
    if policy.controllers.node_link && policy.gardener.target != Target::None {
        spawn_critical(stray_nodes::run(engine.clone()));
    }
    if policy.controllers.machine {
        let classes = Rc::new(Classes::new(engine.clone()));
        orphans::start(engine, classes.clone());
        spawn_critical(fallback_types::run(classes.clone()));
        spawn_critical(class_finalizers::run(classes));
    }
}
