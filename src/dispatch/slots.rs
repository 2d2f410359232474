//! The cap on jobs in flight, and who may have the next slot.

use std::time::Duration;

use crate::model::Time;

/// A burst starts with this many slots, and each reply opens part of another. All that is in flight
/// when a cloud's allowance runs out is refused, and so a large burst must not go at once.
const FIRST_OPEN: f64 = 8.0;
const OPENED_BY_A_REPLY: f64 = 0.0625;
/// Refusals come quickly. If no slot has come free in this time, twice as many open.
const PATIENCE: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(5);
/// A queue leaves one slot free for so many that it holds, so that slow calls never hold them all.
const HELD_FOR_EACH_FREE: usize = 8;

#[derive(Default)]
pub struct Slots {
    pub max: usize,
    used: usize,
    open: f64,
    last_taken: Time,
}

impl Slots {
    /// Whether a queue that holds `held` slots may have another.
    pub fn has_room(&mut self, held: usize, now: Time) -> bool {
        // Many scopes may each hold a few, so the last are kept for queues that hold none.
        let kept = held.min(1) * self.max / (2 * HELD_FOR_EACH_FREE);
        if self.max.saturating_sub(self.used) <= kept.max(held / HELD_FOR_EACH_FREE) {
            return false;
        }
        let quiet = now - self.last_taken;
        if self.used == 0 && quiet > IDLE || self.open < FIRST_OPEN {
            self.open = FIRST_OPEN;
        }
        if self.is_full() && quiet >= PATIENCE {
            self.open *= 2.0;
        }
        held == 0 || !self.is_full()
    }

    pub fn take(&mut self, now: Time) {
        self.used += 1;
        self.last_taken = now;
    }

    pub fn free(&mut self) {
        // A trickle of calls says nothing of what the cloud takes at once.
        if self.used as f64 >= self.open / 2.0 {
            self.open += OPENED_BY_A_REPLY;
        }
        self.used = self.used.saturating_sub(1);
    }

    fn is_full(&self) -> bool {
        self.used as f64 >= self.open.floor()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hanging_calls_of_many_scopes_leave_a_slot_for_another_queue() {
        let (mut slots, mut held) = (
            Slots {
                max: 64,
                ..Slots::default()
            },
            [0; 12],
        );
        let mut now = Time::EPOCH;
        for _ in 0..100 {
            for held in &mut held {
                now = now + PATIENCE;
                if slots.has_room(*held, now) {
                    slots.take(now);
                    *held += 1;
                }
            }
        }
        assert_eq!(held.iter().sum::<usize>(), 60);
        assert!(slots.has_room(0, now));
    }
}
