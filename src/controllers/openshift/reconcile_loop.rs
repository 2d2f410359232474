//! The loop for a kind of object that spans Machines, such as sets.
//!
//! A change only wakes the loop, and one pass then reconciles every object against the informers.
//! Passes pause in proportion to their cost, so a large fleet is not rescanned for each event. An
//! object has one job at a time, which first makes sure that the object is still as the pass saw it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, OptionFuture};
use itertools::chain;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use super::snapshot::{Engine, Snapshot};
use crate::k8s::{Change, Informer, KubeError, Lane, Listing, spawn_critical};
use crate::model::{Controllers, Event, HashMap, HashSet, Object, Time, Write};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A pause is this many times as long as the pass before it, or less if a rollout waits.
const PAUSE_FACTOR: u32 = 20;
const URGENT_PAUSE_FACTOR: u32 = 4;
/// Between two writes to one object, so that its status does not follow every Machine.
const WRITE_PAUSE: Duration = Duration::from_secs(1);

pub trait Controller: Sized + 'static {
    type Object: Object;
    /// What is kept for each object. Its work notes its results there.
    type State: Default;
    /// The source and reason of the Event for work that failed.
    const FAILURE: (&'static str, &'static str);
    /// Whether this process holds the Lease of the controller's job.
    const IS_ON: fn(Controllers) -> bool;

    /// The action may have work only if `may_work`.
    fn reconcile(&mut self, target: Rc<Target<Self>>, at: &Snapshot, may_work: bool) -> Action;

    fn end_pass(&mut self, _: &Snapshot) {}

    /// Whether the last pass found a rollout under way.
    fn is_urgent(&self) -> bool {
        false
    }

    /// Hears of a write that was stored, and of the object as that left it.
    fn stored(_: &mut Self::State, _: &Write, _: &Self::Object) {}
}

/// An object as one pass saw it, with what the work that follows needs.
pub struct Target<C: Controller> {
    pub engine: Rc<Engine>,
    pub object: Arc<C::Object>,
    pub state: Rc<RefCell<C::State>>,
}

/// What could not be done, and why. It is shown on the object, and puts its next work off.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}: {1}")]
pub struct Failure(String, String);

impl Failure {
    pub fn new(what: impl Into<String>, cause: impl ToString) -> Self {
        Self(what.into(), cause.to_string())
    }
}

pub type Work = LocalBoxFuture<'static, Result<(), Failure>>;

#[derive(Default)]
pub struct Action {
    pub write: Option<Write>,
    /// Dropped if the object turns out to have changed.
    pub work: Option<Work>,
    pub requeue_at: Option<Time>,
}

impl Action {
    pub fn write(write: Option<Write>) -> Self {
        Self {
            write,
            ..Self::default()
        }
    }

    pub fn work(work: impl Future<Output = Result<(), Failure>> + 'static) -> Self {
        Self {
            work: Some(Box::pin(work)),
            ..Self::default()
        }
    }

    pub fn requeue(at: Time) -> Self {
        Self {
            requeue_at: Some(at),
            ..Self::default()
        }
    }
}

/// Returns the way to ask for a pass.
pub fn spawn<C: Controller>(
    engine: &Rc<Engine>,
    objects: Rc<Informer<C::Object>>,
    mut controller: C,
) -> Rc<Notify> {
    let wake = Rc::new(Notify::new());
    let [for_objects, for_listings, for_machines, for_nodes] = [(); 4].map(|()| wake.clone());
    // Machines that have appeared since the last pass. Some may be gone again.
    let arrivals = Rc::new(RefCell::new(HashSet::default()));
    let arrived = arrivals.clone();
    objects.listen(move |_| for_objects.notify_one());
    let relisted = Rc::new(Cell::new(false));
    let listed = relisted.clone();
    objects.on_listing(move |listing, _| {
        if listing == Listing::Done {
            listed.set(true);
            for_listings.notify_one();
        }
    });
    engine.machines.listen(move |change| {
        if let Change::Put { old: None, new } = change {
            arrived.borrow_mut().insert(new.meta.key.clone());
        }
        for_machines.notify_one();
    });
    engine.nodes.listen(move |change| match change {
        Change::Put { old, new } if old.iter().any(|old| old.conditions == new.conditions) => {}
        _ => for_nodes.notify_one(),
    });
    let (engine, woken) = (engine.clone(), wake.clone());
    let (mut config, mut entries) = (engine.context.active.subscribe(), HashMap::default());
    spawn_critical(async move {
        let (context, mut requeue_at) = (&engine.context, None);
        loop {
            let timer = requeue_at.take().map(|at| sleep(context.clock.until(at)));
            tokio::select! {
                biased;
                () = woken.notified() => {}
                Ok(()) = config.changed() => {}
                Some(()) = OptionFuture::from(timer) => {}
            }
            let snapshot = Snapshot::new(engine.clone(), arrivals.take());
            let synced = engine.machines.is_synced() && engine.nodes.is_synced();
            if !synced || !objects.is_synced() || !C::IS_ON(snapshot.active.policy.controllers) {
                continue;
            }
            let (mut earlier, began) = (std::mem::take(&mut entries), snapshot.now);
            let is_relisted = relisted.take();
            let is_staying = |it: &&Arc<C::Object>| it.meta().deleted.is_none();
            for object in objects.objects().values().filter(is_staying) {
                let uid = &object.meta().uid;
                let entry = earlier.remove(uid).unwrap_or_else(|| Entry::new(object));
                entry.observe(object, is_relisted);
                let next = entry.reconcile(&mut controller, &snapshot, &woken);
                requeue_at = Time::earliest(requeue_at, next);
                entries.insert(uid.clone(), entry);
            }
            controller.end_pass(&snapshot);
            drop(snapshot);
            let factor = match controller.is_urgent() {
                true => URGENT_PAUSE_FACTOR,
                false => PAUSE_FACTOR,
            };
            sleep(SHORTEST_PAUSE.max((context.now() - began) * factor)).await;
        }
    });
    wake
}

