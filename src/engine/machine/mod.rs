//! One Machine's actor: it feeds the reconciler, carries out each step, and keeps one timer.
//!
//! It has at most one request open for the Machine, one for another object and one to the cloud, so
//! its mailbox holds little more than the watch's news.

mod reported;
mod request;
mod state;
mod view;

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorContext, AsyncContext, Handler, SpawnHandle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use self::reported::Reported;
pub use self::state::Freshness;
use self::state::{Duty, Next, State, Takeover};
pub use self::view::View;
use super::cloud::Receipt;
use super::messages::{
    Describe, MachineMessage, NodeMessage, OthersPatch, Requester, SupervisorMessage,
};
use super::node_sync;
use super::shared::Engine;
use crate::api::{CloudOrder, Input, KubeRequest, Observed, Reconciler, Reply, Step};
use crate::k8s::{Host, KubeError, Lane};
use crate::lifecycle::UnknownOutcome;
use crate::model::{Answer, Holds, Object, Related, Request, Sabotage, Scope, Time, Wait};
use crate::telemetry::debug_endpoint::{self, ActorState};
use crate::telemetry::incumbents::{Operation, Queue};
use crate::telemetry::logs;

pub struct MachineActor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    machine: Arc<F::Machine>,
    /// Tells this actor from the others that the Machine has had.
    incarnation: u32,
    reconciler: F,
    state: State,
    reported: Reported,
    timer: Option<(Time, SpawnHandle)>,
    cloud_request: Option<Receipt>,
    kube_request: Option<DropGuard>,
    outcome: UnknownOutcome,
    /// It waits for the open request to end. A second one is dropped, and its sender tries again.
    others_patch: Option<Box<OthersPatch>>,
}

impl<F: Reconciler> Actor for MachineActor<F> {
    type Context = actix::Context<Self>;
}

impl<F: Reconciler> Handler<MachineMessage<F::Machine>> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, message: MachineMessage<F::Machine>, ctx: &mut Self::Context) {
        let known = self.machine.meta().version;
        match message {
            MachineMessage::Observe(new, queued) => {
                drop(queued);
                let seen = new.meta().version;
                if seen >= known {
                    // The echo of our own write is no news, but sharing the watch's copy frees ours.
                    self.machine = new;
                }
                if seen <= known {
                    return;
                }
                self.state.changed(self.engine.context.now());
            }
            MachineMessage::Reread | MachineMessage::Relisted
                if Sabotage::IgnoreRestore.is_on() =>
            {
                return;
            }
            MachineMessage::Reread => self.state.outdate(),
            // After a restore of etcd, our own last write may be undone without any news of it.
            MachineMessage::Relisted => match self.engine.machines.get(&self.machine.meta().key) {
                Related::Found(listed) if listed.meta().version < known => self.state.outdate(),
                // The write that removes a Machine leaves its version as it was.
                Related::Found(listed)
                    if listed.meta() == self.machine.meta()
                        && !Arc::ptr_eq(&listed, &self.machine) =>
                {
                    self.machine = listed;
                }
                _ => return,
            },
            MachineMessage::Replied(reply, events) => self.replied(*reply, events),
            MachineMessage::Describe(reply) => return self.describe(reply),
            MachineMessage::Patch(patch) => _ = self.others_patch.get_or_insert(patch),
            MachineMessage::Retire => {
                self.state.duty = Duty::Retired;
                self.cloud_request.iter().for_each(Receipt::revoke);
            }
        }
        self.step(Input::Wake, ctx);
    }
}

impl<F: Reconciler> Handler<Input> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, input: Input, ctx: &mut Self::Context) {
        match &input {
            Input::Cloud(answer) => self.answered(answer),
            Input::KubeRequest(_) => self.kube_request = None,
            _ => {}
        }
        self.step(input, ctx);
    }
}

impl<F: Reconciler> MachineActor<F> {
    pub fn new(
        engine: Rc<Engine<F>>,
        machine: Arc<F::Machine>,
        copy: Freshness,
        incarnation: u32,
    ) -> Self {
        let mut reported = Reported::default();
        reported.declare(&engine, machine.meta(), &mut idle(true));
        engine.context.metrics.machines.inc();
        Self {
            engine,
            machine,
            incarnation,
            reconciler: F::default(),
            state: State {
                copy,
                ..State::default()
            },
            reported,
            timer: None,
            cloud_request: None,
            kube_request: None,
            outcome: UnknownOutcome::default(),
            others_patch: None,
        }
    }

