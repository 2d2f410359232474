//! Errors that every driver makes, and tables of a cloud's error codes.

use itertools::Itertools;

use super::form::encode;
use crate::model::ErrorClass::{self, Auth, NotFound, OutcomeUnknown};
use crate::model::{CloudError, CloudResult};

const MAX_MESSAGE_CHARS: usize = 400;

/// The first row that [`fits`] a code gives its class.
pub type Classes = &'static [(ErrorClass, &'static str)];

pub fn class_of(code: &str, classes: Classes) -> Option<ErrorClass> {
    let row = classes.iter().find(|(_, patterns)| fits(patterns, code));
    row.map(|(class, _)| *class)
}

/// White space parts the patterns, and `*` stands for any text at one end of a code.
pub fn fits(patterns: &str, code: &str) -> bool {
    let fits = |pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => code.starts_with(start) && code.ends_with(end),
        None => code == pattern,
    };
    patterns.split_whitespace().any(fits)
}

/// A reply that proves nothing. `problem` completes "the cloud's reply ...".
pub fn unreadable(problem: impl std::fmt::Display) -> CloudError {
    let message = format!("the cloud's reply {problem}");
    CloudError::new(OutcomeUnknown, "UnreadableReply", message)
}

/// Credentials that drover cannot use.
pub fn refused(message: impl Into<String>) -> CloudError {
    CloudError::new(Auth, "InvalidCredentials", message)
}

pub fn invalid(code: &str, message: impl Into<String>) -> CloudError {
    CloudError::new(ErrorClass::InvalidConfig, code, message)
}

/// For a step that only the credentials can make fail, whatever code the cloud picks.
pub fn blame_credentials(error: CloudError) -> CloudError {
    match error.is_transient() {
        true => error.harmless(),
        false => error.with_class(Auth),
    }
}

/// One short line, without `hidden` (as given, or encoded for signing) and without URLs.
pub fn scrub<'a>(message: &str, hidden: impl IntoIterator<Item = &'a str>) -> String {
    let mut message = message.to_owned();
    for secret in hidden.into_iter().filter(|secret| !secret.is_empty()) {
        let once = encode(secret).to_string();
        for form in [&encode(&once).to_string(), &once, secret] {
            message = message.replace(form, "[hidden]");
        }
    }
    let words = message.split(|c: char| c.is_whitespace() || c.is_control());
    let mut words = words.filter(|word| !word.is_empty() && !word.contains("://"));
    words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect()
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: CloudResult<T>) -> CloudResult<Option<T>> {
    match result {
        Err(error) if error.class == NotFound => Ok(None),
        other => other.map(Some),
    }
}
