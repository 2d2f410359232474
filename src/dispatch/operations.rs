//! Mutations that the cloud has accepted and not yet finished. They hold no slot while they wait.

use indexmap::IndexMap;

use super::queue::{Entry, READ_TRIES};
use crate::model::{OperationId, Sabotage, Time};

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
    pub next_poll: Option<Time>,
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

    pub fn next_batch(&mut self, size: usize) -> Vec<OperationId> {
        let asked: Vec<_> = self.pending.drain(..size.min(self.pending.len())).collect();
        let ids = asked.iter().map(|(id, _)| id.clone()).collect();
        self.pending.extend(asked);
        ids
    }

    pub fn end_poll(&mut self, next: Time) {
        self.next_poll = (!self.pending.is_empty()).then_some(next);
    }

    /// Counts a poll that did not see the operation end. Returns whether to stop asking.
    pub fn is_lost(&mut self, id: &OperationId, unread: bool, now: Time) -> bool {
        self.pending.get_mut(id).is_some_and(|pending| {
            pending.failures = if unread { pending.failures + 1 } else { 0 };
            let is_overdue = pending.deadline <= now && !Sabotage::NoOperationDeadline.is_on();
            pending.failures >= READ_TRIES || is_overdue
        })
    }

    pub fn finish(&mut self, id: &OperationId) -> Vec<Entry> {
        let pending = self.pending.shift_remove(id);
        pending.map(|it| it.entries).unwrap_or_default()
    }
}
