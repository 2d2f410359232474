//! Requests that wait for the same kind of call, oldest first.
//!
//! A Machine has one request open at most, so the fleet's size bounds every queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    Change, CloudError, InstanceId, Launch, LaunchSpec, LookupKind, Request, Shared, Time,
};

/// Names one request. Tickets rise, so a request that is put back regains its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A read gets this many tries before Machines hear of its failure, so that one bad reply does not
/// cost a status write for each of them.
pub const READ_TRIES: u8 = 3;

/// How far a batch looks for members. Tag repairs all differ, and must not cost a full scan each.
const SEARCH_DEPTH: usize = 1000;

#[derive(Debug)]
pub struct Entry {
    pub ticket: Ticket,
    pub request: Request,
    pub since: Time,
    /// For a create, once it is known.
    pub resolved: Option<Shared<LaunchSpec>>,
    /// After a batch has failed as a whole, each half is marked by its first ticket.
    pub half: Option<Ticket>,
    pub failures: u8,
    /// How many [preparatory steps](crate::model::Reply::Preparing) it has begun.
    pub steps: u8,
    /// The operation that it waits for is such a step.
    pub is_preparing: bool,
    /// Its asker makes it again if it is revoked.
    pub is_repeatable: bool,
    /// The cloud called this create invalid, which may be the fault of a cached look-up.
    pub refusal: Option<Box<CloudError>>,
}

impl Entry {
    pub fn new(ticket: Ticket, request: Request, since: Time) -> Self {
        Self {
            ticket,
            request,
            since,
            resolved: None,
            half: None,
            failures: 0,
            steps: 0,
            is_preparing: false,
            is_repeatable: false,
            refusal: None,
        }
    }

    pub fn change(&self) -> Option<&Change> {
        match &self.request {
            Request::Update(_, change) => Some(change),
            Request::Delete(_) => Some(&Change::Delete),
            _ => None,
        }
    }

    pub fn launch(&self) -> Option<&Arc<Launch>> {
        match &self.request {
            Request::Create(launch) => Some(launch),
            _ => None,
        }
    }

    /// How much of a call it takes.
    fn size(&self) -> usize {
        match &self.request {
            Request::Exists(lookup) if lookup.way == LookupKind::ById => lookup.ids.len().max(1),
            _ => 1,
        }
    }

    pub fn can_join(&self, first: &Self) -> bool {
        match self.launch().zip(first.launch()) {
            Some((own, other)) => own.is_like(other) && self.resolved == first.resolved,
            None => self.half == first.half && self.change() == first.change(),
        }
    }

    pub fn ids(&self) -> &[InstanceId] {
        match &self.request {
            Request::Exists(lookup) => &lookup.ids,
            Request::Update(id, _) | Request::Delete(id) => std::slice::from_ref(id),
            _ => &[],
        }
    }
}

/// Entries are boxed because a map filled in order leaves half of each node empty.
#[derive(Debug, Default)]
pub struct Queue(BTreeMap<Ticket, Box<Entry>>);

impl Queue {
    pub fn push(&mut self, entry: Entry) {
        self.0.insert(entry.ticket, Box::new(entry));
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Entry> {
        self.0.remove(&ticket).map(|entry| *entry)
    }

    /// When the oldest request came.
    pub fn since(&self) -> Option<Time> {
        Some(self.entries().next()?.since)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Entry> + use<> {
        std::mem::take(&mut self.0).into_values().map(|it| *it)
    }

    /// The oldest request and those that can share its call, up to `size` IDs.
    pub fn take_batch(&mut self, size: usize) -> Vec<Entry> {
        let Some((_, first)) = self.0.pop_first() else {
            return Vec::new();
        };
        let mut room = size.saturating_sub(first.size());
        let mut joining = Vec::new();
        for entry in self.0.values().take(SEARCH_DEPTH) {
            if room == 0 {
                break;
            }
            let needs = entry.size();
            if needs <= room && entry.can_join(&first) {
                room -= needs;
                joining.push(entry.ticket);
            }
        }
        let others = joining.into_iter().filter_map(|ticket| self.remove(ticket));
        [*first].into_iter().chain(others).collect()
    }
}
