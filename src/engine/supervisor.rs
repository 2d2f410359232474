//! Keeps one actor running for each Machine.

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Handler};
use tracing::{error, info};

use super::activation::Actors;
use super::context::Directory;
use super::machine::{Freshness, MachineActor};
use super::messages::{FleetMessage, MachineMessage, Notice, SupervisorMessage};
use super::shared::Engine;
use crate::api::{Membership, Reconciler};
use crate::k8s::{Change, ExitOnPanic};
use crate::model::{HashMap, Object, ObjectKey, Related, Text, Time};
use crate::telemetry::incumbents::Queue;
use crate::telemetry::logs;

/// A crash this long after the last one is a first crash again.
const STABLE: Duration = Duration::from_mins(10);

pub struct Supervisor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    actors: Rc<Actors<MachineActor<F>>>,
    /// Every Machine of the first listing has its actor.
    has_all: bool,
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
                Change::Synced => {
                    self.has_all = true;
                    info!("watching {} Machines", self.actors.count());
                }
                Change::Failing => {}
            },
            SupervisorMessage::Relisted => {
                let needs = MachineActor::differs_from_watch;
                self.actors.send_to_all(needs, || MachineMessage::Relisted);
            }
            // A retired actor reports too, and its Machine may be back, as after a restore of etcd.
            SupervisorMessage::Ended(_, uid) if !self.actors.has_panicked(&uid) => {}
            SupervisorMessage::Ended(key, uid) => self.restart(key, uid, ctx),
            SupervisorMessage::Patch(uid, patch) => {
                self.actors.send(&uid, MachineMessage::Patch(patch))
            }
            SupervisorMessage::Describe(key, reply) => {
                if let Related::Found(machine) = self.engine.machines.get(&key) {
                    let question = MachineMessage::Describe(reply);
                    self.actors.send(&machine.meta().uid, question);
                }
            }
        }
    }
}

impl<F: Reconciler> Supervisor<F> {
    pub fn new(engine: Rc<Engine<F>>) -> Self {
        let actors = Actors::new();
        let directory: Weak<Actors<MachineActor<F>>> = Rc::downgrade(&actors);
        let _ = engine.context.directory.set(directory);
        Self {
            engine,
            actors,
            has_all: false,
            crashes: HashMap::default(),
            _exit_on_panic: ExitOnPanic,
        }
    }

    fn spawn(&mut self, machine: Arc<F::Machine>, copy: Freshness) {
        let (context, meta) = (&self.engine.context, machine.meta().clone());
        self.actors
            .add(MachineActor::new(self.engine.clone(), machine, copy));
        match self.has_all {
            true => self.actors.notify(&meta.uid, Notice::WAKE),
            // The fleet is woken a few at a time, oldest first.
            false => context
                .timers
                .set(&meta.uid, meta.created.min(context.now())),
        }
    }

    fn observe(&mut self, old: Option<&F::Machine>, new: Arc<F::Machine>) {
        if let Some(news) = Membership::news(old, &*new) {
            self.engine.fleet.do_send(FleetMessage::Membership(news));
        }
        // As when etcd is restored. The actor would take the news for stale.
        let went_back = old.is_some_and(|old| old.meta().version > new.meta().version);
        let uid = new.meta().uid.clone();
        if !self.actors.has(&uid) {
            self.spawn(new, Freshness::Current);
        } else if went_back {
            self.actors.send(&uid, MachineMessage::Reread);
        } else {
            let queue = Queue::of_machine(new.meta().deleted.is_some());
            let queues = self.engine.context.metrics.incumbents.queues();
            let queued = queues.map(|it| it.enqueue(queue));
            self.actors.send(&uid, MachineMessage::Observe(new, queued));
        }
    }

    fn retire(&mut self, uid: &Text) {
        self.actors.retire(uid);
        self.crashes.remove(uid);
        let gone = FleetMessage::Membership(Membership::gone(uid));
        self.engine.fleet.do_send(gone);
    }

    /// actix does not restart an actor that has panicked.
    fn restart(&mut self, key: ObjectKey, uid: Text, ctx: &mut actix::Context<Self>) {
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
                && supervisor.actors.has_panicked(&uid)
            {
                supervisor.engine.context.metrics.restarts.inc();
                // The watch may not yet show what the dead actor stored.
                supervisor.spawn(machine, Freshness::Unread);
            }
        });
    }
}
