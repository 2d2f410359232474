//! Holds a manifest to a schema, and prunes it as the API server would.

use std::cmp::Reverse;

use serde_json::Value;

use super::shape::ANY_CASE;
use super::validation::Review;

/// An object with more faults or warnings than this is some other kind of thing.
const MAX_REMARKS: usize = 100;
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

type Fields = serde_json::Map<String, Value>;

/// Takes out what is refused or dropped, so that the parser can go on to judge the rest.
pub fn conform(manifest: &mut Value, schema: &Value) -> Review {
    let mut walk = Walk {
        root: schema,
        review: Review::default(),
    };
    walk.value(manifest, schema, "", false);
    walk.review
}

struct Walk<'a> {
    root: &'a Value,
    review: Review,
}

impl Walk<'_> {
    /// Returns whether the value stays.
    fn value(&mut self, value: &mut Value, schema: &Value, path: &str, any_case: bool) -> bool {
        let any_case = any_case || schema.get(ANY_CASE).is_some();
        if value.is_null() {
            return any_case;
        }
        if let Some(problem) = misfit(value, schema) {
            self.fault(path, problem);
            return false;
        }
        match (value, schema.get("items")) {
            (Value::Object(fields), _) => self.fields(fields, schema, path, any_case),
            (Value::Array(items), Some(schema)) => {
                let mut index = 0..;
                items.retain_mut(|item| {
                    let path = format!("{path}[{}]", index.next().unwrap_or(0));
                    self.value(item, schema, &path, any_case)
                });
            }
            _ => {}
        }
        true
    }

    fn fields(&mut self, fields: &mut Fields, schema: &Value, path: &str, any_case: bool) {
        let required = schema.get("required").and_then(Value::as_array);
        for name in required.into_iter().flatten().filter_map(Value::as_str) {
            if fields.get(name).is_none_or(Value::is_null) {
                self.fault(&join(path, name), "is required".to_owned());
            }
        }
        let is_open = schema.get("properties").is_none() || schema.get(KEEPS_UNKNOWN).is_some();
        fields.retain(|key, value| {
            let is_key = |name: &str| name == key || (any_case && name.eq_ignore_ascii_case(key));
            let known = properties(schema).find(|(name, _)| is_key(name));
            let shown = format!("{key:.100}");
            match (known, schema.get("additionalProperties")) {
                (Some((_, schema)), _) => self.value(value, schema, &join(path, &shown), any_case),
                (_, Some(schema)) => {
                    self.value(value, schema, &format!("{path}[{shown:?}]"), any_case)
                }
                _ if is_open => true,
                _ if value.is_null() || self.review.warnings.len() >= MAX_REMARKS => false,
                _ => {
                    let advice = self.advise(&shown, schema, path);
                    self.review.warn(join(path, &shown), advice);
                    false
                }
            }
        });
    }

    fn fault(&mut self, path: &str, problem: String) {
        if self.review.faults.len() < MAX_REMARKS {
            self.review.fault(path, problem);
        }
    }

    /// A near miss beside it is likelier than its own name elsewhere, and that than a far miss.
    fn advise(&self, key: &str, schema: &Value, path: &str) -> String {
        let likeness = |name: &str| strsim::jaro(&key.to_lowercase(), &name.to_lowercase());
        let scored = properties(schema).map(|(name, _)| (likeness(name), name));
        let nearest = scored.max_by(|one, other| one.0.total_cmp(&other.0));
        let mut homes = Vec::new();
        find(schema, key, path, &mut homes);
        // Too many objects have these for another's to be meant.
        if !matches!(key, "name" | "namespace") {
            find(self.root, key, "", &mut homes);
        }
        let home = homes.iter().min_by_key(|home| {
            let steps = home.split('.').zip(path.split('.'));
            let shared = steps.take_while(|(a, b)| a == b).count();
            (Reverse(shared), home.len())
        });
        match (nearest, home) {
            (Some((0.9.., name)), _) | (Some((0.8.., name)), None) => {
                format!("is ignored; did you mean `{name}`?")
            }
            (_, Some(home)) => format!("is ignored here; did you mean {home}?"),
            _ => "is ignored, as drover reads no such field".to_owned(),
        }
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let properties = schema.get("properties").and_then(Value::as_object);
    properties.into_iter().flatten()
}

/// Every path, outside lists, at which the schema has this key.
fn find(schema: &Value, key: &str, path: &str, homes: &mut Vec<String>) {
    for (name, schema) in properties(schema) {
        let path = join(path, name);
        find(schema, key, &path, homes);
        homes.extend(name.eq_ignore_ascii_case(key).then_some(path));
    }
}

fn join(path: &str, key: &str) -> String {
    match path {
        "" => key.to_owned(),
        _ => format!("{path}.{key}"),
    }
}

/// Never quotes the value, which could be a password.
fn misfit(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema.get("enum").and_then(Value::as_array) {
        let names: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
        return (!choices.contains(value)).then(|| format!("must be {}", names.join(" or ")));
    }
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let wanted = match schema.get("type")?.as_str()? {
        "string" if value.is_array() || value.is_object() => "text",
        "string" if !value.is_string() => "text; put it in quotes",
        "integer" if !is_whole => "a whole number, with no quotes",
        "boolean" if !value.is_boolean() => "true or false, with no quotes",
        "array" if !value.is_array() => "a list",
        "object" if !value.is_object() => "an object with named fields",
        _ => return None,
    };
    Some(format!("must be {wanted}"))
}
