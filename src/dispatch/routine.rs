//! The requests that wait for a routine sweep. Every settled Machine has one, so most are kept as a
//! ticket alone, and they are let go a few at a time: the answers to all at once would take more
//! memory than the fleet.

use indexmap::IndexMap;

use super::queue::{Entry, Ticket};
use crate::model::{CloudError, Time};

const AT_ONCE: usize = 64;

/// With no entry, its asker is to make the request again.
pub type Waiting = (Ticket, Option<Box<Entry>>);
type Requests = IndexMap<Ticket, Option<Box<Entry>>>;

#[derive(Default)]
pub struct Routine {
    waiting: Requests,
    /// When the first of them came.
    since: Time,
    /// Their sweep has ended.
    ended: Requests,
    /// Why it broke off.
    failure: Option<CloudError>,
}

impl Routine {
    pub fn push(&mut self, entry: Entry) {
        if self.waiting.is_empty() {
            self.since = entry.since;
        }
        let ticket = entry.ticket;
        let kept = (!entry.is_repeatable).then(|| Box::new(entry));
        self.waiting.insert(ticket, kept);
    }

    /// Returns whether it was here.
    pub fn remove(&mut self, ticket: Ticket) -> bool {
        self.waiting.swap_remove(&ticket).is_some() || self.ended.swap_remove(&ticket).is_some()
    }

    pub fn since(&self, ticket: Ticket) -> Option<Time> {
        (self.waiting.contains_key(&ticket) || self.ended.contains_key(&ticket))
            .then_some(self.since)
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
    pub fn take_ended(&mut self) -> (Vec<Waiting>, Option<CloudError>) {
        let few = std::iter::from_fn(|| self.ended.pop())
            .take(AT_ONCE)
            .collect();
        if self.ended.is_empty() {
            self.ended.shrink_to_fit();
        }
        (few, self.failure.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ErrorClass, Request, Shared};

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
                Vec::from_iter(entries.iter().map(|it| it.0.0)),
                failure.is_some(),
            )
        };
        wait(&mut routine, 0..100);
        assert_eq!(take(&mut routine), (vec![], false));
        routine.end_sweep(None);
        assert_eq!(take(&mut routine), (Vec::from_iter(0..64), false));

        wait(&mut routine, 100..110);
        assert!(routine.remove(Ticket(109)) && routine.remove(Ticket(64)));
        routine.end_sweep(Some(CloudError::new(ErrorClass::Auth, "Code", "")));
        assert_eq!(take(&mut routine), (Vec::from_iter(65..109), true));
        assert!(!routine.has_ended() && routine.is_empty());
    }
}
