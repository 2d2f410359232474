//! The loops that only OpenShift has.

mod fallback_types;
mod health_check;
mod machine_set;
mod reconcile_loop;
mod remediation;
mod sites;
mod snapshot;
mod template_lookup;
pub mod webhooks;

use std::rc::Rc;

use self::snapshot::Engine;
use self::template_lookup::TemplateLookup;
use super::{first_sweep, orphans};
use crate::k8s::{Change, spawn_critical};
use crate::telemetry::incumbents::Mapi;

pub fn start(engine: &Rc<Engine>, per_machine_metrics: bool) {
    let (context, on) = (&engine.context, engine.context.policy.controllers);
    feed_metrics(engine, per_machine_metrics);
    if on.machine_set || on.machine {
        let sets = context.watch(context.namespace.clone());
        if on.machine_set {
            reconcile_loop::spawn(engine, sets.clone(), machine_set::Sets::default());
        }
        // Only the machine controller talks to the cloud, so sizes are its job, as on OpenShift.
        if on.machine {
            reconcile_loop::spawn(engine, sets.clone(), TemplateLookup::Capacity);
            reconcile_loop::spawn(engine, sets.clone(), TemplateLookup::BootImage);
            reconcile_loop::spawn(engine, sets.clone(), fallback_types::FallbackTypes);
            spawn_critical(first_sweep::begin(engine.clone()));
            orphans::start(engine, sites::PlaceStore::start(engine, sets));
        }
    }
    if on.health_check {
        health_check::start(engine);
    }
}

/// Those of the machine-api-operator.
fn feed_metrics(engine: &Engine, per_machine: bool) {
    let context = engine.context.clone();
    engine.machines.listen(move |change| {
        let mapi = (context.metrics.incumbents.mapi).get_or_init(|| Mapi::new(per_machine));
        let is_on = context.active().policy.controllers.machine;
        match change {
            Change::Put { old, new }
                if is_on && old.iter().any(|old| old.status.phase != new.status.phase) =>
            {
                mapi.entered(&new.status.phase, context.now() - new.meta.created)
            }
            Change::Removed(old, _) => mapi.forget(&old.meta.key),
            _ => {}
        }
    });
}
