//! Kubernetes label selectors.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::Deserialize;

use crate::model::{Fault, Tags, Text};

/// A selector as an object states it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Tags,
    match_expressions: Vec<Expression>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: Text,
    operator: Text,
    values: BTreeSet<Text>,
}

/// Checked, so that it displays as a query that means the same. An empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<(Text, Test)>);

type Result<T, E = SelectorError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Is(Text),
    In(BTreeSet<Text>),
    NotIn(BTreeSet<Text>),
    Exists,
    DoesNotExist,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectorError {
    #[error("label {0:?} needs a name and value of up to 63 letters, digits, '-', '_' and '.'")]
    Label(String),
    #[error("the operator must be In or NotIn with values, or Exists or DoesNotExist without")]
    Operator,
}

impl Selector {
    /// `field` is where the object states it.
    pub fn new(stated: LabelSelector, field: &str) -> Result<Self, Fault> {
        let fault =
            |at: &str, error: SelectorError| Fault::new(format!("{field}.{at}"), error.to_string());
        let mut tests = Vec::new();
        for (key, value) in stated.match_labels {
            check_label(&key, [&value]).map_err(|error| fault("matchLabels", error))?;
            tests.push((key, Test::Is(value)));
        }
        for (index, it) in stated.match_expressions.into_iter().enumerate() {
            let fault = |error| fault(&format!("matchExpressions[{index}]"), error);
            tests.push(requirement(&it.key, &it.operator, it.values).map_err(fault)?);
        }
        tests.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(Self(tests))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn narrow(&mut self, also: Self) {
        self.0.extend(also.0);
    }

    pub fn matches(&self, labels: &Tags) -> bool {
        let passes = |(key, test): &(Text, Test)| match (test, labels.get(key)) {
            (Test::Is(wanted), value) => value == Some(wanted),
            (Test::In(values), value) => value.is_some_and(|it| values.contains(it)),
            (Test::NotIn(values), value) => value.is_none_or(|it| !values.contains(it)),
            (Test::Exists, value) => value.is_some(),
            (Test::DoesNotExist, value) => value.is_none(),
        };
        self.0.iter().all(passes)
    }
}

/// As `kubectl -l` takes it.
impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(query: &str) -> Result<Self> {
        let mut in_list = false;
        let terms = query.split(|letter| {
            in_list = (in_list || letter == '(') && letter != ')';
            letter == ',' && !in_list
        });
        let terms = terms.map(str::trim).filter(|_| !query.trim().is_empty());
        terms.map(parse_term).try_collect().map(Self)
    }
}

fn parse_term(term: &str) -> Result<(Text, Test)> {
    let list = term.strip_suffix(')').and_then(|term| term.split_once('('));
    let list = list.and_then(|(head, values)| Some((head.trim().rsplit_once(' ')?, values)));
    let split = |sign| term.split_once(sign).filter(|it| !it.1.contains(','));
    let (key, operator, values) = match (list, split("!="), split("==").or(split("="))) {
        (Some(((key, "in"), values)), ..) => (key, "In", Some(values)),
        (Some(((key, "notin"), values)), ..) => (key, "NotIn", Some(values)),
        (_, Some((key, value)), _) => (key, "NotIn", Some(value)),
        (_, _, Some((key, value))) => (key, "In", Some(value)),
        _ => match term.strip_prefix('!') {
            Some(key) => (key, "DoesNotExist", None),
            None => (term, "Exists", None),
        },
    };
    let values = values.into_iter().flat_map(|values| values.split(','));
    let values = values.map(|value| value.trim().into()).collect();
    requirement(key.trim(), operator, values)
}

fn requirement(key: &str, operator: &str, values: BTreeSet<Text>) -> Result<(Text, Test)> {
    check_label(key, &values)?;
    let test = match (operator, values.is_empty()) {
        ("In", false) => Test::In(values),
        ("NotIn", false) => Test::NotIn(values),
        ("Exists", true) => Test::Exists,
        ("DoesNotExist", true) => Test::DoesNotExist,
        _ => return Err(SelectorError::Operator),
    };
    Ok((key.into(), test))
}

fn check_label<'v>(key: &str, values: impl IntoIterator<Item = &'v Text>) -> Result<()> {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    let word = |text: &str, longest: usize| {
        let is_spelled = text.chars().all(|it| plain(it) || "-_.".contains(it));
        is_spelled && text.len() <= longest && text.starts_with(plain) && text.ends_with(plain)
    };
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    let mut values = values.into_iter();
    match word(prefix, 253) && word(name, 63) && values.all(|it| it.is_empty() || word(it, 63)) {
        true => Ok(()),
        false => Err(SelectorError::Label(key.chars().take(100).collect())),
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(key, test)| match test {
            Test::Is(value) => format!("{key}={value}"),
            Test::In(values) => format!("{key} in ({})", values.iter().join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.iter().join(",")),
            Test::Exists => key.to_string(),
            Test::DoesNotExist => format!("!{key}"),
        });
        each.format(",").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn selector(stated: Value) -> Result<Selector, Fault> {
        Selector::new(from_value(stated).unwrap(), "spec.selector")
    }

    #[test]
    fn every_test_must_pass_and_displays_as_a_query() {
        let selector = selector(
            json!({"matchLabels": {"x.io/role": ""}, "matchExpressions": [
            {"key": "a", "operator": "In", "values": ["2", "1"]},
            {"key": "b", "operator": "NotIn", "values": ["1"]},
            {"key": "c", "operator": "Exists"},
            {"key": "d", "operator": "DoesNotExist"}]}),
        )
        .unwrap();
        assert_eq!(
            selector.to_string(),
            "a in (1,2),b notin (1),c,!d,x.io/role="
        );
        let good: Tags = from_value(json!({"a": "1", "c": "", "x.io/role": ""})).unwrap();
        assert!(selector.matches(&good));
        for (key, value) in [("a", "3"), ("b", "1"), ("d", ""), ("x.io/role", "x")] {
            let mut changed = good.clone();
            changed.insert(key.into(), value.into());
            assert!(!selector.matches(&changed), "{key}");
        }
        for key in good.keys() {
            let mut fewer = good.clone();
            fewer.remove(key);
            assert!(!selector.matches(&fewer), "{key}");
        }
    }

    #[test]
    fn a_query_reads_as_kubectl_reads_it() {
        let read = |query: &str| query.parse::<Selector>().map(|it| it.to_string());
        assert_eq!(
            read(" a=1, b == 2,c!=3,d in (1, 2),e notin (x),f,!g,h=").unwrap(),
            "a in (1),b in (2),c notin (3),d in (1,2),e notin (x),f,!g,h in ()"
        );
        assert_eq!(read(" ").unwrap(), "");
        for bad in ["a=1,", "a b", "a like (1)", "a in (1", "a=b=c", "=1", "a>1"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn text_that_would_change_the_query_and_unknown_operators_are_refused() {
        for stated in [
            json!({"matchLabels": {"a": "1,b=2"}}),
            json!({"matchLabels": {"!a": "1"}}),
            json!({"matchExpressions": [{"key": "a", "operator": "In"}]}),
            json!({"matchExpressions": [{"key": "a", "operator": "Like", "values": ["1"]}]}),
        ] {
            assert!(
                selector(stated)
                    .unwrap_err()
                    .field
                    .starts_with("spec.selector.match")
            );
        }
    }
}
