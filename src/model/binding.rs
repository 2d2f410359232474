//! Which limit is binding: the one that has lately held requests back for most of the time.

use std::collections::BTreeMap;
use std::time::Duration;

/// What is this many seconds old counts for 1/e.
const MEMORY_SECONDS: f64 = 10.0;
/// The shares of the time with requests held back at which a limit starts and stops to bind.
const STARTS: f64 = 0.5;
const STOPS: f64 = 0.25;
/// Another limit takes over once it holds requests back this many times as long.
const TAKES_OVER: f64 = 1.5;
const NEGLIGIBLE: f64 = 1e-6;

/// How much of each kind there has lately been in a second.
#[derive(Clone, Debug, smart_default::SmartDefault)]
pub struct Recent<K>(#[default(BTreeMap::new())] BTreeMap<K, f64>);

impl<K: Copy + Ord> Recent<K> {
    pub fn add(&mut self, kind: K, amount: f64) {
        if amount > 0.0 {
            *self.0.entry(kind).or_default() += amount / MEMORY_SECONDS;
        }
    }

    pub fn age(&mut self, elapsed: Duration) {
        let kept = (-elapsed.as_secs_f64() / MEMORY_SECONDS).exp();
        self.0.retain(|_, rate| {
            *rate *= kept;
            *rate > NEGLIGIBLE
        });
    }

    pub fn of(&self, kind: K) -> f64 {
        self.0.get(&kind).copied().unwrap_or_default()
    }

    pub fn each(&self) -> impl Iterator<Item = (K, f64)> {
        self.0.iter().map(|(kind, rate)| (*kind, *rate))
    }
}

/// It is slow to change, so that it does not depend on the moment of a scrape.
#[derive(Clone, Debug, smart_default::SmartDefault)]
pub struct Binding<K> {
    #[default(Recent::default())]
    held: Recent<K>,
    #[default(None)]
    current: Option<K>,
}

impl<K: Copy + Ord> Binding<K> {
    pub fn held(&mut self, limit: K, time: Duration) {
        self.held.add(limit, time.as_secs_f64());
    }

    /// `elapsed` is the time since the last call.
    pub fn advance(&mut self, elapsed: Duration) {
        self.held.age(elapsed);
        let total: f64 = self.held.each().map(|(_, share)| share).sum();
        let longest = self.held.each().max_by(|a, b| a.1.total_cmp(&b.1));
        self.current = match (self.current, longest) {
            (None, _) if total < STARTS => None,
            _ if total < STOPS => None,
            (Some(it), Some((_, most))) if most < self.held.of(it) * TAKES_OVER => Some(it),
            _ => longest.map(|(limit, _)| limit),
        };
    }

    pub fn current(&self) -> Option<K> {
        self.current
    }
}

/// How long drover's own limits held back one request to the API server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    /// For this long it was first in line, so these times never overlap.
    pub by_rate: Duration,
    pub for_slot: Duration,
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The changes while each letter holds requests back for a second. In a `.` none does.
    fn changes(seconds: &str) -> String {
        let (mut binding, second) = (Binding::default(), Duration::from_secs(1));
        let shown = seconds.chars().map(|limit| {
            if limit != '.' {
                binding.held(limit, second);
            }
            binding.advance(second);
            binding.current().unwrap_or('.')
        });
        shown.dedup().collect()
    }

    #[test]
    fn a_limit_binds_while_it_lasts_and_gives_way_to_another() {
        let each_a_while = ["a", "b", "."].map(|it| it.repeat(20)).concat();
        assert_eq!(changes(&each_a_while), ".ab.");
    }

    #[test]
    fn short_waits_gaps_and_limits_that_take_turns_change_nothing() {
        assert_eq!(changes(&"aa......".repeat(20)), ".");
        assert_eq!(changes(&"aaaaaaaaaa......".repeat(20)), ".a");
        assert_eq!(changes(&("a".repeat(9) + &"bbaa".repeat(20))), ".a");
    }
}
