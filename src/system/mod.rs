//! The time of day, random IDs and threads. Nothing else asks the operating system for them, so a
//! simulation can take them from its seed.

pub mod coalesce;
pub mod headers;
mod pool;

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::pool::Pool;

thread_local! {
    /// On a simulation's thread, the time of day at some instant of its paused clock.
    static SIMULATED: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

pub fn now() -> Timestamp {
    match SIMULATED.get() {
        Some((then, at)) => then.checked_add(at.elapsed()).unwrap_or(Timestamp::MAX),
        None => Timestamp::now(),
    }
}

/// Unique, and not for secrets.
pub fn random_id() -> Uuid {
    match SIMULATED.get() {
        Some(_) => uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid(),
        None => Uuid::new_v4(),
    }
}

/// On this thread the time of day is `now`, and from here on follows tokio's clock. Random IDs
/// come from `fastrand`, which the caller can seed.
#[cfg(feature = "sim")]
pub fn simulate(now: Timestamp) {
    SIMULATED.set(Some((now, Instant::now())));
}
