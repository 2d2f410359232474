//! The way back: splitting a call's reply into each request's answer, or queueing them again.

use std::collections::HashMap;
use std::sync::Arc;

use super::dispatcher::{Dispatcher, Identity, Job, JobId, never_sent};
use super::lookup_cache::Question;
use super::queue::Entry;
use crate::model::{
    Call, Change, CloudError, ErrorClass, Instance, InstanceId, OperationId, Origin, Outcome,
    Reply, Request, Time, Verb,
};

/// A read gets this many tries before Machines hear of its failure, so that one bad reply does not
/// cost a status write for each of them.
const READ_TRIES: u8 = 3;

/// An operation that has not ended after this many lag windows has an unknown outcome.
const OPERATION_WINDOWS: u32 = 2;

type Replied = Result<Reply, CloudError>;

impl Dispatcher {
    pub fn finish(&mut self, job: JobId, reply: Replied, now: Time) {
        let Some(Job {
            verb,
            call,
            entries,
            started,
        }) = self.jobs.remove(&job)
        else {
            return;
        };
        let throttled = reply.as_ref().is_err_and(is_throttled);
        let lane = self.lane(verb);
        lane.throttles = if throttled {
            lane.throttles.saturating_add(1)
        } else {
            0
        };
        match call {
            Call::Identify => self.identified(reply, now),
            Call::List(_) => self.listed(reply, now),
            Call::Resolve(spec) => self.learned(Question::Resolve(spec), reply, now),
            Call::Measure(name) => self.learned(Question::Measure(name), reply, now),
            Call::Follow(asked) => self.followed(&asked, reply, now),
            // Back through the limiter, and never fanned out into single calls.
            _ if throttled => self.requeue(entries, now),
            Call::Find(_) | Call::Search(_) => self.looked(verb, entries, reply, started, now),
            Call::Create(launch, _)
                if reply
                    .as_ref()
                    .is_err_and(|error| error.class == ErrorClass::InvalidConfig) =>
            {
                // This fails the Machine for good, so see first that a fresh look-up agrees.
                self.memo.forget(&Question::Resolve(launch.spec.clone()));
                let refusal = reply.err().map(Box::new);
                entries.into_iter().for_each(|entry| {
                    self.route(
                        Entry {
                            refusal: refusal.clone(),
                            ..entry
                        },
                        now,
                    )
                });
            }
            Call::Create(..) | Call::Change(..) => self.mutated(entries, reply, now),
        }
    }

    fn identified(&mut self, reply: Replied, now: Time) {
        let Identity::Asked { failures } = self.identity else {
            return;
        };
        let error = match reply {
            Ok(Reply::Account(account)) => return self.identity = Identity::Known(account),
            other => failure(other),
        };
        if is_throttled(&error) {
            return self.identity = Identity::Unknown { due: now, failures };
        }
        let failures = failures.saturating_add(1);
        let wait = self.timeouts.retry.after(failures);
        self.identity = Identity::Unknown {
            due: now + wait.min(self.timeouts.refresh_period),
            failures,
        };
        if !is_passing(&error) || failures >= READ_TRIES.into() {
            let mut waiting: Vec<_> = self.sweep.take_waiting().collect();
            waiting.extend(self.memo.take_waiting());
            waiting.extend(
                self.lanes
                    .values_mut()
                    .flat_map(|lane| lane.queue.take_all()),
            );
            self.fail(waiting, &never_sent(error));
        }
    }

    fn listed(&mut self, reply: Replied, now: Time) {
        let added = match reply {
            Ok(Reply::Instances { found, next_page }) => self.sweep.add_page(found, next_page, now),
            other => Err(failure(other)),
        };
        match added {
            Ok(false) => {}
            Ok(true) => {
                let waiting = self.sweep.take_waiting();
                self.requeue(waiting, now);
            }
            Err(error) if is_throttled(&error) => self.sweep.repeat_page(),
            Err(error) => {
                let failures = self.sweep.page_failed(&self.timeouts, now);
                if !is_passing(&error) || failures >= READ_TRIES.into() {
                    self.sweep.abandon();
                    let waiting = self.sweep.take_waiting();
                    self.fail(waiting, &error);
                }
            }
        }
    }

