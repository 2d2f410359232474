//! Starts a cloud actor for each scope that is asked for, and hands out the limiters.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use actix::{Actor, Addr, Recipient};
use tokio::sync::oneshot;

use super::actor::{CloudActor, CloudMessage};
use super::job::About;
use crate::api::Input;
use crate::cloud::Driver;
use crate::config::Config;
use crate::dispatch::{Limiter, Ticket};
use crate::engine::context::Context;
use crate::model::{Account, Cloud, CloudError, ObjectKey, Place, Request, Scope, Text, Time};
use crate::telemetry::debug_endpoint::ActorState;

pub type Connect = Box<dyn Fn(&Scope) -> Result<Arc<dyn Driver>, CloudError>>;
/// Each clone of an `Addr` allocates, and every open request holds one.
type CloudAddr = Rc<Addr<CloudActor>>;
pub type SharedLimiter = Rc<RefCell<Limiter>>;
type Installations = Box<dyn Fn(&ObjectKey, &Place) -> Option<Text>>;
type WeakLimiter = Weak<RefCell<Limiter>>;

pub struct Clouds {
    context: Rc<Context>,
    connect: Connect,
    config: RefCell<Arc<Config>>,
    /// Each with when it was last asked something.
    actors: RefCell<HashMap<Scope, (CloudAddr, Time)>>,
    limiters: RefCell<HashMap<(Cloud, Account), WeakLimiter>>,
    serial: Cell<u64>,
    installations: OnceCell<Installations>,
    /// Jobs on the I/O pool, which a clean stop waits for.
    pub in_flight: Cell<usize>,
}

/// For withdrawing a request.
pub struct Receipt(Option<(CloudAddr, Ticket)>);

impl Receipt {
    /// Sends `state` on, with where this request stands.
    pub fn locate(&self, state: ActorState, reply: oneshot::Sender<ActorState>) {
        match &self.0 {
            Some((actor, ticket)) => {
                actor.do_send(CloudMessage::Locate(*ticket, state.into(), reply))
            }
            None => drop(reply.send(state)),
        }
    }

    pub fn revoke(&self) {
        if let Some((actor, ticket)) = &self.0 {
            actor.do_send(CloudMessage::Revoke(*ticket));
        }
    }
}

impl Clouds {
    pub fn new(context: Rc<Context>, config: Arc<Config>, connect: Connect) -> Rc<Self> {
        Rc::new(Self {
            context,
            connect,
            config: RefCell::new(config),
            actors: RefCell::default(),
            limiters: RefCell::default(),
            serial: Cell::new(0),
            installations: OnceCell::new(),
            in_flight: Cell::new(0),
        })
    }

    /// From now on, each new VM names the installation of its Machine.
    pub fn tag_creates(&self, installation: impl Fn(&ObjectKey, &Place) -> Option<Text> + 'static) {
        let _ = self.installations.set(Box::new(installation));
    }

    /// `asker` gets exactly one [`Input::Cloud`]. `about` names the object in the log.
    pub fn ask(
        self: &Rc<Self>,
        scope: Scope,
        mut request: Request,
        about: impl Into<About>,
        asker: Recipient<Input>,
    ) -> Receipt {
        let about: About = about.into();
        if let Request::Create(launch) = &mut request
            && let Some(installations) = self.installations.get()
            && let Some(installation) = installations(&about.machine, &scope.place)
        {
            *launch = Arc::new(launch.made_by(installation));
        }
        self.serial.update(|serial| serial + 1);
        let ticket = Ticket(self.serial.get());
        match self.actor(scope) {
            Ok(actor) => {
                actor.do_send(CloudMessage::Ask {
                    ticket,
                    request,
                    about,
                    asker,
                });
                Receipt(Some((actor, ticket)))
            }
            Err(error) => {
                asker.do_send(Input::Cloud(Err(error)));
                Receipt(None)
            }
        }
    }

    /// As `ask`, for an asker that is no Machine's actor. The request is queued at once.
    pub fn request(
        self: &Rc<Self>,
        scope: Scope,
        request: Request,
        about: &ObjectKey,
    ) -> impl Future<Output = crate::model::Answer> + Unpin + use<> {
        self.request_revocably(scope, request, about).1
    }

    pub fn request_revocably(
        self: &Rc<Self>,
        scope: Scope,
        request: Request,
        about: &ObjectKey,
    ) -> (
        Receipt,
        impl Future<Output = crate::model::Answer> + Unpin + use<>,
    ) {
        super::relay::ask_revocably(self, scope, request, about)
    }

    fn actor(self: &Rc<Self>, scope: Scope) -> Result<CloudAddr, CloudError> {
        let mut actors = self.actors.borrow_mut();
        if let Some((actor, asked)) = actors.get_mut(&scope) {
            *asked = self.context.now();
            return Ok(actor.clone());
        }
        let driver = (self.connect)(&scope)?;
        let actor = CloudActor::new(
            self.serial.get(),
            scope.clone(),
            driver,
            self.context.clone(),
            self.clone(),
        )
        .start();
        let actor = Rc::new(actor);
        actors.insert(scope, (actor.clone(), self.context.now()));
        Ok(actor)
    }

    /// Forgets the scope if it has been asked nothing for two refresh periods, as happens after its
    /// Secret has changed. Returns whether it did.
    pub fn retire_if_idle(&self, scope: &Scope) -> bool {
        let mut actors = self.actors.borrow_mut();
        let idle = actors.get(scope).is_none_or(|(_, asked)| {
            self.context.now() - *asked > self.context.policy.timeouts.refresh_period * 2
        });
        if idle {
            actors.remove(scope);
        }
        idle
    }

    pub fn endpoint(&self, cloud: Cloud) -> Option<url::Url> {
        self.config.borrow().cloud(cloud).settings.endpoint
    }

    pub fn limiter(&self, cloud: Cloud, account: &Account) -> SharedLimiter {
        let mut limiters = self.limiters.borrow_mut();
        limiters.retain(|_, limiter| limiter.strong_count() > 0);
        let key = (cloud, account.clone());
        limiters
            .get(&key)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let limits = self.config.borrow().cloud(cloud).limits;
                let limiter = Rc::new(RefCell::new(Limiter::new(
                    limits.of(&account.id),
                    self.context.now(),
                )));
                limiters.insert(key, Rc::downgrade(&limiter));
                limiter
            })
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        for ((cloud, account), limiter) in self.limiters.borrow().iter() {
            if let Some(limiter) = limiter.upgrade() {
                limiter.borrow_mut().configure(
                    config.cloud(*cloud).limits.of(&account.id),
                    self.context.now(),
                );
            }
        }
        self.config.replace(config);
        self.wake();
    }

    pub fn wake(&self) {
        self.actors
            .borrow()
            .values()
            .for_each(|(actor, _)| actor.do_send(CloudMessage::Wake));
    }
}
