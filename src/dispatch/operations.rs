//! Mutations that the cloud has accepted and not yet finished. They hold no slot while they wait.

use indexmap::IndexMap;

use super::queue::Entry;
use crate::model::{OperationId, Time};

#[derive(Default)]
pub struct Operations {
    /// Least recently asked after first.
    pending: IndexMap<OperationId, Vec<Entry>>,
    next_poll: Option<Time>,
    polling: bool,
    pub failures: u32,
}

impl Operations {
    pub fn add(&mut self, id: OperationId, entries: Vec<Entry>, first_poll: Time) {
        self.pending.entry(id).or_default().extend(entries);
        self.next_poll.get_or_insert(first_poll);
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.pending.values().flatten()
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

    pub fn finish(&mut self, id: &OperationId) -> Vec<Entry> {
        self.pending.shift_remove(id).unwrap_or_default()
    }
}