    fn learned(&mut self, question: Question, reply: Replied, now: Time) {
        let lifetime = match &reply {
            Ok(_) => self.timeouts.lookup_cache,
            Err(error) if is_throttled(error) => return self.memo.set_asked(&question, false),
            // Long enough that a set with a bad image does not ask once per Machine.
            Err(_) => self.timeouts.retry.min,
        };
        let waiting = self.memo.learn(question, reply, now + lifetime, now);
        self.requeue(waiting, now);
    }

    fn looked(
        &mut self,
        verb: Verb,
        mut entries: Vec<Entry>,
        reply: Replied,
        as_of: Time,
        now: Time,
    ) {
        let found = match reply {
            Ok(Reply::Instances {
                found,
                next_page: None,
            }) => found,
            Ok(Reply::Partly {
                found,
                unsettled,
                error,
            }) => {
                // They cost a call each anyway. As one batch, every failure would undo them all.
                let is_open =
                    |entry: &mut Entry| entry.ids().iter().any(|id| unsettled.contains(id));
                let open = entries.extract_if(.., is_open);
                let alone: Vec<_> = open
                    .map(|entry| Entry {
                        half: Some(entry.ticket),
                        ..entry
                    })
                    .collect();
                if is_throttled(&error) {
                    self.requeue(alone, now);
                } else {
                    self.retry_reads(alone, &error, now);
                }
                found
            }
            other => return self.retry_reads(entries, &failure(other), now),
        };
        let by_id = found
            .into_iter()
            .map(|each| (each.id.clone(), Arc::new(each)));
        let found: HashMap<InstanceId, Arc<Instance>> = by_id.collect();
        for entry in entries {
            let mut instances: Vec<_> = match &entry.request {
                Request::Exists(lookup) if verb == Verb::Search => found
                    .values()
                    .filter(|each| each.answers_to(&lookup.owner))
                    .cloned()
                    .collect(),
                _ => entry
                    .ids()
                    .iter()
                    .filter_map(|id| found.get(id))
                    .cloned()
                    .collect(),
            };
            instances.sort_by(|one, other| one.id.cmp(&other.id));
            self.answer_sighting(&entry, instances, as_of);
        }
    }

    fn retry_reads(&mut self, entries: Vec<Entry>, error: &CloudError, now: Time) {
        for mut entry in entries {
            entry.failures += 1;
            if is_passing(error) && entry.failures < READ_TRIES {
                self.route(entry, now);
            } else {
                self.answer(entry.ticket, Err(error.clone()));
            }
        }
    }

    fn mutated(&mut self, entries: Vec<Entry>, reply: Replied, now: Time) {
        match reply {
            Ok(Reply::Accepted(operation)) => {
                let (first_poll, deadline) = (now + self.timeouts.poll, self.deadline(now));
                self.operations
                    .add(operation, entries, first_poll, deadline)
            }
            Ok(Reply::Created(id)) => self.succeed(entries, &id, now),
            Ok(Reply::Changed { refused }) => {
                for entry in entries {
                    let refusal = refused.iter().find(|(id, _)| entry.ids().contains(id));
                    self.answer(
                        entry.ticket,
                        refusal.map_or(Ok(Outcome::Done), |(_, error)| Err(error.clone())),
                    );
                }
            }
            other => self.fail_batch(entries, &failure(other), now),
        }
    }

