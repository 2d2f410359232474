//! A request's parameters, flattened as Alibaba's RPC style wants them.

use std::collections::BTreeMap;
use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::Tags;

/// Form encoders differ from this on space, `*` and `~`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

const SECRET: [&str; 4] = ["Password", "UserData", "OIDCToken", "ExternalId"];

pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

/// Not `Debug`, as some are secret.
#[derive(Clone, Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    /// Leaves out empty text, zero and false, so that the cloud's default applies.
    pub fn with_any<T: Display + Default + PartialEq>(
        self,
        name: impl Into<String>,
        value: &T,
    ) -> Self {
        if *value == T::default() {
            self
        } else {
            self.with(name, value)
        }
    }

    pub fn with_some(self, name: impl Into<String>, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    pub fn with_list(self, name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        (1..)
            .zip(items)
            .fold(self, |all, (n, item)| all.with(format!("{name}.{n}"), item))
    }

    pub fn with_tags(self, tags: &Tags) -> Self {
        (1..).zip(tags).fold(self, |all, (n, (key, value))| {
            all.with(format!("Tag.{n}.Key"), key)
                .with(format!("Tag.{n}.Value"), value)
        })
    }

    /// The form that is both signed and sent.
    pub fn canonical(&self) -> String {
        let pair =
            |(name, value): (&String, &String)| format!("{}={}", encode(name), encode(value));
        self.0.iter().map(pair).collect::<Vec<_>>().join("&")
    }

    /// The values that no message may repeat.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        SECRET
            .iter()
            .filter_map(|name| self.0.get(*name))
            .map(String::as_str)
    }
}
