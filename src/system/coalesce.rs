//! Has the I/O pool take replies in batches while an API server is the limit.
//!
//! Waking for each reply costs twice the CPU, as the caches have gone cold by then. The pause is a
//! small share of the time that a request takes anyway, and there is none for a few requests.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const FEWEST_IN_FLIGHT: usize = 4;
const SHARE_OF_LATENCY: u32 = 5;
const LONGEST: Duration = Duration::from_millis(25);

static PAUSE_MILLIS: AtomicU64 = AtomicU64::new(0);

/// A request to an API server has ended, one of so many.
pub fn note_reply(latency: Duration, in_flight: usize) {
    PAUSE_MILLIS.store(pause(latency, in_flight).subsec_millis().into(), Relaxed);
}

/// For a thread of the pool that has run out of work.
pub fn wait_for_more() {
    std::thread::sleep(Duration::from_millis(PAUSE_MILLIS.load(Relaxed)));
}

fn pause(latency: Duration, in_flight: usize) -> Duration {
    match in_flight < FEWEST_IN_FLIGHT {
        true => Duration::ZERO,
        false => LONGEST.min(latency / SHARE_OF_LATENCY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_and_slow_api_server_is_waited_for_and_never_for_long() {
        let millis =
            |latency, in_flight| pause(Duration::from_millis(latency), in_flight).as_millis();
        let all = [
            millis(500, 1),
            millis(4, 32),
            millis(50, 32),
            millis(30_000, 32),
        ];
        assert_eq!(all, [0, 0, 10, 25]);
    }
}
