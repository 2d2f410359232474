//! Keeps one actor running for each Machine.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Handler, Message};
use tracing::{error, info};

use super::context::Vital;
use super::debug_endpoint::Describe;
use super::fleet::Membership;
use super::informer::{Change, Listing};
use super::machine::{MachineActor, Order};
use super::shared::Engine;
use crate::api::{Reconciler, Related};
use crate::model::{Object, ObjectKey, Text, Time};
use crate::telemetry::logs;

/// A crash this long after the last one is a first crash again.
const STABLE: Duration = Duration::from_mins(10);

/// A Machine's actor has panicked. actix does not restart it, so its drop guard says so.
pub struct Crashed {
    pub key: ObjectKey,
    pub uid: Text,
    pub incarnation: u32,
}

/// The Machines have been listed again.
struct Relisted;

impl Message for Relisted {
    type Result = ();
}

impl Message for Crashed {
    type Result = ();
}

pub struct Supervisor<F: Reconciler> {
    engine: Rc<Engine<F>>,
    /// By UID, with its incarnation.
    actors: HashMap<Text, (Addr<MachineActor<F>>, u32)>,
    spawned: u32,
    /// By UID: how many in a row, and when the latest actor was to start.
    crashes: HashMap<Text, (u32, Time)>,
    _vital: Vital,
}

impl<F: Reconciler> Actor for Supervisor<F> {
    type Context = actix::Context<Self>;

    fn started(&mut self, ctx: &mut actix::Context<Self>) {
        let address = ctx.address();
        self.engine.machines.on_listing(move |listing, _| {
            if listing == Listing::Done {
                address.do_send(Relisted);
            }
        });
    }
}

impl<F: Reconciler> Supervisor<F> {
    pub fn new(engine: Rc<Engine<F>>) -> Self {
        Self {
            engine,
            actors: HashMap::new(),
            spawned: 0,
            crashes: HashMap::new(),
            _vital: Vital,
        }
    }

    fn spawn(&mut self, machine: Arc<F::Machine>, first: Order<F::Machine>) {
        let uid = machine.meta().uid.clone();
        self.spawned = self.spawned.wrapping_add(1);
        let actor = MachineActor::new(self.engine.clone(), machine, self.spawned).start();
        actor.do_send(first);
        self.engine
            .context
            .directory
            .borrow_mut()
            .insert(uid.clone(), actor.clone().recipient());
        self.actors.insert(uid, (actor, self.spawned));
    }

    fn runs(&self, uid: &Text, incarnation: u32) -> bool {
        self.actors
            .get(uid)
            .is_some_and(|actor| actor.1 == incarnation)
    }

    fn observe(&mut self, old: Option<&F::Machine>, new: Arc<F::Machine>) {
        let uid = &new.meta().uid;
        if let Some(news) = Membership::news(old, &*new) {
            self.engine.fleet.do_send(news);
        }
        match self.actors.get(uid) {
            // Versions go back when etcd is restored, and the actor would take the news for stale.
            Some((actor, _)) if old.is_some_and(|old| old.meta().version > new.meta().version) => {
                actor.do_send(Order::Reread)
            }
            Some((actor, _)) => actor.do_send(Order::Observe(new)),
            None => self.spawn(new, Order::Begin),
        }
    }

    fn retire(&mut self, uid: &Text) {
        if let Some((actor, _)) = self.actors.remove(uid) {
            actor.do_send(Order::Retire);
        }
        self.crashes.remove(uid);
        self.engine.context.directory.borrow_mut().remove(uid);
        self.engine.fleet.do_send(Membership::gone(uid));
    }
}

impl<F: Reconciler> Handler<Change<F::Machine>> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, change: Change<F::Machine>, _: &mut actix::Context<Self>) {
        match change {
            Change::Put { old, new } => self.observe(old.as_deref(), new),
            Change::Removed(old, _) => self.retire(&old.meta().uid),
            Change::Synced => info!("watching {} Machines", self.actors.len()),
            Change::Failing => {}
        }
    }
}

impl<F: Reconciler> Handler<Crashed> for Supervisor<F> {
    type Result = ();

    fn handle(
        &mut self,
        Crashed {
            key,
            uid,
            incarnation,
        }: Crashed,
        ctx: &mut actix::Context<Self>,
    ) {
        // A retired actor reports too, and its Machine may be back, as after a restore of etcd.
        if !self.runs(&uid, incarnation) {
            return;
        }
        let (context, crashes) = (
            &self.engine.context,
            self.crashes.entry(uid.clone()).or_default(),
        );
        let in_a_row = if context.now() - crashes.1 < STABLE {
            crashes.0.saturating_add(1)
        } else {
            1
        };
        let delay = context.policy.timeouts.retry.after(in_a_row);
        *crashes = (in_a_row, context.now() + delay);
        logs::about(&key).in_scope(|| error!("its actor panicked, and starts again in {delay:?}"));
        ctx.run_later(delay, move |supervisor, _| {
            if let Related::Found(machine) = supervisor.engine.machines.get(&key)
                && machine.meta().uid == uid
                && supervisor.runs(&uid, incarnation)
            {
                supervisor.engine.context.metrics.restarts.inc();
                // The watch may not yet show what the dead actor stored.
                supervisor.spawn(machine, Order::Reread);
            }
        });
    }
}

impl<F: Reconciler> Handler<Relisted> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, _: Relisted, _: &mut actix::Context<Self>) {
        self.actors
            .values()
            .for_each(|(actor, _)| actor.do_send(Order::Relisted));
    }
}

impl<F: Reconciler> Handler<Describe> for Supervisor<F> {
    type Result = ();

    fn handle(&mut self, question: Describe, _: &mut actix::Context<Self>) {
        if let Some((actor, _)) = self.actors.get(&question.uid) {
            actor.do_send(question);
        }
    }
}
