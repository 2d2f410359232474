//! Reads a providerSpec as leniently as manifests written for Go controllers need.
//!
//! Keys match in any letter case, unknown keys are ignored, `null` is the zero value, numbers
//! and booleans may be quoted, and either passes as text. A value of the wrong type is noted and
//! read as zero, so one pass finds every fault. Faults never quote a value, which could be a password.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use crate::model::{Fault, Text};

// Far beyond any spec that a cloud would take. They bound the work that one object can cause.
const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// Reads an object that has a part with no schema. The API server stores deeper nesting there than
/// the JSON parser follows, and that must not hide the object: it could then never be deleted.
pub fn from_json<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|error| {
        let pruned = prune(json, 2 * MAX_DEPTH).and_then(T::deserialize);
        pruned.map_err(|_| error)
    })
}

/// What lies deeper than `depth` becomes null.
fn prune(json: &str, depth: usize) -> serde_json::Result<Value> {
    let inner = |raw: &RawValue| prune(raw.get(), depth - 1);
    match json.trim_start().chars().next() {
        _ if depth == 0 => Ok(Value::Null),
        Some('[') => serde_json::from_str::<Vec<_>>(json)?
            .into_iter()
            .map(inner)
            .collect(),
        Some('{') => {
            let fields = serde_json::from_str::<BTreeMap<String, _>>(json)?.into_iter();
            fields.map(|(key, raw)| Ok((key, inner(raw)?))).collect()
        }
        _ => serde_json::from_str(json),
    }
}

/// The limit that `value` is past, if any.
fn excess(value: &Value) -> Option<String> {
    let (mut pending, mut values, mut bytes) = (vec![(value, 0)], 0, 0);
    while let Some((value, depth)) = pending.pop() {
        values += 1;
        match value {
            Value::String(text) => bytes += text.len(),
            Value::Array(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(fields) => {
                bytes += fields.keys().map(String::len).sum::<usize>();
                pending.extend(fields.values().map(|field| (field, depth + 1)));
            }
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Some(format!("is nested more than {MAX_DEPTH} deep"));
        } else if values + pending.len() > MAX_VALUES {
            return Some(format!("has more than {MAX_VALUES} values"));
        } else if bytes > MAX_BYTES {
            return Some(format!("has more than {} MiB of text", MAX_BYTES >> 20));
        }
    }
    None
}

/// Reads `value`, which sits at `path`, into a struct marked `#[serde(default)]`. An enum has unit
/// variants, the first being its zero value. `flatten` and `untagged` lose the leniency.
pub fn decode<T: DeserializeOwned + Default>(value: &Value, path: &str) -> (T, Vec<Fault>) {
    if let Some(excess) = excess(value) {
        let problem = format!("{excess}, so none of it is read; shorten it");
        return (T::default(), vec![Fault::new(path, problem)]);
    }
    let read = |path: Option<String>| {
        let faults = RefCell::default();
        let decoded = T::deserialize(Lenient {
            value,
            path,
            faults: &faults,
        });
        (decoded, faults.into_inner())
    };
    // Spelling out each field's path costs more than reading it, and only a fault needs that.
    let (decoded, mut faults) = match read(None) {
        (_, faults) if !faults.is_empty() => read(Some(path.to_owned())),
        clean => clean,
    };
    if decoded.is_err() {
        faults.push(Fault::new(path, "does not have the expected form"));
    }
    (decoded.unwrap_or_default(), faults)
}

/// The value under `key` in any letter case, unless it is null. The exact spelling wins.
pub fn field<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    entry(value.as_object()?, key).map(|(_, value)| value)
}

/// The text under `key` as [`decode`] reads it, but trimmed. Empty if there is none.
pub fn text(value: &Value, key: &str) -> Text {
    let text = field(value, key).and_then(as_text);
    text.unwrap_or_default().trim().into()
}

