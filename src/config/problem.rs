//! A fault of a config file, or a warning about it.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub line: Option<usize>,
    /// With the tables above it. Empty if the problem is not one key's.
    pub key: String,
    pub message: String,
}

/// Without the line.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.key.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.key, self.message)
    }
}
