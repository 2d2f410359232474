//! Writes replies.

use std::fmt::Display;

use quick_xml::escape::escape;

pub fn text(name: &str, value: impl Display) -> String {
    node(name, escape(value.to_string()))
}

/// Nothing if there is no value.
pub fn optional(name: &str, value: Option<impl Display>) -> String {
    value.map(|it| text(name, it)).unwrap_or_default()
}

pub fn node(name: &str, inner: impl Display) -> String {
    format!("<{name}>{inner}</{name}>")
}

/// A list as EC2 writes it.
pub fn items(name: &str, all: impl IntoIterator<Item = String>) -> String {
    node(
        name,
        String::from_iter(all.into_iter().map(|it| node("item", it))),
    )
}

/// A list as the other services write it.
pub fn members(name: &str, all: impl IntoIterator<Item = String>) -> String {
    node(
        name,
        String::from_iter(all.into_iter().map(|it| node("member", it))),
    )
}
