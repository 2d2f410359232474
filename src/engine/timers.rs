//! When each Machine is next to be requeued. One table serves them all, as an idle actor has no task
//! to keep a timer in. Machines that are due together are woken a few at a time.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::k8s::Clock;
use crate::model::{Text, Time};

/// A shared actor takes 256 messages before it lets others run, and must keep up with what these send.
const AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Timers {
    due: RefCell<BTreeSet<(Time, Text)>>,
    has_earlier: Notify,
}

impl Timers {
    pub fn set(&self, uid: &Text, at: Time) {
        let mut due = self.due.borrow_mut();
        if due.first().is_none_or(|first| at < first.0) {
            self.has_earlier.notify_one();
        }
        due.insert((at, uid.clone()));
    }

    pub fn cancel(&self, uid: &Text, at: Time) {
        self.due.borrow_mut().remove(&(at, uid.clone()));
    }

    pub async fn run(&self, clock: Clock, wake: impl Fn(&Text)) {
        loop {
            let now = clock.now();
            let due = std::iter::from_fn(|| self.pop(now)).take(AT_ONCE);
            due.for_each(|uid| wake(&uid));
            let next = self.due.borrow().first().map(|it| it.0);
            if next.is_some_and(|next| next <= now) {
                tokio::task::yield_now().await;
                continue;
            }
            let timer = OptionFuture::from(next.map(|at| sleep(clock.until(at))));
            tokio::select! {
                () = self.has_earlier.notified() => {}
                Some(()) = timer => {}
            }
        }
    }

    fn pop(&self, now: Time) -> Option<Text> {
        let mut due = self.due.borrow_mut();
        due.first().filter(|first| first.0 <= now)?;
        Some(due.pop_first()?.1)
    }
}
