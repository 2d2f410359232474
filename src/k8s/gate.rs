//! The one gate before every mutation, of the cluster and of the cloud, queued ones included.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{GateClosed, Shadow};
use crate::model::{Blocked, Call, Holds, Sabotage};

/// Which of the holds, if any, stops a kind of work.
pub type StoppedBy = fn(Holds) -> Option<&'static str>;

/// A new one is open.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    stopping: bool,
    scaled_down: bool,
    /// `None` if no Lease is needed.
    lease_until: Option<Instant>,
    holds: Holds,
    shadow: Option<Arc<Shadow>>,
}

impl Gate {
    /// The clock is read here, so the gate shuts on time even if the elector is stuck.
    pub fn check(&self) -> Result<(), GateClosed> {
        let state = self.0.lock();
        if state.stopping {
            Err(GateClosed::Stopping)
        } else if state.shadow.is_some() {
            Err(GateClosed::Shadow)
        } else if state.lease_until.is_some_and(|end| end <= Instant::now())
            && !Sabotage::IgnoreLease.is_on()
        {
            Err(GateClosed::NoLease)
        } else if state.scaled_down {
            Err(GateClosed::ScaledDown)
        } else if state.holds.all {
            Err(GateClosed::Held(Holds::ALL))
        } else {
            Ok(())
        }
    }

    pub fn check_call(&self, call: &Call) -> Result<(), GateClosed> {
        self.check()?;
        let held = self.0.lock().holds.on_call(call);
        held.map(GateClosed::Held).map_or(Ok(()), Err)
    }

    pub fn check_work(&self, stopped_by: StoppedBy) -> Result<(), GateClosed> {
        self.check()?;
        let hold = stopped_by(self.0.lock().holds);
        hold.map_or(Ok(()), |hold| Err(GateClosed::Held(Blocked::Held(hold))))
    }

    pub fn is_open(&self) -> bool {
        self.check().is_ok()
    }

    /// Whether it is open as far as the election goes.
    pub fn is_leading(&self) -> bool {
        use GateClosed::{Held, ScaledDown};
        matches!(self.check(), Ok(()) | Err(ScaledDown | Held(_)))
    }

    pub fn holds_all(&self) -> bool {
        self.0.lock().holds.all
    }

    pub fn scale_down(&self, scaled_down: bool) {
        self.0.lock().scaled_down = scaled_down;
    }

    pub fn lease_until(&self, end: Instant) {
        self.0.lock().lease_until = Some(end);
    }

    pub fn hold(&self, holds: Holds) {
        self.0.lock().holds = holds;
    }

    /// Shuts it for good, and has what it refuses noted there.
    pub fn enter_shadow_mode(&self, shadow: Arc<Shadow>) {
        self.0.lock().shadow = Some(shadow);
    }

    pub fn shadow(&self) -> Option<Arc<Shadow>> {
        self.0.lock().shadow.clone()
    }

    /// For good.
    pub fn close(&self) {
        self.0.lock().stopping = true;
    }
}
