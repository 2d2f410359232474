//! The loop for a kind of object that spans Machines, such as sets.
//!
//! A change only wakes the loop, and one pass then reconciles every object against the informers.
//! Passes pause in proportion to their cost, so a large fleet is not rescanned for each event. An
//! object has one job at a time, which first makes sure that the object is still as the pass saw it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use super::snapshot::Snapshot;
use crate::api::openshift::OpenshiftReconciler;
use crate::engine::{Context, Engine};
use crate::k8s::{Change, Informer, KubeError, Lane, spawn_vital};
use crate::model::{Controllers, Event, Meta, Object, Text, Time, Write};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A pause is this many times as long as the pass before it.
const PAUSE_FACTOR: u32 = 20;
/// Between two writes to one object, so that its status does not follow every Machine.
const WRITE_PAUSE: Duration = Duration::from_secs(1);

pub trait Controller: 'static {
    type Object: Object;
    /// What is kept for each object. Its work notes its results there.
    type State: Default;
    /// The source and reason of the Event for work that failed.
    const FAILURE: (&'static str, &'static str);
    /// Whether this process holds the Lease of the controller's job.
    const IS_ON: fn(Controllers) -> bool;

    /// The action may have work only if `may_work`.
    fn reconcile(
        &mut self,
        object: &Arc<Self::Object>,
        state: &Rc<RefCell<Self::State>>,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Action;

    fn end_pass(&mut self, _: &Snapshot<'_>) {}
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
}

/// Returns the way to ask for a pass.
pub fn spawn<C: Controller>(
    engine: &Rc<Engine<OpenshiftReconciler>>,
    objects: Rc<Informer<C::Object>>,
    mut controller: C,
) -> Rc<Notify> {
    let (engine, wake) = (engine.clone(), Rc::new(Notify::new()));
    let [for_objects, for_machines, for_nodes, for_caller] = [(); 4].map(|()| wake.clone());
    // Machines that have appeared since the last pass. Some may be gone again.
    let arrivals = Rc::new(RefCell::new(HashSet::new()));
    let arrived = arrivals.clone();
    objects.listen(move |_| for_objects.notify_one());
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
    let (mut config, mut entries) = (engine.context.active.subscribe(), HashMap::new());
    spawn_vital(async move {
        let (context, mut requeue_at) = (&engine.context, None);
        loop {
            tokio::select! {
                biased;
                () = wake.notified() => {}
                Ok(()) = config.changed() => {}
                () = sleep(context.clock.until(requeue_at.unwrap_or_default())), if requeue_at.is_some() => {}
            }
            requeue_at = None;
            let snapshot = Snapshot::new(&engine, arrivals.take());
            let synced =
                engine.machines.is_synced() && engine.nodes.is_synced() && objects.is_synced();
            if synced && C::IS_ON(snapshot.active.policy.controllers) {
                let began = snapshot.now;
                requeue_at = pass(&mut controller, &objects, &mut entries, snapshot, &wake);
                sleep(SHORTEST_PAUSE.max((context.now() - began) * PAUSE_FACTOR)).await;
            }
        }
    });
    for_caller
}

/// What the loop knows of one object.
struct Entry<C: Controller> {
    /// The watch's copy, or a later one from a job.
    object: Arc<C::Object>,
    watched: u64,
    state: Rc<RefCell<C::State>>,
    busy: bool,
    next_write: Time,
    next_work: Time,
    failures: u32,
    last_failure: Option<Failure>,
}

/// Starts the jobs that are due, and returns when the next pass is. `entries` are by UID.
fn pass<C: Controller>(
    controller: &mut C,
    objects: &Informer<C::Object>,
    entries: &mut HashMap<Text, Rc<RefCell<Entry<C>>>>,
    snapshot: Snapshot<'_>,
    wake: &Rc<Notify>,
) -> Option<Time> {
    let (mut earlier, mut timers, now) = (std::mem::take(entries), Vec::new(), snapshot.now);
    for watched in objects
        .objects()
        .values()
        .filter(|it| it.meta().deleted.is_none())
    {
        let Meta { uid, version, .. } = watched.meta();
        let shared = earlier.remove(uid).unwrap_or_else(|| Entry::new(watched));
        entries.insert(uid.clone(), shared.clone());
        let entry = &mut *shared.borrow_mut();
        // Versions go back when etcd is restored.
        let restored = *version < std::mem::replace(&mut entry.watched, *version);
        if restored || *version > entry.object.meta().version {
            (entry.object, entry.next_work) = (watched.clone(), Time::EPOCH);
        }
        let about = entry.object.meta().clone();
        let may_work = !entry.busy && entry.next_work <= now && about.deleted.is_none();
        let mut action = controller.reconcile(&entry.object, &entry.state, &snapshot, may_work);
        let write = (action.write).take_if(|_| !entry.busy && entry.next_write <= now);
        if write.is_some() {
            entry.next_write = now + WRITE_PAUSE;
        }
        if write.is_some() || action.work.is_some() {
            entry.busy = true;
            let (entry, context, wake) = (
                shared.clone(),
                snapshot.engine.context.clone(),
                wake.clone(),
            );
            spawn_vital(async move {
                job(&entry, &context, about, write, action.work).await;
                entry.borrow_mut().busy = false;
                wake.notify_one();
            });
        }
        let unwritten = action.write.map(|_| entry.next_write);
        timers.extend([action.requeue_at, unwritten, Some(entry.next_work)]);
    }
    controller.end_pass(&snapshot);
    timers.into_iter().flatten().filter(|at| *at > now).min()
}

async fn job<C: Controller>(
    entry: &RefCell<Entry<C>>,
    context: &Context,
    about: Meta,
    write: Option<Write>,
    work: Option<Work>,
) {
    let unchanged = match store_or_read::<C::Object>(context, &about, write).await {
        Ok((live, unchanged)) if live.meta().uid == about.uid => {
            let object = &mut entry.borrow_mut().object;
            if live.meta().version > object.meta().version {
                *object = Arc::new(live);
            }
            unchanged
        }
        // It is gone, and the watch is about to say so.
        Ok(_) | Err(KubeError::NotFound(_)) => {
            return entry.borrow_mut().next_work = context.now() + WRITE_PAUSE;
        }
        Err(error) => {
            let entry = &mut *entry.borrow_mut();
            entry.fail(Failure::new("cannot be read or written", error), context);
            return entry.next_write = entry.next_work;
        }
    };
    if let Some(work) = work.filter(|_| unchanged) {
        match (work.await, &mut *entry.borrow_mut()) {
            (Ok(()), entry) => (entry.failures, entry.last_failure) = (0, None),
            (Err(failure), entry) => entry.fail(failure, context),
        }
    }
}

/// The object as it is now, and whether nobody else has changed it since `about`.
async fn store_or_read<T: Object>(
    context: &Context,
    about: &Meta,
    write: Option<Write>,
) -> Result<(T, bool), KubeError> {
    let (cluster, key) = (&context.cluster, &about.key);
    if let Some(mut write) = write {
        write.require_version(about.version);
        let stored = cluster
            .patch(Lane::State, key, write.to_status, &write.patch)
            .await;
        if !matches!(stored, Err(KubeError::Conflict(_))) {
            let events = write.events.into_iter().filter(|_| stored.is_ok());
            events.for_each(|event| context.emit(T::RESOURCE, about, event));
            return Ok((stored?, true));
        }
    }
    let live: T = cluster.get(Lane::State, key).await?;
    let unchanged = live.meta() == about;
    Ok((live, unchanged))
}

impl<C: Controller> Entry<C> {
    fn new(object: &Arc<C::Object>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            object: object.clone(),
            watched: 0,
            state: Rc::default(),
            busy: false,
            next_write: Time::EPOCH,
            next_work: Time::EPOCH,
            failures: 0,
            last_failure: None,
        }))
    }

    fn fail(&mut self, failure: Failure, context: &Context) {
        let (meta, resource) = (self.object.meta(), C::Object::RESOURCE);
        self.failures = self.failures.saturating_add(1);
        self.next_work = context.now() + context.policy.timeouts.retry.after(self.failures);
        if self.last_failure.as_ref() != Some(&failure) && context.gate.is_open() {
            warn!("{} {}: {failure}", resource.kind, meta.key);
            let event = Event::warning(C::FAILURE.0, C::FAILURE.1, failure.to_string());
            context.emit(resource, meta, event);
            self.last_failure = Some(failure);
        }
    }
}
