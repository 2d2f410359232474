//! Waiting, as it is told to an operator.

use serde::{Deserialize, Serialize};

use super::{Blocked, Obstacle, Text, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// That of a [`Blocked`], or a word like one.
    pub reason: Text,
    pub message: String,
    pub since: Option<Time>,
    /// Set where more is known than the reason says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    obstacle: Option<Obstacle>,
}

impl Wait {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            since: None,
            obstacle: None,
        }
    }

    pub fn obstacle(&self) -> Obstacle {
        self.obstacle
            .unwrap_or_else(|| Obstacle::of_reason(&self.reason))
    }

    pub fn since(self, since: Option<Time>) -> Self {
        Self { since, ..self }
    }
}

impl From<&Blocked> for Wait {
    fn from(blocked: &Blocked) -> Self {
        Self {
            obstacle: Some(blocked.into()),
            ..Self::new(blocked.reason(), blocked.to_string())
        }
    }
}

/// Where a request to a cloud stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    /// The cloud's name for the call.
    pub action: Text,
    pub since: Time,
    /// Its place in the queue for that call, from 1. `None` once it is sent, or while it waits for
    /// a call that many requests share.
    pub place: Option<usize>,
    /// The limit that is holding the scope's calls back.
    pub limited_by: Option<Text>,
}

/// Whether an object that is not in memory does not exist.
pub enum Absence {
    Loading,
    /// It cannot be confirmed, for this reason.
    Doubtful(String),
    Confirmed,
}
