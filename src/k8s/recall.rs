//! A way to call off the changes of one piece of work, also those that are already in line.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Held by whoever ordered the work. Dropping it calls the work off.
#[derive(Default)]
pub struct Recall(Recalled);

/// The worker's end of a [`Recall`].
#[derive(Clone, Default)]
pub(super) struct Recalled(Arc<AtomicBool>);

impl Recall {
    pub fn call_off(&self) {
        self.0.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn listener(&self) -> Recalled {
        self.0.clone()
    }
}

impl Drop for Recall {
    fn drop(&mut self) {
        self.call_off();
    }
}

impl Recalled {
    pub fn is_called_off(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
