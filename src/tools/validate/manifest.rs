//! One object: whose it is, what the API server would make of it, and then its parser's verdict.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::conform::conform;
use crate::api::decode::field;
use crate::api::schema::{free_form, list, object, string, string_map, strings, with};
use crate::api::validation::{Review, Reviewer, Secrets};
use crate::model::{Fault, Object, ObjectKey, Secret, SecretObject, Sensitive, Shared};

/// `None` for an object of a kind that is not drover's.
pub fn review(mut manifest: Value, reviewers: &[Reviewer], secrets: &Secrets) -> Option<Review> {
    let reviewer = match reviewer_of(&manifest, reviewers) {
        Ok(reviewer) => reviewer,
        Err(fault) => return Some(Review::faulty([fault?])),
    };
    let schema = envelope((reviewer.schema)(&manifest), reviewer);
    let mut review = conform(&mut manifest, &schema);
    let name = name_on_create(&manifest).unwrap_or_else(|| {
        if review.faults.iter().all(|it| it.field != "metadata.name") {
            review.fault("metadata.name", "is required");
        }
        "unnamed".to_owned()
    });
    // As a create does.
    if let Some(fields) = manifest.as_object_mut() {
        fields.remove("status");
        let metadata = fields.entry("metadata").or_insert(json!({}));
        *metadata = with(metadata.take(), json!({ "name": name }));
    }
    // A value that was refused is gone by now, and its absence is no second fault.
    let verdict = (reviewer.review)(&manifest, secrets);
    let refused: HashSet<_> = review.faults.iter().map(|it| it.field.clone()).collect();
    let is_new = |fault: &Fault| !refused.contains(&fault.field);
    let new = verdict.faults.into_iter().filter(is_new);
    review.faults = review.faults.into_iter().chain(new).unique().collect();
    review.warnings.extend(verdict.warnings);
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if name.len() > 253 || !name.chars().all(plain) {
        let problem = "Kubernetes takes up to 253 lower-case letters, digits, '-' and '.'; \
                       is a placeholder left in the file?";
        review.warn("metadata.name", problem);
    }
    Some(review)
}

/// Fails with a fault if the object seems to be meant as one of drover's.
fn reviewer_of<'a>(manifest: &Value, all: &'a [Reviewer]) -> Result<&'a Reviewer, Option<Fault>> {
    let (version, kind) = (text(manifest, "apiVersion"), text(manifest, "kind"));
    let of_group = |it: &&Reviewer| group(it.resource.api_version) == group(version);
    let of_kind = |it: &&Reviewer| it.resource.kind.eq_ignore_ascii_case(kind.trim());
    if let Some(reviewer) = all.iter().filter(of_group).find(of_kind) {
        return Ok(reviewer);
    }
    let mut versions = all.iter().filter(of_kind).map(|it| it.resource.api_version);
    let mut kinds = all.iter().filter(of_group).map(|it| it.resource.kind);
    let is_near = |one: &str, other: &str| {
        one.len().abs_diff(other.len()) <= 1 && strsim::osa_distance(one, other) <= 1
    };
    let typo = |field, meant| Fault::new(field, format!("is unknown; did you mean {meant}?"));
    let required = |field| Fault::new(field, "is required");
    Err(match (version, kind) {
        _ if !manifest.is_object() => Some(Fault::new("", "is not a Kubernetes object")),
        ("", _) => versions.next().map(|_| required("apiVersion")),
        (_, "") => kinds.next().map(|_| required("kind")),
        _ if !kind.is_ascii() => kinds.next().map(|_| Fault::new("kind", "must be in ASCII")),
        _ if let Some(meant) = kinds.find(|it| is_near(it, kind)) => Some(typo("kind", meant)),
        _ => versions
            .find(|it| is_near(&group(it), &group(version)))
            .map(|meant| typo("apiVersion", meant)),
    })
}

fn group(api_version: &str) -> String {
    let group = api_version.split('/').next().unwrap_or_default();
    group.trim().to_lowercase()
}

/// Adds what every object has.
fn envelope(mut schema: Value, reviewer: &Reviewer) -> Value {
    let names = strings(&["generateName", "name", "namespace", "selfLink", "uid"]);
    let rest = json!({
        "annotations": string_map(),
        "creationTimestamp": string(),
        "deletionGracePeriodSeconds": {},
        "deletionTimestamp": string(),
        "finalizers": list(string()),
        "generation": {},
        "labels": string_map(),
        "managedFields": {},
        "ownerReferences": list(free_form()),
        "resourceVersion": string(),
    });
    let common = json!({
        "apiVersion": { "enum": [reviewer.resource.api_version] },
        "kind": { "enum": [reviewer.resource.kind] },
        "metadata": object(with(names, rest)),
        "status": {},
    });
    if let Some(fields) = schema.get_mut("properties") {
        *fields = with(fields.take(), common);
    }
    let required = schema.get("required").and_then(Value::as_array);
    let mut required = required.cloned().unwrap_or_default();
    required.extend(["apiVersion".into(), "kind".into()]);
    with(schema, json!({ "required": required }))
}

fn name_on_create(manifest: &Value) -> Option<String> {
    let metadata = manifest.get("metadata")?;
    match (text(metadata, "name"), text(metadata, "generateName")) {
        ("", "") => None,
        ("", stem) => Some(format!("{stem:.58}bcdfg")),
        (name, _) => Some(name.to_owned()),
    }
}

/// How a report names the object that is at `index` in its file.
pub fn title(manifest: &Value, index: usize) -> String {
    let metadata = field(manifest, "metadata").unwrap_or(&Value::Null);
    let short = |object, key| format!("{:.253}", text(object, key).trim());
    let name = match short(metadata, "name") {
        name if name.is_empty() => format!("(object {})", index + 1),
        name => ObjectKey::new(short(metadata, "namespace"), name).to_string(),
    };
    let title = format!("{} {name}", short(manifest, "kind"));
    title.trim_start().to_owned()
}

pub fn secret(manifest: &Value) -> Option<(ObjectKey, Shared<Secret>)> {
    if (text(manifest, "apiVersion"), text(manifest, "kind")) != ("v1", "Secret") {
        return None;
    }
    let mut secret = Secret::clone(&SecretObject::parse(&manifest.to_string()).ok()?.secret);
    let plain = manifest.get("stringData").and_then(Value::as_object);
    for (key, value) in plain.into_iter().flatten() {
        let value = Sensitive::new(value.as_str()?);
        secret.data.insert(key.into(), value);
    }
    Some((secret.key.clone(), Shared::new(secret)))
}

/// The text under `key` in any letter case, or nothing.
fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    field(object, key).and_then(Value::as_str).unwrap_or("")
}
