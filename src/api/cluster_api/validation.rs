//! The verdict on a manifest of an infrastructure machine, or of a template for one.

use serde_json::{Value, json};

use super::{Infra, InfraMachine, Provider};
use crate::api::schema::{free_form, object};
use crate::api::shape;
use crate::api::validation::{Review, Reviewer};

pub fn reviewers() -> Vec<Reviewer> {
    let spec = shape::also(Infra::shape(), &["providerID"]);
    let of_template = object(json!({ "metadata": free_form(), "spec": spec }));
    let of_template = object(json!({ "spec": object(json!({ "template": of_template })) }));
    let of_machine = object(json!({ "spec": spec }));
    vec![
        Reviewer::new(Infra::MACHINE, of_machine, |it, _| Review::of(it, machine)),
        Reviewer::new(Infra::TEMPLATE, of_template, |it, _| {
            template(it).in_template()
        }),
    ]
}

fn machine(machine: InfraMachine) -> Review {
    let mut review = Review::faulty(machine.template.faults.clone());
    if let Some(problem) = Infra::name_problem(&machine.meta.key.name) {
        review.fault("metadata.name", problem);
    }
    if !machine.provider_id.is_empty() && Infra::parse_provider_id(&machine.provider_id).is_none() {
        let problem = format!("must be {}; correct or remove it", Infra::PROVIDER_ID_FORM);
        review.fault("spec.providerID", problem);
    }
    review
}

fn template(manifest: &Value) -> Review {
    let spec = manifest
        .pointer("/spec/template/spec")
        .unwrap_or(&Value::Null);
    let mut review = Review::faulty(Infra::parse(spec).faults);
    if spec.get("providerID").is_some_and(|id| id != "") {
        let problem = format!(
            "would give every {} the same instance; remove it",
            Infra::MACHINE.kind
        );
        review.fault("spec.providerID", problem);
    }
    review
}
