//! The actor of one scope: it feeds a dispatcher, and runs the calls that come out on the I/O pool.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Handler, SpawnHandle};
use tokio::sync::oneshot;

use super::allowance::Allowance;
use super::job::Job;
use super::scopes::Clouds;
use super::timing;
use crate::cloud::Driver;
use crate::dispatch::{Dispatcher, JobId, Output, Ticket};
use crate::engine::context::Context;
use crate::engine::messages::{Asker, CloudMessage, Notice, Requester};
use crate::k8s::{ExitOnPanic, GateClosed};
use crate::model::{Account, Answer, Cloud, CloudError, HashMap, LimitKind, Reply, Scope, Time};
use crate::telemetry::metrics::ScopeSample;

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// Scopes that share a limiter would wake together, and the same one would always win the token.
const MAX_JITTER_MICROS: u64 = 3000;

pub struct CloudActor {
    serial: u64,
    scope: Scope,
    driver: Arc<dyn Driver>,
    context: Rc<Context>,
    clouds: Rc<Clouds>,
    dispatcher: Dispatcher,
    /// Until the account is known, one that all unidentified scopes of the place share.
    allowance: Rc<Allowance>,
    askers: HashMap<Ticket, Asker>,
    requesters: HashMap<Ticket, Box<Requester>>,
    permits: HashMap<JobId, oneshot::Sender<()>>,
    timer: Option<(Time, SpawnHandle)>,
    pump_queued: bool,
    /// The limit that is holding calls back, and since when that is uncounted.
    limited: Option<(&'static str, LimitKind, Time)>,
    _exit_on_panic: ExitOnPanic,
}

impl Actor for CloudActor {
    type Context = actix::Context<Self>;

    fn started(&mut self, ctx: &mut actix::Context<Self>) {
        ctx.run_interval(SAMPLE_PERIOD, |actor, ctx| {
            if actor.askers.is_empty()
                && actor.dispatcher.is_idle()
                && actor.clouds.retire_if_idle(&actor.scope)
            {
                actor.allowance.note_backlog(actor.serial, Vec::new());
                actor.context.metrics.sample_scope(actor.serial, None);
                return ctx.stop();
            }
            actor.sample();
        });
    }
}

impl Handler<CloudMessage> for CloudActor {
    type Result = ();

    fn handle(&mut self, message: CloudMessage, ctx: &mut actix::Context<Self>) {
        let now = self.context.now();
        match message {
            CloudMessage::Ask(ticket, request, asker, about) => {
                self.requesters.extend(about.map(|about| (ticket, about)));
                match asker {
                    Asker::Machine(_) => self.dispatcher.submit_repeatable(ticket, request, now),
                    Asker::Task(_) => self.dispatcher.submit(ticket, request, now),
                }
                self.askers.insert(ticket, asker);
            }
            CloudMessage::Revoke(ticket) if self.askers.contains_key(&ticket) => {
                self.dispatcher.revoke(ticket)
            }
            CloudMessage::Revoke(_) => {}
            CloudMessage::Expedite => self.dispatcher.expedite(now),
            CloudMessage::Locate(ticket, mut state, reply) => {
                let limit = self.limited.map(|(limit, ..)| limit);
                state.request = self.dispatcher.locate(ticket, limit);
                return drop(reply.send(*state));
            }
            CloudMessage::RatePermit(job, action, permit) => {
                self.allowance.note_call(action);
                self.permits.insert(job, permit);
                self.dispatcher.ask_turn(job, action);
            }
            CloudMessage::Throttled(action, sent, hint) => {
                let mut limiter = self.allowance.limiter.borrow_mut();
                limiter.throttled(action, sent, hint, now)
            }
            CloudMessage::Remaining(limit, calls) => {
                return self.allowance.limiter.borrow_mut().lower(limit, calls, now);
            }
            CloudMessage::Finished(job, reply) => self.finished(job, reply),
            CloudMessage::Wake => {
                self.pump_queued = false;
                return self.pump(ctx);
            }
        }
        // One pump at the back of the mailbox serves all that is in it.
        if !std::mem::replace(&mut self.pump_queued, true) {
            ctx.address().do_send(CloudMessage::Wake);
        }
    }
}

impl CloudActor {
    pub fn new(scope: Scope, driver: Arc<dyn Driver>, clouds: Rc<Clouds>) -> Self {
        let context = clouds.context.clone();
        let (timeouts, has_no_location) = (
            context.policy.timeouts.clone(),
            scope.place.location.is_empty(),
        );
        let dispatcher = Dispatcher::new(timeouts, has_no_location, |verb| driver.cost(verb));
        Self {
            serial: clouds.serial.get(),
            dispatcher,
            allowance: clouds.allowance(scope.place.cloud, &unidentified(&scope)),
            scope,
            driver,
            context,
            clouds,
            askers: HashMap::default(),
            requesters: HashMap::default(),
            permits: HashMap::default(),
            timer: None,
            pump_queued: false,
            limited: None,
            _exit_on_panic: ExitOnPanic,
        }
    }

