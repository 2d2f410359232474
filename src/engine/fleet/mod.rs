//! The actor that owns the brake. It is rebuilt at each start, from the objects and from its ledgers.

mod ledger;

use std::rc::Rc;

use actix::{Actor, AsyncContext, Handler, Message};
use tracing::warn;

pub use self::ledger::Store;
use self::ledger::{Content, EMPTY, Ledger, NAME};
use super::context::Context;
use super::messages::{FleetMessage, Verdict};
use super::shared::VerdictListeners;
use crate::api::Input;
use crate::fleet::brake::Cause;
use crate::fleet::brake_decisions::{Answer, BrakeDecisions};
use crate::k8s::{ExitOnPanic, KubeError};
use crate::model::{HashMap, HashSet, ObjectKey, Text};

pub struct Fleet {
    context: Rc<Context>,
    consents: BrakeDecisions,
    store: Store,
    /// By namespace.
    ledgers: HashMap<Text, Ledger>,
    listeners: VerdictListeners,
    _exit_on_panic: ExitOnPanic,
}

/// The outcome of a read or a write of a namespace's ledger.
struct Stored(Text, Result<Content, KubeError>);

impl Message for Stored {
    type Result = ();
}

impl Actor for Fleet {
    type Context = actix::Context<Self>;

    /// Verdicts come on a timer, so that Machines lost together are all counted before one is let go.
    fn started(&mut self, ctx: &mut Self::Context) {
        ctx.run_interval(self.context.policy.timeouts.poll, Self::judge);
    }
}

impl Handler<FleetMessage> for Fleet {
    type Result = ();

    fn handle(&mut self, message: FleetMessage, _: &mut Self::Context) {
        let (consents, now) = (&mut self.consents, self.context.now());
        match message {
            FleetMessage::Membership(membership) => membership.tell(consents, now),
            FleetMessage::Suspect(uid, cause, suspicion, terms) => {
                if consents.suspect((&uid, cause), suspicion, terms, now) {
                    self.tell(uid, cause, None);
                }
            }
        }
    }
}

impl Handler<Stored> for Fleet {
    type Result = ();

    fn handle(&mut self, Stored(namespace, stored): Stored, ctx: &mut Self::Context) {
        let (context, is_open) = (&self.context, self.context.gate.is_open());
        let ledger = self.ledgers.entry(namespace.clone()).or_default();
        let object = format!("{:?} {namespace}/{NAME}", self.store);
        match stored {
            Ok(content) => {
                let (taken_in, stored) = match content {
                    Content::Overtaken(text) => (self.consents.adopt(&namespace, &text), text),
                    Content::Current(text) if ledger.stored.is_some() => (Ok(()), text),
                    Content::Current(text) => (self.consents.restore(&namespace, &text), text),
                };
                if let Err(error) = taken_in {
                    warn!("{object} is unreadable, and is replaced: {error}");
                }
                *ledger = Ledger::default();
                ledger.stored = Some(stored);
            }
            Err(error) => {
                let retry = context.policy.timeouts.retry;
                ledger.failed(&error, is_open, retry, context.now());
                let outcome = if ledger.refused {
                    let _ = self.consents.restore(&namespace, EMPTY);
                    "a restart would lose what the brake has granted"
                } else {
                    "no Machine there is failed or remediated meanwhile"
                };
                if ledger.failures == 1 && is_open {
                    warn!("cannot read or write {object}, so {outcome}: {error}");
                }
            }
        }
        self.announce(ctx);
    }
}

impl Fleet {
    pub fn new(context: Rc<Context>, store: Store, listeners: VerdictListeners) -> Self {
        Self {
            context,
            store,
            consents: BrakeDecisions::default(),
            ledgers: HashMap::default(),
            listeners,
            _exit_on_panic: ExitOnPanic,
        }
    }

    fn judge(&mut self, ctx: &mut actix::Context<Self>) {
        let (context, policy) = (&self.context, self.context.active().policy.for_brake());
        let blind = context.is_blind() || context.contact.get().is_none();
        for note in self.consents.judge(context.now(), &policy, blind) {
            warn!("{note}");
        }
        let held = i64::try_from(self.consents.held()).unwrap_or(i64::MAX);
        context.metrics.brake_held.set(held);
        self.announce(ctx);
    }

    /// Stores what has been decided, and passes on what is stored.
    fn announce(&mut self, ctx: &mut actix::Context<Self>) {
        let mut settled = HashSet::default();
        for namespace in self.consents.namespaces() {
            let (context, wanted) = (&self.context, self.consents.ledger(&namespace));
            let ledger = self.ledgers.entry(namespace.clone()).or_default();
            let suffices = |stored: &String| *stored == wanted || context.gate.shadow().is_some();
            let is_current = ledger.stored.as_ref().is_some_and(suffices);
            settled.extend((is_current || ledger.refused).then(|| namespace.clone()));
            if is_current || !ledger.begin(context.now()) {
                continue;
            }
            let (cluster, store) = (context.cluster.clone(), self.store);
            let key = ObjectKey::new(namespace.clone(), NAME);
            let known = ledger.stored.clone();
            context.offload(ctx.address().recipient(), async move {
                match known {
                    Some(known) => {
                        Stored(namespace, store.write(&cluster, &key, &known, wanted).await)
                    }
                    None => Stored(namespace, store.read(&cluster, &key).await),
                }
            });
        }
        for (uid, cause, answer) in self.consents.news(|namespace| settled.contains(namespace)) {
            self.tell(uid, cause, answer);
        }
    }

    fn tell(&self, uid: Text, cause: Cause, answer: Answer) {
        self.context.tell(&uid, Input::Brake(cause, answer.clone()));
        if let Some(listener) = self.listeners.borrow().get(&cause) {
            listener(Verdict { uid, answer });
        }
    }
}
