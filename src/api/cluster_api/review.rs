//! The verdict on a manifest of a GCPMachine or a GCPMachineTemplate.

use serde_json::{Value, json};

use super::InfraMachine;
use super::{Infra, Provider};
use crate::api::review::{Review, Reviewer};
use crate::api::schema::{free_form, object};
use crate::api::shape;
use crate::model::{Fault, Object};

pub fn reviewers() -> Vec<Reviewer> {
    let spec = || shape::also(Infra::shape(), &["providerID"]);
    let machines = Reviewer {
        resource: InfraMachine::RESOURCE,
        schema: Box::new(move |_| object(json!({ "spec": spec() }))),
        review: Box::new(|manifest, _| Review::of(manifest, machine)),
    };
    let templates = Reviewer {
        resource: Infra::TEMPLATE,
        schema: Box::new(move |_| {
            let template = object(json!({ "metadata": free_form(), "spec": spec() }));
            object(json!({ "spec": object(json!({ "template": template })) }))
        }),
        review: Box::new(|manifest, _| template(manifest).in_template()),
    };
    vec![machines, templates]
}

fn machine(machine: InfraMachine) -> Review {
    let mut review = Review::faulty(machine.template.faults.clone());
    let name = Infra::name_problem(&machine.meta.key.name);
    review
        .faults
        .extend(name.map(|problem| Fault::new("metadata.name", problem)));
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
