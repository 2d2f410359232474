//! The way back: splitting a call's reply into each request's answer, or queueing them again.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::dispatcher::{Dispatcher, Job, JobId};
use super::queue::{Entry, Queue, READ_TRIES};
use crate::model::ErrorClass::{Auth, InvalidConfig, OutcomeUnknown};
use crate::model::{
    Call, Change, CloudError, CloudResult, HashMap, InstanceId, OperationId, Origin, Outcome,
    Reply, Request, Sabotage, Time, Verb,
};

/// An operation that has not ended after this many lag windows has an unknown outcome.
const OPERATION_WINDOWS: u32 = 2;
/// A request that is still being prepared after this many steps is going round in circles.
const MAX_STEPS: u8 = 100;

impl Dispatcher {
    pub fn finish(&mut self, job: JobId, reply: CloudResult<Reply>, now: Time) {
        let Some(job) = self.jobs.remove(&job) else {
            return;
        };
        let reply = match reply {
            Err(error) if Sabotage::ErrorsByStatus.is_on() && error.is_throttled() => {
                Err(error.with_class(InvalidConfig))
            }
            reply => reply,
        };
        let throttled = reply.as_ref().is_err_and(CloudError::is_throttled);
        let lane = self.lane(job.verb);
        lane.in_flight -= 1;
        lane.throttles = match throttled {
            true => lane.throttles.saturating_add(1),
            false => 0,
        };
        if reply.as_ref().is_err_and(|it| it.class != OutcomeUnknown) {
            self.uncounted.push((job.verb, job.entries.len()));
        }
        match (&job.call, reply) {
            (Call::Resolve(_) | Call::Measure(_), reply) => self.learned(job.call, reply, now),
            (Call::Follow(asked), reply) => self.followed(asked, reply, now),
            // Back through the limiter, and never fanned out into single calls.
            _ if throttled => self.requeue(job.entries, now),
            (Call::Identify, Ok(Reply::Account(account))) => self.account = Some(account),
            (Call::Identify, other) => self.unidentified(failure(other), now),
            (Call::List(_), reply) => self.listed(reply, now),
            (Call::Find(_) | Call::Search(_), reply) => self.looked(job, reply, now),
            (Call::Create(..) | Call::CreateBatch(..), reply) => {
                self.created(job.entries, reply, now)
            }
            (Call::Change(..), reply) => self.mutated(job.entries, reply, now),
        }
    }

    /// Backs off a call that many requests wait for. Returns whether they should hear of it.
    fn gives_up(&mut self, verb: Verb, error: &CloudError, now: Time) -> bool {
        let lane = self.lanes.entry(verb).or_default();
        lane.failures = lane.failures.saturating_add(1);
        let wait = self.timeouts.retry.after(lane.failures);
        lane.not_before = now + wait.min(self.timeouts.refresh_period);
        !error.is_transient() || lane.failures >= READ_TRIES.into()
    }

    fn unidentified(&mut self, mut error: CloudError, now: Time) {
        if self.gives_up(Verb::Identify, &error, now) {
            let waiting = Vec::from_iter(self.queues().flat_map(Queue::take_all));
            self.lookups.open.clear();
            error.origin = Origin::Preparation;
            let error = error.harmless();
            self.fail(waiting, &error);
            self.sweep.routine.end_sweep(Some(error));
        }
    }

    fn listed(&mut self, reply: CloudResult<Reply>, now: Time) {
        let added = match reply {
            Ok(Reply::Instances { found, next_page }) => self.sweep.add_page(found, next_page, now),
            other => Err(failure(other)),
        };
        match added {
            Ok(is_complete) => {
                self.lane(Verb::List).failures = 0;
                let waiting = is_complete.then(|| self.sweep.end(None));
                self.requeue(waiting.into_iter().flatten(), now);
            }
            Err(error) if self.gives_up(Verb::List, &error, now) => {
                let waiting = self.sweep.end(Some(error.clone()));
                self.fail(waiting, &error);
            }
            Err(_) => {}
        }
    }

    /// Answers the next few routine requests whose sweep has ended.
    pub(super) fn answer_routine(&mut self, now: Time) {
        let (ended, failure) = self.sweep.routine.take_ended();
        for (ticket, entry) in ended {
            match (&failure, entry) {
                (Some(error), _) => self.answer_ticket(ticket, Err(error.clone())),
                (None, Some(entry)) => self.route(*entry, now),
                (None, None) => self.answer_ticket(ticket, Ok(Outcome::Revoked)),
            }
        }
    }

