//! Feeds the incumbents' metrics from the watch on Machines.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::context::Vital;
use super::informer::Change;
use super::shared::Engine;
use crate::api::Reconciler;
use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::openshift::OpenshiftReconciler;
use crate::model::{ErrorClass, Object, ObjectKey, Time};
use crate::telemetry::incumbents::{MachineSample, Mapi, Mcm, Milestone, Operation};

pub fn openshift(engine: &Rc<Engine<OpenshiftReconciler>>, per_machine: bool) {
    let context = engine.context.clone();
    engine.machines.listen(move |change| {
        let mapi = (context.metrics.incumbents.mapi).get_or_init(|| Mapi::new(per_machine));
        match change {
            Change::Put {
                old: Some(old),
                new,
            } if old.status.phase != new.status.phase
                && context.active().policy.controllers.machine =>
            {
                mapi.entered(&new.status.phase, context.now() - new.meta.created)
            }
            Change::Removed(old, _) => mapi.forget(&old.meta.key),
            _ => {}
        }
    });
}

/// Counts the failure of a Machine's request, under what the Machine was about.
pub fn failure<F: Reconciler>(engine: &Engine<F>, machine: &F::Machine, class: ErrorClass) {
    let meta = machine.meta();
    // The watch may have said already that it is gone, and nothing would then remove its series.
    let exists = engine.machines.objects().contains_key(&meta.key);
    let Some(mapi) = engine
        .context
        .metrics
        .incumbents
        .mapi
        .get()
        .filter(|_| exists)
    else {
        return;
    };
    let operation = match (meta.deleted, F::stored_id(machine)) {
        (Some(_), _) => Operation::Delete,
        (None, Some(_)) => Operation::Update,
        (None, None) => Operation::Create,
    };
    mapi.failed(&meta.key, operation, class);
}

pub fn gardener(engine: &Rc<Engine<GardenerReconciler>>, per_machine: bool) {
    let (context, machines) = (engine.context.clone(), engine.machines.clone());
    actix::spawn(async move {
        let _vital = Vital;
        context.in_charge().await;
        machines.listen(move |change| {
            if matches!(change, Change::Failing) {
                return;
            }
            let mcm = (context.metrics.incumbents.mcm).get_or_init(|| Mcm::new(per_machine));
            mcm.set_frozen(context.contact.get().is_none());
            let reached = |milestone, machine: &Machine, since: Time| {
                let namespace = machine.meta.key.namespace.clone();
                let deployment = ObjectKey::new(namespace, machine.deployment.clone());
                mcm.reached(milestone, deployment, context.now() - since);
            };
            match change {
                Change::Put { old, new } => {
                    mcm.put(&new.meta.key, sample(&new));
                    if let Some(milestone) = old.and_then(|old| milestone(&old, &new)) {
                        reached(milestone, &new, new.meta.created);
                    }
                }
                Change::Removed(old, _) => {
                    mcm.forget(&old.meta.key);
                    if let Some(deleted) = old.meta.deleted {
                        reached(Milestone::Deleted, &old, deleted);
                    }
                }
                Change::Synced | Change::Failing => {}
            }
        });
    });
}

fn milestone(old: &Machine, new: &Machine) -> Option<Milestone> {
    match (old.phase(), new.phase()) {
        _ if !old.is_provisioned() && new.is_provisioned() => Some(Milestone::Created),
        (Phase::New | Phase::CrashLoopBackOff | Phase::Pending, Phase::Running) => {
            Some(Milestone::Joined)
        }
        _ => None,
    }
}

fn sample(machine: &Machine) -> MachineSample {
    let conditions = machine.status.conditions.iter().map(|condition| {
        let status = match condition.status.as_str() {
            "True" => 1,
            "Unknown" => 2,
            _ => 0,
        };
        ((*condition.kind).clone(), status)
    });
    MachineSample {
        deployment: machine.deployment.clone(),
        created: machine.meta.created.unix_seconds(),
        provider_id: machine.provider_id.clone(),
        class_group: machine.class_group.clone(),
        class_kind: machine.class_kind.map_or("", |kind| kind.name()),
        class_name: machine.class.name.clone(),
        node: machine.node_name().cloned().unwrap_or_default(),
        phase: match machine.phase() {
            Phase::Terminating => -4,
            Phase::Failed => -3,
            Phase::CrashLoopBackOff => -2,
            Phase::Unknown => -1,
            Phase::Running => 1,
            _ => 0,
        },
        // One series for each type, though the list may repeat one.
        conditions: BTreeMap::from_iter(conditions).into_iter().collect(),
    }
}
