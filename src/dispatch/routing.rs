//! The way in: a request is answered from what is known, or put in the queue of its call.

use std::sync::Arc;

use super::dispatcher::Dispatcher;
use super::queue::{Entry, Queue, Ticket};
use crate::model::{
    Account, Call, CloudError, ErrorClass, Instance, Lookup, LookupKind, Origin, Outcome, Power,
    Reply, Request, Sabotage, Sighting, Text, Time, Verb,
};

impl Dispatcher {
    /// Every ticket gets exactly one answer.
    pub fn submit(&mut self, ticket: Ticket, request: Request, now: Time) {
        self.take_in(Entry::new(ticket, request, now));
    }

    /// As `submit`, but one that has to wait for a routine sweep is not kept. It is revoked when that
    /// has ended, and is answered at once when it is made again.
    pub fn submit_repeatable(&mut self, ticket: Ticket, request: Request, now: Time) {
        self.take_in(Entry {
            is_repeatable: true,
            ..Entry::new(ticket, request, now)
        });
    }

    fn take_in(&mut self, entry: Entry) {
        let now = entry.since;
        self.route(entry, now);
        if !self.sweep.routine.is_empty() {
            self.sweep.wanted.get_or_insert(now);
        }
    }

    /// Withdraws a request that has no answer yet. One already sent still gets its real answer.
    pub fn revoke(&mut self, ticket: Ticket) {
        if Sabotage::NoWithdrawal.is_on() {
            return;
        }
        let queued = self.queues().find_map(|queue| queue.remove(ticket));
        match queued.is_some() || self.sweep.routine.remove(ticket) {
            true => self.answer_ticket(ticket, Ok(Outcome::Revoked)),
            false => drop(self.revoked.insert(ticket)),
        }
    }

    /// Every place where a request waits to be sent, but for a routine sweep.
    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        let lanes = self.lanes.values_mut().map(|lane| &mut lane.queue);
        let lookups = self.lookups.open.values_mut().map(|open| &mut open.waiting);
        itertools::chain!([&mut self.sweep.urgent], lookups, lanes)
    }

    pub(super) fn route(&mut self, entry: Entry, now: Time) {
        let swept = |after| self.sweep.covers(after, &self.timeouts, now);
        let inventory = &self.sweep.inventory;
        match &entry.request {
            _ if self.revoked.contains(&entry.ticket) => self.answer(&entry, Ok(Outcome::Revoked)),
            Request::Exists(lookup) => match lookup.way {
                LookupKind::ById => self.lane(Verb::Find).queue.push(entry),
                LookupKind::ByName => self.lane(Verb::Search).queue.push(entry),
                LookupKind::Sweep(after) | LookupKind::Survey(after) => {
                    match (swept(after), lookup.way) {
                        (Some(as_of), _) => {
                            self.answer_seen(&entry, inventory.matches(lookup), as_of, now)
                        }
                        (None, LookupKind::Sweep(_)) => self.sweep.routine.push(entry),
                        (None, _) => self.sweep.urgent.push(entry),
                    }
                }
            },
            Request::Census(marks, after) => match swept(*after) {
                Some(as_of) => self.answer_seen(&entry, inventory.marked(marks), as_of, now),
                None => self.sweep.routine.push(entry),
            },
            Request::Choose(choice) => self.choose(&choice.clone(), entry, now),
            Request::Create(it) if entry.refusal.is_none() && self.shortages.rule_out(it, now) => {
                self.answer(&entry, Ok(Outcome::Revoked))
            }
            Request::Create(_) if entry.resolved.is_some() && entry.refusal.is_none() => {
                self.lane(Verb::Create).queue.push(entry)
            }
            Request::Create(it) => self.consult(Call::Resolve(it.spec.clone()), entry, now),
            Request::Check(spec) => self.consult(Call::Resolve(spec.clone()), entry, now),
            Request::Measure(name) => self.consult(Call::Measure(name.clone()), entry, now),
            Request::Update(_, change) => self.lane(change.verb()).queue.push(entry),
            Request::Delete(_) => self.lane(Verb::Delete).queue.push(entry),
        }
    }

    /// Answers from the look-up cache, or waits for it.
    fn consult(&mut self, call: Call, mut entry: Entry, now: Time) {
        let answer = match (self.lookups.get(&call, now), &entry.request) {
            (None, Request::Measure(_)) => return self.lookups.wait(Verb::Measure, call, entry),
            (None, _) => return self.lookups.wait(Verb::Resolve, call, entry),
            (Some(Ok(Reply::Resolved(spec))), Request::Create(_)) => {
                let is_unchanged = entry.resolved.replace(spec) == entry.resolved;
                match entry.refusal.take() {
                    None => return self.route(entry, now),
                    Some(error) if is_unchanged => Err(*error),
                    Some(error) => Err(error.with_class(ErrorClass::Busy)),
                }
            }
            (Some(Ok(Reply::Resolved(spec))), _) => Ok(Outcome::Resolved(spec)),
            (Some(Ok(Reply::Capacity(capacity))), _) => Ok(Outcome::Measured(capacity)),
            (Some(Ok(_)), _) => Ok(Outcome::Done),
            // A create that the cloud called invalid has gone out, and may have spent its token.
            (Some(Err(error)), _) => Err(CloudError {
                origin: (entry.refusal.as_ref()).map_or(Origin::Preparation, |it| it.origin),
                ..error.harmless()
            }),
        };
        self.answer(&entry, answer);
    }

    pub(super) fn answer_seen(
        &mut self,
        entry: &Entry,
        mut vms: Vec<Arc<Instance>>,
        as_of: Time,
        now: Time,
    ) {
        let deleted = vms
            .extract_if(.., |vm| vm.power == Power::Deleted)
            .collect();
        let is_crowded = vms.is_empty() && self.note_miss(entry, now);
        let mut knows_cluster = false;
        if let Request::Exists(lookup) = &entry.request {
            let (marks, known) = (&lookup.owner.marks, &mut self.known_clusters);
            let shows_cluster = vms
                .iter()
                .any(|it| !it.is_leftover() && it.has_marks(marks));
            knows_cluster = known.contains(marks) || (shows_cluster && known.insert(marks.clone()));
        }
        let sighting = Sighting {
            instances: vms,
            deleted,
            is_crowded,
            is_urgent: self.urgency.applies(Verb::Find, now),
            as_of,
            account: self.home().unwrap_or_default(),
            knows_cluster,
        };
        self.answer(entry, Ok(Outcome::Seen(sighting)));
    }

    /// What an intent stores of the account.
    fn home(&self) -> Option<Text> {
        let Account { id, region } = self.account()?;
        Some(match self.has_no_location {
            true => format!("{id}/{region}").into(),
            false => id.clone(),
        })
    }

    /// Returns whether others are being created, as a look by name comes before each create.
    fn note_miss(&mut self, entry: &Entry, now: Time) -> bool {
        let Request::Exists(Lookup {
            way: LookupKind::ByName | LookupKind::Survey(_),
            owner,
            ..
        }) = &entry.request
        else {
            return false;
        };
        let before = self.last_miss.replace((owner.uid.clone(), now));
        let is_company = |(uid, at)| uid != owner.uid && now - at < self.timeouts.poll;
        before.is_some_and(is_company) || !self.lane(Verb::Create).queue.is_empty()
    }
}
