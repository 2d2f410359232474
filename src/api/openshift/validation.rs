//! The verdict on a manifest of a Machine, a MachineSet or a MachineHealthCheck.

use serde_json::Value;

use super::findings::{Findings, TEMPLATE_VALUE, provider_spec, shape_of};
use super::health_check::HealthCheck;
use super::infrastructure::Infrastructure;
use super::machine::Machine;
use super::machine_set::MachineSet;
use super::provider::{ROOT as VALUE, recognise};
use crate::api::schema::{OPENSHIFT_CRDS, definitions, schema_in};
use crate::api::shape;
use crate::api::validation::{Review, Reviewer, Secrets};
use crate::model::{Object, Resource};

pub fn reviewers() -> Vec<Reviewer> {
    let crds = definitions(OPENSHIFT_CRDS);
    let reviewer = |resource: Resource, path, review| {
        let schema = schema_in(&crds, resource.kind);
        let schema = move |manifest: &Value| match provider_spec(manifest, path).and_then(recognise)
        {
            None => schema.clone(),
            Some(cloud) => shape::graft(schema.clone(), path, shape_of(cloud)),
        };
        Reviewer {
            resource,
            schema: Box::new(schema),
            review,
        }
    };
    vec![
        reviewer(Machine::RESOURCE, VALUE, machine),
        reviewer(MachineSet::RESOURCE, TEMPLATE_VALUE, machine_set),
        reviewer(HealthCheck::RESOURCE, VALUE, health_check),
    ]
}

fn health_check(manifest: &Value, _: &Secrets) -> Review {
    Review::of(manifest, |check: HealthCheck| {
        Review::faulty(check.spec.err().unwrap_or_default())
    })
}

fn machine_set(manifest: &Value, secrets: &Secrets) -> Review {
    Findings::of_set(manifest, &Infrastructure::default(), secrets).into_review()
}

fn machine(manifest: &Value, secrets: &Secrets) -> Review {
    Findings::of_new_machine(manifest, &Infrastructure::default(), secrets).into_review()
}
