//! Tells observers of each stored change.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

#[derive(Clone)]
pub struct Change {
    pub user: Arc<str>,
    pub old: Option<Arc<Value>>,
    pub new: Option<Arc<Value>>,
    /// Whether an eviction made it: to the budget, then to the pod's conditions, then its deletion.
    pub evicted: bool,
}

type Listener = Arc<dyn Fn(&Change) + Send + Sync>;

#[derive(Default)]
pub struct Listeners(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    listeners: Arc<[Listener]>,
    changes: VecDeque<Change>,
    is_telling: bool,
}

impl Listeners {
    pub fn add(&self, listener: Listener) {
        let mut queue = self.0.lock();
        queue.listeners = queue.listeners.iter().cloned().chain([listener]).collect();
    }

    /// The change is made only if someone listens.
    pub fn push(&self, change: impl FnOnce() -> Change) {
        let mut queue = self.0.lock();
        if !queue.listeners.is_empty() {
            queue.changes.push_back(change());
        }
    }

    /// One caller tells at a time, so the order holds even if a listener writes.
    pub fn tell(&self) {
        let mut queue = self.0.lock();
        if std::mem::replace(&mut queue.is_telling, true) {
            return;
        }
        while let Some(change) = queue.changes.pop_front() {
            let listeners = queue.listeners.clone();
            MutexGuard::unlocked(&mut queue, || listeners.iter().for_each(|it| it(&change)));
        }
        queue.is_telling = false;
    }
}
