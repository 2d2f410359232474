//! Fields by dotted path. `Value::pointer` would allocate at every step.

use serde_json::{Map, Value};

use crate::model::Time;
use crate::system;

/// Null if there is nothing at `path`.
pub fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    let found = path.split('.').try_fold(object, |it, key| it.get(key));
    found.unwrap_or(&Value::Null)
}

pub fn text<'a>(object: &'a Value, path: &str) -> &'a str {
    at(object, path).as_str().unwrap_or_default()
}

pub fn number(object: &Value, path: &str) -> i64 {
    at(object, path).as_i64().unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, path: &str) -> &'a [Value] {
    at(object, path).as_array().map_or(&[], Vec::as_slice)
}

/// Makes the field, and whatever leads to it.
pub fn slot<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(object, field)
}

pub fn field<'a>(object: &'a mut Value, key: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Map::new().into();
    }
    &mut object[key]
}

pub fn set(object: &mut Value, path: &str, value: impl Into<Value>) {
    *slot(object, path) = value.into();
}

pub fn set_default(object: &mut Value, path: &str, value: impl Into<Value>) {
    if at(object, path).is_null() {
        set(object, path, value);
    }
}

pub fn take(object: &mut Value, path: &str) -> Option<Value> {
    let mut keys = path.split('.');
    let last = keys.next_back()?;
    let parent = keys.try_fold(object, |it, key| it.get_mut(key))?;
    parent.as_object_mut()?.remove(last)
}

/// Makes the field of `object` what it is in `source`, also if that is absent.
pub fn copy(source: &Value, object: &mut Value, path: &str) {
    match at(source, path) {
        wanted if wanted == at(object, path) => {}
        Value::Null => drop(take(object, path)),
        wanted => set(object, path, wanted.clone()),
    }
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|_, it| {
            drop_nulls(it);
            !it.is_null()
        }),
        _ => {}
    }
}

/// Drops those of the fields at `path` that Go's `omitempty` would.
pub fn drop_empty(object: &mut Value, path: &str) {
    let found = path.split('.').try_fold(object, |it, key| it.get_mut(key));
    if let Some(Value::Object(fields)) = found {
        fields.retain(|_, it| match it {
            Value::Bool(flag) => *flag,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        });
    }
}

pub fn now() -> Time {
    system::now().into()
}
