//! The verdict on a manifest of a class, a Machine, or a set or deployment's template for one.

use itertools::Itertools;
use serde_json::{Value, json};

use super::class::{Class, ClassKind, ClassProvider};
use super::crd;
use super::machine::Machine;
use super::provider::{Provider, parse_provider_id};
use crate::api::review::{Review, Reviewer, Secrets, schema_in};
use crate::api::schema::*;
use crate::api::shape::{self, ANY_CASE};
use crate::model::{Fault, Object, Registered, Resource};

pub fn reviewers() -> Vec<Reviewer> {
    let schema = machine_schema();
    let machines = Reviewer {
        resource: Machine::RESOURCE,
        schema: Box::new(move |_| schema.clone()),
        review: Box::new(|manifest, _| Review::of(manifest, machine)),
    };
    let templates = [
        template("MachineSet", "machinesets"),
        template("MachineDeployment", "machinedeployments"),
    ];
    let classes = ClassKind::all().map(classes);
    [machines]
        .into_iter()
        .chain(templates)
        .chain(classes)
        .collect()
}

fn machine_schema() -> Value {
    let taint = record(
        &["effect", "key"],
        strings(&["effect", "key", "timeAdded", "value"]),
    );
    let node = object(json!({
        "metadata": object(json!({ "annotations": free_form(), "labels": free_form() })),
        "spec": object(json!({ "taints": list(taint) })),
    }));
    let schema = schema_in(&crd::current(), Machine::RESOURCE);
    shape::graft(schema, "spec.nodeTemplate", node)
}

fn machine(machine: Machine) -> Review {
    let mut review = Review::default();
    if machine.class.name.is_empty() {
        review.fault("spec.class.name", "is required");
    }
    if machine.class_kind.is_none() {
        let kinds = ClassKind::all().map(ClassKind::name).join(", ");
        review.fault("spec.class.kind", format!("must be one of {kinds}"));
    }
    let timeouts = machine.overrides.unreadable.iter();
    let problem = r#"must be a duration such as "20m" or "1h30m""#;
    review
        .faults
        .extend(timeouts.map(|field| Fault::new(*field, problem)));
    if machine.is_provisioned() && parse_provider_id(&machine.provider_id).is_none() {
        let problem = "names no VM of a cloud that drover drives";
        review.warn("spec.providerID", problem);
    }
    review
}

/// Gardener's own controller reads the rest of a set or a deployment.
fn template(kind: &'static str, plural: &'static str) -> Reviewer {
    let spec = machine_schema().pointer("/properties/spec").cloned();
    let template = object(json!({ "metadata": free_form(), "spec": spec }));
    let spec = with(free_form(), object(json!({ "template": template })));
    let schema = object(json!({ "spec": spec }));
    Reviewer {
        resource: Resource {
            kind,
            plural,
            ..Machine::RESOURCE
        },
        schema: Box::new(move |_| schema.clone()),
        review: Box::new(|manifest, _| {
            let spec = manifest.pointer("/spec/template/spec").cloned();
            let made = json!({ "metadata": {}, "spec": spec.unwrap_or(json!({})) });
            Review::of(&made, machine).in_template()
        }),
    }
}

fn classes(kind: ClassKind) -> Reviewer {
    let schema = schema_in(&crd::legacy(), kind.resource());
    let parse = move |manifest: &Value| Class::parse(kind, &manifest.to_string());
    Reviewer {
        resource: kind.resource(),
        schema: Box::new(move |manifest| match (kind.shape(manifest), kind) {
            (None, ClassKind::MACHINE_CLASS) => schema.clone(),
            (None, _) => shape::graft(schema.clone(), "spec", free_form()),
            (Some(fields), ClassKind::MACHINE_CLASS) => {
                let fields = shape::also(fields, &["apiVersion", "kind"]);
                let fields = with(fields, json!({ ANY_CASE: true }));
                shape::graft(schema.clone(), "providerSpec", fields)
            }
            (Some(fields), _) => {
                let fields = shape::also(fields, &["secretRef", "credentialsSecretRef"]);
                shape::graft(schema.clone(), "spec", fields)
            }
        }),
        review: Box::new(move |manifest, secrets| {
            parse(manifest).map_or_else(Review::unreadable, |parsed| class(&parsed, secrets))
        }),
    }
}

fn class(class: &Class, secrets: &Secrets) -> Review {
    let field = match class.kind {
        ClassKind::MACHINE_CLASS => "provider",
        _ => "kind",
    };
    let driven = <&Provider>::all().filter(|it| it.driver().is_some());
    let foreign = format!(
        "names no cloud that drover knows, so its Machines are left alone; drover drives {}",
        driven.map(Provider::name).join(" and ")
    );
    let (faults, warning) = match &class.provider {
        ClassProvider::Foreign => (Vec::new(), Some(&*foreign)),
        ClassProvider::NoDriver { message, faults } => (faults.clone(), Some(message.as_str())),
        ClassProvider::Driven(driven) => (driven.launch.clone().err().unwrap_or_default(), None),
    };
    let mut review = Review::faulty(faults);
    review
        .warnings
        .extend(warning.map(|problem| Fault::new(field, problem)));
    if warning.is_none() && class.secrets().all(|key| secrets.contains_key(key)) {
        let given = |key: &Option<_>| secrets.get(key.as_ref()?).map(|secret| &**secret);
        let merged = class.merge_secrets(given(&class.secret_ref), given(&class.credentials_ref));
        let lacking = merged.credentials.err().into_iter().flatten();
        // A Secret that is named may be filled in later. One that is not cannot be.
        match class.secrets().next() {
            Some(_) => &mut review.warnings,
            None => &mut review.faults,
        }
        .extend(lacking.chain(merged.user_data.err()));
    }
    review
}
