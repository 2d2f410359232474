//! The fields that a parser reads, as a schema. It is derived from the parser's own type, so the two
//! cannot drift apart. It names no types: those are the parser's to judge.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::schema::with;

/// Marks a schema under which the API server keeps every key, and keys match in any letter case.
pub const ANY_CASE: &str = "x-any-case";

/// The fields of a type that [`decode`](super::decode::decode) can read.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|it| it.inline_subschemas = true);
    untyped(settings.into_generator().root_schema_for::<T>().as_value())
}

fn untyped(schema: &Value) -> Value {
    match (schema.get("properties"), schema.get("items")) {
        (Some(Value::Object(fields)), _) => {
            let fields = fields.iter().map(|(name, field)| (name, untyped(field)));
            json!({ "properties": Value::from_iter(fields) })
        }
        (_, Some(item)) => json!({ "items": untyped(item) }),
        _ => Value::Null,
    }
}

/// Adds fields that are read elsewhere, or that every manifest has.
pub fn also(mut shape: Value, names: &[&str]) -> Value {
    if let Some(Value::Object(fields)) = shape.get_mut("properties") {
        for name in names {
            fields.entry(*name).or_insert(Value::Null);
        }
    }
    shape
}

/// The shape of a providerSpec, which has no schema on the API server.
pub fn any_case(shape: Value, also_read: &[&str]) -> Value {
    with(also(shape, also_read), json!({ ANY_CASE: true }))
}

/// Puts `part` at a dotted path of `schema`.
pub fn graft(mut schema: Value, path: &str, part: Value) -> Value {
    let pointer: String = path
        .split('.')
        .flat_map(|key| ["/properties/", key])
        .collect();
    if let Some(place) = schema.pointer_mut(&pointer) {
        *place = part;
    }
    schema
}
