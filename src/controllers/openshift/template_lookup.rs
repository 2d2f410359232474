//! Asks a MachineSet's cloud a question about the set's template.

use futures::FutureExt;

use super::reconcile_loop::Plan;
use super::snapshot::Snapshot;
use crate::api::Related;
use crate::api::openshift::machine_set::MachineSet;
use crate::engine::cloud::relay;
use crate::model::{Answer, ObjectKey, Request, Scope, SecretObject};

/// The plan whose work is the answer, or that waits for the set's credentials.
pub fn ask<Report>(
    set: &MachineSet,
    request: Request,
    snapshot: &Snapshot<'_>,
    report: impl FnOnce(Answer) -> Report + Send + 'static,
) -> Plan<Report> {
    let mut plan = Plan::only(None);
    let Some(provider) = &set.provider else {
        return plan;
    };
    let Some(place) = provider.place.clone() else {
        return plan;
    };
    let (engine, key) = (snapshot.engine, &set.meta.key);
    let secret = provider.credentials_secret.clone();
    let secret = secret.map(|name| ObjectKey::new(key.namespace.clone(), name));
    let credentials = match secret.map(|secret| engine.related.get::<SecretObject>(&secret).1) {
        None => None,
        Some(Related::Found(found)) => Some(found.secret.clone()),
        Some(_) => {
            plan.wake = Some(snapshot.now + engine.context.policy.timeouts.poll);
            return plan;
        }
    };
    let answer = relay::ask(&engine.clouds, Scope { place, credentials }, request, key);
    plan.work = Some(answer.map(report).boxed());
    plan
}
