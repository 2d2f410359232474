//! A Gardener Machine, for the commands that only look.

use serde_json::{Value, json};

use super::creation::CREATING;
use super::deletion::Stage;
use super::{Absence, At, GardenerReconciler, Inputs};
use crate::api::gardener::class::ClassKind;
use crate::api::gardener::driven;
use crate::api::gardener::machine::{MACHINE_FINALIZER, Machine, Phase};
use crate::api::gardener::token::fill_in;
use crate::api::inspect::{Identity, Inspect, Record, SAMPLE_NAME, Sample, Unread, all_but, text};
use crate::api::{FleetMember, Reconciler, World};
use crate::lifecycle::Recipe;
use crate::model::{Blocked, LaunchSpec, Resource, Shared, Wait};

impl Inspect for GardenerReconciler {
    fn templates() -> Vec<Resource> {
        ClassKind::all().map(ClassKind::resource).collect()
    }

    fn samples(templates: &[Value]) -> Vec<Sample> {
        let sample = |class: &Value| {
            let machine = json!({
                "metadata": {
                    "name": SAMPLE_NAME,
                    "namespace": text(class, "/metadata/namespace"),
                    "labels": class.pointer("/metadata/labels").unwrap_or(&json!({})),
                },
                "spec": { "class": { "kind": text(class, "/kind"), "name": text(class, "/metadata/name") } },
            });
            Sample::new(class, machine)
        };
        templates.iter().map(sample).collect()
    }

    fn record(machine: &Machine) -> Record {
        let implied = || {
            let (place, id) = Self::stored_id(machine)?;
            Some(driven(place.cloud)?.node_name(&machine.meta.key.name, &id))
        };
        Record {
            phase: json!(machine.phase()).as_str().unwrap_or_default().into(),
            provider_id: machine.provider_id.clone(),
            provisioned: machine.is_provisioned(),
            node: machine.node_name().cloned().or_else(implied),
            drained: machine.phase() == Phase::Terminating && Stage::of(machine) > Stage::Drain,
            foreign_finalizers: all_but(&machine.finalizers, MACHINE_FINALIZER),
            stated: stated(machine),
        }
    }

    fn identity<W: World>(at: &At<'_, W>) -> Result<Identity, Unread> {
        match Inputs::of(at) {
            Ok(inputs) => Identity::of(&inputs.subject(at)),
            Err(Absence::Unusable(blocked)) => Err(Unread::Waits(Wait::from(&blocked))),
            Err(Absence::Foreign | Absence::Loading) => Err(Unread::Foreign),
        }
    }

    fn launch<W: World>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        Inputs::of(at).ok()?.spec
    }

    fn recipe<W: World>(at: &At<'_, W>) -> Option<Result<Recipe, Wait>> {
        let inputs = Inputs::of(at).ok()?;
        Some(match inputs.user_data {
            Ok(data) => Ok(Recipe {
                spec: inputs.spec?,
                user_data: Some(fill_in(&data, &at.machine.meta.key.name, None)),
            }),
            Err(faults) => Err(Wait::from(&Blocked::Invalid(faults))),
        })
    }
}

fn stated(machine: &Machine) -> Option<Wait> {
    let last = &machine.status.last_operation;
    let reason = match (machine.phase(), last.kind.as_str(), last.state.as_str()) {
        (Phase::Failed, ..) => "Failed",
        _ if machine.shows_hold() => Blocked::BRAKE_REASON,
        (Phase::Unknown, ..) => "Unhealthy",
        (_, "Delete", "Failed") if Stage::of(machine) == Stage::Drain => "Drain",
        (_, "Delete", "Failed") => "DeleteFailed",
        (_, "Create", "Failed") => "CreateFailed",
        (_, _, "Failed") => "UpdateFailed",
        (_, _, "Processing") if last.description != CREATING => "InProgress",
        _ => return None,
    };
    Some(Wait::new(reason, &last.description).since(last.last_update_time))
}
