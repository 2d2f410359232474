//! Which objects a list or a watch is about.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::call::Query;
use super::json::text;
use super::kinds::{Kind, Target};
use super::refusal::{Refusal, Result};
use super::store::Objects;
use super::stored::Stored;
use crate::fleet::selector::Selector;

pub struct Filter {
    /// What the keys of the namespace begin with.
    prefix: String,
    labels: Selector,
    fields: Vec<FieldTest>,
}

struct FieldTest {
    path: String,
    value: String,
    is_equal: bool,
}

impl Filter {
    pub fn new(target: Target, query: &Query) -> Result<Self> {
        let terms = terms(&query.fields).map(|term| FieldTest::parse(target.kind, term));
        Ok(Self {
            prefix: target.key(),
            labels: query.labels.parse().map_err(Refusal::bad_request)?,
            fields: terms.collect::<Result<_>>()?,
        })
    }

    pub fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub fn matches(&self, object: &Arc<Stored>) -> bool {
        let passes = |it: &FieldTest| it.passes(object);
        object.key.starts_with(&self.prefix)
            && self.fields.iter().all(passes)
            && (self.labels.is_empty() || self.labels.matches(object.labels()))
    }

    /// Those that match, of the objects whose keys come after `last`.
    pub fn select<'a>(
        &self,
        objects: &'a Objects,
        last: &str,
    ) -> impl Iterator<Item = &'a Arc<Stored>> {
        let near = self.range(objects, last);
        near.map(|(_, it)| it).filter(|it| self.matches(it))
    }

    /// The entries of the namespace whose keys come after `last`.
    pub fn range<'a, T>(
        &self,
        entries: &'a BTreeMap<Arc<str>, T>,
        last: &str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a T)> {
        let start = Bound::Excluded(last.max(&self.prefix));
        let rest = entries.range::<str, _>((start, Bound::Unbounded));
        rest.take_while(|(key, _)| key.starts_with(&self.prefix))
    }
}

fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    let terms = selector.split(move |letter| {
        let ends = letter == ',' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        ends
    });
    terms.filter(|it| !it.is_empty())
}

impl FieldTest {
    fn passes(&self, object: &Arc<Stored>) -> bool {
        let is_equal = match self.path.as_str() {
            "metadata.name" => object.key.rsplit('/').next() == Some(&self.value),
            path => text(object.readable().value(), path) == self.value,
        };
        is_equal == self.is_equal
    }

    fn parse(kind: &Kind, term: &str) -> Result<Self> {
        let invalid =
            || Refusal::bad_request(format!("invalid selector: can't understand '{term}'"));
        let (left, right) = term.split_once('=').ok_or_else(invalid)?;
        let path = left.trim_end_matches('!');
        let is_selectable = match (kind.built_in(), path) {
            (_, "metadata.name" | "metadata.namespace")
            | ("Pod", "spec.nodeName" | "status.phase")
            | ("Secret", "type")
            | ("Event", "type" | "reason") => true,
            (kind, _) => kind == "Event" && path.starts_with("involvedObject."),
        };
        if !is_selectable {
            let message = format!("field label not supported: {path}");
            return Err(Refusal::bad_request(message));
        }
        let parts = right.trim_start_matches('=').split(r"\\");
        Ok(Self {
            path: path.into(),
            value: Vec::from_iter(parts.map(|it| it.replace('\\', ""))).join(r"\"),
            is_equal: path == left,
        })
    }
}
