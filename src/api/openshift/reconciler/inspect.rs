//! An OpenShift Machine, for the commands that only look.

use serde_json::Value;

use super::OpenshiftReconciler;
use super::inputs::{At, Inputs};
use super::status::REMEDIATION_BLOCKED;
use crate::api::inspect::{Drifted, Inspect, Record, Sample};
use crate::api::openshift::machine::{BLOCKED, DRAINED, Machine, is_control_plane};
use crate::api::openshift::machine_set::MachineSet;
use crate::api::{Lister, Managed, Related, Unready};
use crate::lifecycle::{LaunchArgs, Subject};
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
            drained: status.conditions.is_true(DRAINED) || machine.skips_drain(),
            foreign_finalizers: machine.foreign_finalizers(),
            stated: stated(machine),
        }
    }

    fn subject<'a, W: Lister>(at: &At<'a, W>) -> Result<Subject<'a>, Unready> {
        Ok(Inputs::of(at).ok_or(Unready::Foreign)?.subject)
    }

    fn launch<W: Lister>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        let inputs = Inputs::of(at)?;
        Some(inputs.subject.as_attempted(inputs.launch(at).ok()?))
    }

    fn drift<W: Lister>(at: &At<'_, W>) -> Option<Drifted> {
        let (machine, owner) = (at.machine, at.machine.controller()?);
        let is_set = owner.kind == MachineSet::RESOURCE.kind;
        let Related::Found(set) =
            is_set.then(|| at.lister.get::<MachineSet>(&at.beside(&owner.name)))?
        else {
            return None;
        };
        let differences = set.differences(machine);
        (set.meta.uid == owner.uid && !differences.is_empty()).then(|| Drifted {
            set: owner.name.clone(),
            rolls: matches!(set.rolling, Ok(Some(_)))
                && set.never_rolls().is_none()
                && !machine.is_paused()
                && !is_control_plane(&machine.labels),
            differences,
        })
    }

    fn launch_args<W: Lister>(at: &At<'_, W>) -> Option<Result<LaunchArgs, Wait>> {
        Unready::tell(Inputs::of(at)?.launch_args(at))
    }
}

fn stated(machine: &Machine) -> Option<Wait> {
    let (status, conditions) = (&machine.status, &machine.status.conditions);
    if let Some(api) = machine.paused_for() {
        let paused = conditions.get("Paused");
        let since = paused.and_then(|it| it.last_transition_time);
        return Some(Wait::new("Paused", format!("its authoritativeAPI is {api}")).since(since));
    }
    if machine.is_failed() {
        let message = status.error_message.clone().unwrap_or_default();
        return Some(Wait::new("Failed", message).since(status.last_updated));
    }
    // OpenShift's own controller has only the second.
    let undrained = conditions.get(DRAINED).filter(|it| it.status == "False");
    let (reason, condition) = match conditions
        .get(BLOCKED)
        .or(conditions.get(REMEDIATION_BLOCKED))
    {
        Some(blocked) => (blocked.reason.as_str(), blocked),
        None => ("Drain", undrained?),
    };
    Some(Wait::new(reason, condition.message.clone()).since(condition.last_transition_time))
}
