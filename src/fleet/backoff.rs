//! Paces the replacements that cost no budget. What a pool had goes at once, however many; a
//! Machine made since then waits, longer each time, as its successor will likely fare the same.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pool::{Peer, Watermark};
use crate::model::{Backoff, Time};

/// As for a container that keeps crashing.
const WAITS: Backoff = Backoff {
    min: Duration::from_secs(10),
    max: Duration::from_mins(5),
};

/// A pool's replacements in a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Streak {
    rounds: u32,
    at: Time,
    before: Watermark,
}

impl Streak {
    pub fn after(earlier: Option<&Self>, pool: &[Peer<'_>], now: Time) -> Self {
        Self {
            rounds: earlier.map_or(1, |earlier| earlier.rounds.saturating_add(1)),
            at: now,
            before: Watermark::of(pool),
        }
    }

    pub fn wait(&self) -> Duration {
        WAITS.after(self.rounds)
    }

    /// When this Machine may be replaced. `None` for one that is no successor, and does not wait.
    pub fn next_round(&self, machine: &Peer<'_>) -> Option<Time> {
        self.before.is_new(machine).then(|| self.at + self.wait())
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.at + WAITS.max * 2 <= now
    }
}
