//! What every actor needs: the time, the config, the clusters, and a way to reach any Machine.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use actix::{Message, Recipient};
use tokio::sync::watch;

use super::messages::Notice;
use super::timers::Timers;
use crate::api::{Input, Policy};
use crate::config::Config;
use crate::fleet::selector::Selector;
use crate::k8s::lease::{CloudsInUse, Leadership};
use crate::k8s::{
    Client, Clock, Connector, Events, ExitOnPanic, Gate, Host, Importance, Informer, WatchHealth,
};
use crate::model::{Cloud, Controllers, Event, Meta, Object, Resource, Sabotage, Tags, Text, Time};
use crate::system::Pool;
use crate::telemetry::{Metrics, Stale};

pub struct Context {
    /// As at start. What may change is in `active`.
    pub policy: Policy,
    pub active: watch::Sender<Rc<ActiveConfig>>,
    /// Tells the election which clouds' Leases to take.
    pub clouds_in_use: watch::Sender<CloudsInUse>,
    /// Every namespace if unset.
    pub namespace: Option<Text>,
    pub cluster: Client,
    /// Where the Nodes are. Only Gardener may have them in a cluster of their own.
    pub target: Client,
    /// Since when the API servers have answered. `None` while one does not.
    pub contact: Cell<Option<Time>>,
    pub events: Events,
    pub gate: Gate,
    pub io: Pool,
    pub connector: Arc<dyn Connector>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    pub timers: Timers,
    /// The supervisor's, once there is one.
    pub directory: OnceCell<Weak<dyn Directory>>,
}

/// The actor of every live Machine, by UID, whatever its API.
pub trait Directory {
    fn notify(&self, uid: &str, notice: Notice);
    fn has(&self, uid: &str) -> bool;
    fn uids(&self) -> Vec<Text>;
}

/// What this process may do at the moment: its config as last read, cut down to the Leases it holds.
pub struct ActiveConfig {
    pub policy: Policy,
    pub act_on: Selector,
    /// The clouds whose Lease it lacks, and the policy for their Machines.
    unleased: (Vec<Cloud>, Policy),
    /// An earlier holder of its Leases may have written a Machine since any version up to this.
    /// It is empty until that is known, and `None` if there is no election.
    pub won_at: Option<Rc<OnceCell<u64>>>,
}

impl ActiveConfig {
    pub fn new(config: &Config, leadership: &Leadership) -> Self {
        let mut policy = config.policy.clone();
        policy.controllers = leadership.jobs;
        let mut without_lease = policy.clone();
        without_lease.controllers.machine = false;
        Self {
            policy,
            act_on: config.act_on.clone(),
            unleased: (leadership.unleased.clone(), without_lease),
            won_at: None,
        }
    }

    pub fn is_standby(&self) -> bool {
        self.policy.controllers == Controllers::NONE
    }

    /// Whether an object with these labels may be changed.
    pub fn covers(&self, labels: &Tags) -> bool {
        !self.is_standby() && self.act_on.matches(labels)
    }

    pub(super) fn lacks_lease(&self, cloud: Cloud) -> bool {
        self.unleased.0.contains(&cloud)
    }

    /// Whether it has the Machine job for this cloud.
    pub fn drives(&self, cloud: Cloud) -> bool {
        self.policy_for(Some(cloud)).controllers.machine
    }

    pub(super) fn policy_for(&self, cloud: Option<Cloud>) -> &Policy {
        match cloud {
            Some(cloud) if self.lacks_lease(cloud) => &self.unleased.1,
            _ => &self.policy,
        }
    }
}

impl Context {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn active(&self) -> Rc<ActiveConfig> {
        self.active.borrow().clone()
    }

    /// Returns once this process has the Machine job.
    pub async fn in_charge(&self) {
        let mut changes = self.active.subscribe();
        let _ = changes.wait_for(|it| it.policy.controllers.machine).await;
    }

    /// Whether an election wants to hear of the clouds in use.
    pub fn awaits_clouds(&self) -> bool {
        !self.clouds_in_use.is_closed()
    }

    /// Has this cloud's Lease taken, where it has one of its own.
    pub fn use_cloud(&self, cloud: Cloud) {
        let add = |all: &mut CloudsInUse| all.clouds.insert(cloud);
        self.clouds_in_use.send_if_modified(add);
    }

    /// Whether some watch that decisions rest on has gone stale. Every Machine is requeued when
    /// that ends.
    pub fn is_blind(&self) -> bool {
        self.metrics.health.watches.is_blind() && !Sabotage::IgnoreStaleness.is_on()
    }

    fn directory(&self) -> Option<Rc<dyn Directory>> {
        self.directory.get()?.upgrade()
    }

    pub fn has_machine(&self, uid: &str) -> bool {
        self.directory().is_some_and(|all| all.has(uid))
    }

    pub fn wake_all(&self) {
        let all = self.directory().into_iter().flat_map(|all| all.uids());
        all.for_each(|uid| self.requeue(&uid));
    }

    pub fn tell(&self, uid: &str, input: Input) {
        self.notify(uid, Notice::Input(input));
    }

    pub(super) fn notify(&self, uid: &str, notice: Notice) {
        if let Some(all) = self.directory() {
            all.notify(uid, notice);
        }
    }

    pub fn cluster_of<T: Object>(&self) -> &Client {
        self.client(T::IN_TARGET)
    }

    /// Watches for as long as the informer is held. While the watch is stale, drover is blind.
    pub fn watch<T: Object>(self: &Rc<Self>, namespace: Option<Text>) -> Rc<Informer<T>> {
        let namespace = namespace.unwrap_or_default();
        Informer::start(
            self.clone(),
            T::RESOURCE,
            (&namespace, None),
            Importance::Essential,
        )
    }

    /// As `watch`, but it is for the holder to say what follows when it is stale.
    pub fn watch_closely<T: Object>(self: &Rc<Self>, namespace: Option<Text>) -> Rc<Informer<T>> {
        let namespace = namespace.unwrap_or_default();
        Informer::start(
            self.clone(),
            T::RESOURCE,
            (&namespace, None),
            Importance::Close,
        )
    }

    pub fn emit(&self, resource: Resource, about: &Meta, event: Event) {
        if !self.events.emit(resource, about, event, self.now()) {
            self.metrics.events_dropped.inc();
        }
    }

    /// Runs `work` on the I/O pool, and sends its result to an actor.
    pub fn offload<M>(&self, to: Recipient<M>, work: impl Future<Output = M> + Send + 'static)
    where
        M: Message<Result = ()> + Send + 'static,
    {
        self.io.spawn(async move {
            let _exit_on_panic = ExitOnPanic;
            to.do_send(work.await);
        });
    }
}

impl Host for Context {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn client(&self, in_target: bool) -> &Client {
        match in_target {
            true => &self.target,
            false => &self.cluster,
        }
    }

    /// By a timer that is due, as a whole fleet may be requeued at once.
    fn requeue(&self, uid: &Text) {
        self.timers.set(uid, Time::EPOCH);
    }

    fn is_blind(&self) -> bool {
        self.is_blind()
    }

    fn add_watch(self: Rc<Self>, plural: &'static str) -> Box<dyn Fn(WatchHealth)> {
        let id = self.metrics.health.watches.add(plural);
        Box::new(move |health| {
            let (was_blind, blinds) = (self.is_blind(), health == WatchHealth::Blinding);
            let stale = (health != WatchHealth::Current).then_some(Stale { blinds });
            self.metrics.health.watches.set(id, stale);
            if was_blind && !self.is_blind() {
                self.wake_all();
            }
        })
    }
}
