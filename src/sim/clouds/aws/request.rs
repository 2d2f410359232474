//! The caller, region and form of one call.

use std::collections::BTreeMap;

use serde_json::Value;

use super::options::Options;
use crate::sim::simulator::{Refusal, Request, Store, Vm};

/// The elements of a reply.
pub type Answer = Result<String, Refusal>;

pub fn refuse<T>(code: &str, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(400, code, message))
}

#[derive(Hash)]
pub struct Form(pub BTreeMap<String, String>);

impl Form {
    pub fn of(request: &Request) -> Self {
        Self(
            url::form_urlencoded::parse(request.body())
                .into_owned()
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str, Refusal> {
        let missing = || {
            refuse(
                "MissingParameter",
                format!("The request must contain the parameter {name}"),
            )
        };
        self.get(name)
            .filter(|it| !it.is_empty())
            .map_or_else(missing, Ok)
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, Refusal> {
        let number = self.get(name).map(str::parse).transpose();
        number.or_else(|_| refuse("InvalidParameterValue", format!("{name} is no number")))
    }

    /// The values of `<stem>.1<field>`, `<stem>.2<field>` and so on.
    pub fn list(&self, stem: &str, field: &str) -> Vec<&str> {
        (1..)
            .map_while(|n| self.get(&format!("{stem}.{n}{field}")))
            .collect()
    }

    pub fn tags(&self, stem: &str) -> Result<BTreeMap<String, String>, Refusal> {
        let value = |n| self.get(&format!("{stem}.{n}.Value")).unwrap_or_default();
        let pairs = (1..)
            .zip(self.list(stem, ".Key"))
            .map(|(n, key)| (key.to_owned(), value(n).to_owned()));
        let tags = BTreeMap::from_iter(pairs);
        let is_bad = |(key, value): &(&String, &String)| {
            key.starts_with("aws:")
                || !(1..=128).contains(&key.chars().count())
                || value.chars().count() > 256
        };
        match tags.iter().find(is_bad) {
            Some((key, _)) => refuse(
                "InvalidParameterValue",
                format!("The tag '{key}' is not valid"),
            ),
            None if tags.len() > 50 => refuse("TagLimitExceeded", "A resource takes 50 tags."),
            None => Ok(tags),
        }
    }

    /// The tags that are to go on new resources of this type.
    pub fn tags_for(&self, kind: &str) -> Result<BTreeMap<String, String>, Refusal> {
        let kinds = self.list("TagSpecification", ".ResourceType");
        let at = kinds.iter().position(|it| *it == kind);
        at.map_or(Ok(BTreeMap::new()), |at| {
            self.tags(&format!("TagSpecification.{}.Tag", at + 1))
        })
    }

    pub fn to_json(&self) -> Value {
        Value::from_iter(self.0.clone())
    }
}

pub struct Context<'a> {
    pub account: &'a str,
    pub region: &'a str,
    pub form: &'a Form,
    pub options: &'a Options,
}

impl Context<'_> {
    pub fn owns(&self, vm: &Vm) -> bool {
        vm.account == self.account && vm.region == self.region
    }

    /// An instance as this caller sees it.
    pub fn instance<'s>(&self, store: &'s Store, id: &str) -> Option<&'s Vm> {
        store
            .get(id)
            .filter(|vm| self.owns(vm) && store.visible(vm))
    }
}
