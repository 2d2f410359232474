//! What every actor needs: the time, the cluster, the I/O pool, and a way to reach any Machine.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;

use super::active_config::ActiveConfig;
use super::informer::Informer;
use crate::api::{Input, Policy};
pub use crate::k8s::Vital;
use crate::k8s::{Client, Events, Gate, KubeError, Lane};
use crate::model::{Event, Meta, Object, ObjectKey, Resource, Text, Time};
use crate::telemetry::{Metrics, Stale, WatchId};

impl Message for Input {
    type Result = ();
}

pub struct Context {
    /// As at start. What may change is in `active`.
    pub policy: Policy,
    pub active: watch::Sender<Rc<ActiveConfig>>,
    /// Every namespace if unset.
    pub namespace: Option<Text>,
    pub cluster: Client,
    /// Where the Nodes are. Only Gardener may have them in a cluster of their own.
    pub target: Client,
    /// Since when the API servers have answered. `None` while one does not.
    pub contact: Cell<Option<Time>>,
    pub events: Events,
    pub gate: Gate,
    pub io: Handle,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    /// The actor of every live Machine, by UID.
    pub directory: RefCell<HashMap<Text, Recipient<Input>>>,
}

impl Context {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn active(&self) -> Rc<ActiveConfig> {
        self.active.borrow().clone()
    }

    /// Returns once this process has the machine job.
    pub async fn in_charge(&self) {
        let mut changes = self.active.subscribe();
        let _ = changes.wait_for(|it| it.policy.controllers.machine).await;
    }

    /// Puts a active in force, and has every Machine look at itself again.
    pub fn assign(&self, active: ActiveConfig) {
        if active.policy.controllers.machine && !self.active().policy.controllers.machine {
            // An outage may have ended only now, so timeouts count from here.
            self.contact.set(self.contact.get().map(|_| self.now()));
        }
        self.gate.hold(active.policy.hold);
        self.metrics.holds(active.policy.hold);
        self.active.send_replace(Rc::new(active));
        self.wake_all();
    }

    /// Whether some watch that decisions rest on has gone stale. Every Machine is woken when that
    /// ends. One that has yet to list does not count, as it shows nothing that could mislead.
    pub fn is_blind(&self) -> bool {
        self.metrics.health.watches.is_blind()
    }

    pub fn note_watch(&self, id: WatchId, stale: Option<Stale>) {
        let was_blind = self.is_blind();
        self.metrics.health.watches.set(id, stale);
        if was_blind && !self.is_blind() {
            self.wake_all();
        }
    }

    pub fn wake_all(&self) {
        let directory = self.directory.borrow();
        directory
            .values()
            .for_each(|machine| machine.do_send(Input::Wake));
    }

    pub fn cluster_of<T: Object>(&self) -> &Client {
        if T::IN_TARGET {
            &self.target
        } else {
            &self.cluster
        }
    }

    /// Asks the API server, where a watch may lag.
    pub async fn read_live<T: Object>(&self, key: &ObjectKey) -> Result<T, KubeError> {
        self.cluster_of::<T>().get(Lane::State, key).await
    }

    /// Watches for as long as the informer is held. While the watch is stale, drover is blind.
    pub fn watch<T: Object>(self: &Rc<Self>, namespace: Option<Text>) -> Rc<Informer<T>> {
        Informer::watch(self, namespace)
    }

    /// As `watch`, but it is for the holder to say what follows when it is stale.
    pub fn watch_closely<T: Object>(self: &Rc<Self>, namespace: Option<Text>) -> Rc<Informer<T>> {
        Informer::watch_closely(self, namespace)
    }

    pub fn tell(&self, uid: &str, input: Input) {
        if let Some(machine) = self.directory.borrow().get(uid) {
            machine.do_send(input);
        }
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
            let _vital = Vital;
            to.do_send(work.await);
        });
    }
}

/// The time of day at start, moved on by a monotonic clock, so that a step of the system's clock
/// cannot cut a lag window short. `drover run` answers such a step by starting afresh.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Time,
    since: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: jiff::Timestamp::now().into(),
            since: Instant::now(),
        }
    }

    pub fn now(&self) -> Time {
        self.started + self.since.elapsed()
    }

    pub fn until(&self, time: Time) -> Duration {
        time - self.now()
    }
}
