//! Every Machine's actor, by UID.
//!
//! An actix task and mailbox would be a third of a Machine's memory, and most Machines are idle. So an
//! actor has them only while a message is on its way to it, and the next one starts them again.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use actix::{Actor, ActorContext, Addr, AsyncContext, Handler};

use super::context::Directory;
use super::messages::{MachineMessage, Notice};
use crate::model::{HashMap, Object, Text};

/// A Machine's actor, apart from its task.
pub trait Activate: Sized + 'static {
    type Machine: Object;

    fn uid(&self) -> &Text;
    fn handle(&mut self, message: MachineMessage<Self::Machine>, mailbox: &Mailbox<Self>);
    /// It is then dropped.
    fn has_ended(&self) -> bool;
}

pub struct Actors<A: Activate> {
    slots: RefCell<HashMap<Text, Slot<A>>>,
    this: Weak<Self>,
}

enum Slot<A: Activate> {
    Idle(Box<A>),
    /// Or it has panicked, and its messages are lost until the supervisor replaces it.
    Active(Rc<Mailbox<A>>),
}

pub struct Mailbox<A: Activate> {
    address: Addr<Activation<A>>,
    /// Messages that are in it, or are still to be sent.
    owed: Cell<u32>,
}

/// A Machine's actor, for as long as it has a task.
pub struct Activation<A: Activate> {
    /// Taken out for each message, so that a panic drops it.
    actor: Option<Box<A>>,
    mailbox: Rc<Mailbox<A>>,
    all: Weak<Actors<A>>,
}

impl<A: Activate> Mailbox<A> {
    /// The way to send it one message, from any thread. Exactly one must be sent.
    pub fn reply_to(&self) -> Addr<Activation<A>> {
        self.owed.update(|owed| owed + 1);
        self.address.clone()
    }

    fn send(&self, message: MachineMessage<A::Machine>) {
        self.owed.update(|owed| owed.saturating_add(1));
        self.address.do_send(message);
    }
}

impl<A: Activate> Actor for Activation<A> {
    type Context = actix::Context<Self>;
}

impl<A: Activate> Handler<MachineMessage<A::Machine>> for Activation<A> {
    type Result = ();

    fn handle(&mut self, message: MachineMessage<A::Machine>, ctx: &mut Self::Context) {
        let Some(mut actor) = self.actor.take() else {
            return;
        };
        self.mailbox.owed.update(|owed| owed - 1);
        actor.handle(message, &self.mailbox);
        if actor.has_ended() {
            ctx.stop();
        } else if let Some(all) = self.all.upgrade().filter(|_| self.mailbox.owed.get() == 0) {
            let uid = actor.uid().clone();
            all.slots.borrow_mut().insert(uid, Slot::Idle(actor));
            ctx.stop();
        } else {
            self.actor = Some(actor);
        }
    }
}

impl<A: Activate> Actors<A> {
    pub fn new() -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            slots: RefCell::default(),
            this: this.clone(),
        })
    }

    pub fn count(&self) -> usize {
        self.slots.borrow().len()
    }

    pub fn add(&self, actor: A) {
        let uid = actor.uid().clone();
        self.slots
            .borrow_mut()
            .insert(uid, Slot::Idle(Box::new(actor)));
    }

    /// The message is dropped if the Machine has no actor.
    pub fn send(&self, uid: &str, message: MachineMessage<A::Machine>) {
        if let Some(mailbox) = self.mailbox(uid) {
            mailbox.send(message);
        }
    }

    /// Sends the message to those that may need it: the active, and the idle that `needs` picks.
    pub fn send_to_all(
        &self,
        needs: impl Fn(&A) -> bool,
        message: impl Fn() -> MachineMessage<A::Machine>,
    ) {
        let slots = self.slots.borrow();
        let picked =
            (slots.iter()).filter(|(_, slot)| !matches!(slot, Slot::Idle(it) if !needs(it)));
        let uids = Vec::from_iter(picked.map(|(uid, _)| uid.clone()));
        drop(slots);
        uids.iter().for_each(|uid| self.send(uid, message()));
    }

    pub fn retire(&self, uid: &str) {
        self.send(uid, MachineMessage::Retire);
        self.slots.borrow_mut().remove(uid);
    }

    pub fn has_panicked(&self, uid: &str) -> bool {
        matches!(self.slots.borrow().get(uid), Some(Slot::Active(it)) if !it.address.connected())
    }

    fn mailbox(&self, uid: &str) -> Option<Rc<Mailbox<A>>> {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.get_mut(uid)?;
        if let Slot::Active(mailbox) = slot {
            return Some(mailbox.clone());
        }
        let context = actix::Context::new();
        let mailbox = Rc::new(Mailbox {
            address: context.address(),
            owed: Cell::new(0),
        });
        if let Slot::Idle(actor) = std::mem::replace(slot, Slot::Active(mailbox.clone())) {
            context.run(Activation {
                actor: Some(actor),
                mailbox: mailbox.clone(),
                all: self.this.clone(),
            });
        }
        Some(mailbox)
    }
}

impl<A: Activate> Directory for Actors<A> {
    fn notify(&self, uid: &str, notice: Notice) {
        self.send(uid, MachineMessage::Notice(notice));
    }

    fn has(&self, uid: &str) -> bool {
        self.slots.borrow().contains_key(uid)
    }

    fn uids(&self) -> Vec<Text> {
        self.slots.borrow().keys().cloned().collect()
    }
}
