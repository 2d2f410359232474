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
                let below = mask_of(&terms, &key)?;
                Some((key, select(field, &below)))
            });
            Map::from_iter(kept).into()
        }
        _ => value,
    }
}

/// The mask for what is in a top-level field, unless the field is left out.
pub fn below(mask: &str, field: &str) -> Option<String> {
    match mask {
        "" => Some(String::new()),
        _ => mask_of(&terms(mask), field),
    }
}

fn mask_of(terms: &[(&str, &str)], field: &str) -> Option<String> {
    let named = terms.iter().filter(|(name, _)| *name == field);
    let masks = Vec::from_iter(named.map(|(_, below)| *below));
    (!masks.is_empty()).then(|| masks.join(","))
}

/// Each top-level name, with the mask for what is below it.
fn terms(mask: &str) -> Vec<(&str, &str)> {
    let mut depth = 0;
    let terms = mask.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let split = terms.map(|term| match term.split_once(['/', '(']) {
        Some((name, below)) if term.as_bytes().get(name.len()) == Some(&b'(') => {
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