    fn step(&mut self, input: Input, ctx: &mut actix::Context<Self>) {
        match self.state.duty {
            Duty::Retired if self.state.open.is_none() => return ctx.stop(),
            Duty::Retired => return,
            Duty::Acting | Duty::Dormant => {}
        }
        let (engine, now) = (self.engine.clone(), self.engine.context.now());
        let _work = engine.context.metrics.incumbents.begin(self.queue());
        let mut step = self.decide(input, now);
        match step.cloud.take() {
            Some(CloudOrder::Ask(scope, request)) => self.ask_cloud(scope, request, ctx),
            Some(CloudOrder::Revoke) => self.cloud_request.iter().for_each(Receipt::revoke),
            None => {}
        }
        let meta = self.machine.meta();
        if let Some(note) = &step.note {
            logs::about(&meta.key).in_scope(|| info!("{note}"));
        }
        self.emit(std::mem::take(&mut step.events));
        self.reported.declare(&engine, meta, &mut step);
        if let Some(state) = step.drain {
            let drain = NodeMessage::Drain(meta.uid.clone(), state);
            engine.node_sync.do_send(drain);
        }
        if let Some(request) = step.kube_request {
            self.ask_cluster(request, ctx);
        }
        if let Some(patch) = self.others_patch.take_if(|_| self.state.open.is_none()) {
            self.send_others(*patch, ctx);
        }
        let is_asked = step.confirm || step.write.is_some();
        match self.state.wants_request(is_asked) {
            true if now >= self.state.retry_at => self.send(step.write, ctx),
            true => step.wake = Time::earliest(step.wake, Some(self.state.retry_at)),
            false => {}
        }
        self.set_timer(step.wake, ctx);
    }

    /// Steps the reconciler, if it may be.
    fn decide(&mut self, input: Input, now: Time) -> Step {
        let (engine, meta) = (&*self.engine, self.machine.meta());
        let active = engine.context.active();
        let policy = active.policy_for(F::cloud(&self.machine));
        let covered = active.covers(F::labels(&self.machine));
        let owed = self.cloud_request.is_some() || self.kube_request.is_some();
        // Another may act on it for as long as the job is not ours.
        self.state.has_taken_over &= policy.controllers.machine || owed;
        let takeover = (policy.controllers.machine && !self.state.has_taken_over).then(|| {
            let won_at = active.won_at.as_deref().map(|it| it.get().copied());
            Takeover::of(meta, F::stored_id(&self.machine).is_some(), won_at)
        });
        let next = self.state.admit(takeover, covered, owed);
        if next == Next::Reset {
            self.cloud_request.iter().for_each(Receipt::revoke);
            self.kube_request.iter().for_each(|it| it.token().cancel());
            self.reconciler = F::default();
        }
        if next != Next::Step {
            self.reported.drain(engine, meta, false);
            return idle(self.state.duty == Duty::Acting || active.is_standby());
        }
        let lister = View::new(engine, meta);
        let observed = Observed {
            machine: &*self.machine,
            confirmed: self.state.is_confirmed(now),
            lister: &lister,
            policy,
            now,
        };
        let step = self.reconciler.step(input, &observed);
        let (topics, draining) = (lister.read.take(), lister.asked_to_drain.get());
        self.reported.follow(engine, meta, topics);
        self.reported.drain(engine, meta, draining);
        step
    }

    fn ask_cloud(&mut self, scope: Scope, request: Request, ctx: &actix::Context<Self>) {
        let (meta, address) = (self.machine.meta(), ctx.address());
        let cause = match request {
            _ if meta.deleted.is_some() => "deletion",
            Request::Create(_) => "creation",
            Request::Delete(_) => "duplicate",
            _ => "upkeep",
        };
        self.outcome.asked(&request);
        let about = Requester::new(&meta.key, cause, &request);
        let reply_to = Box::new(move |answer| address.do_send(Input::Cloud(answer)));
        self.cloud_request = Some(self.engine.clouds.ask(scope, request, about, reply_to));
    }

