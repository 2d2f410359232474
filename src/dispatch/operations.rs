//! Mutations that the cloud has accepted and not yet finished. They hold no slot while they wait.

use indexmap::IndexMap;

use super::queue::Entry;
use crate::model::{OperationId, Time};

struct Pending {
    entries: Vec<Entry>,
    deadline: Time,
    /// Polls in a row that could not tell how it stands.
    failures: u8,
}

#[derive(Default)]
pub struct Operations {
    /// Least recently asked after first.
    pending: IndexMap<OperationId, Pending>,
    next_poll: Option<Time>,
    polling: bool,
}

impl Operations {
    pub fn add(&mut self, id: OperationId, entries: Vec<Entry>, first_poll: Time, deadline: Time) {
        let pending = self.pending.entry(id).or_insert(Pending {
            entries: Vec::new(),
            deadline,
            failures: 0,
        });
        pending.entries.extend(entries);
        self.next_poll.get_or_insert(first_poll);
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.pending.values().flat_map(|each| &each.entries)
    }

    pub fn due(&self) -> Option<Time> {
        self.next_poll.filter(|_| !self.polling)
    }

    pub fn start_poll(&mut self, size: usize) -> Vec<OperationId> {
        self.polling = true;
        let asked: Vec<_> = self.pending.drain(..size.min(self.pending.len())).collect();
        let ids = asked.iter().map(|(id, _)| id.clone()).collect();
        self.pending.extend(asked);
        ids
    }

    pub fn end_poll(&mut self, next: Time) {
        self.polling = false;
        self.next_poll = (!self.pending.is_empty()).then_some(next);
    }

    /// Counts a poll that did not see the operation end. Returns how many in a row have `failed`.
    pub fn polled(&mut self, id: &OperationId, failed: bool) -> u8 {
        self.pending.get_mut(id).map_or(0, |pending| {
            pending.failures = if failed { pending.failures + 1 } else { 0 };
            pending.failures
        })
    }

    pub fn is_overdue(&self, id: &OperationId, now: Time) -> bool {
        self.pending.get(id).is_some_and(|it| it.deadline <= now)
    }

    pub fn finish(&mut self, id: &OperationId) -> Vec<Entry> {
        let pending = self.pending.shift_remove(id);
        pending.map(|it| it.entries).unwrap_or_default()
    }
}
