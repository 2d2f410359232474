//! A Gardener Machine, for the commands that only look.

use serde_json::{Value, json};

use super::GardenerReconciler;
use super::inputs::{At, Inputs};
use super::patch::CREATING;
use crate::api::gardener::class::ClassKind;
use crate::api::gardener::driven;
use crate::api::gardener::machine::{DeletionStage as Stage, Machine, Phase};
use crate::api::inspect::{Inspect, Record, SAMPLE_NAME, Sample, text};
use crate::api::{FleetMember, Lister, Managed, Reconciler, Unready};
use crate::lifecycle::{LaunchArgs, Subject};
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
            driven(place.cloud)?
                .node_name
                .of(&machine.meta.key.name, &id, None)
        };
        Record {
            phase: json!(machine.phase()).as_str().unwrap_or_default().into(),
            provider_id: machine.provider_id.clone(),
            provisioned: machine.is_provisioned(),
            node: machine.node_name().cloned().or_else(implied),
            drained: machine.phase() == Phase::Terminating
                && machine.deletion_stage() > Stage::Drain,
            foreign_finalizers: machine.foreign_finalizers(),
            stated: stated(machine),
        }
    }

    fn subject<'a, W: Lister>(at: &At<'a, W>) -> Result<Subject<'a>, Unready> {
        Ok(Inputs::of(at)?.subject)
    }

    fn launch<W: Lister>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        let subject = Self::subject(at).ok()?;
        Some(subject.as_attempted(subject.spec.clone()?))
    }

    fn launch_args<W: Lister>(at: &At<'_, W>) -> Option<Result<LaunchArgs, Wait>> {
        Unready::tell(
            Inputs::of(at)
                .ok()?
                .launch_args(None)
                .map_err(Unready::from),
        )
    }
}

fn stated(machine: &Machine) -> Option<Wait> {
    let last = &machine.status.last_operation;
    let is_preserved = machine.status.current_status.preserve_expiry_time.is_some();
    let is_drain_held = machine.deletion_stage() == Stage::Drain
        && last.description != Stage::Drain.describe(machine.had_failed(), None);
    let reason = match (machine.phase(), last.kind.as_str(), last.state.as_str()) {
        (Phase::Failed, ..) if is_preserved => "Preserved",
        (Phase::Failed, ..) => "Failed",
        _ if machine.shows_hold() => Blocked::BRAKE_REASON,
        (Phase::Unknown, ..) => "Unhealthy",
        (_, "DrainNode", _) => "Drain",
        (Phase::InPlaceUpdateFailed, ..) => "InPlaceUpdateFailed",
        (_, "InPlaceUpdate", _) if machine.phase().is_under_update() => "InPlaceUpdate",
        (_, "Delete", "Failed" | "Processing") if is_drain_held => "Drain",
        (_, "Delete", "Failed") => "DeleteFailed",
        (_, "Create", "Failed") => "CreateFailed",
        (_, _, "Failed") => "UpdateFailed",
        (_, _, "Processing") if last.description != CREATING => "InProgress",
        _ => return None,
    };
    Some(Wait::new(reason, &last.description).since(last.last_update_time))
}
