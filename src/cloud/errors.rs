//! Errors that every driver makes, and tables of a cloud's error codes.

use crate::model::ErrorClass::{self, Auth, NotFound, OutcomeUnknown};
use crate::model::{CloudError, CloudResult};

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

/// Turns "not found" into `None`.
pub fn optional<T>(result: CloudResult<T>) -> CloudResult<Option<T>> {
    match result {
        Err(error) if error.class == NotFound => Ok(None),
        other => other.map(Some),
    }
}
