//! Partial replies: the `fields` parameter, and Google's habit of leaving out what is empty.

use serde_json::{Map, Value};

/// Keeps what a mask such as `items(name,tags/items),nextPageToken` names.
pub fn select(value: Value, mask: &str) -> Value {
    match value {
        _ if mask.is_empty() => value,
        Value::Array(items) => items.into_iter().map(|item| select(item, mask)).collect(),
        Value::Object(fields) => {
            let terms = terms(mask);
            let kept = fields.into_iter().filter_map(|(key, field)| {
                let below = terms.iter().filter(|(name, _)| *name == key);
                let below: Vec<&str> = below.map(|(_, below)| *below).collect();
                (!below.is_empty()).then(|| (key, select(field, &below.join(","))))
            });
            Map::from_iter(kept).into()
        }
        _ => value,
    }
}

/// Each top-level name, with the mask for what is below it.
fn terms(mask: &str) -> Vec<(&str, &str)> {
    let mut depth = 0;
    let terms = mask.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let split = terms.map(|term| match term.split_once(['/', '(']) {
        Some((name, below)) if term.starts_with(&format!("{name}(")) => {
            (name, below.strip_suffix(')').unwrap_or(below))
        }
        Some(parts) => parts,
        None => (term, ""),
    });
    split.collect()
}

/// Drops the object's own null and empty fields.
pub fn tidy(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| match field {
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => !field.is_null(),
        });
    }
    value
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_mask_reaches_into_lists_and_objects() {
        let whole =
            json!({"kind": "k", "next": 1, "items": [{"a": {"b": 1, "c": 2}, "d": 3, "e": 4}]});
        let part = json!({"next": 1, "items": [{"a": {"b": 1}, "d": 3}]});
        assert_eq!(super::select(whole, "items(a/b,d),next"), part);
    }
}
