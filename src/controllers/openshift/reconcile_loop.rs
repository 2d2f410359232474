//! The actor for a kind of object that spans Machines, such as sets.
//!
//! A change only rings a bell, and one round then reviews every object against the informers. ReconcileLoop
//! pause in proportion to their cost, so a large fleet is not rescanned for each event. An object
//! has one job at a time, which first makes sure that the object is still as it was reviewed.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Handler, Message, Recipient, SpawnHandle};
use futures::future::{BoxFuture, OptionFuture};
use tracing::warn;

use super::snapshot::Snapshot;
use crate::api::openshift::OpenshiftReconciler;
use crate::engine::context::{Context, Vital};
use crate::engine::informer::{Change, Informer};
use crate::engine::shared::Engine;
use crate::k8s::{Client, KubeError, Lane};
use crate::model::{Controllers, Event, Meta, Object, ObjectKey, Tags, Text, Time, Write};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A pause is this many times as long as the round before it.
const PAUSE_FACTOR: u32 = 20;
/// Between two writes to one object, so that its status does not follow every Machine.
const WRITE_PAUSE: Duration = Duration::from_secs(1);

pub trait Controller: Unpin + 'static {
    type Object: Object;
    /// What is kept for each object between rounds.
    type Memory: Default + Unpin;
    type Report: Send + 'static;
    /// The source and reason of the Event for work that failed.
    const FAILURE: (&'static str, &'static str);

    /// Whether this process holds the Lease of the controller's job.
    fn is_on(jobs: Controllers) -> bool;

    /// The labels that `act_on` selects the object by, if it does.
    fn labels(_object: &Self::Object) -> Option<&Tags> {
        None
    }

    /// Work may be planned only if `may_work`.
    fn review(
        &mut self,
        object: &Arc<Self::Object>,
        memory: &mut Self::Memory,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Plan<Self::Report>;

    /// An error is shown on the object, and puts its next work off.
    fn hear(
        report: Self::Report,
        memory: &mut Self::Memory,
        context: &Context,
    ) -> Result<(), String>;

    fn end_round(&mut self, _scene: &Snapshot<'_>) {}
}

pub struct Plan<Report> {
    pub write: Option<Write>,
    /// Dropped if the object turns out to have changed.
    pub work: Option<BoxFuture<'static, Report>>,
    pub wake: Option<Time>,
}

impl<Report> Plan<Report> {
    pub fn only(write: Option<Write>) -> Self {
        Self {
            write,
            work: None,
            wake: None,
        }
    }
}

/// Asks for a round. However often it is rung, one message waits at most.
#[derive(Clone)]
pub struct Bell {
    rung: Rc<Cell<bool>>,
    actor: Recipient<Ring>,
}

impl Bell {
    pub fn ring(&self) {
        if !self.rung.replace(true) {
            self.actor.do_send(Ring);
        }
    }
}

struct Ring;

impl Message for Ring {
    type Result = ();
}

struct Finished<C: Controller> {
    about: Meta,
    /// The object as it is now, and the Events of a write that was stored.
    live: Result<(C::Object, Vec<Event>), KubeError>,
    report: Option<C::Report>,
}

impl<C: Controller> Message for Finished<C> {
    type Result = ();
}

pub struct ReconcileLoop<C: Controller> {
    controller: C,
    engine: Rc<Engine<OpenshiftReconciler>>,
    objects: Rc<Informer<C::Object>>,
    /// By UID.
    entries: HashMap<Text, Entry<C>>,
    /// Machines that have appeared since the last round. Some may be gone again.
    arrivals: Rc<RefCell<HashSet<ObjectKey>>>,
    bell: Bell,
    timer: Option<SpawnHandle>,
    rested: Time,
    _vital: Vital,
}

struct Entry<C: Controller> {
    /// The watch's copy, or a later one from a job.
    object: Arc<C::Object>,
    watched: u64,
    memory: C::Memory,
    busy: bool,
    next_write: Time,
    next_work: Time,
    failures: u32,
    last_failure: String,
}

impl<C: Controller> Actor for ReconcileLoop<C> {
    type Context = actix::Context<Self>;
}

impl<C: Controller> ReconcileLoop<C> {
    pub fn launch(
        engine: &Rc<Engine<OpenshiftReconciler>>,
        objects: Rc<Informer<C::Object>>,
        controller: impl FnOnce(&Bell) -> C,
    ) {
        Self::create(|ctx| {
            let bell = Bell {
                rung: Rc::default(),
                actor: ctx.address().recipient(),
            };
            let arrivals = Rc::<RefCell<HashSet<ObjectKey>>>::default();
            let [for_objects, for_machines, for_nodes] = [(); 3].map(|()| bell.clone());
            let arrived = arrivals.clone();
            let (mut changes, for_mandates) = (engine.context.active.subscribe(), bell.clone());
            actix::spawn(async move {
                while changes.changed().await.is_ok() {
                    for_mandates.ring();
                }
            });
            objects.listen(move |_| for_objects.ring());
            engine.machines.listen(move |change| {
                if let Change::Put { old: None, new } = change {
                    arrived.borrow_mut().insert(new.meta.key.clone());
                }
                for_machines.ring();
            });
            engine.nodes.listen(move |change| match change {
                Change::Put {
                    old: Some(old),
                    new,
                } if old.conditions == new.conditions => {}
                _ => for_nodes.ring(),
            });
            Self {
                controller: controller(&bell),
                engine: engine.clone(),
                objects,
                entries: HashMap::new(),
                arrivals,
                bell,
                timer: None,
                rested: Time::EPOCH,
                _vital: Vital,
            }
        });
    }

    fn schedule(&mut self, at: Time, ctx: &mut actix::Context<Self>) {
        let timer = ctx.run_later(
            self.engine.context.clock.until(at.max(self.rested)),
            Self::round,
        );
        if let Some(earlier) = self.timer.replace(timer) {
            ctx.cancel_future(earlier);
        }
    }

    fn round(&mut self, ctx: &mut actix::Context<Self>) {
        self.timer = None;
        self.bell.rung.set(false);
        let engine = self.engine.clone();
        let snapshot = Snapshot::new(&engine, self.arrivals.take());
        let synced =
            engine.machines.is_synced() && engine.nodes.is_synced() && self.objects.is_synced();
        if !synced || !C::is_on(snapshot.active.policy.controllers) {
            return;
        }
        let (mut earlier, mut wake) = (std::mem::take(&mut self.entries), None);
        for object in self
            .objects
            .objects()
            .values()
            .filter(|object| object.meta().deleted.is_none())
        {
            let uid = &object.meta().uid;
            let mut entry = earlier.remove(uid).unwrap_or_else(|| Entry::new(object));
            entry.observe(object);
            if C::labels(object).is_none_or(|labels| snapshot.active.covers(labels)) {
                let next = entry.review(&mut self.controller, &snapshot, ctx.address().recipient());
                wake = Time::earliest(wake, next);
            }
            self.entries.insert(uid.clone(), entry);
        }
        self.controller.end_round(&snapshot);
        let now = engine.context.now();
        self.rested = now + SHORTEST_PAUSE.max((now - snapshot.now) * PAUSE_FACTOR);
        if let Some(wake) = wake {
            self.schedule(wake, ctx);
        }
    }
}

impl<C: Controller> Entry<C> {
    fn new(object: &Arc<C::Object>) -> Self {
        Self {
            object: object.clone(),
            watched: 0,
            memory: C::Memory::default(),
            busy: false,
            next_write: Time::EPOCH,
            next_work: Time::EPOCH,
            failures: 0,
            last_failure: String::new(),
        }
    }

    fn observe(&mut self, object: &Arc<C::Object>) {
        let version = object.meta().version;
        // Versions go back when etcd is restored.
        let restored = version < std::mem::replace(&mut self.watched, version);
        if restored || version > self.object.meta().version {
            self.object = object.clone();
            self.next_work = Time::EPOCH;
        }
    }

    /// Starts the job that is due, if any. Returns when to review again.
    fn review(
        &mut self,
        controller: &mut C,
        snapshot: &Snapshot<'_>,
        actor: Recipient<Finished<C>>,
    ) -> Option<Time> {
        let (context, now) = (&snapshot.engine.context, snapshot.now);
        let may_work = !self.busy && self.next_work <= now && self.object.meta().deleted.is_none();
        let mut plan = controller.review(&self.object, &mut self.memory, snapshot, may_work);
        let write = plan.write.take_if(|_| !self.busy && self.next_write <= now);
        if write.is_some() {
            self.next_write = now + WRITE_PAUSE;
        }
        if write.is_some() || plan.work.is_some() {
            self.busy = true;
            context.offload(
                actor,
                job(
                    context.cluster.clone(),
                    self.object.meta().clone(),
                    write,
                    plan.work,
                ),
            );
        }
        let times = [
            plan.wake,
            plan.write.map(|_| self.next_write),
            Some(self.next_work),
        ];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    fn fail(&mut self, problem: String, context: &Context) {
        let meta = self.object.meta();
        self.failures = self.failures.saturating_add(1);
        self.next_work = context.now() + context.policy.timeouts.retry.after(self.failures);
        if self.last_failure != problem && context.gate.is_open() {
            warn!("{} {}: {problem}", C::Object::RESOURCE.kind, meta.key);
            context.emit(
                C::Object::RESOURCE,
                meta,
                Event::warning(C::FAILURE.0, C::FAILURE.1, &problem),
            );
            self.last_failure = problem;
        }
    }
}

async fn job<C: Controller>(
    cluster: Client,
    about: Meta,
    write: Option<Write>,
    work: Option<BoxFuture<'static, C::Report>>,
) -> Finished<C> {
    let stored = match write {
        Some(write) => store::<C::Object>(&cluster, &about, write)
            .await
            .transpose(),
        None => None,
    };
    let (unchanged, live) = match stored {
        Some(stored) => (stored.is_ok(), stored),
        None => {
            let live = cluster.get::<C::Object>(Lane::State, &about.key).await;
            let unchanged = live.as_ref().is_ok_and(|live| *live.meta() == about);
            (unchanged, live.map(|live| (live, Vec::new())))
        }
    };
    let report = OptionFuture::from(work.filter(|_| unchanged)).await;
    Finished {
        about,
        live,
        report,
    }
}

/// `None` if the object has changed since `about`.
async fn store<T: Object>(
    cluster: &Client,
    about: &Meta,
    mut write: Write,
) -> Result<Option<(T, Vec<Event>)>, KubeError> {
    write.require_version(about.version);
    match cluster
        .patch(Lane::State, &about.key, write.to_status, &write.patch)
        .await
    {
        Err(KubeError::Conflict(_)) => Ok(None),
        stored => Ok(Some((stored?, write.events))),
    }
}

impl<C: Controller> Handler<Ring> for ReconcileLoop<C> {
    type Result = ();

    fn handle(&mut self, _: Ring, ctx: &mut actix::Context<Self>) {
        self.schedule(Time::EPOCH, ctx);
    }
}

impl<C: Controller> Handler<Finished<C>> for ReconcileLoop<C> {
    type Result = ();

    fn handle(
        &mut self,
        Finished {
            about,
            live,
            report,
        }: Finished<C>,
        _: &mut actix::Context<Self>,
    ) {
        let Some(entry) = self.entries.get_mut(&about.uid) else {
            return;
        };
        let context = &self.engine.context;
        self.bell.ring();
        entry.busy = false;
        match live {
            Ok((live, events)) if live.meta().uid == about.uid => {
                events
                    .into_iter()
                    .for_each(|event| context.emit(C::Object::RESOURCE, &about, event));
                if live.meta().version > entry.object.meta().version {
                    entry.object = Arc::new(live);
                }
            }
            // It is gone, and the watch is about to say so.
            Ok(_) | Err(KubeError::NotFound(_)) => entry.next_work = context.now() + WRITE_PAUSE,
            Err(error) => {
                entry.fail(format!("cannot be read or written: {error}"), context);
                entry.next_write = entry.next_work;
            }
        }
        match report.map(|report| C::hear(report, &mut entry.memory, context)) {
            Some(Ok(())) => (entry.failures, entry.last_failure) = (0, String::new()),
            Some(Err(problem)) => entry.fail(problem, context),
            None => {}
        }
    }
}
