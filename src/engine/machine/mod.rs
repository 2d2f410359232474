//! One Machine's actor: it feeds the reconciler, carries out each step, and keeps one timer.
//!
//! It is the Machine's only writer. It has at most one API request and one cloud request open, so
//! its mailbox holds little more than the watch's news.

mod describe;
mod request;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Handler, Message, SpawnHandle};
use tracing::{info, warn};

use super::active_config::ActiveConfig;
use super::cloud::job::About;
use super::cloud::router::Receipt;
use super::fleet::Suspect;
use super::kube_request::send_request;
use super::node_sync::NodeOrder;
use super::related::Topic;
use super::reports;
use super::shared::{Engine, View};
use super::supervisor::Crashed;
use crate::api::{
    CloudOrder, Input, Policy, Reconciler, Related, Situation, Step, Suspicion, Terms,
};
use crate::k8s::{KubeError, Recall};
use crate::lifecycle::UnknownOutcome;
use crate::model::{Blocked, Event, Holds, Object, Time};
use crate::node::Claim;
use crate::telemetry::logs;

/// How long a write or read of our own vouches for the object.
pub const CONFIRMATION: Duration = Duration::from_secs(30);

pub enum Order<M> {
    Begin,
    Observe(Arc<M>),
    /// Do nothing until the object has been read live.
    Reread,
    /// The Machines have been listed again.
    Relisted,
    /// The reply to our write or read, and the Events that waited for it.
    Replied(Box<Result<M, KubeError>>, Vec<Event>),
    Retire,
}

impl<M: 'static> Message for Order<M> {
    type Result = ();
}

pub struct MachineActor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    machine: Arc<F::Machine>,
    /// Tells this actor from the others that the Machine has had.
    incarnation: u32,
    reconciler: F,
    timer: Option<(Time, SpawnHandle)>,

    requesting: bool,
    /// Our version when the latest request was sent, and whether that was a write.
    asked_at: (u64, bool),
    /// The Machine is gone. The watch can say so before the reply to the write that released it.
    retired: bool,
    /// Our copy is known to be out of date.
    stale: bool,
    begun: bool,
    /// This process has had the machine job at some step.
    in_charge: bool,
    /// The active does not cover the Machine.
    dormant: bool,
    kube_request: Option<Recall>,
    doubt: UnknownOutcome,
    confirmed_until: Time,
    failures: u32,
    retry_at: Time,

    // What others hold on this Machine's behalf, to be withdrawn when it stops.
    receipt: Option<Receipt>,
    claim: Option<Arc<Claim>>,
    suspicion: (Suspicion, Terms),
    topics: Box<[Topic]>,
    draining: bool,
    blocked: Option<&'static str>,
    /// The same in full, and since when.
    obstacle: Option<Box<(Blocked, Time)>>,
    unchecked: bool,
}

impl<F: Reconciler> Actor for MachineActor<F> {
    type Context = actix::Context<Self>;
}

impl<F: Reconciler> MachineActor<F> {
    pub fn new(engine: Rc<Engine<F>>, machine: Arc<F::Machine>, incarnation: u32) -> Self {
        engine.context.metrics.unchecked.inc();
        engine.context.metrics.machines.inc();
        Self {
            engine,
            machine,
            incarnation,
            reconciler: F::default(),
            timer: None,
            requesting: false,
            asked_at: (0, false),
            retired: false,
            stale: false,
            begun: false,
            in_charge: false,
            dormant: false,
            kube_request: None,
            doubt: UnknownOutcome::default(),
            draining: false,
            confirmed_until: Time::EPOCH,
            failures: 0,
            retry_at: Time::EPOCH,
            receipt: None,
            claim: None,
            suspicion: Default::default(),
            topics: Box::default(),
            blocked: None,
            obstacle: None,
            unchecked: true,
        }
    }

