//! Keeps one actor running for each Machine.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use tracing::{error, info};

use super::desk::Describe;
use super::engine::Engine;
use super::fleet::Membership;
use super::hub::Vital;
use super::machine::{MachineActor, Order};
use super::mirror::Change;
use crate::api::{Flow, Object, Related};
use crate::cluster::Removal;
use crate::model::{ObjectKey, Text};
use crate::telemetry::logs;

/// A Machine's actor has panicked. actix does not restart it, so its drop guard says so.
pub struct Crashed {
    pub key: ObjectKey,
    pub uid: Text,
}

impl Message for Crashed {
    type Result = ();
}

pub struct Supervisor<F: Flow> {
    engine: Rc<Engine<F>>,
    actors: HashMap<Text, Addr<MachineActor<F>>>,
    /// By UID, for as long as the Machine lives.
    crashes: HashMap<Text, u32>,
    _vital: Vital,
}

impl<F: Flow> Actor for Supervisor<F> {
    type Context = Context<Self>;
}

impl<F: Flow> Supervisor<F> {
    pub fn new(engine: Rc<Engine<F>>) -> Self {
        Self {
            engine,
            actors: HashMap::new(),
            crashes: HashMap::new(),
            _vital: Vital,
        }
    }

    fn spawn(&mut self, machine: Arc<F::Machine>, first: Order<F::Machine>) {
        let uid = machine.meta().uid.clone();
        let actor = MachineActor::new(self.engine.clone(), machine).start();
        actor.do_send(first);
        self.engine
            .hub
            .directory
            .borrow_mut()
            .insert(uid.clone(), actor.clone().recipient());
        self.actors.insert(uid, actor);
    }

    fn observe(&mut self, old: Option<&F::Machine>, new: Arc<F::Machine>) {
        let uid = &new.meta().uid;
        if let Some(news) = Membership::news(old, &*new) {
            self.engine.fleet.do_send(news);
        }
        match self.actors.get(uid) {
            // Versions go back when etcd is restored, and the actor would take the news for stale.
            Some(actor) if old.is_some_and(|old| old.meta().version > new.meta().version) => {
                actor.do_send(Order::Reread)
            }
            Some(actor) => actor.do_send(Order::Observe(new)),
            None => self.spawn(new, Order::Begin),
        }
    }

    fn retire(&mut self, uid: &Text, removal: Removal) {
        if let Some(actor) = self.actors.remove(uid) {
            actor.do_send(Order::Retire(removal));
        }
        self.crashes.remove(uid);
        self.engine.hub.directory.borrow_mut().remove(uid);
        self.engine.fleet.do_send(Membership::gone(uid));
    }
}

impl<F: Flow> Handler<Change<F::Machine>> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, change: Change<F::Machine>, _: &mut Context<Self>) {
        match change {
            Change::Put { old, new } => self.observe(old.as_deref(), new),
            Change::Removed(old, removal) => self.retire(&old.meta().uid, removal),
            Change::Synced => info!("watching {} Machines", self.actors.len()),
            Change::Failing => {}
        }
    }
}

impl<F: Flow> Handler<Crashed> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, Crashed { key, uid }: Crashed, context: &mut Context<Self>) {
        if !self.actors.contains_key(&uid) {
            return;
        }
        let crashes = self.crashes.entry(uid.clone()).or_default();
        *crashes = crashes.saturating_add(1);
        let delay = self.engine.hub.policy.timeouts.retry.after(*crashes);
        logs::about(&key).in_scope(|| error!("its actor panicked, and starts again in {delay:?}"));
        context.run_later(delay, move |supervisor, _| {
            if let Related::Found(machine) = supervisor.engine.machines.get(&key)
                && machine.meta().uid == uid
                && supervisor.actors.contains_key(&uid)
            {
                supervisor.engine.hub.metrics.restarts.inc();
                // The watch may not yet show what the dead actor stored.
                supervisor.spawn(machine, Order::Reread);
            }
        });
    }
}

impl<F: Flow> Handler<Describe> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, question: Describe, _: &mut Context<Self>) {
        if let Some(actor) = self.actors.get(&question.uid) {
            actor.do_send(question);
        }
    }
}
