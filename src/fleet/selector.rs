//! Kubernetes label selectors.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::model::{Fault, Tags, Text};

/// A selector as an object states it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stated {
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

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Is(Text),
    In(BTreeSet<Text>),
    NotIn(BTreeSet<Text>),
    Exists,
    DoesNotExist,
}

impl Selector {
    /// `field` is where the object states it.
    pub fn new(stated: Stated, field: &str) -> Result<Self, Fault> {
        let mut tests = Vec::new();
        for (key, value) in stated.match_labels {
            check_label(&key, [&value])
                .map_err(|problem| Fault::new(format!("{field}.matchLabels"), problem))?;
            tests.push((key, Test::Is(value)));
        }
        for (index, expression) in stated.match_expressions.into_iter().enumerate() {
            let fault = |problem| Fault::new(format!("{field}.matchExpressions[{index}]"), problem);
            tests.push(expression.into_test().map_err(fault)?);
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
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            match test {
                Test::Is(wanted) => value == Some(wanted),
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Exists => value.is_some(),
                Test::DoesNotExist => value.is_none(),
            }
        })
    }
}

/// As `kubectl -l` takes it.
impl FromStr for Selector {
    type Err = String;

    fn from_str(query: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = query.split(|letter| {
            in_list = (in_list || letter == '(') && letter != ')';
            letter == ',' && !in_list
        });
        let terms = terms.map(str::trim).filter(|_| !query.trim().is_empty());
        let tests = terms.map(|term| Expression::of_term(term).into_test());
        tests.collect::<Result<_, _>>().map(Self)
    }
}

impl Expression {
    fn of_term(term: &str) -> Self {
        let list = term.strip_suffix(')').and_then(|term| term.split_once('('));
        let list = list.and_then(|(head, values)| Some((head.trim().rsplit_once(' ')?, values)));
        let equation = |sign| {
            term.split_once(sign)
                .filter(|(_, value)| !value.contains(','))
        };
        let (key, operator, values) = match (list, equation("!="), equation("==").or(equation("=")))
        {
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
        Self {
            key: key.trim().into(),
            operator: operator.into(),
            values: values.map(|value| value.trim().into()).collect(),
        }
    }

    fn into_test(self) -> Result<(Text, Test), String> {
        check_label(&self.key, &self.values)?;
        let test = match (self.operator.as_str(), self.values.is_empty()) {
            ("In", false) => Test::In(self.values),
            ("NotIn", false) => Test::NotIn(self.values),
            ("Exists", true) => Test::Exists,
            ("DoesNotExist", true) => Test::DoesNotExist,
            _ => return Err(
                "the operator must be In or NotIn with values, or Exists or DoesNotExist without"
                    .into(),
            ),
        };
        Ok((self.key, test))
    }
}

fn check_label<'v>(key: &str, values: impl IntoIterator<Item = &'v Text>) -> Result<(), String> {
    let word = |text: &str, longest: usize| {
        let plain = |letter: char| letter.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(plain)
            && text.ends_with(plain)
            && text
                .chars()
                .all(|letter| plain(letter) || "-_.".contains(letter))
    };
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    let mut values = values.into_iter();
    if word(prefix, 253) && word(name, 63) && values.all(|v| v.is_empty() || word(v, 63)) {
        return Ok(());
    }
    let key: String = key.chars().take(100).collect();
    Err(format!(
        "label {key:?} needs a name and value of up to 63 letters, digits, '-', '_' and '.'"
    ))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |values: &BTreeSet<Text>| Vec::from_iter(values.iter().map(Text::as_str)).join(",");
        let each = self.0.iter().map(|(key, test)| match test {
            Test::Is(value) => format!("{key}={value}"),
            Test::In(values) => format!("{key} in ({})", list(values)),
            Test::NotIn(values) => format!("{key} notin ({})", list(values)),
            Test::Exists => key.to_string(),
            Test::DoesNotExist => format!("!{key}"),
        });
        f.write_str(&Vec::from_iter(each).join(","))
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
