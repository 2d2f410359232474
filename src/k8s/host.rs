//! What the caches need from the thread that holds them: the time, tasks, and someone to tell.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use crate::model::{Text, Time};
use crate::system;

pub trait Host {
    fn clock(&self) -> Clock;

    /// The client of the cluster with the Nodes, or of the one with the Machines.
    fn client(&self, in_target: bool) -> &Client;

    /// Has the Machine with this UID look at itself again.
    fn requeue(&self, uid: &Text);

    /// Whether some watch that decisions rest on has gone stale.
    fn is_blind(&self) -> bool;

    /// Returns where a new watch on this resource says how it stands.
    fn add_watch(self: Rc<Self>, plural: &'static str) -> Box<dyn Fn(WatchHealth)>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum WatchHealth {
    Current,
    Stale,
    /// Stale, and decisions would rest on what it last showed.
    Blinding,
}

/// The time of day at start, moved on by a monotonic clock, so that a step of the system's clock
/// cannot cut a lag window short. `drover run` answers such a step by starting afresh.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Time,
    since: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: system::now().into(),
            since: Instant::now(),
        }
    }

    pub fn now(&self) -> Time {
        self.started + self.since.elapsed()
    }

    pub fn until(&self, time: Time) -> Duration {
        time - self.now()
    }
}

thread_local! {
    static PANICKED: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

/// Held by a part that all Machines depend on. If that part panics, the process ends, because a
/// restart rebuilds everything and a silent stall would not.
pub struct ExitOnPanic;

impl ExitOnPanic {
    /// From now on such a panic on this thread cancels the token, and its holder ends the process.
    pub fn intercept() -> CancellationToken {
        PANICKED.with_borrow_mut(|it| {
            it.take_if(|token| token.is_cancelled());
            it.get_or_insert_default().clone()
        })
    }

    /// `task` as such a part. It is boxed, or its code and its state would be there twice.
    pub async fn guard(task: Pin<Box<impl Future<Output = ()> + ?Sized>>) {
        let _exit_on_panic = Self;
        task.await;
    }
}

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            match PANICKED.with_borrow(Clone::clone) {
                Some(token) => token.cancel(),
                None => std::process::exit(1),
            }
        }
    }
}

/// Runs a [`ExitOnPanic`] task on this thread.
pub fn spawn_critical(task: impl Future<Output = ()> + 'static) {
    tokio::task::spawn_local(ExitOnPanic::guard(task.boxed_local()));
}
