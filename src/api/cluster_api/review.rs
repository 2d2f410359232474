//! The verdict on a manifest of a GCPMachine or a GCPMachineTemplate.

use serde_json::{Value, json};

use super::template::Template;
use super::{GcpMachine, TEMPLATE};
use crate::api::review::{Review, Reviewer};
use crate::api::schema::{free_form, object};
use crate::api::{Object, gce, shape};
use crate::model::{Fault, gcp};

pub fn reviewers() -> Vec<Reviewer> {
    let spec = || shape::also(Template::shape(), &["providerID"]);
    let machines = Reviewer {
        resource: GcpMachine::RESOURCE,
        schema: Box::new(move |_| object(json!({ "spec": spec() }))),
        review: Box::new(|manifest, _| Review::of(manifest, machine)),
    };
    let templates = Reviewer {
        resource: TEMPLATE,
        schema: Box::new(move |_| {
            let template = object(json!({ "metadata": free_form(), "spec": spec() }));
            object(json!({ "spec": object(json!({ "template": template })) }))
        }),
        review: Box::new(|manifest, _| template(manifest).in_template()),
    };
    vec![machines, templates]
}

fn machine(machine: GcpMachine) -> Review {
    let mut review = Review::faulty(machine.template.faults.clone());
    let name = gcp::name_problem(&machine.meta.key.name);
    review
        .faults
        .extend(name.map(|problem| Fault::new("metadata.name", problem)));
    if !machine.provider_id.is_empty() && gce::parse_provider_id(&machine.provider_id).is_none() {
        let problem = "must be gce://<project>/<zone>/<name>; correct or remove it";
        review.faults.push(Fault::new("spec.providerID", problem));
    }
    review
}

fn template(manifest: &Value) -> Review {
    let spec = manifest
        .pointer("/spec/template/spec")
        .unwrap_or(&Value::Null);
    let mut review = Review::faulty(Template::parse(spec).faults);
    if spec.get("providerID").is_some_and(|id| id != "") {
        let problem = "would give every GCPMachine the same instance; remove it";
        review.faults.push(Fault::new("spec.providerID", problem));
    }
    review
}
