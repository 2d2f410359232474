//! What the cloud actors share: who serves which scope, the config, and each account's allowance.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use actix::Recipient;

use indexmap::IndexMap;

use super::allowance::Allowance;
use crate::cloud::Driver;
use crate::config::Config;
use crate::engine::context::Context;
use crate::engine::messages::CloudMessage;
use crate::model::{
    Account, Cloud, CloudError, HashMap, LimitKind, ObjectKey, Place, Scope, Text, Time,
};

pub type Connect = Box<dyn Fn(&Scope) -> Result<Arc<dyn Driver>, CloudError>>;
/// Each clone of an address allocates, and every open request holds one.
pub(super) type Address = Rc<Recipient<CloudMessage>>;
type Installations = Box<dyn Fn(&ObjectKey, &Place) -> Option<Text>>;

pub struct Clouds {
    pub(super) context: Rc<Context>,
    pub(super) connect: Connect,
    config: RefCell<Arc<Config>>,
    /// Each with when it was last asked something.
    pub(super) actors: RefCell<IndexMap<Scope, (Address, Time)>>,
    allowances: RefCell<HashMap<(Cloud, Account), Weak<Allowance>>>,
    pub(super) serial: Cell<u64>,
    pub(super) installations: OnceCell<Installations>,
    /// Jobs on the I/O pool, which a clean stop waits for.
    pub in_flight: Cell<usize>,
}

impl Clouds {
    pub fn new(context: Rc<Context>, config: Arc<Config>, connect: Connect) -> Rc<Self> {
        Rc::new(Self {
            context,
            connect,
            config: RefCell::new(config),
            actors: RefCell::default(),
            allowances: RefCell::default(),
            serial: Cell::new(0),
            installations: OnceCell::new(),
            in_flight: Cell::new(0),
        })
    }

    /// From now on, each new VM names the installation of its Machine.
    pub fn tag_creates(&self, installation: impl Fn(&ObjectKey, &Place) -> Option<Text> + 'static) {
        let _ = self.installations.set(Box::new(installation));
    }

    /// Forgets the scope if it has been asked nothing for two refresh periods, as happens after its
    /// Secret has changed. Returns whether it did.
    pub(super) fn retire_if_idle(&self, scope: &Scope) -> bool {
        let (mut actors, now) = (self.actors.borrow_mut(), self.context.now());
        let patience = self.context.policy.timeouts.refresh_period * 2;
        let is_idle = actors.get(scope).is_none_or(|it| now - it.1 > patience);
        if is_idle {
            actors.swap_remove(scope);
        }
        is_idle
    }

    pub fn endpoint(&self, cloud: Cloud) -> Option<url::Url> {
        self.config.borrow().cloud(cloud).settings.endpoint
    }

    pub(super) fn allowance(&self, cloud: Cloud, account: &Account) -> Rc<Allowance> {
        let mut allowances = self.allowances.borrow_mut();
        allowances.retain(|_, allowance| allowance.strong_count() > 0);
        let known = allowances.entry((cloud, account.clone())).or_default();
        let allowance = known.upgrade().unwrap_or_else(|| {
            let limits = self.config.borrow().cloud(cloud).limits.of(account);
            Rc::new(Allowance::new(limits, self.context.now()))
        });
        *known = Rc::downgrade(&allowance);
        allowance
    }

    /// The config key that sets this limit, or `throttled`.
    pub(super) fn name_of(&self, cloud: Cloud, account: &Account, limit: LimitKind) -> String {
        let key = self.config.borrow().cloud(cloud).limits.key(account, limit);
        key.map_or("throttled".into(), |key| format!("clouds.{cloud}.{key}"))
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        for ((cloud, account), allowance) in self.allowances.borrow().iter() {
            if let Some(allowance) = allowance.upgrade() {
                allowance.configure(config.cloud(*cloud).limits.of(account), self.context.now());
            }
        }
        self.config.replace(config);
        self.wake();
    }

    pub fn wake(&self) {
        for (actor, _) in self.actors.borrow().values() {
            actor.do_send(CloudMessage::Wake);
        }
    }
}
