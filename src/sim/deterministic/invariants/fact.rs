//! When something was true.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Fact {
    since: Option<Duration>,
    /// When it last came true.
    began: Option<Duration>,
    ended: Option<Duration>,
}

impl Fact {
    pub fn set(&mut self, holds: bool, now: Duration) {
        match holds {
            true => self.began = Some(*self.since.get_or_insert(now)),
            false => self.ended = self.since.take().map(|_| now).or(self.ended),
        }
    }

    pub fn since(self) -> Option<Duration> {
        self.since
    }

    pub fn began(self) -> Option<Duration> {
        self.began
    }

    /// For how long it was last true.
    pub fn lasted(self, now: Duration) -> Duration {
        let end = self.since.map(|_| now).or(self.ended);
        end.unwrap_or_default()
            .saturating_sub(self.began.unwrap_or_default())
    }

    /// At every moment from `time` until now.
    pub fn throughout(self, time: Duration) -> bool {
        self.since.is_some_and(|since| since <= time)
    }

    /// At some moment from `time` until now.
    pub fn ever_since(self, time: Duration) -> bool {
        self.since.is_some() || self.ended.is_some_and(|ended| ended >= time)
    }

    pub fn ever(self) -> bool {
        self.ever_since(Duration::ZERO)
    }
}
