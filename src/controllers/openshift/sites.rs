//! OpenShift's sites. A Machine needs no set there, so a ConfigMap keeps the places of creates.
//!
//! A place is stored once, when a Machine first shows a create there, so that later creates cost no
//! write. A search stores what that has missed.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::OptionFuture;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::snapshot::Engine;
use crate::api::Reconciler;
use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::MachineSet;
use crate::api::openshift::orphans::{Entry, Places};
use crate::api::orphans::{Site, SiteError};
use crate::controllers::orphans::Sites;
use crate::engine::View;
use crate::k8s::{Change, Informer, KubeError, Lane, Removal, named, spawn_critical};
use crate::model::{HashMap, Object, Text};

/// An entry, and its namespace.
type Known = (Text, Entry);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Noted,
    /// A create has asked for it to be stored, so no other does.
    Asked,
    Stored,
}

pub struct PlaceStore {
    engine: Rc<Engine>,
    sets: Rc<Informer<MachineSet>>,
    known: RefCell<HashMap<Known, State>>,
    /// Held from reading the ConfigMaps to writing them.
    storing: Mutex<()>,
}

impl PlaceStore {
    pub fn start(engine: &Rc<Engine>, sets: Rc<Informer<MachineSet>>) -> Rc<Self> {
        let sites = Rc::new(Self {
            engine: engine.clone(),
            sets,
            known: RefCell::default(),
            storing: Mutex::default(),
        });
        let listener = sites.clone();
        engine.machines.listen(move |change| match change {
            Change::Put { new, .. } if OpenshiftReconciler::stored_id(&new).is_none() => {
                listener.store_soon(&new);
            }
            Change::Removed(machine, Removal::Overtaken) => listener.store_soon(&machine),
            Change::Removed(machine, Removal::Orderly) => drop(listener.note(&machine)),
            _ => {}
        });
        if engine.context.awaits_clouds() {
            spawn_critical(sites.clone().report_clouds());
        }
        sites
    }

    /// A cloud may have orphans and no Machine. Its Lease is taken all the same.
    async fn report_clouds(self: Rc<Self>) {
        let context = self.engine.context.clone();
        while !self.engine.machines.is_synced() {
            sleep(context.policy.timeouts.poll).await;
        }
        let sites = self.clone();
        self.sets.listen(move |change| {
            if let Change::Put { new, .. } = change
                && let Some(provider) = &new.provider
            {
                sites.engine.context.use_cloud(provider.cloud.info().cloud);
            }
        });
        for failures in 1..=u32::MAX {
            let alone = self.storing.lock().await;
            if let Ok(()) | Err(KubeError::Refused(_)) = self.load().await {
                return;
            }
            drop(alone);
            sleep(context.policy.timeouts.retry.after(failures)).await;
        }
    }

    fn note(&self, machine: &Machine) -> Option<Known> {
        let namespace = machine.meta.key.namespace.clone();
        let known = (namespace, Entry::of_create(machine)?);
        let mut all = self.known.borrow_mut();
        all.entry(known.clone()).or_insert(State::Noted);
        Some(known)
    }

    fn is(&self, known: &Known, state: State) -> bool {
        self.known.borrow().get(known) == Some(&state)
    }

    fn store_soon(self: &Rc<Self>, machine: &Machine) {
        let Some(known) = self.note(machine).filter(|it| self.is(it, State::Noted)) else {
            return;
        };
        self.known.borrow_mut().insert(known.clone(), State::Asked);
        let sites = self.clone();
        tokio::task::spawn_local(async move {
            sites.engine.context.in_charge().await;
            let _alone = sites.storing.lock().await;
            match sites.load().await {
                Ok(()) => sites.store(known).await,
                Err(error) => debug!("a new place is left to the next search: {error}"),
            }
        });
    }

    async fn load(&self) -> Result<(), KubeError> {
        let context = &self.engine.context;
        let namespace = context.namespace.as_deref().unwrap_or_default();
        let only = named(Some(Places::NAME));
        let all: Vec<Places> = context.cluster.list(Lane::State, namespace, only).await?;
        let mut known = self.known.borrow_mut();
        // What a person has removed is forgotten, unless a Machine still names it.
        known.retain(|_, state| *state != State::Stored);
        for places in all {
            for entry in &places.entries {
                context.use_cloud(entry.place.cloud);
                let namespace = places.meta().key.namespace.clone();
                known.insert((namespace, entry.clone()), State::Stored);
            }
        }
        Ok(())
    }

    async fn store(&self, known: Known) {
        let context = &self.engine.context;
        let may_write = context.gate.is_open() && context.active().drives(known.1.place.cloud);
        if !may_write || self.is(&known, State::Stored) {
            return;
        }
        let (namespace, name, manifest) = (&known.0, Places::NAME, Places::with(&known.1));
        let mut all = self.known.borrow().clone().into_iter();
        let exists = all.any(|(it, state)| it.0 == *namespace && state == State::Stored);
        let maps = (context.cluster).api(Lane::State, Places::RESOURCE, namespace);
        let created = OptionFuture::from((!exists).then(|| maps.create(&manifest)));
        let stored = match created.await {
            None | Some(Err(KubeError::Conflict(_))) => maps.patch(name, false, &manifest).await,
            Some(created) => created,
        };
        match stored {
            Ok(_) => _ = self.known.borrow_mut().insert(known, State::Stored),
            Err(error) => {
                warn!("cannot store ConfigMap {namespace}/{name}, and will try again: {error}")
            }
        }
    }
}

impl Sites for PlaceStore {
    type Reconciler = OpenshiftReconciler;

    async fn list(&self, lister: &View<'_, OpenshiftReconciler>) -> Vec<Result<Site, SiteError>> {
        let _alone = self.storing.lock().await;
        let mut sites = Vec::from_iter(self.load().await.err().map(|_| Err(SiteError::Unusable)));
        for machine in self.engine.machines.objects().values() {
            self.note(machine);
        }
        let all = Vec::from_iter(self.known.borrow().keys().cloned());
        for known in all {
            let site = known.1.site(&known.0, lister);
            if site.is_ok() {
                self.store(known).await;
            }
            sites.push(site);
        }
        sites.extend((!self.sets.is_synced()).then_some(Err(SiteError::Loading)));
        for set in self.sets.objects().values() {
            sites.extend(
                Entry::of_set(set, lister).map(|it| it.site(&set.meta.key.namespace, lister)),
            );
        }
        sites
    }
}
