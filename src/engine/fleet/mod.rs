//! The actor that owns the brake. It is rebuilt at each start, from the objects and from its ledgers.

mod ledger;

use std::collections::HashMap;
use std::rc::Rc;

use actix::{Actor, AsyncContext, Handler, Message, Recipient};
use tracing::warn;

use self::ledger::Ledger;
use super::context::{Context, Vital};
pub use crate::api::Membership;
use crate::api::{Input, Suspicion, Terms};
use crate::fleet::brake::Cause;
use crate::fleet::consent::{Answer, Consents};
use crate::model::Text;

/// How near drover is to giving a Machine up. While it is due, the Machine's actor hears each new
/// verdict, and so does `asker`.
pub struct Suspect {
    pub uid: Text,
    pub cause: Cause,
    pub suspicion: Suspicion,
    pub terms: Terms,
    /// The same for all suspects of one cause.
    pub asker: Option<Recipient<Verdict>>,
}

pub struct Verdict {
    pub uid: Text,
    pub answer: Answer,
}

impl Message for Membership {
    type Result = ();
}

impl Message for Suspect {
    type Result = ();
}

impl Message for Verdict {
    type Result = ();
}

pub struct Fleet {
    context: Rc<Context>,
    consents: Consents,
    /// By namespace.
    ledgers: HashMap<Text, Ledger>,
    askers: HashMap<Cause, Recipient<Verdict>>,
    _vital: Vital,
}

impl Actor for Fleet {
    type Context = actix::Context<Self>;

    /// Verdicts come on a timer, so that Machines lost together are all counted before one is let go.
    fn started(&mut self, ctx: &mut actix::Context<Self>) {
        ctx.run_interval(self.context.policy.timeouts.poll, Self::judge);
    }
}

impl Fleet {
    pub fn new(context: Rc<Context>) -> Self {
        Self {
            context,
            consents: Consents::default(),
            ledgers: HashMap::new(),
            askers: HashMap::new(),
            _vital: Vital,
        }
    }

    fn judge(&mut self, ctx: &mut actix::Context<Self>) {
        let context = &self.context;
        let blind = context.is_blind() || context.contact.get().is_none();
        for note in self
            .consents
            .judge(context.now(), &context.active().policy.for_brake(), blind)
        {
            warn!("{note}");
        }
        let held = i64::try_from(self.consents.held()).unwrap_or(i64::MAX);
        context.metrics.brake_held.set(held);
        self.announce(ctx);
    }

    /// Stores what has been decided, and passes on what is stored.
    fn announce(&mut self, ctx: &mut actix::Context<Self>) {
        let stored = self.store(ctx);
        for (uid, cause, answer) in self.consents.news(|namespace| stored.contains(namespace)) {
            self.tell(uid, cause, answer);
        }
    }

    fn tell(&self, uid: Text, cause: Cause, answer: Answer) {
        self.context.tell(&uid, Input::Brake(cause, answer.clone()));
        if let Some(asker) = self.askers.get(&cause) {
            asker.do_send(Verdict { uid, answer });
        }
    }
}

impl Handler<Membership> for Fleet {
    type Result = ();

    fn handle(&mut self, membership: Membership, _: &mut actix::Context<Self>) {
        membership.tell(&mut self.consents, self.context.now());
    }
}

impl Handler<Suspect> for Fleet {
    type Result = ();

    fn handle(&mut self, suspect: Suspect, _: &mut actix::Context<Self>) {
        let (uid, cause, now) = (suspect.uid, suspect.cause, self.context.now());
        self.askers.extend(suspect.asker.map(|it| (cause, it)));
        let consents = &mut self.consents;
        if consents.suspect((&uid, cause), suspect.suspicion, suspect.terms, now) {
            self.tell(uid, cause, None);
        }
    }
}

pub struct Listen(pub Cause, pub Recipient<Verdict>);

impl Message for Listen {
    type Result = ();
}

impl Handler<Listen> for Fleet {
    type Result = ();

    fn handle(&mut self, listen: Listen, _: &mut actix::Context<Self>) {
        self.askers.insert(listen.0, listen.1);
    }
}
