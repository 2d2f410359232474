//! A request's parameters, flattened as the clouds that take a form want them.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::model::Tags;

/// Form encoders differ from this on space, `*` and `~`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

const SECRET: [&str; 5] = [
    "Password",
    "UserData",
    "OIDCToken",
    "WebIdentityToken",
    "ExternalId",
];

pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

/// The value of the parameter `Tag`.
pub fn tag_list(tags: &Tags) -> Value {
    let pair = |(key, value)| json!({"Key": key, "Value": value});
    tags.iter().map(pair).collect()
}

/// Not `Debug`, as some are secret.
#[derive(Clone, Default)]
pub struct Parameters(BTreeMap<String, String>);

impl From<Value> for Parameters {
    fn from(object: Value) -> Self {
        Self::default().with(object)
    }
}

impl Parameters {
    /// `{"A": [{"B": 2, "C": null}]}` adds `A.1.B=2`.
    pub fn with(mut self, object: Value) -> Self {
        self.add("", object);
        self
    }

    fn add(&mut self, path: &str, value: Value) {
        let name = || path.trim_start_matches('.').to_owned();
        match value {
            Value::Null => {}
            Value::String(text) => drop(self.0.insert(name(), text)),
            Value::Bool(_) | Value::Number(_) => drop(self.0.insert(name(), value.to_string())),
            Value::Array(items) => {
                for (n, item) in (1..).zip(items) {
                    self.add(&format!("{path}.{n}"), item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.add(&format!("{path}.{key}"), field);
                }
            }
        }
    }

    /// The form that is both signed and sent.
    pub fn canonical(&self) -> String {
        let pair =
            |(name, value): (&String, &String)| format!("{}={}", encode(name), encode(value));
        self.0.iter().map(pair).join("&")
    }

    /// The values that no message may repeat.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        SECRET.iter().filter_map(|it| Some(&**self.0.get(*it)?))
    }
}
