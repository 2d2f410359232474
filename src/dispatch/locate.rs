//! Where one request stands, for `drover explain`.

use super::dispatcher::Dispatcher;
use super::queue::{Entry, Ticket};
use crate::model::{Queued, Verb};

impl Dispatcher {
    /// `None` for a request that has its answer.
    pub fn locate(&self, ticket: Ticket, limited_by: Option<&str>) -> Option<Queued> {
        let lanes = self.lanes.iter().map(|(verb, lane)| (*verb, &lane.queue));
        let in_line = lanes.into_iter().find_map(|(verb, queue)| {
            let (ahead, entry) = queue
                .entries()
                .enumerate()
                .find(|(_, it)| it.ticket == ticket)?;
            Some((verb, entry, Some(ahead + 1)))
        });
        let sweeps = self
            .sweep
            .urgent
            .entries()
            .chain(self.sweep.routine.entries());
        let sent = self.jobs.values();
        let sent = sent.flat_map(|job| job.entries.iter().map(|entry| (job.verb, entry)));
        let mut others = (sweeps.map(|entry| (Verb::List, entry)))
            .chain(sent)
            .chain(self.memo.waiting())
            .chain(self.operations.waiting().map(|entry| (Verb::Follow, entry)));
        let is_it = |(_, entry): &(Verb, &Entry)| entry.ticket == ticket;
        let elsewhere = || others.find(is_it).map(|(verb, entry)| (verb, entry, None));
        let (verb, entry, place) = in_line.or_else(elsewhere)?;
        let action = self.cost(verb).action;
        Some(Queued {
            action: action.map_or_else(|| format!("{verb:?}").into(), Into::into),
            since: entry.since,
            place,
            limited_by: limited_by.map(Into::into),
        })
    }
}