    fn pump(&mut self, ctx: &mut actix::Context<Self>) {
        let now = self.context.now();
        let (wake, refusal) = match self.context.gate.check() {
            Ok(()) | Err(GateClosed::Shadow) => {
                let mut limiter = self.allowance.limiter.borrow_mut();
                self.dispatcher.poll(&mut limiter, now)
            }
            Err(GateClosed::Stopping) => {
                // A job that waited for a further call would hold up the handover.
                self.permits.clear();
                (None, None)
            }
            Err(_) => (None, None),
        };
        self.count_time_held(now);
        self.limited = refusal.map(|it| (it.limit, self.allowance.kind_of(it.limit, now), now));
        for output in self.dispatcher.take_outputs() {
            self.carry_out(output, ctx);
        }
        // A timer that fires early costs one idle pump, which is cheaper than moving it each time.
        if let Some(wake) = wake.filter(|wake| self.timer.is_none_or(|(due, _)| *wake < due)) {
            if let Some((_, handle)) = self.timer {
                ctx.cancel_future(handle);
            }
            let jitter = Duration::from_micros(fastrand::u64(..MAX_JITTER_MICROS));
            let delay = (wake - now) + if wake > now { jitter } else { Duration::ZERO };
            let handle = ctx.run_later(delay, |actor, ctx| {
                actor.timer = None;
                actor.pump(ctx);
            });
            self.timer = Some((wake, handle));
        }
    }

    fn count_time_held(&mut self, now: Time) {
        if let Some((limit, kind, since)) = &mut self.limited {
            let held = now - std::mem::replace(since, now);
            (self.context.metrics).cloud_limited(self.scope.place.cloud, limit, held);
            self.allowance.note_held(*kind, held);
        }
    }

    fn carry_out(&mut self, output: Output, ctx: &actix::Context<Self>) {
        match output {
            Output::Answer(ticket, answer) => {
                if let Some(asker) = self.askers.remove(&ticket) {
                    let asker = (asker, self.requesters.remove(&ticket));
                    deliver(&self.context, self.scope.place.cloud, ticket, asker, answer);
                }
            }
            Output::Resume(job) => {
                let permit = self.permits.remove(&job);
                let permit = permit.filter(|_| !self.dispatcher.is_withdrawn(job));
                permit.map(|it| it.send(()));
            }
            Output::Start {
                job,
                call,
                prepaid,
                tickets,
                waited,
            } => {
                let (context, cloud) = (&self.context, self.scope.place.cloud);
                if let Some(action) = prepaid.filter(|_| !tickets.is_empty()) {
                    let metrics = &context.metrics;
                    metrics.cloud_batch(cloud, action, tickets.len(), waited);
                }
                prepaid.inspect(|action| self.allowance.note_call(action));
                let askers = tickets
                    .iter()
                    .filter_map(|ticket| self.requesters.get(ticket));
                self.clouds.in_flight.update(|jobs| jobs + 1);
                let job = Job {
                    id: job,
                    cloud,
                    call,
                    machines: askers.map(|about| Requester::clone(about)).collect(),
                    prepaid,
                    actor: ctx.address().recipient(),
                    gate: context.gate.clone(),
                    clock: context.clock,
                    started: context.now(),
                    metrics: context.metrics.clone(),
                    sent: Default::default(),
                };
                context.io.spawn(job.run(self.driver.clone()));
            }
        }
    }

    fn finished(&mut self, job: JobId, reply: Result<Reply, CloudError>) {
        self.clouds.in_flight.update(|jobs| jobs.saturating_sub(1));
        self.allowance.limiter.borrow_mut().end();
        let now = self.context.now();
        (self.allowance).note_job(now - self.dispatcher.start_of(job).unwrap_or(now));
        if let Ok(Reply::Account(account)) = &reply {
            self.allowance = self.clouds.allowance(self.scope.place.cloud, account);
        }
        self.dispatcher.finish(job, reply, now);
    }

    fn sample(&mut self) {
        let (now, cloud) = (self.context.now(), self.scope.place.cloud);
        self.count_time_held(now);
        let account = self.dispatcher.account();
        let mut sample = ScopeSample {
            cloud,
            account: account.map_or_else(|| unidentified(&self.scope), Account::clone),
            depths: Vec::new(),
            rates: Vec::new(),
            binding: None,
            seconds_to_empty: None,
            oldest_queued: now - self.dispatcher.oldest().unwrap_or(now),
            sweep_age: self.dispatcher.unswept_since().map(|since| now - since),
        };
        if account.is_some() {
            sample.depths = self.dispatcher.depths().collect();
            sample.rates = self.allowance.limiter.borrow().rates(now);
            (self.allowance).note_backlog(self.serial, self.dispatcher.backlog());
        }
        let (binding, seconds) = self.allowance.sample(now);
        sample.binding = binding.map(|limit| self.clouds.name_of(cloud, &sample.account, limit));
        sample.seconds_to_empty = account.map(|_| seconds);
        self.context.metrics.sample_scope(self.serial, Some(sample));
    }
}

pub fn deliver(
    context: &Context,
    cloud: Cloud,
    ticket: Ticket,
    (asker, about): (Asker, Option<Box<Requester>>),
    answer: Answer,
) {
    about.inspect(|about| timing::note(context, cloud, about, &answer));
    match asker {
        Asker::Machine(uid) => context.notify(&uid, Notice::Answered(ticket, answer)),
        Asker::Task(sender) => drop(sender.send(answer)),
    }
}

fn unidentified(scope: &Scope) -> Account {
    Account {
        id: "".into(),
        region: scope.place.region().into(),
    }
}
