//! An OpenShift Machine, for the commands that only look.

use serde_json::Value;

use super::drain::{DRAINED, SKIP_DRAIN_ANNOTATION};
use super::patch::BLOCKED;
use super::{At, Inputs, OpenshiftReconciler};
use crate::api::World;
use crate::api::inspect::{Identity, Inspect, Record, Sample, Unread, all_but};
use crate::api::openshift::machine::{FINALIZER, Machine};
use crate::api::openshift::machine_set::MachineSet;
use crate::lifecycle::Recipe;
use crate::model::{LaunchSpec, Object, Resource, Shared, Wait};

impl Inspect for OpenshiftReconciler {
    fn templates() -> Vec<Resource> {
        vec![MachineSet::RESOURCE]
    }

    fn samples(templates: &[Value]) -> Vec<Sample> {
        let sample = |template: &Value| {
            let (machine, faults) = match MachineSet::parse(&template.to_string()) {
                Ok(set) => {
                    let faults = set.spec.as_ref().err().filter(|_| !set.is_foreign());
                    let faults = faults.into_iter().flatten().map(ToString::to_string);
                    let name = set.machine_name(&mut fastrand::Rng::new());
                    (set.machine(&name), faults.collect())
                }
                Err(error) => (Value::Null, vec![error.to_string()]),
            };
            Sample {
                faults,
                ..Sample::new(template, machine)
            }
        };
        templates.iter().map(sample).collect()
    }

    fn record(machine: &Machine) -> Record {
        let status = &machine.status;
        let node = status.node_ref.as_ref().map(|node| node.name.clone());
        Record {
            phase: status.phase.clone(),
            provider_id: machine.provider_id.clone(),
            provisioned: machine.is_provisioned(),
            node: node.filter(|name| !name.is_empty()),
            drained: status.conditions.is_true(DRAINED)
                || machine.annotations.contains_key(SKIP_DRAIN_ANNOTATION),
            foreign_finalizers: all_but(&machine.finalizers, FINALIZER),
            stated: stated(machine),
        }
    }

    fn identity<W: World>(at: &At<'_, W>) -> Result<Identity, Unread> {
        Identity::of(&Inputs::of(at).ok_or(Unread::Foreign)?.subject(at))
    }

    fn launch<W: World>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        Inputs::of(at)?.launch(at)?.ok()
    }

    fn recipe<W: World>(at: &At<'_, W>) -> Option<Result<Recipe, Wait>> {
        Some(
            Inputs::of(at)?
                .recipe(at)?
                .map_err(|blocked| Wait::from(&blocked)),
        )
    }
}

fn stated(machine: &Machine) -> Option<Wait> {
    let status = &machine.status;
    if let Some(api) = machine.authority().filter(|_| machine.is_paused()) {
        let paused = status.conditions.get("Paused");
        let wait = Wait::new("Paused", format!("its authoritativeAPI is {api}"));
        return Some(wait.since(paused.and_then(|paused| paused.last_transition_time)));
    }
    if machine.is_failed() {
        let message = status.error_message.clone().unwrap_or_default();
        return Some(Wait::new("Failed", message).since(status.last_updated));
    }
    // OpenShift's own controller has only the second.
    let undrained = status
        .conditions
        .get(DRAINED)
        .filter(|drained| drained.status == "False");
    let (reason, condition) = match status.conditions.get(BLOCKED) {
        Some(blocked) => (blocked.reason.as_str(), blocked),
        None => ("Drain", undrained?),
    };
    Some(Wait::new(reason, condition.message.clone()).since(condition.last_transition_time))
}