    fn step(&mut self, input: Input, ctx: &mut actix::Context<Self>) {
        if self.retired {
            if !self.requesting {
                ctx.stop();
            }
            return;
        }
        let engine = self.engine.clone();
        let now = engine.context.now();
        let active = engine.context.active();
        let mut step = if self.is_active(&active) {
            self.decide(input, &active.policy, now)
        } else {
            self.leave_drains();
            Step {
                unchecked: !self.dormant || active.is_standby(),
                ..Step::default()
            }
        };
        let meta = self.machine.meta();
        match step.cloud.take() {
            Some(CloudOrder::Ask(scope, request)) => {
                let about = About::of(meta, &request);
                self.doubt.asked(&request);
                let asker = ctx.address().recipient();
                self.receipt = Some(engine.clouds.ask(scope, request, about, asker));
            }
            Some(CloudOrder::Revoke) => self.receipt.iter().for_each(Receipt::revoke),
            None => {}
        }
        if let Some(note) = &step.note {
            logs::about(&meta.key).in_scope(|| info!("{note}"));
        }
        self.emit(std::mem::take(&mut step.events));
        self.declare(&mut step);
        if let Some(state) = step.drain.take() {
            engine
                .node_sync
                .do_send(NodeOrder::Drain(self.machine.meta().uid.clone(), state));
        }
        if let Some(kube_request) = step.kube_request.take() {
            let recall = self.kube_request.get_or_insert_default();
            let control = engine.context.cluster.until(recall);
            let mut target = engine.context.target.until(recall);
            if self.machine.meta().deleted.is_some() {
                target = target.stopped_by(Holds::on_deletes);
            }
            engine
                .context
                .offload(ctx.address().recipient(), async move {
                    Input::KubeRequest(Box::new(
                        send_request(&control, &target, kube_request, now).await,
                    ))
                });
        }
        let wants_request = (self.stale || step.confirm || step.write.is_some())
            && !self.requesting
            && !self.dormant;
        let backing_off = wants_request && now < self.retry_at;
        if wants_request && !backing_off {
            self.request(
                step.write.filter(|_| !self.stale),
                step.blocked.is_some(),
                ctx,
            );
        }
        self.set_timer(
            Time::earliest(step.wake, backing_off.then_some(self.retry_at)),
            ctx,
        );
    }

    /// Whether the reconciler is to be stepped. A Machine that is not ours to change is watched and no
    /// more, and is taken up afterwards as it would be after a restart.
    fn is_active(&mut self, active: &ActiveConfig) -> bool {
        let meta = self.machine.meta();
        if active.policy.controllers.machine && !self.in_charge {
            // A standby's watch may not yet show the last leader's work on a VM that comes or goes.
            let in_motion = meta.deleted.is_some() || F::stored_id(&self.machine).is_none();
            if in_motion && active.is_elected {
                let Some(won_at) = self.engine.won_at.get() else {
                    return false;
                };
                if meta.version <= won_at {
                    (self.stale, self.begun, self.reconciler) = (true, false, F::default());
                }
            }
            self.in_charge = true;
        }
        let covered = active.covers(F::labels(&self.machine));
        if !covered && !std::mem::replace(&mut self.dormant, true) {
            self.receipt.iter().for_each(Receipt::revoke);
            self.kube_request.iter().for_each(Recall::call_off);
            self.reconciler = F::default();
        }
        // A new reconciler must not hear the answers that the old one was owed.
        self.dormant &= !covered || self.receipt.is_some() || self.kube_request.is_some();
        self.begun && !self.dormant
    }

    fn leave_drains(&mut self) {
        if std::mem::take(&mut self.draining) {
            self.engine.end_drain(&self.machine.meta().uid);
        }
    }

    fn decide(&mut self, input: Input, policy: &Policy, now: Time) -> Step {
        let (engine, meta) = (&*self.engine, self.machine.meta());
        let world = View::new(engine, meta);
        let confirmed = now < self.confirmed_until && !self.stale;
        let situation = Situation {
            machine: &*self.machine,
            confirmed,
            world: &world,
            policy,
            now,
        };
        let step = self.reconciler.step(input, &situation);
        let (draining, topics) = (world.asked_to_drain.get(), world.into_read());
        engine.related.follow(&meta.uid, &self.topics, &topics);
        self.topics = topics;
        match draining {
            true => self.draining = true,
            false => self.leave_drains(),
        }
        step
    }

