//! The parts that CustomResourceDefinitions are built from.

use serde_json::{Value, json};

pub fn custom_resource(
    group: &str,
    version_name: &str,
    kind: &str,
    short_names: &[&str],
    version: Value,
) -> Value {
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    let plural = format!("{}{ending}", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural, "shortNames": short_names },
            "versions": [with(version, json!({ "name": version_name, "served": true, "storage": true }))],
        },
    })
}

pub fn schema(description: &str, spec: Value, status: Value) -> Value {
    let root = object(json!({ "spec": spec, "status": status }));
    json!({ "openAPIV3Schema": about(description, root) })
}

pub fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({ "name": name, "type": kind, "jsonPath": path })
}

pub fn with(mut base: Value, more: Value) -> Value {
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more) {
        base.extend(more);
    }
    base
}

pub fn about(description: &str, schema: Value) -> Value {
    with(schema, json!({ "description": description }))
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

pub fn keyed_list(key: &str, items: Value) -> Value {
    with(
        list(items),
        json!({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] }),
    )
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

pub fn one_of(values: &[&str]) -> Value {
    json!({ "type": "string", "enum": values })
}

pub fn integer(format: &str) -> Value {
    json!({ "type": "integer", "format": format })
}

pub fn time() -> Value {
    json!({ "type": "string", "format": "date-time" })
}

pub fn boolean() -> Value {
    json!({ "type": "boolean" })
}