    /// One bad member may have failed the batch, so halve it until the others are through.
    fn fail_batch(&mut self, mut entries: Vec<Entry>, error: &CloudError, now: Time) {
        if entries.len() < 2 || matches!(error.class, ErrorClass::OutcomeUnknown | ErrorClass::Auth)
        {
            return self.fail(entries, error);
        }
        let half = entries.len().div_ceil(2);
        for members in entries.chunks_mut(half) {
            let mark = members.first().map(|first| first.ticket);
            members.iter_mut().for_each(|entry| entry.half = mark);
        }
        self.requeue(entries, now);
    }

    fn deadline(&self, start: Time) -> Time {
        start + self.timeouts.lag_window.saturating_mul(OPERATION_WINDOWS)
    }

    /// Each operation has its own tries and its own deadline.
    fn followed(&mut self, asked: &[OperationId], reply: Replied, now: Time) {
        let mut news: HashMap<_, _> = match reply {
            Ok(Reply::Finished(news)) => news.into_iter().collect(),
            Err(error) if is_throttled(&error) => HashMap::new(),
            other => {
                let error = CloudError {
                    origin: Origin::Call,
                    ..failure(other)
                };
                let each = asked.iter().map(|id| (id.clone(), Err(error.clone())));
                each.collect()
            }
        };
        for operation in asked {
            let unread = match news.remove(operation) {
                Some(Ok(id)) => {
                    let entries = self.operations.finish(operation);
                    self.succeed(entries, &id, now);
                    continue;
                }
                Some(Err(error)) if error.origin == Origin::Operation => {
                    let entries = self.operations.finish(operation);
                    self.fail_batch(entries, &error, now);
                    continue;
                }
                other => other.and_then(Result::err),
            };
            let failures = self.operations.polled(operation, unread.is_some());
            if failures >= READ_TRIES || self.operations.is_overdue(operation, now) {
                // The operation goes on without us.
                let unknown = CloudError {
                    class: ErrorClass::OutcomeUnknown,
                    ..unread.unwrap_or_else(overdue)
                };
                let entries = self.operations.finish(operation);
                self.fail(entries, &unknown);
            }
        }
        self.operations.end_poll(now + self.timeouts.poll);
    }

    fn succeed(&mut self, entries: Vec<Entry>, id: &InstanceId, now: Time) {
        for entry in entries {
            match entry.change() {
                None => self.answer(entry.ticket, Ok(Outcome::Created(id.clone()))),
                Some(Change::Join(_) | Change::Leave(_)) if self.deadline(entry.since) <= now => {
                    self.answer(entry.ticket, Err(overdue()))
                }
                // A group may take several operations; the driver says when none is left.
                Some(Change::Join(_) | Change::Leave(_)) => self.route(entry, now),
                Some(Change::Delete) => self.answer(entry.ticket, Ok(Outcome::Deleted)),
                Some(_) => self.answer(entry.ticket, Ok(Outcome::Done)),
            }
        }
    }

    fn requeue(&mut self, entries: impl IntoIterator<Item = Entry>, now: Time) {
        entries.into_iter().for_each(|entry| self.route(entry, now));
    }

    fn fail(&mut self, entries: impl IntoIterator<Item = Entry>, error: &CloudError) {
        entries
            .into_iter()
            .for_each(|entry| self.answer(entry.ticket, Err(error.clone())));
    }
}

fn is_throttled(error: &CloudError) -> bool {
    matches!(error.class, ErrorClass::Throttled(_))
}

fn is_passing(error: &CloudError) -> bool {
    matches!(error.class, ErrorClass::OutcomeUnknown | ErrorClass::Busy)
}

fn overdue() -> CloudError {
    CloudError::new(
        ErrorClass::OutcomeUnknown,
        "OperationTimedOut",
        "the cloud accepted the request and has not finished it in time",
    )
}

/// The error of a reply that is not what the call expects.
fn failure(reply: Replied) -> CloudError {
    let mismatch = || {
        CloudError::new(
            ErrorClass::OutcomeUnknown,
            "UnexpectedReply",
            "the reply does not fit the call",
        )
    };
    reply.err().unwrap_or_else(mismatch)
}
