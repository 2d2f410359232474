//! An expression, and its value for a row.

use std::borrow::Cow;

use serde_json::Value;

pub type Function = fn(&[Cow<Value>]) -> Value;

pub enum Expression {
    Literal(Value),
    Column(String),
    /// A field of a bag, whose case counts, or an item of a list.
    Member(Box<Self>, Value),
    Apply(Function, Vec<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Expression {
    pub fn value<'a>(&'a self, row: &'a Value) -> Cow<'a, Value> {
        let holds = |it: &Self| *it.value(row) == true;
        match self {
            Self::Literal(value) => Cow::Borrowed(value),
            Self::Column(name) => Cow::Borrowed(row.get(name).unwrap_or(&Value::Null)),
            Self::Member(of, key) => match of.value(row) {
                Cow::Borrowed(of) => Cow::Borrowed(member(of, key)),
                Cow::Owned(of) => Cow::Owned(member(&of, key).clone()),
            },
            Self::Apply(function, arguments) => Cow::Owned(function(&Vec::from_iter(
                arguments.iter().map(|it| it.value(row)),
            ))),
            Self::All(tests) => Cow::Owned(tests.iter().all(holds).into()),
            Self::Any(tests) => Cow::Owned(tests.iter().any(holds).into()),
        }
    }

    /// What a column of it is called, unless the query says.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Column(name) => Some(name.clone()),
            Self::Member(of, key) => Some(format!("{}_{}", of.name()?, as_text(key))),
            _ => None,
        }
    }
}

fn member<'a>(of: &'a Value, key: &Value) -> &'a Value {
    let found = match key.as_u64() {
        Some(position) => of.get(position as usize),
        None => of.get(&*as_text(key)),
    };
    found.unwrap_or(&Value::Null)
}

fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

fn nth<'a>(arguments: &'a [Cow<Value>], position: usize) -> &'a Value {
    arguments.get(position).map_or(&Value::Null, |it| it)
}

fn first<'a>(arguments: &'a [Cow<Value>]) -> Cow<'a, str> {
    as_text(nth(arguments, 0))
}

/// Whether the first argument stands in this relation to any other.
fn relates(arguments: &[Cow<Value>], relation: fn(&str, &str) -> bool) -> Value {
    let (left, mut rest) = (first(arguments), arguments.iter().skip(1));
    rest.any(|right| relation(&left, &as_text(right))).into()
}

/// Whether `term` is in `text`, with no letter or digit next to it.
fn has(text: &str, term: &str) -> bool {
    let (text, term) = (text.to_lowercase(), term.to_lowercase());
    let pieces = Vec::from_iter(text.split(&term));
    pieces.windows(2).any(|pair| {
        matches!(pair, [before, after]
            if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric))
    })
}

pub fn operator(name: &str) -> Option<Function> {
    Some(match name {
        "==" | "in" => |it| relates(it, |left, right| left == right),
        "=~" | "in~" => |it| relates(it, str::eq_ignore_ascii_case),
        "has" => |it| relates(it, has),
        "contains" => |it| {
            relates(it, |text, part| {
                text.to_lowercase().contains(&part.to_lowercase())
            })
        },
        "startswith" => |it| {
            relates(it, |text, part| {
                text.to_lowercase().starts_with(&part.to_lowercase())
            })
        },
        "endswith" => |it| {
            relates(it, |text, part| {
                text.to_lowercase().ends_with(&part.to_lowercase())
            })
        },
        _ => return None,
    })
}

pub fn not(arguments: &[Cow<Value>]) -> Value {
    (*nth(arguments, 0) == false).into()
}

pub fn function(name: &str, arguments: usize) -> Option<Function> {
    Some(match (name, arguments) {
        ("not", 1) => not,
        ("isnull", 1) => |it| nth(it, 0).is_null().into(),
        ("isnotnull", 1) => |it| (!nth(it, 0).is_null()).into(),
        ("isempty", 1) => |it| first(it).is_empty().into(),
        ("isnotempty", 1) => |it| (!first(it).is_empty()).into(),
        ("tostring", 1) => |it| first(it).into(),
        ("tolower", 1) => |it| first(it).to_lowercase().into(),
        ("bag_keys", 1) => |it| {
            nth(it, 0)
                .as_object()
                .map(|it| Value::from_iter(it.keys().cloned()))
                .into()
        },
        ("iff" | "iif", 3) => |it| nth(it, if *nth(it, 0) == true { 1 } else { 2 }).clone(),
        ("coalesce", 2..) => |it| {
            it.iter()
                .find(|it| !as_text(it).is_empty())
                .map(|it| it.as_ref().clone())
                .into()
        },
        _ => return None,
    })
}
