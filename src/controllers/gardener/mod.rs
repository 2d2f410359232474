//! The loops that only Gardener has.

mod api_check;
mod class_finalizers;
mod classes;
pub mod deployment;
mod metrics;
mod stray_nodes;

use std::rc::Rc;

use self::classes::Classes;
use super::orphans;
use crate::api::Target;
use crate::api::gardener::GardenerReconciler;
use crate::engine::Engine;
use crate::k8s::spawn_vital;

pub fn start(engine: &Rc<Engine<GardenerReconciler>>, per_machine_metrics: bool) {
    let (context, policy) = (&engine.context, &engine.context.policy);
    spawn_vital(metrics::feed(engine.clone(), per_machine_metrics));
    spawn_vital(api_check::run(context.clone()));
    if policy.controllers.node_link && policy.gardener.target != Target::None {
        spawn_vital(stray_nodes::run(engine.clone()));
    }
    if policy.controllers.machine {
        let classes = Rc::new(Classes::new(engine.clone()));
        orphans::start(engine, classes.clone());
        spawn_vital(class_finalizers::run(classes));
    }
}