    fn answered(&mut self, answer: &Answer) {
        let (metrics, meta) = (&self.engine.context.metrics, self.machine.meta());
        self.cloud_request = None;
        if let Some(is_unknown) = self.outcome.heard(answer) {
            metrics.outcome_unknown(&meta.uid, is_unknown);
        }
        // The watch may have said already that it is gone, and nothing would then remove its series.
        if let (Err(error), Some(mapi)) = (answer, metrics.incumbents.mapi.get())
            && self.engine.machines.objects().contains_key(&meta.key)
        {
            let operation = match (meta.deleted, F::stored_id(&self.machine)) {
                (Some(_), _) => Operation::Delete,
                (None, Some(_)) => Operation::Update,
                (None, None) => Operation::Create,
            };
            mapi.failed(&meta.key, operation, error.class);
        }
    }

    /// Sends a request about another object. Those about Nodes go through node sync.
    fn ask_cluster(&mut self, request: KubeRequest, ctx: &actix::Context<Self>) {
        let (context, address) = (&self.engine.context, ctx.address());
        let guard = || CancellationToken::new().drop_guard();
        let token = self.kube_request.get_or_insert_with(guard).token();
        let in_target = !matches!(&request, KubeRequest::Call(call) if !call.in_target);
        let mut cluster = context.client(in_target).until(token);
        let is_drain = matches!(request, KubeRequest::Drain(..));
        if is_drain || (in_target && self.machine.meta().deleted.is_some()) {
            cluster = cluster.stopped_by(Holds::on_deletes);
        }
        let reply_to = Box::new(move |reply: Result<Reply, KubeError>| {
            let reply = reply.unwrap_or_else(|error| match error {
                KubeError::NotFound(_) => Reply::NotFound,
                KubeError::Conflict(_) => Reply::Conflict,
                error => Reply::Failed(error.to_string()),
            });
            address.do_send(Input::KubeRequest(Box::new(reply)));
        });
        if node_sync::is_about_a_node(&request) {
            let write = NodeMessage::Write(cluster, Lane::State, request.into(), reply_to);
            self.engine.node_sync.do_send(write);
        } else {
            node_sync::send(context, cluster, Lane::State, request, reply_to);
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
            let handle = ctx.run_later(self.engine.context.clock.until(due), move |actor, ctx| {
                actor.timer = None;
                let context = &actor.engine.context;
                if let Some(queues) = context.metrics.incumbents.queues() {
                    queues.timer_fired(actor.queue(), context.now() - due);
                }
                actor.step(Input::Wake, ctx);
            });
            (due, handle)
        });
    }

    fn queue(&self) -> Queue {
        Queue::of_machine(self.machine.meta().deleted.is_some())
    }

    fn describe(&self, reply: Describe) {
        let (active, machine) = (self.engine.context.active(), &*self.machine);
        let blocked = self.reported.blocked.as_deref();
        let state = ActorState {
            uid: machine.meta().uid.clone(),
            duty: match active.policy_for(F::cloud(machine)).controllers.machine {
                false => debug_endpoint::Duty::Standby,
                true if active.covers(F::labels(machine)) => debug_endpoint::Duty::Acting,
                true => debug_endpoint::Duty::Excluded,
            },
            blocked: blocked.map(|(blocked, since)| Wait::from(blocked).since(Some(*since))),
            request: None,
            next_step: self.timer.map(|(due, _)| due),
            failed_writes: self.state.failures,
        };
        match &self.cloud_request {
            Some(receipt) => receipt.locate(state, reply),
            None => drop(reply.send(state)),
        }
    }
}

fn idle(unchecked: bool) -> Step {
    Step {
        unchecked,
        ..Step::default()
    }
}

impl<F: Reconciler> Drop for MachineActor<F> {
    fn drop(&mut self) {
        let (engine, meta) = (&*self.engine, self.machine.meta());
        self.cloud_request.iter().for_each(Receipt::revoke);
        self.reported.declare(engine, meta, &mut idle(false));
        self.reported.drain(engine, meta, false);
        self.reported.follow(engine, meta, Vec::new());
        engine.context.metrics.outcome_unknown(&meta.uid, false);
        engine.context.metrics.machines.dec();
        let ended = SupervisorMessage::Ended(meta.key.clone(), meta.uid.clone(), self.incarnation);
        engine.supervisor.do_send(ended);
    }
}
