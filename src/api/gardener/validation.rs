//! The verdict on a manifest of a class, a Machine, or a set or deployment's template for one.

use itertools::Itertools;
use serde_json::{Value, json};

use super::class::{Class, ClassKind, ClassProvider};
use super::machine::Machine;
use super::provider::{Provider, parse_provider_id};
use crate::api::fallback::Fallbacks;
use crate::api::schema::*;
use crate::api::shape;
use crate::api::validation::{Review, Reviewer, Secrets};
use crate::model::{Object, Registered, Resource};

pub fn reviewers() -> Vec<Reviewer> {
    let crds = definitions(GARDENER_CRDS);
    let taint = record(
        &["effect", "key"],
        strings(&["effect", "key", "timeAdded", "value"]),
    );
    let node = object(json!({
        "metadata": object(json!({ "annotations": free_form(), "labels": free_form() })),
        "spec": object(json!({ "taints": list(taint) })),
    }));
    let schema = shape::graft(schema_in(&crds, "Machine"), "spec.nodeTemplate", node);
    let mut all = vec![
        template("MachineSet", "machinesets", &schema),
        template("MachineDeployment", "machinedeployments", &schema),
        Reviewer::new(Machine::RESOURCE, schema, |it, _| Review::of(it, machine)),
    ];
    all.extend(ClassKind::all().map(|kind| classes(kind, schema_in(&crds, kind.name()))));
    all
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
    for field in machine.overrides.unreadable.iter() {
        review.fault(*field, r#"must be a duration such as "20m" or "1h30m""#);
    }
    if machine.is_provisioned() && parse_provider_id(&machine.provider_id).is_none() {
        let problem = "names no VM of a cloud that drover drives";
        review.warn("spec.providerID", problem);
    }
    review
}

/// Gardener's own controller reads the rest of a set or a deployment.
fn template(kind: &'static str, plural: &'static str, machine_schema: &Value) -> Reviewer {
    let spec = machine_schema.pointer("/properties/spec");
    let template = object(json!({ "metadata": free_form(), "spec": spec }));
    let spec = with(free_form(), object(json!({ "template": template })));
    let resource = Resource::new(Machine::RESOURCE.api_version, kind, plural);
    Reviewer::new(resource, object(json!({ "spec": spec })), |manifest, _| {
        let spec = manifest.pointer("/spec/template/spec").cloned();
        let made = json!({ "metadata": {}, "spec": spec.unwrap_or(json!({})) });
        Review::of(&made, machine).in_template()
    })
}

fn classes(kind: ClassKind, schema: Value) -> Reviewer {
    let schema = move |manifest: &Value| match (kind, kind.shape(manifest)) {
        (ClassKind::MACHINE_CLASS, None) => schema.clone(),
        (ClassKind::MACHINE_CLASS, Some(fields)) => {
            let fields = shape::any_case(fields, &["apiVersion", "kind"]);
            shape::graft(schema.clone(), "providerSpec", fields)
        }
        (_, fields) => {
            let fields = fields.map(|it| shape::also(it, &["secretRef", "credentialsSecretRef"]));
            object(json!({ "spec": fields.unwrap_or_else(free_form) }))
        }
    };
    Reviewer {
        resource: kind.resource(),
        schema: Box::new(schema),
        review: |manifest, secrets| Review::of(manifest, |parsed| class(&parsed, secrets)),
    }
}

fn class(class: &Class, secrets: &Secrets) -> Review {
    let field = match class.kind {
        ClassKind::MACHINE_CLASS => "provider",
        _ => "kind",
    };
    let driven = <&Provider>::all().filter(|it| it.driver().is_some());
    let foreign = format!(
        "names no cloud that drover knows, so its Machines are left alone; for drover, set it to one of {}",
        driven.map(Provider::name).join(", ")
    );
    let (faults, warning) = match &class.provider {
        ClassProvider::Foreign => (Vec::new(), Some(&*foreign)),
        ClassProvider::NoDriver { message, faults } => (faults.clone(), Some(message.as_str())),
        ClassProvider::Driven(driven) => (driven.launch.clone().err().unwrap_or_default(), None),
    };
    let mut review = Review::faulty(faults);
    if let Some(list) = class.fallbacks() {
        review.extend(Fallbacks::review(list, class.promised));
    }
    if let Some(problem) = warning {
        review.warn(field, problem);
    } else if class.secrets().all(|key| secrets.contains_key(key)) {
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
