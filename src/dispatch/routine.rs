//! The requests that wait for a routine sweep. Every settled Machine has one, so they are kept small,
//! and are let go a few at a time: the answers to all at once would take more memory than the fleet.

use indexmap::IndexMap;

use super::queue::{Entry, Ticket};
use crate::model::{CloudError, Request, Time};

const AT_ONCE: usize = 256;

type Requests = IndexMap<Ticket, (Request, Time)>;

#[derive(Default)]
pub struct Routine {
    waiting: Requests,
    /// Their sweep has ended.
    ended: Requests,
    /// Why it broke off.
    failure: Option<CloudError>,
}

impl Routine {
    pub fn push(&mut self, entry: Entry) {
        self.waiting
            .insert(entry.ticket, (entry.request, entry.since));
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Entry> {
        let waiting = self.waiting.swap_remove_entry(&ticket);
        waiting
            .or_else(|| self.ended.swap_remove_entry(&ticket))
            .map(entry)
    }

    pub fn since(&self, ticket: Ticket) -> Option<Time> {
        Some(self.waiting.get(&ticket).or(self.ended.get(&ticket))?.1)
    }

    /// How many wait for a sweep.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn end_sweep(&mut self, failure: Option<CloudError>) {
        let mut earlier = std::mem::replace(&mut self.ended, std::mem::take(&mut self.waiting));
        // They are taken from the end, and the oldest is to be first.
        self.ended.reverse();
        self.ended.append(&mut earlier);
        self.failure = failure;
    }

    pub fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The next few whose sweep has ended, and its failure.
    pub fn take_ended(&mut self) -> (Vec<Entry>, Option<CloudError>) {
        let few = std::iter::from_fn(|| self.ended.pop()).take(AT_ONCE);
        let few = few.map(entry).collect();
        if self.ended.is_empty() {
            self.ended.shrink_to_fit();
        }
        (few, self.failure.clone())
    }
}

fn entry((ticket, (request, since)): (Ticket, (Request, Time))) -> Entry {
    Entry::new(ticket, request, since)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ErrorClass, Shared};

    #[test]
    fn each_request_is_let_go_once_oldest_first_and_a_few_at_a_time() {
        let mut routine = Routine::default();
        let wait = |routine: &mut Routine, tickets: std::ops::Range<u64>| {
            let request = Request::Census(Shared::default(), Time::EPOCH);
            tickets.for_each(|n| routine.push(Entry::new(Ticket(n), request.clone(), Time::EPOCH)));
        };
        let take = |routine: &mut Routine| {
            let (entries, failure) = routine.take_ended();
            (
                Vec::from_iter(entries.iter().map(|it| it.ticket.0)),
                failure.is_some(),
            )
        };
        wait(&mut routine, 0..300);
        assert_eq!(take(&mut routine), (vec![], false));
        routine.end_sweep(None);
        assert_eq!(take(&mut routine), (Vec::from_iter(0..256), false));

        wait(&mut routine, 300..310);
        assert!(routine.remove(Ticket(309)).is_some() && routine.remove(Ticket(256)).is_some());
        routine.end_sweep(Some(CloudError::new(ErrorClass::Auth, "Code", "")));
        assert_eq!(take(&mut routine), (Vec::from_iter(257..309), true));
        assert!(!routine.has_ended() && routine.is_empty());
    }
}
