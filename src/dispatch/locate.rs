//! Where one request stands, for `drover explain`.

use itertools::chain;

use super::dispatcher::Dispatcher;
use super::queue::Ticket;
use crate::model::{Queued, Verb};

impl Dispatcher {
    /// `None` for a request that has its answer.
    pub fn locate(&self, ticket: Ticket, limited_by: Option<&str>) -> Option<Queued> {
        let in_line = self.lanes.iter().flat_map(|(verb, lane)| {
            let places = lane.queue.entries().zip(1..);
            places.map(|(entry, place)| (*verb, entry, Some(place)))
        });
        let lookups = self.lookups.open.values().map(|it| (it.verb, &it.waiting));
        let shared = chain([(Verb::List, &self.sweep.urgent)], lookups);
        let shared = shared.flat_map(|(verb, it)| it.entries().map(move |it| (verb, it, None)));
        let jobs = self.jobs.values();
        let sent = jobs.flat_map(|job| job.entries.iter().map(|entry| (job.verb, entry, None)));
        let followed = self.operations.waiting().map(|it| (Verb::Follow, it, None));
        let mut all = chain!(in_line, shared, sent, followed);
        let (verb, since, place) = match all.find(|(_, entry, _)| entry.ticket == ticket) {
            Some((verb, entry, place)) => (verb, entry.since, place),
            None => (Verb::List, self.sweep.routine.since(ticket)?, None),
        };
        Some(Queued {
            action: self.action(verb).unwrap_or(&format!("{verb:?}")).into(),
            since,
            place,
            limited_by: limited_by.map(Into::into),
        })
    }
}