    /// Passes on the standing wishes that have changed.
    fn declare(&mut self, step: &mut Step) {
        let (engine, meta) = (&*self.engine, self.machine.meta());
        if self.claim.as_deref() != step.claim.as_ref() {
            self.claim = step.claim.take().map(Arc::new);
            engine
                .node_sync
                .do_send(NodeOrder::Claim(meta.uid.clone(), self.claim.clone()));
        }
        let suspicion = (step.suspicion, step.terms);
        if std::mem::replace(&mut self.suspicion, suspicion) != suspicion {
            engine.fleet.do_send(Suspect {
                uid: meta.uid.clone(),
                cause: F::CAUSE,
                terms: step.terms,
                suspicion: step.suspicion,
                asker: None,
            });
        }
        let reason = step.blocked.as_ref().map(|blocked| blocked.reason());
        let since = self.obstacle.as_ref().filter(|_| self.blocked == reason);
        let since = since.map_or_else(|| engine.context.now(), |known| known.1);
        self.obstacle = step
            .blocked
            .clone()
            .map(|blocked| Box::new((blocked, since)));
        if self.blocked != reason {
            engine
                .context
                .metrics
                .blocked_changed(std::mem::replace(&mut self.blocked, reason), reason);
            if let Some(blocked) = &step.blocked {
                logs::about(&meta.key).in_scope(|| warn!("{blocked}"));
            }
        }
        let was_unchecked = std::mem::replace(&mut self.unchecked, step.unchecked);
        engine
            .context
            .metrics
            .unchecked
            .inc_by(i64::from(step.unchecked) - i64::from(was_unchecked));
    }

    fn emit(&self, events: Vec<Event>) {
        for event in events {
            self.engine
                .context
                .emit(F::Machine::RESOURCE, self.machine.meta(), event);
        }
    }

    fn set_timer(&mut self, wake: Option<Time>, ctx: &mut actix::Context<Self>) {
        if self.timer.map(|(due, _)| due) == wake {
            return;
        }
        if let Some((_, handle)) = self.timer.take() {
            ctx.cancel_future(handle);
        }
        self.timer = wake.map(|due| {
            let handle = ctx.run_later(self.engine.context.clock.until(due), |actor, ctx| {
                actor.timer = None;
                actor.step(Input::Wake, ctx);
            });
            (due, handle)
        });
    }
}

impl<F: Reconciler> Handler<Order<F::Machine>> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, order: Order<F::Machine>, ctx: &mut actix::Context<Self>) {
        match order {
            Order::Begin => self.begun = true,
            Order::Reread => self.stale = true,
            // After a restore of etcd, our own last write may be undone without any news of it.
            Order::Relisted => match self.engine.machines.get(&self.machine.meta().key) {
                Related::Found(listed) if listed.meta().version < self.machine.meta().version => {
                    self.stale = true
                }
                _ => return,
            },
            Order::Replied(reply, events) => self.replied(*reply, events),
            Order::Observe(new) => {
                let (seen, known) = (new.meta().version, self.machine.meta().version);
                if seen >= known {
                    // The echo of our own write is no news, but sharing the watch's copy frees ours.
                    self.machine = new;
                }
                if seen <= known {
                    return;
                }
                self.confirmed_until = self.confirmed_until.min(self.engine.context.now());
                self.retry_at = Time::EPOCH;
            }
            Order::Retire => {
                self.retired = true;
                self.receipt.iter().for_each(Receipt::revoke);
            }
        }
        self.step(Input::Wake, ctx);
    }
}

impl<F: Reconciler> Handler<Input> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, input: Input, ctx: &mut actix::Context<Self>) {
        match &input {
            Input::Cloud(answer) => {
                self.receipt = None;
                if let Err(error) = answer {
                    reports::failure(&self.engine, &self.machine, error.class);
                }
                if let Some(is_unknown) = self.doubt.heard(answer) {
                    let uid = &self.machine.meta().uid;
                    self.engine.context.metrics.outcome_unknown(uid, is_unknown);
                }
            }
            Input::KubeRequest(_) => self.kube_request = None,
            _ => {}
        }
        self.step(input, ctx);
    }
}

impl<F: Reconciler> Drop for MachineActor<F> {
    fn drop(&mut self) {
        self.receipt.iter().for_each(Receipt::revoke);
        self.declare(&mut Step::default());
        self.leave_drains();
        let meta = self.machine.meta();
        self.engine
            .context
            .metrics
            .outcome_unknown(&meta.uid, false);
        self.engine.related.follow(&meta.uid, &self.topics, &[]);
        self.engine.context.metrics.machines.dec();
        // The supervisor has already forgotten an actor that it retired.
        self.engine.supervisor.do_send(Crashed {
            key: meta.key.clone(),
            uid: meta.uid.clone(),
            incarnation: self.incarnation,
        });
    }
}
