//! The way in: a request is answered from what is known, or put in the queue of its call.

use super::dispatcher::{Dispatcher, never_sent};
use super::lookup_cache::Question;
use super::queue::Entry;
use crate::model::{CloudError, ErrorClass, Outcome, Reply, Request, Time, Verb, Way};

impl Dispatcher {
    /// Answers from what is known, or puts the request where it must wait.
    pub(super) fn route(&mut self, entry: Entry, now: Time) {
        if self.revoked.contains(&entry.ticket) {
            return self.answer(entry.ticket, Ok(Outcome::Revoked));
        }
        let verb = match &entry.request {
            Request::Exists(lookup) => match lookup.way {
                Way::ById => Verb::Find,
                Way::ByName => Verb::Search,
                Way::Sweep(after) | Way::Survey(after) => {
                    return match (self.sweep.covers(after, &self.timeouts, now), lookup.way) {
                        (Some(as_of), _) => self.answer_sighting(
                            &entry,
                            self.sweep.inventory.matches(lookup),
                            as_of,
                        ),
                        (None, Way::Sweep(_)) => self.sweep.routine.push(entry),
                        (None, _) => self.sweep.urgent.push(entry),
                    };
                }
            },
            Request::Census(marks, after) => {
                return match self.sweep.covers(*after, &self.timeouts, now) {
                    Some(as_of) => {
                        self.answer_sighting(&entry, self.sweep.inventory.marked(marks), as_of)
                    }
                    None => self.sweep.routine.push(entry),
                };
            }
            Request::Create(_) if entry.resolved.is_some() && entry.refusal.is_none() => {
                Verb::Create
            }
            Request::Create(launch) => {
                return self.consult(Question::Resolve(launch.spec.clone()), entry, now);
            }
            Request::Check(spec) => {
                return self.consult(Question::Resolve(spec.clone()), entry, now);
            }
            Request::Measure(name) => {
                return self.consult(Question::Measure(name.clone()), entry, now);
            }
            Request::Update(_, change) => change.verb(),
            Request::Delete(_) => Verb::Delete,
        };
        self.lane(verb).queue.push(entry);
    }

    fn consult(&mut self, question: Question, mut entry: Entry, now: Time) {
        match (self.memo.recall(&question, now).cloned(), &entry.request) {
            (None, _) => self.memo.wait(question, entry),
            (Some(Ok(Reply::Resolved(spec))), Request::Create(_)) => {
                let is_unchanged = entry.resolved.replace(spec) == entry.resolved;
                match entry.refusal.take() {
                    None => self.route(entry, now),
                    Some(error) if is_unchanged => self.answer(entry.ticket, Err(*error)),
                    Some(error) => self.answer(
                        entry.ticket,
                        Err(CloudError {
                            class: ErrorClass::Busy,
                            ..*error
                        }),
                    ),
                }
            }
            (Some(Ok(Reply::Resolved(spec))), _) => {
                self.answer(entry.ticket, Ok(Outcome::Resolved(spec)))
            }
            (Some(Ok(Reply::Capacity(capacity))), _) => {
                self.answer(entry.ticket, Ok(Outcome::Measured(capacity)))
            }
            (Some(Ok(_)), _) => self.answer(entry.ticket, Ok(Outcome::Done)),
            (Some(Err(error)), _) => {
                let mut error = never_sent(error);
                // A create that the cloud called invalid has gone out, and may have spent its token.
                if let Some(refusal) = entry.refusal {
                    error.origin = refusal.origin;
                }
                self.answer(entry.ticket, Err(error))
            }
        }
    }
}