/// What the loop knows of one object.
struct Entry<C: Controller> {
    /// The watch's copy, or a later one from a job.
    object: RefCell<Arc<C::Object>>,
    state: Rc<RefCell<C::State>>,
    pacing: RefCell<Pacing>,
}

#[derive(Default)]
struct Pacing {
    busy: bool,
    next_write: Time,
    next_work: Time,
    failures: u32,
    last_failure: Option<Failure>,
}

impl<C: Controller> Entry<C> {
    fn new(object: &Arc<C::Object>) -> Rc<Self> {
        Rc::new(Self {
            object: RefCell::new(object.clone()),
            state: Rc::default(),
            pacing: RefCell::default(),
        })
    }

    /// A listing outranks a later version: a restore of etcd may have undone what a job saw.
    fn observe(&self, watched: &Arc<C::Object>, is_relisted: bool) {
        let mut object = self.object.borrow_mut();
        let (theirs, ours) = (watched.meta(), object.meta());
        if theirs.version > ours.version || (is_relisted && theirs != ours) {
            (*object, self.pacing.borrow_mut().next_work) = (watched.clone(), Time::EPOCH);
        }
    }

    /// Starts the job that is due, if any. Returns when to reconcile again.
    fn reconcile(
        self: &Rc<Self>,
        controller: &mut C,
        at: &Snapshot,
        wake: &Rc<Notify>,
    ) -> Option<Time> {
        let (object, now) = (self.object.borrow(), at.now);
        let pacing = &mut *self.pacing.borrow_mut();
        let may_work = !pacing.busy && pacing.next_work <= now && object.meta().deleted.is_none();
        let target = Rc::new(Target {
            engine: at.engine.clone(),
            object: object.clone(),
            state: self.state.clone(),
        });
        let mut action = controller.reconcile(target.clone(), at, may_work);
        let write = (action.write).take_if(|_| !pacing.busy && pacing.next_write <= now);
        if write.is_some() {
            pacing.next_write = now + WRITE_PAUSE;
        }
        if write.is_some() || action.work.is_some() {
            pacing.busy = true;
            let (entry, wake) = (self.clone(), wake.clone());
            spawn_critical(async move {
                entry.job(&target, write, action.work).await;
                entry.pacing.borrow_mut().busy = false;
                wake.notify_one();
            });
        }
        let unwritten = action.write.map(|_| pacing.next_write);
        let timers = chain!(action.requeue_at, unwritten, [pacing.next_work]);
        timers.filter(|at| *at > now).min()
    }

    async fn job(&self, target: &Target<C>, write: Option<Write>, work: Option<Work>) {
        let (context, about) = (&target.engine.context, target.object.meta());
        let live = store_or_read(target, write).await;
        let is_unreadable = live.is_err();
        let result = match live {
            Ok((live, unchanged)) if live.meta().uid == about.uid => {
                // After a restore it may be older, so only news that came meanwhile outranks it.
                let ours = self.object.borrow().clone();
                if Arc::ptr_eq(&ours, &target.object) || live.meta().version > ours.meta().version {
                    self.object.replace(Arc::new(live));
                }
                let Some(work) = work.filter(|_| unchanged) else {
                    return;
                };
                work.await
            }
            // It is gone, and the watch is about to say so.
            Ok(_) | Err(KubeError::NotFound(_)) => {
                self.pacing.borrow_mut().next_work = context.now() + WRITE_PAUSE;
                return;
            }
            Err(error) => Err(Failure::new("cannot be read or written", error)),
        };
        let pacing = &mut *self.pacing.borrow_mut();
        let Err(failure) = result else {
            (pacing.failures, pacing.last_failure) = (0, None);
            return;
        };
        pacing.failures = pacing.failures.saturating_add(1);
        pacing.next_work = context.now() + context.policy.timeouts.retry.after(pacing.failures);
        if is_unreadable {
            pacing.next_write = pacing.next_work;
        }
        if pacing.last_failure.as_ref() != Some(&failure) && context.gate.is_open() {
            warn!("{} {}: {failure}", C::Object::RESOURCE.kind, about.key);
            let event = Event::warning(C::FAILURE.0, C::FAILURE.1, failure.to_string());
            context.emit(C::Object::RESOURCE, about, event);
            pacing.last_failure = Some(failure);
        }
    }
}

/// The object as it is now, and whether nobody else has changed it since the pass.
async fn store_or_read<C: Controller>(
    target: &Target<C>,
    write: Option<Write>,
) -> Result<(C::Object, bool), KubeError> {
    let (context, about) = (&target.engine.context, target.object.meta());
    let (cluster, key) = (&context.cluster, &about.key);
    if let Some(mut write) = write {
        write.require_version(about.version);
        let stored = (cluster.patch(Lane::State, key, write.to_status, &write.patch)).await;
        if !matches!(stored, Err(KubeError::Conflict(_))) {
            let stored = stored?;
            C::stored(&mut target.state.borrow_mut(), &write, &stored);
            let events = write.events.into_iter();
            events.for_each(|event| context.emit(C::Object::RESOURCE, about, event));
            return Ok((stored, true));
        }
    }
    let live: C::Object = cluster.get(Lane::State, key).await?;
    let unchanged = live.meta() == about;
    Ok((live, unchanged))
}
