//! One object: whose it is, what the API server would make of it, and then its parser's verdict.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::conform::conform;
use super::text;
use crate::api::decode::field;
use crate::api::review::{Review, Reviewer, Secrets};
use crate::api::schema::{free_form, list, object, string, string_map, strings, with};
use crate::model::{Fault, Object, ObjectKey, Secret, SecretObject, Sensitive, Shared};

/// `None` for an object of a kind that is not drover's.
pub fn review(mut manifest: Value, reviewers: &[Reviewer], secrets: &Secrets) -> Option<Review> {
    if !manifest.is_object() {
        return Some(Review::faulty([Fault::new(
            "",
            "is not a Kubernetes object",
        )]));
    }
    let (version, kind) = (text(&manifest, "apiVersion"), text(&manifest, "kind"));
    let group = |version: &str| {
        version
            .split('/')
            .next()
            .unwrap_or_default()
            .trim()
            .to_lowercase()
    };
    let of_group = |reviewer: &&Reviewer| group(reviewer.resource.api_version) == group(version);
    let of_kind = |reviewer: &&Reviewer| reviewer.resource.kind.eq_ignore_ascii_case(kind.trim());
    let Some(reviewer) = reviewers.iter().filter(of_group).find(of_kind) else {
        let is_near = |one: &str, other: &str| {
            one.len().abs_diff(other.len()) <= 1 && strsim::osa_distance(one, other) <= 1
        };
        let mut namesakes = reviewers
            .iter()
            .filter(of_kind)
            .map(|it| it.resource.api_version);
        let mut kinds = reviewers.iter().filter(of_group).map(|it| it.resource.kind);
        let fault = match (version, kind) {
            ("", _) => namesakes
                .next()
                .map(|_| ("apiVersion", "is required".to_owned())),
            (_, "") => kinds.next().map(|_| ("kind", "is required".to_owned())),
            _ if !kind.is_ascii() => kinds
                .next()
                .map(|_| ("kind", "must be in ASCII".to_owned())),
            _ => (kinds
                .find(|ours| is_near(ours, kind))
                .map(|it| ("kind", it)))
            .or(namesakes
                .find(|ours| is_near(&group(ours), &group(version)))
                .map(|it| ("apiVersion", it)))
            .map(|(field, meant)| (field, format!("is unknown; did you mean {meant}?"))),
        };
        return fault.map(|(field, problem)| Review::faulty([Fault::new(field, problem)]));
    };

    let schema = envelope((reviewer.schema)(&manifest), reviewer);
    let mut review = conform(&mut manifest, &schema);
    let name = prepare(&mut manifest, &mut review);
    let verdict = (reviewer.review)(&manifest, secrets);
    // A value that was refused above is gone by now, and its absence is no second fault.
    let refused: HashSet<String> = review
        .faults
        .iter()
        .map(|fault| fault.field.clone())
        .collect();
    let is_new = |fault: &Fault| !refused.contains(&fault.field);
    review
        .faults
        .extend(verdict.faults.into_iter().filter(is_new));
    review.warnings.extend(verdict.warnings);
    let mut seen = HashSet::new();
    review.faults.retain(|fault| seen.insert(fault.clone()));
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if name.len() > 253 || !name.chars().all(plain) {
        let problem = "Kubernetes takes up to 253 lower-case letters, digits, '-' and '.'; \
                       is a placeholder left in the file?";
        review.warnings.push(Fault::new("metadata.name", problem));
    }
    Some(review)
}

/// Adds what every object has.
fn envelope(mut schema: Value, reviewer: &Reviewer) -> Value {
    let texts = strings(&[
        "creationTimestamp",
        "deletionTimestamp",
        "generateName",
        "name",
        "namespace",
        "resourceVersion",
        "selfLink",
        "uid",
    ]);
    let rest = json!({
        "annotations": string_map(),
        "deletionGracePeriodSeconds": {},
        "finalizers": list(string()),
        "generation": {},
        "labels": string_map(),
        "managedFields": {},
        "ownerReferences": list(free_form()),
    });
    let common = json!({
        "apiVersion": { "enum": [reviewer.resource.api_version] },
        "kind": { "enum": [reviewer.resource.kind] },
        "metadata": object(with(texts, rest)),
        "status": {},
    });
    if let Some(fields) = schema.get_mut("properties") {
        *fields = with(fields.take(), common);
    }
    let required = schema.get("required").and_then(Value::as_array).cloned();
    let required = [
        required.unwrap_or_default(),
        vec!["apiVersion".into(), "kind".into()],
    ];
    with(schema, json!({ "required": required.concat() }))
}

/// Does what a create does: drops the status, and makes a name if asked to. Returns the name.
fn prepare(manifest: &mut Value, review: &mut Review) -> String {
    let metadata = manifest.get("metadata").cloned().unwrap_or(json!({}));
    let name = match (text(&metadata, "name"), text(&metadata, "generateName")) {
        ("", "") => {
            if review
                .faults
                .iter()
                .all(|fault| fault.field != "metadata.name")
            {
                review
                    .faults
                    .push(Fault::new("metadata.name", "is required"));
            }
            "unnamed".to_owned()
        }
        ("", stem) => stem.chars().take(58).chain("bcdfg".chars()).collect(),
        (name, _) => name.to_owned(),
    };
    if let Some(fields) = manifest.as_object_mut() {
        fields.remove("status");
        fields.insert("metadata".into(), with(metadata, json!({ "name": name })));
    }
    name
}

/// How a report names the object that is at `index` in its file.
pub fn title(manifest: &Value, index: usize) -> String {
    let metadata = field(manifest, "metadata").unwrap_or(&Value::Null);
    let short = |text: &str| text.trim().chars().take(253).collect::<String>();
    let kind = short(text(manifest, "kind"));
    match short(text(metadata, "name")) {
        name if name.is_empty() => format!("{kind} (object {})", index + 1),
        name => format!(
            "{kind} {}",
            ObjectKey::new(short(text(metadata, "namespace")), name)
        ),
    }
    .trim_start()
    .to_owned()
}

pub fn secret(manifest: &Value) -> Option<(ObjectKey, Shared<Secret>)> {
    if (text(manifest, "apiVersion"), text(manifest, "kind")) != ("v1", "Secret") {
        return None;
    }
    let mut secret = Secret::clone(&SecretObject::parse(&manifest.to_string()).ok()?.secret);
    let plain = manifest.get("stringData").and_then(Value::as_object);
    for (key, value) in plain.into_iter().flatten() {
        secret
            .data
            .insert(key.into(), Sensitive::new(value.as_str()?));
    }
    Some((secret.key.clone(), Shared::new(secret)))
}