/// The entry that gives `key` a default, unless it has a value.
pub fn if_blank(object: &Value, key: &str, default: Value) -> Option<(String, Value)> {
    let is_blank =
        field(object, key).is_none_or(|it| it == "" || it.as_array().is_some_and(Vec::is_empty));
    is_blank.then(|| (spelling(object, key), default))
}

/// Of the entry that is read for `key`, so that no field comes to stand twice.
pub fn spelling(object: &Value, key: &str) -> String {
    let entries = object.as_object().into_iter().flatten();
    let alike = entries.filter(|(name, _)| name.eq_ignore_ascii_case(key));
    let read = alike.min_by_key(|(name, value)| (value.is_null(), *name != key));
    read.map_or(key, |(name, _)| name.as_str()).to_owned()
}

/// `text`, or `default` if that is blank. Either is trimmed.
pub fn or(text: &str, default: &str) -> Text {
    match text.trim() {
        "" => default.trim().into(),
        text => text.into(),
    }
}

fn as_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Number(number) => Some(number_text(number).into()),
        _ => None,
    }
}

/// As `sigs.k8s.io/yaml` fills a string field: a whole number in full, and any other through Go's
/// `FormatFloat(number, 'g', -1, 32)`.
fn number_text(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    if float.fract() == 0.0 && (i64::MIN as f64..u64::MAX as f64).contains(&float) {
        return float.to_string();
    }
    let narrow = float as f32;
    let scientific = format!("{narrow:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>() {
        Ok(exponent @ (..-4 | 6..)) => format!("{digits}e{exponent:+03}"),
        _ => narrow.to_string(),
    }
}

fn entry<'a>(object: &'a Map<String, Value>, key: &str) -> Option<(&'a String, &'a Value)> {
    let alike = object.iter().filter(|(k, _)| k.eq_ignore_ascii_case(key));
    let mut candidates = object.get_key_value(key).into_iter().chain(alike);
    candidates.find(|(_, value)| !value.is_null())
}

struct Lenient<'a> {
    value: &'a Value,
    path: Option<String>,
    faults: &'a RefCell<Vec<Fault>>,
}

impl<'a> Lenient<'a> {
    fn child(&self, value: &'a Value, step: std::fmt::Arguments<'_>) -> Self {
        Self {
            value,
            path: self.path.as_ref().map(|path| format!("{path}{step}")),
            faults: self.faults,
        }
    }

    fn is_blank(&self) -> bool {
        self.value.is_null() || self.value.as_str() == Some("")
    }

    /// Passes `read` on, noting a fault if there was a value and it could not be read.
    fn expect<T>(&self, read: Option<T>, wanted: &str) -> Option<T> {
        if read.is_none() && !self.is_blank() {
            let path = self.path.clone().unwrap_or_default();
            let fault = Fault::new(path, format!("must be {wanted}"));
            self.faults.borrow_mut().push(fault);
        }
        read
    }

    /// A number or boolean, quoted or not.
    fn scalar<T: std::str::FromStr>(&self) -> Option<T> {
        let text = match self.value {
            Value::String(text) => text.trim().to_ascii_lowercase(),
            Value::Number(_) | Value::Bool(_) => self.value.to_string(),
            _ => return None,
        };
        text.strip_suffix(".0").unwrap_or(&text).parse().ok()
    }
}

