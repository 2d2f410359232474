//! What can be done to a replica from outside, as signals and firewalls do to a process.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use jiff::SignedDuration;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Dispatch;

use crate::system;

/// Clones share it.
#[derive(Clone, Default)]
pub struct Control(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    ended: CancellationToken,
    is_paused: bool,
    lacks_cloud: bool,
    waker: Option<Waker>,
}

impl Control {
    /// None of its code runs again.
    pub fn kill(&self) {
        self.change(|state| state.ended.cancel());
    }

    /// None of its code runs meanwhile, and time goes on.
    pub fn pause(&self, is_paused: bool) {
        self.change(|state| state.is_paused = is_paused);
    }

    /// Meanwhile it cannot connect to the cloud.
    pub fn cut_off_cloud(&self, is_cut_off: bool) {
        self.0.lock().lacks_cloud = is_cut_off;
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().ended.is_cancelled()
    }

    pub async fn ended(&self) {
        let ended = self.0.lock().ended.clone();
        ended.cancelled().await;
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().is_paused
    }

    pub(super) fn lacks_cloud(&self) -> bool {
        self.0.lock().lacks_cloud
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Runs `process` with a time of day and a log of its own. `None` if it is killed.
    pub(super) async fn run<T>(
        &self,
        process: impl Future<Output = T>,
        skew: SignedDuration,
        log: Option<Dispatch>,
    ) -> Option<T> {
        let mut process = pin!(process);
        let ended = std::future::poll_fn(|context| {
            let mut state = self.0.lock();
            state.waker.get_or_insert_with(|| context.waker().clone());
            match (state.ended.is_cancelled(), state.is_paused) {
                (true, _) => return Poll::Ready(None),
                (false, true) => return Poll::Pending,
                (false, false) => drop(state),
            }
            let mut poll = || skewed(skew, || process.as_mut().poll(context).map(Some));
            match &log {
                Some(log) => tracing::dispatcher::with_default(log, poll),
                None => poll(),
            }
        });
        let outcome = ended.await;
        self.kill();
        outcome
    }
}

fn skewed<T>(skew: SignedDuration, work: impl FnOnce() -> T) -> T {
    if skew.is_zero() {
        return work();
    }
    let now = system::now();
    system::simulate(now.checked_add(skew).unwrap_or(now));
    let outcome = work();
    system::simulate(now);
    outcome
}
