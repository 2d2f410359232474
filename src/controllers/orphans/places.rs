//! OpenShift's sites. A Machine needs no set there, so a ConfigMap keeps the places of creates.
//!
//! A place is stored once, when a Machine first shows a create there, so that later creates cost no
//! write. A search stores what that has missed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use http::Method;
use tokio::sync::Mutex;
use tracing::{debug, warn};

use super::{Sites, everywhere, send, with_world};
use crate::api::Reconciler;
use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::MachineSet;
use crate::api::openshift::orphans::{Entry, Places};
use crate::api::orphans::{Lack, Site};
use crate::engine::informer::{Change, Informer};
use crate::engine::shared::Engine;
use crate::k8s::{KubeError, Lane, Removal, path};
use crate::model::{Object, ObjectKey, Text};

/// An entry, and its namespace.
type Known = (Text, Entry);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Noted,
    /// A create has asked for it to be stored, so no other does.
    Asked,
    Stored,
}

pub struct OpenshiftSites {
    engine: Rc<Engine<OpenshiftReconciler>>,
    sets: Rc<Informer<MachineSet>>,
    known: RefCell<HashMap<Known, State>>,
    /// Held from reading the ConfigMaps to writing them.
    storing: Mutex<()>,
}

impl OpenshiftSites {
    pub fn new(
        engine: &Rc<Engine<OpenshiftReconciler>>,
        sets: Rc<Informer<MachineSet>>,
    ) -> Rc<Self> {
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
        sites
    }

    fn note(&self, machine: &Machine) -> Option<Known> {
        let namespace = machine.meta.key.namespace.clone();
        let known = (namespace, Entry::of_create(machine)?);
        self.known
            .borrow_mut()
            .entry(known.clone())
            .or_insert(State::Noted);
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
        actix::spawn(async move {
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
        let url = everywhere::<Places>(context);
        let listed = send(context, &context.cluster, async move |cluster| {
            let name = format!("metadata.name={}", Places::NAME);
            let selector = ("fieldSelector", name.as_str());
            let listing = cluster.list_selected(Lane::State, &url, selector, Places::parse);
            listing.await
        });
        let (all, mut known) = (listed.await?, self.known.borrow_mut());
        // What a person has removed is forgotten, unless a Machine still names it.
        known.retain(|_, state| *state != State::Stored);
        for places in all {
            let namespace = places.meta().key.namespace.clone();
            let stored = |entry| ((namespace.clone(), entry), State::Stored);
            known.extend(places.entries.into_iter().map(stored));
        }
        Ok(())
    }

    async fn store(&self, known: Known) {
        let context = &self.engine.context;
        let may_write = context.gate.is_open() && context.active().policy.controllers.machine;
        if !may_write || self.is(&known, State::Stored) {
            return;
        }
        let is_beside =
            |(other, state): (&Known, &State)| other.0 == known.0 && *state == State::Stored;
        let exists = self.known.borrow().iter().any(is_beside);
        let (namespace, manifest) = (known.0.clone(), Places::with(&known.1));
        let url = |name| {
            path(
                Places::RESOURCE,
                &ObjectKey::new(namespace.clone(), name),
                None,
            )
        };
        let (own, all) = (url(Places::NAME), url(""));
        let stored = send(context, &context.cluster, async move |cluster| {
            let write = |method, url| cluster.send(Lane::State, method, url, Some(&manifest));
            if !exists {
                match write(Method::POST, all).await {
                    Err(KubeError::Conflict(_)) => {}
                    other => return other,
                }
            }
            write(Method::PATCH, own).await
        });
        match stored.await {
            Ok(_) => drop(self.known.borrow_mut().insert(known, State::Stored)),
            Err(error) => warn!(
                "cannot store ConfigMap {namespace}/{}, and will try again: {error}",
                Places::NAME
            ),
        }
    }
}

impl Sites for OpenshiftSites {
    type Reconciler = OpenshiftReconciler;

    async fn list(&self) -> Vec<Result<Site, Lack>> {
        let _alone = self.storing.lock().await;
        let loaded = self.load().await;
        for machine in self.engine.machines.objects().values() {
            self.note(machine);
        }
        let site = |(namespace, entry): &Known| {
            with_world(&self.engine, |world| entry.site(namespace, world))
        };
        let mut sites = Vec::from_iter(loaded.is_err().then_some(Err(Lack::Unusable)));
        let all = Vec::from_iter(self.known.borrow().keys().cloned());
        for known in all {
            sites.push(site(&known));
            if site(&known).is_ok() {
                self.store(known).await;
            }
        }
        sites.extend((!self.sets.is_synced()).then_some(Err(Lack::Loading)));
        for set in self.sets.objects().values() {
            let namespace = set.meta.key.namespace.clone();
            sites.extend(Entry::of_set(set).map(|entry| site(&(namespace, entry))));
        }
        sites
    }
}
