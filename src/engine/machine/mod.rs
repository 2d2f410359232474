//! One Machine's actor: it feeds the reconciler, carries out each step, and has one timer.
//!
//! It has at most one request open for the Machine, one for another object and one to the cloud, so
//! its mailbox holds little more than the watch's news.

mod reported;
mod request;
mod state;
mod view;

use std::rc::Rc;
use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use self::reported::Reported;
pub use self::state::Freshness;
use self::state::{Duty, Next, State, Takeover};
pub use self::view::View;
use super::activation::{Activate, Mailbox};
use super::backlog::{Flow, Place};
use super::cloud::Receipt;
use super::messages::{
    Asker, Describe, MachineMessage, NodeMessage, Notice, OthersPatch, SupervisorMessage,
};
use super::node_sync;
use super::shared::Engine;
use crate::api::{CloudOrder, Input, KubeRequest, Observed, Reconciler, Reply, Step};
use crate::k8s::{Host, KubeError, Lane};
use crate::lifecycle::UnknownOutcome;
use crate::model::{Answer, Holds, Object, Related, Request, Sabotage, Scope, Text, Time, Wait};
use crate::telemetry::debug_endpoint::{self, ActorState};
use crate::telemetry::incumbents::{Operation, Queue};
use crate::telemetry::logs;

pub struct MachineActor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    machine: Arc<F::Machine>,
    reconciler: F,
    state: State,
    reported: Reported,
    timer: Option<Time>,
    cloud_request: Option<Receipt>,
    kube_request: Option<Box<DropGuard>>,
    outcome: UnknownOutcome,
    /// Whether it waits for a place in each of the engine's backlogs.
    in_line: [bool; 2],
    /// That of its latest request to the cloud.
    flow: Flow,
    /// It waits for the open request to end. A second one is dropped, and its sender tries again.
    others_patch: Option<Box<OthersPatch>>,
}

impl<F: Reconciler> Activate for MachineActor<F> {
    type Machine = F::Machine;

    fn uid(&self) -> &Text {
        &self.machine.meta().uid
    }

    fn has_ended(&self) -> bool {
        self.state.duty == Duty::Retired && self.state.open.is_none()
    }

    fn handle(&mut self, message: MachineMessage<F::Machine>, mailbox: &Mailbox<Self>) {
        let (known, mut input, mut place) = (self.machine.meta().version, Input::Wake, None);
        match message {
            MachineMessage::Notice(Notice::Input(news)) => {
                self.kube_request
                    .take_if(|_| matches!(news, Input::KubeRequest(_)));
                input = news;
            }
            MachineMessage::Notice(Notice::Answered(ticket, answer)) => {
                // An actor that this one replaces may have asked.
                if self
                    .cloud_request
                    .take_if(|it| it.ticket == ticket)
                    .is_none()
                {
                    return;
                }
                self.answered(&answer);
                input = Input::Cloud(answer);
            }
            MachineMessage::Notice(Notice::Admitted(lane, admitted)) => {
                *self.line(lane).0 = false;
                place = Some(admitted);
            }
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
                self.set_timer(None);
                self.cloud_request.iter().for_each(Receipt::revoke);
            }
        }
        self.step(input, place, mailbox);
    }
}

impl<F: Reconciler> MachineActor<F> {
    pub fn new(engine: Rc<Engine<F>>, machine: Arc<F::Machine>, copy: Freshness) -> Self {
        let mut reported = Reported::default();
        reported.declare(&engine, machine.meta(), &mut idle(true));
        engine.context.metrics.machines.inc();
        Self {
            engine,
            machine,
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
            in_line: [false; 2],
            flow: Flow::default(),
            others_patch: None,
        }
    }

    pub fn differs_from_watch(&self) -> bool {
        let watched = self.engine.machines.get(&self.machine.meta().key);
        matches!(watched, Related::Found(it) if !Arc::ptr_eq(&it, &self.machine))
    }

    fn step(&mut self, input: Input, place: Option<Place>, mailbox: &Mailbox<Self>) {
        if self.state.duty == Duty::Retired {
            return;
        }
        let (engine, now) = (self.engine.clone(), self.engine.context.now());
        if let Some(due) = self.timer.filter(|due| *due <= now) {
            let queues = engine.context.metrics.incumbents.queues();
            queues.inspect(|it| it.timer_fired(self.queue(), now - due));
            self.set_timer(None);
        }
        let _work = engine.context.metrics.incumbents.begin(self.queue());
        let mut step = self.decide(input, now);
        match step.cloud.take() {
            Some(CloudOrder::Ask(scope, request)) => {
                self.ask_cloud(scope, request);
                let urgent = self.cloud_request.iter().filter(|_| step.is_urgent);
                urgent.for_each(Receipt::expedite);
            }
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
            self.ask_cluster(request, mailbox);
        }
        if let Some(patch) = self.others_patch.take_if(|_| self.state.open.is_none()) {
            self.send_others(*patch, mailbox);
        }
        let is_asked = step.confirm || step.write.is_some();
        match self.state.wants_request(is_asked) {
            true if now >= self.state.retry_at => self.send(step.write, place, mailbox),
            true => step.wake = Time::earliest(step.wake, Some(self.state.retry_at)),
            false => {}
        }
        self.set_timer(step.wake);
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

    fn ask_cloud(&mut self, scope: Scope, request: Request) {
        let meta = self.machine.meta();
        let cause = match request {
            _ if meta.deleted.is_some() => "deletion",
            Request::Create(_) => "creation",
            Request::Delete(_) if F::stored_id(&self.machine).is_none() => "failed-start",
            Request::Delete(_) => "duplicate",
            _ => "upkeep",
        };
        self.outcome.asked(&request);
        self.flow = Flow::of(&scope);
        let (clouds, asker) = (&self.engine.clouds, Asker::Machine(meta.uid.clone()));
        self.cloud_request = Some(clouds.ask(scope, request, asker, &meta.key, cause));
    }

    fn answered(&mut self, answer: &Answer) {
        let (metrics, meta) = (&self.engine.context.metrics, self.machine.meta());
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
    fn ask_cluster(&mut self, request: KubeRequest, mailbox: &Mailbox<Self>) {
        let (context, address) = (&self.engine.context, mailbox.reply_to());
        let guard = || Box::new(CancellationToken::new().drop_guard());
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
            let input = Input::KubeRequest(Box::new(reply));
            address.do_send(MachineMessage::Notice(Notice::Input(input)));
        });
        if node_sync::is_about_a_node(&request) {
            let write = NodeMessage::Write(cluster, Lane::State, request.into(), reply_to);
            self.engine.node_sync.do_send(write);
        } else {
            node_sync::send(context, cluster, Lane::State, request, reply_to);
        }
    }

    fn set_timer(&mut self, wake: Option<Time>) {
        let old = std::mem::replace(&mut self.timer, wake);
        if old != wake {
            let (timers, uid) = (&self.engine.context.timers, self.uid());
            old.inspect(|at| timers.cancel(uid, *at));
            wake.inspect(|at| timers.set(uid, *at));
        }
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
            next_step: self.timer,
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
        let ended = SupervisorMessage::Ended(meta.key.clone(), meta.uid.clone());
        engine.supervisor.do_send(ended);
    }
}