impl<'de> IntoDeserializer<'de> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! scalars {
    ($($method:ident $visit:ident $wanted:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.expect(self.scalar(), $wanted).unwrap_or_default())
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    scalars! {
        deserialize_bool visit_bool "true or false",
        deserialize_i32 visit_i32 "a whole number that fits 32 bits, with no unit",
        deserialize_i64 visit_i64 "a whole number, with no unit",
        deserialize_u32 visit_u32 "a whole number from 0 to 4294967295, with no unit",
        deserialize_u64 visit_u64 "a whole number from 0 up, with no unit",
        deserialize_f64 visit_f64 "a number",
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor).map_err(Error::custom)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(&self.expect(as_text(self.value), "text").unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_blank() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.expect(self.value.as_array(), "a list");
        let items = items.into_iter().flatten().enumerate();
        let items = items.map(|(index, item)| self.child(item, format_args!("[{index}]")));
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.expect(self.value.as_object(), "a map");
        let entries = entries
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), self.child(value, format_args!("[{key:?}]"))));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let object = self.expect(self.value.as_object(), "an object with named fields");
        let entries = fields.iter().filter_map(|name| {
            let (key, value) = entry(object?, name)?;
            Some((*name, self.child(value, format_args!(".{key}"))))
        });
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.value.as_str().unwrap_or_default().trim();
        let named = variants.iter().find(|name| name.eq_ignore_ascii_case(text));
        let variant = self.expect(named, &format!("one of {}", variants.join(", ")));
        let variant = variant.or(variants.first()).copied().unwrap_or_default();
        visitor.visit_enum(StrDeserializer::new(variant))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u16 u128 f32 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::model::Tags;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, rename_all = "camelCase")]
    struct Sample {
        image_id: Text,
        size: u32,
        boot: bool,
        keep: Option<bool>,
        mode: Option<Mode>,
        labels: Tags,
        parts: Vec<Sample>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    enum Mode {
        Fast,
        Safe,
    }

    fn read(value: Value) -> (Sample, Vec<Fault>) {
        decode(&value, "spec")
    }

    #[test]
    fn an_untidy_value_reads_like_a_clean_one() {
        let clean = json!({"imageId": "m", "size": 4, "boot": true, "mode": "Safe",
            "labels": {"Aa": ""}, "parts": [{}, {"size": 2}]});
        let untidy = json!({"IMAGEID": "m", "Size": " 4", "boot": "True", "mode": "safe",
            "keep": "", "labels": {"Aa": null}, "parts": [null, {"size": 2.0}], "other": [1]});
        let (sample, faults) = read(untidy);
        assert_eq!((sample.size, &sample.mode), (4, &Some(Mode::Safe)));
        assert_eq!((sample, faults), (read(clean).0, vec![]));
    }

    #[test]
    fn a_number_or_a_boolean_is_the_text_that_go_makes_of_it() {
        for (json, expected) in [
            ("4711", "4711"),
            ("-1", "-1"),
            ("18446744073709551615", "18446744073709551615"),
            ("true", "true"),
            ("1.10", "1.1"),
            ("2.0", "2"),
            ("1e7", "10000000"),
            ("3.14159265358979", "3.1415927"),
            ("0.0001", "0.0001"),
            ("0.00001", "1e-05"),
            ("1234567.5", "1.2345675e+06"),
            ("1e21", "1e+21"),
        ] {
            let given: Value = json.parse().unwrap();
            let spec = json!({"imageId": given, "labels": {"a": given}});
            assert_eq!(text(&spec, "imageId"), expected);
            let (sample, faults) = read(spec);
            assert_eq!([&sample.image_id, &sample.labels["a"]], [expected; 2]);
            assert_eq!(faults, []);
        }
    }

    #[test]
    fn the_exact_spelling_of_a_key_wins() {
        let (sample, faults) = read(json!({"ImageId": "other", "imageId": "exact"}));
        assert_eq!((sample.image_id.as_str(), faults), ("exact", vec![]));
    }

    #[test]
    fn every_fault_has_its_path_and_no_value() {
        let (sample, faults) = read(json!({"imageId": [31337], "boot": true, "mode": "hunter2",
            "labels": [], "parts": [{}, {"Size": "hunter2"}, {"size": -1}]}));
        let fields: Vec<&str> = faults.iter().map(|fault| fault.field.as_str()).collect();
        let parts = ["spec.parts[1].Size", "spec.parts[2].size"];
        assert_eq!(fields[..3], ["spec.imageId", "spec.mode", "spec.labels"]);
        assert_eq!(fields[3..], parts);
        let text = Fault::list(&faults);
        assert!(!text.contains("hunter2") && !text.contains("31337"));
        assert!(sample.boot, "sound fields are still read");
    }
}
