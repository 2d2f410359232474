//! What the probes answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::watches::Watches;

/// Leases are renewed on another thread, so only a restart frees them from actors that hang.
const STALL: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Health {
    pub watches: Watches,
    listed: AtomicBool,
    beat: Mutex<Option<Instant>>,
}

impl Health {
    /// The actors' thread is running. `listed` is whether the first listings are complete.
    pub fn beat(&self, listed: bool) {
        self.listed.store(listed, Ordering::Relaxed);
        *self.beat.lock() = Some(Instant::now());
    }

    pub fn alive(&self) -> Result<(), String> {
        let stalled = self.beat.lock().is_some_and(|at| at.elapsed() > STALL);
        if stalled {
            Err("the actors have stalled".into())
        } else {
            Ok(())
        }
    }

    /// A standby is ready too, as it could take over at once.
    pub fn ready(&self) -> Result<(), String> {
        self.watches.check()?;
        match self.listed.load(Ordering::Relaxed) {
            true => self.alive(),
            false => Err("Machines and Nodes are still being listed".into()),
        }
    }
}
