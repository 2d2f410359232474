//! Keeps one actor running for each Machine.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Handler};
use tracing::{error, info};

use super::machine::{Freshness, MachineActor};
use super::messages::{FleetMessage, MachineMessage, SupervisorMessage};
use super::shared::Engine;
use crate::api::{Input, Membership, Reconciler};
use crate::k8s::{Change, ExitOnPanic};
use crate::model::{HashMap, Object, ObjectKey, Related, Text, Time};
use crate::telemetry::incumbents::Queue;
use crate::telemetry::logs;

/// A crash this long after the last one is a first crash again.
const STABLE: Duration = Duration::from_mins(10);

pub struct Supervisor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    /// By UID, with its incarnation.
    actors: HashMap<Text, (Addr<MachineActor<F>>, u32)>,
    spawned: u32,
    /// By UID: how many in a row, and when the latest actor was to start.
    crashes: HashMap<Text, (u32, Time)>,
    _exit_on_panic: ExitOnPanic,
}

impl<F: Reconciler> Actor for Supervisor<F> {
    type Context = actix::Context<Self>;
}

impl<F: Reconciler> Handler<SupervisorMessage<F::Machine>> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, message: SupervisorMessage<F::Machine>, ctx: &mut Self::Context) {
        match message {
            SupervisorMessage::Changed(change) => match change {
                Change::Put { old, new } => self.observe(old.as_deref(), new),
                Change::Removed(old, _) => self.retire(&old.meta().uid),
                Change::Synced => info!("watching {} Machines", self.actors.len()),
                Change::Failing => {}
            },
            SupervisorMessage::Relisted => {
                for (actor, _) in self.actors.values() {
                    actor.do_send(MachineMessage::Relisted);
                }
            }
            // A retired actor reports too, and its Machine may be back, as after a restore of etcd.
            SupervisorMessage::Ended(_, uid, incarnation) if !self.runs(&uid, incarnation) => {}
            SupervisorMessage::Ended(key, uid, incarnation) => {
                self.restart(key, uid, incarnation, ctx)
            }
            SupervisorMessage::Patch(uid, patch) => {
                if let Some((actor, _)) = self.actors.get(&uid) {
                    actor.do_send(MachineMessage::Patch(patch));
                }
            }
            SupervisorMessage::Describe(key, reply) => {
                if let Related::Found(machine) = self.engine.machines.get(&key)
                    && let Some((actor, _)) = self.actors.get(&machine.meta().uid)
                {
                    actor.do_send(MachineMessage::Describe(reply));
                }
            }
        }
    }
}

impl<F: Reconciler> Supervisor<F> {
    pub fn new(engine: Rc<Engine<F>>) -> Self {
        Self {
            engine,
            actors: HashMap::default(),
            spawned: 0,
            crashes: HashMap::default(),
            _exit_on_panic: ExitOnPanic,
        }
    }

    fn spawn(&mut self, machine: Arc<F::Machine>, copy: Freshness) {
        let uid = machine.meta().uid.clone();
        self.spawned = self.spawned.wrapping_add(1);
        let actor = MachineActor::new(self.engine.clone(), machine, copy, self.spawned).start();
        actor.do_send(Input::Wake);
        let mut directory = self.engine.context.directory.borrow_mut();
        directory.insert(uid.clone(), actor.clone().recipient());
        self.actors.insert(uid, (actor, self.spawned));
    }

    fn runs(&self, uid: &Text, incarnation: u32) -> bool {
        self.actors.get(uid).map(|actor| actor.1) == Some(incarnation)
    }

    fn observe(&mut self, old: Option<&F::Machine>, new: Arc<F::Machine>) {
        if let Some(news) = Membership::news(old, &*new) {
            self.engine.fleet.do_send(FleetMessage::Membership(news));
        }
        // As when etcd is restored. The actor would take the news for stale.
        let went_back = old.is_some_and(|old| old.meta().version > new.meta().version);
        match self.actors.get(&new.meta().uid) {
            Some((actor, _)) if went_back => actor.do_send(MachineMessage::Reread),
            Some((actor, _)) => {
                let queue = Queue::of_machine(new.meta().deleted.is_some());
                let queues = self.engine.context.metrics.incumbents.queues();
                let queued = queues.map(|it| it.enqueue(queue));
                actor.do_send(MachineMessage::Observe(new, queued));
            }
            None => self.spawn(new, Freshness::Current),
        }
    }

    fn retire(&mut self, uid: &Text) {
        if let Some((actor, _)) = self.actors.remove(uid) {
            actor.do_send(MachineMessage::Retire);
        }
        self.crashes.remove(uid);
        self.engine.context.directory.borrow_mut().remove(uid);
        let gone = FleetMessage::Membership(Membership::gone(uid));
        self.engine.fleet.do_send(gone);
    }

    /// actix does not restart an actor that has panicked.
    fn restart(&mut self, key: ObjectKey, uid: Text, dead: u32, ctx: &mut actix::Context<Self>) {
        let (context, now) = (&self.engine.context, self.engine.context.now());
        let (in_a_row, started) = self.crashes.entry(uid.clone()).or_default();
        let earlier = Some(*in_a_row).filter(|_| now - *started < STABLE);
        *in_a_row = earlier.unwrap_or(0).saturating_add(1);
        let delay = context.policy.timeouts.retry.after(*in_a_row);
        *started = now + delay;
        logs::about(&key).in_scope(|| error!("its actor panicked, and starts again in {delay:?}"));
        ctx.run_later(delay, move |supervisor, _| {
            if let Related::Found(machine) = supervisor.engine.machines.get(&key)
                && machine.meta().uid == uid
                && supervisor.runs(&uid, dead)
            {
                supervisor.engine.context.metrics.restarts.inc();
                // The watch may not yet show what the dead actor stored.
                supervisor.spawn(machine, Freshness::Unread);
            }
        });
    }
}
