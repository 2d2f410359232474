//! OpenAPI schemas: those of the CustomResourceDefinitions in `config/crd`, and parts for others.

use serde_json::{Value, json};

/// For clusters that lack the upstream ones. They store the same objects.
pub const OPENSHIFT_CRDS: &str = include_str!("../../config/crd/openshift/crds.yaml");
pub const GARDENER_CRDS: &str = include_str!("../../config/crd/gardener/crds.yaml");

/// The objects of a manifest that is compiled in.
pub fn definitions(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_default()
}

/// The schema that one of these CustomResourceDefinitions has for a kind.
pub fn schema_in(definitions: &[Value], kind: &str) -> Value {
    let is_it = |crd: &&Value| crd.pointer("/spec/names/kind").is_some_and(|it| it == kind);
    let found = definitions.iter().find(is_it);
    let schema = found.and_then(|crd| crd.pointer("/spec/versions/0/schema/openAPIV3Schema"));
    schema.cloned().unwrap_or_default()
}

pub fn with(mut base: Value, more: Value) -> Value {
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more) {
        base.extend(more);
    }
    base
}

pub fn object(properties: Value) -> Value {
    json!({ "type": "object", "properties": properties })
}

pub fn record(required: &[&str], properties: Value) -> Value {
    with(object(properties), json!({ "required": required }))
}

pub fn free_form() -> Value {
    json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

pub fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

pub fn string() -> Value {
    json!({ "type": "string" })
}

/// Properties that are all strings.
pub fn strings(names: &[&str]) -> Value {
    names.iter().map(|name| (*name, string())).collect()
}

pub fn string_map() -> Value {
    json!({ "type": "object", "additionalProperties": string() })
}
