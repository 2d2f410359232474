//! Feeds the machine-controller-manager's metrics from the watch on Machines.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::machine::{Machine, Phase};
use crate::engine::Engine;
use crate::k8s::Change;
use crate::model::{ObjectKey, Time};
use crate::telemetry::incumbents::{MachineSample, Mcm, Milestone};

pub async fn feed(engine: Rc<Engine<GardenerReconciler>>, per_machine: bool) {
    let context = engine.context.clone();
    context.in_charge().await;
    engine.machines.listen(move |change| {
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
