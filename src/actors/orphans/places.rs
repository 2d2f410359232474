//! OpenShift's sites. A Machine needs no set there, so a ConfigMap keeps the places of creates.
//!
//! A place is stored once, by the first search after its first create, so that a create costs no
//! write. A Machine that may have left a VM behind has it stored at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use http::Method;
use tracing::warn;

use super::{Sites, everywhere, send, with_world};
use crate::actors::engine::Engine;
use crate::actors::mirror::{Change, Mirror};
use crate::api::openshift::MachineFlow;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::MachineSet;
use crate::api::openshift::orphans::{Entry, Places};
use crate::api::orphans::{Lack, Site};
use crate::api::{Flow, Object};
use crate::cluster::{ClusterError, Lane, Removal, path};
use crate::model::{ObjectKey, Text};

/// An entry, and its namespace.
type Known = (Text, Entry);

pub struct OpenshiftSites {
    engine: Rc<Engine<MachineFlow>>,
    sets: Rc<Mirror<MachineSet>>,
    /// With whether each is stored, or on its way.
    known: RefCell<HashMap<Known, bool>>,
}

impl OpenshiftSites {
    pub fn new(engine: &Rc<Engine<MachineFlow>>, sets: Rc<Mirror<MachineSet>>) -> Rc<Self> {
        let sites = Rc::new(Self {
            engine: engine.clone(),
            sets,
            known: RefCell::default(),
        });
        let listener = sites.clone();
        engine.machines.listen(move |change| {
            if let Change::Removed(machine, removal) = change
                && let Some(known) = listener.note(&machine)
                && (removal == Removal::Overtaken || MachineFlow::stored_id(&machine).is_none())
            {
                let sites = listener.clone();
                actix::spawn(async move { sites.store(known).await });
            }
        });
        sites
    }

    fn note(&self, machine: &Machine) -> Option<Known> {
        let namespace = machine.meta.key.namespace.clone();
        let known = (namespace, Entry::of_create(machine)?);
        self.known.borrow_mut().entry(known.clone()).or_default();
        Some(known)
    }

    async fn load(&self) -> Result<(), ClusterError> {
        let hub = &self.engine.hub;
        let url = everywhere::<Places>(hub);
        let listed = send(hub, &hub.cluster, async move |cluster| {
            let name = format!("metadata.name={}", Places::NAME);
            let selector = ("fieldSelector", name.as_str());
            let listing = cluster.list_selected(Lane::Intake, &url, selector, Places::parse);
            listing.await
        });
        let (all, mut known) = (listed.await?, self.known.borrow_mut());
        // What a person has removed is forgotten, unless a Machine still names it.
        known.retain(|_, is_stored| !*is_stored);
        for places in all {
            let namespace = places.meta().key.namespace.clone();
            let stored = |entry| ((namespace.clone(), entry), true);
            known.extend(places.entries.into_iter().map(stored));
        }
        Ok(())
    }

    async fn store(&self, known: Known) {
        let hub = &self.engine.hub;
        let may_write = hub.gate.is_open() && hub.mandate().policy.controllers.machine;
        if !may_write || self.known.borrow_mut().insert(known.clone(), true) == Some(true) {
            return;
        }
        let (namespace, manifest) = (known.0.clone(), Places::with(&known.1));
        let url = |name| {
            path(
                Places::RESOURCE,
                &ObjectKey::new(namespace.clone(), name),
                None,
            )
        };
        let (own, all) = (url(Places::NAME), url(""));
        let stored = send(hub, &hub.cluster, async move |cluster| {
            let write = |method, url| cluster.send(Lane::Intake, method, url, Some(&manifest));
            match write(Method::PATCH, own).await {
                Err(ClusterError::NotFound(_)) => write(Method::POST, all).await,
                other => other,
            }
        });
        if let Err(error) = stored.await {
            self.known.borrow_mut().insert(known, false);
            warn!(
                "cannot store ConfigMap {namespace}/{}, and will try again: {error}",
                Places::NAME
            );
        }
    }
}

impl Sites for OpenshiftSites {
    type Flow = MachineFlow;

    async fn list(&self) -> Vec<Result<Site, Lack>> {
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