    fn learned(&mut self, call: Call, reply: CloudResult<Reply>, now: Time) {
        let lifetime = match &reply {
            Ok(_) => self.timeouts.lookup_cache,
            // Long enough that a set with a bad image does not ask once per Machine.
            Err(_) => self.timeouts.retry.min,
        };
        self.lookups.drop_expired(now);
        let mut waiting = self.lookups.finish(call, reply, now + lifetime);
        self.requeue(waiting.take_all(), now);
    }

    fn looked(&mut self, mut job: Job, reply: CloudResult<Reply>, now: Time) {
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
                let is_open = |it: &mut Entry| it.ids().iter().any(|id| unsettled.contains(id));
                for mut entry in job.entries.extract_if(.., is_open) {
                    // They cost a call each anyway. As one batch, a failure would undo them all.
                    entry.half = Some(entry.ticket);
                    self.retry_read(entry, &error, now);
                }
                found
            }
            other => {
                let error = failure(other);
                let retry = |entry| self.retry_read(entry, &error, now);
                return job.entries.into_iter().for_each(retry);
            }
        };
        let found = BTreeMap::from_iter(found.into_iter().map(|vm| (vm.id.clone(), Arc::new(vm))));
        for entry in job.entries {
            let vms = match &entry.request {
                Request::Exists(lookup) if job.verb == Verb::Search => {
                    Vec::from_iter(found.values().filter(|vm| vm.answers_to(&lookup.owner)))
                }
                _ => Vec::from_iter(entry.ids().iter().sorted().filter_map(|id| found.get(id))),
            };
            self.answer_seen(&entry, vms.into_iter().cloned().collect(), job.started, now);
        }
    }

    fn retry_read(&mut self, mut entry: Entry, error: &CloudError, now: Time) {
        entry.failures += u8::from(!error.is_throttled());
        match error.is_transient() && entry.failures < READ_TRIES {
            true => self.route(entry, now),
            false => self.answer(&entry, Err(error.clone())),
        }
    }

    fn created(&mut self, entries: Vec<Entry>, reply: CloudResult<Reply>, now: Time) {
        match reply {
            Ok(Reply::CreatedBatch(ids)) if ids.len() == entries.len() => {
                for (entry, id) in entries.into_iter().zip(ids) {
                    match id {
                        Some(id) => self.answer(&entry, Ok(Outcome::Created(id))),
                        // A short launch gives no reason. The next call is served, or does.
                        None => self.route(entry, now),
                    }
                }
            }
            // This fails the Machine for good, so see first that a fresh look-up agrees.
            Err(error) if error.class == InvalidConfig => {
                for mut entry in entries {
                    if let Some(launch) = entry.launch() {
                        self.lookups
                            .known
                            .remove(&Call::Resolve(launch.spec.clone()));
                    }
                    entry.refusal = Some(error.clone().into());
                    self.route(entry, now);
                }
            }
            // The members of a batch are alike, so no half of it would fare better.
            reply if entries.len() > 1 => self.fail(entries, &failure(reply)),
            reply => self.mutated(entries, reply, now),
        }
    }

    fn mutated(&mut self, mut entries: Vec<Entry>, reply: CloudResult<Reply>, now: Time) {
        let is_step = matches!(reply, Ok(Reply::Preparing(_)));
        match reply {
            Ok(Reply::Accepted(id) | Reply::Preparing(id)) => {
                for entry in &mut entries {
                    entry.is_preparing = is_step;
                    entry.steps = entry.steps.saturating_add(is_step.into());
                }
                let (first_poll, deadline) = (self.next_follow(now), self.deadline(now));
                self.operations.add(id, entries, first_poll, deadline)
            }
            Ok(Reply::Created(id)) => self.succeed(entries, &id, now),
            Ok(Reply::Changed { refused }) => {
                for entry in entries {
                    let refusal = refused.iter().find(|(id, _)| entry.ids().contains(id));
                    let answer = refusal.map_or(Ok(Outcome::Done), |(_, error)| Err(error.clone()));
                    self.answer(&entry, answer);
                }
            }
            other => self.fail_batch(entries, &failure(other), now),
        }
    }

    /// One bad member may have failed the batch, so halve it until the others are through.
    fn fail_batch(&mut self, mut entries: Vec<Entry>, error: &CloudError, now: Time) {
        if entries.len() < 2 || matches!(error.class, OutcomeUnknown | Auth) {
            return self.fail(entries, error);
        }
        let half = entries.len().div_ceil(2);
        for members in entries.chunks_mut(half) {
            let mark = members.first().map(|first| first.ticket);
            members
                .iter_mut()
                .for_each(|it| (it.half, it.is_preparing) = (mark, false));
        }
        self.requeue(entries, now);
    }

    fn next_follow(&self, now: Time) -> Time {
        now + (self.urgency).shorten(self.timeouts.poll, Verb::Follow, now)
    }

    fn deadline(&self, start: Time) -> Time {
        start + self.timeouts.lag_window.saturating_mul(OPERATION_WINDOWS)
    }

    /// Each operation has its own tries and its own deadline.
    fn followed(&mut self, asked: &[OperationId], reply: CloudResult<Reply>, now: Time) {
        let (mut news, unread) = match reply {
            Ok(Reply::Finished(news)) => (HashMap::<_, _>::from_iter(news), None),
            other => (HashMap::default(), Some(failure(other))),
        };
        let mut unread = unread.filter(|error| !error.is_throttled());
        unread.iter_mut().for_each(|it| it.origin = Origin::Call);
        for id in asked {
            let unread = match news.remove(id) {
                Some(Ok(instance)) => {
                    let entries = self.operations.finish(id);
                    self.succeed(entries, &instance, now);
                    continue;
                }
                Some(Err(error)) if error.origin == Origin::Operation => {
                    let entries = self.operations.finish(id);
                    self.fail_batch(entries, &error, now);
                    continue;
                }
                Some(Err(error)) => Some(error),
                None => unread.clone(),
            };
            if self.operations.is_lost(id, unread.is_some(), now) {
                // The operation goes on without us.
                let unknown = unread.unwrap_or_else(overdue).with_class(OutcomeUnknown);
                let entries = self.operations.finish(id);
                self.fail(entries, &unknown);
            }
        }
        self.operations.end_poll(self.next_follow(now));
    }

    fn succeed(&mut self, entries: Vec<Entry>, id: &InstanceId, now: Time) {
        for mut entry in entries {
            match entry.change() {
                _ if entry.is_preparing && entry.steps > MAX_STEPS => {
                    self.fail([entry], &overdue())
                }
                _ if entry.is_preparing => {
                    entry.is_preparing = false;
                    self.route(entry, now)
                }
                None | Some(Change::Allocate(_)) => {
                    self.answer(&entry, Ok(Outcome::Created(id.clone())))
                }
                Some(Change::Delete) => self.answer(&entry, Ok(Outcome::Deleted)),

                // A group may take several operations; the driver says when none is left.
                Some(Change::Join(_) | Change::Leave(_)) => {
                    match now < self.deadline(entry.since) {
                        true => self.route(entry, now),
                        false => self.answer(&entry, Err(overdue())),
                    }
                }
                Some(_) => self.answer(&entry, Ok(Outcome::Done)),
            }
        }
    }

    fn requeue(&mut self, entries: impl IntoIterator<Item = Entry>, now: Time) {
        entries.into_iter().for_each(|entry| self.route(entry, now));
    }

    fn fail(&mut self, entries: impl IntoIterator<Item = Entry>, error: &CloudError) {
        for entry in entries {
            let mut error = error.clone();
            if entry.is_preparing {
                error.origin = Origin::Preparation;
            }
            self.answer(&entry, Err(error));
        }
    }
}

fn overdue() -> CloudError {
    let message = "the cloud accepted the request and has not finished it in time";
    CloudError {
        // Its request ID would only lead back to it, so a create moves on to its next attempt.
        origin: Origin::Operation,
        ..CloudError::new(OutcomeUnknown, "OperationTimedOut", message)
    }
}

/// The error of a reply that is not what the call expects.
fn failure(reply: CloudResult<Reply>) -> CloudError {
    let message = "the reply does not fit the call";
    let mismatch = || CloudError::new(OutcomeUnknown, "UnexpectedReply", message);
    reply.err().unwrap_or_else(mismatch)
}
