//! The parameter `Filter` of EC2's lists.

use super::request::{Form, refuse};
use crate::sim::simulator::Refusal;

pub struct Filters<'a>(Vec<(&'a str, Vec<&'a str>)>);

impl<'a> Filters<'a> {
    /// `known` are the names that the action takes, besides `tag:<key>`.
    pub fn of(form: &'a Form, known: &[&str]) -> Result<Self, Refusal> {
        let names = (1..).zip(form.list("Filter", ".Name"));
        let all = Vec::from_iter(
            names.map(|(n, name)| (name, form.list(&format!("Filter.{n}.Value"), ""))),
        );
        let is_bad = |(name, values): &&(&str, Vec<_>)| {
            values.is_empty() || !(name.starts_with("tag:") || known.contains(name))
        };
        if let Some((name, _)) = all.iter().find(is_bad) {
            return refuse(
                "InvalidParameterValue",
                format!("The filter '{name}' is invalid"),
            );
        }
        match all.iter().map(|(_, values)| values.len()).sum::<usize>() {
            0..=200 => Ok(Self(all)),
            _ => refuse(
                "FilterLimitExceeded",
                "The maximum number of filter values specified on a single call is 200",
            ),
        }
    }

    pub fn values(&self, name: &str) -> Option<&[&'a str]> {
        self.0
            .iter()
            .find(|it| it.0 == name)
            .map(|it| it.1.as_slice())
    }

    /// `values_of` gives what a resource has under a filter's name.
    pub fn pass(&self, values_of: impl Fn(&str) -> Vec<String>) -> bool {
        self.0.iter().all(|(name, patterns)| {
            values_of(name)
                .iter()
                .any(|value| patterns.iter().any(|it| fits(it, value)))
        })
    }
}

/// `*` stands for any text.
fn fits(pattern: &str, value: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == value;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = value
        .strip_prefix(start)
        .and_then(|it| it.strip_suffix(end));
    let rest = inner.and_then(|it| {
        middle
            .split('*')
            .try_fold(it, |left, part| Some(left.split_once(part)?.1))
    });
    rest.is_some()
}
