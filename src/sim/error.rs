//! Why a stand-in could not do its job. Callers only ever show it, so it is a sentence.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The sentence itself, so that a failed test prints a quoted log line by line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub trait Context<T> {
    /// Turns an error into "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action}: {cause}")))
    }
}
