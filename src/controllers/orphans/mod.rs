//! Collects VMs that no Machine uses, on every API.
//!
//! ```text
//! every period:        sites ─▶ sweeps ─▶ suspects ─▶ Nodes ─▶ brake ─┐
//! a Machine overtaken: its site ─▶ VMs with its UID ──────────────────┴─▶ removal
//! ```

mod nodes;
mod overtaken;
mod places;
mod removal;
mod search;
mod sites;
mod tidy;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Mutex;

pub use self::places::OpenshiftSites;
pub use self::sites::{ClusterSites, Sites};
use crate::api::orphans::{Claim, Claims, Collect, Lack, Listed, NodeSource, Site};
use crate::api::{Reconciler, Related};
use crate::engine::cloud::relay;
use crate::engine::context::{Context, Vital};
use crate::engine::informer::Change;
use crate::engine::shared::{Engine, View};
use crate::k8s::{Client, KubeError, Lane, Removal, path};
use crate::model::{Lookup, Meta, Object, ObjectKey, Outcome, Place, Request, Text, Way};

type MachineOf<S> = <<S as Sites>::Reconciler as Reconciler>::Machine;

struct Collector<S: Sites> {
    engine: Rc<Engine<S::Reconciler>>,
    sites: Rc<S>,
    /// Held by whoever cordons Nodes, or finishes with those that were left cordoned.
    cordoning: Mutex<()>,
    /// The namespaces and clusters in which no Node is left cordoned.
    tidy: RefCell<HashSet<(Text, NodeSource)>>,
}

/// Also has each new VM tagged with its installation, so it comes before any Machine is begun.
pub fn start<S: Sites>(engine: &Rc<Engine<S::Reconciler>>, sites: Rc<S>) {
    if !engine.context.policy.controllers.machine {
        return;
    }
    let collector = Rc::new(Collector {
        engine: engine.clone(),
        sites,
        cordoning: Mutex::default(),
        tidy: RefCell::default(),
    });
    let (namer, listener) = (collector.clone(), collector.clone());
    engine.clouds.tag_creates(move |key, place| {
        let Related::Found(machine) = namer.engine.machines.get(key) else {
            return None;
        };
        namer.site_of(&machine, place.clone()).ok()?.installation
    });
    engine.machines.listen(move |change| {
        if let Change::Removed(machine, Removal::Overtaken) = change
            && listener.context().active().policy.controllers.machine
        {
            // What the Machine refers to may be about to follow it.
            let place = S::Reconciler::place(&machine);
            let site = place.and_then(|place| listener.site_of(&machine, place).ok());
            actix::spawn(listener.clone().reclaim(machine, site));
        }
    });
    actix::spawn(async move {
        let _vital = Vital;
        collector.patrol().await;
    });
}

impl<S: Sites> Collector<S> {
    fn context(&self) -> &Context {
        &self.engine.context
    }

    fn site_of(&self, machine: &MachineOf<S>, place: Place) -> Result<Site, Lack> {
        let world = View::new(&self.engine, machine.meta());
        S::Reconciler::site(machine, place, &world, &self.context().policy)
    }

    fn watched_claims(&self) -> Claims {
        let machines = self.engine.machines.objects();
        let claim = |machine: &Arc<_>| Claim::of::<S::Reconciler>(machine);
        machines.values().map(claim).collect()
    }

    /// The watch may be behind, or may have skipped a Machine that it could not read.
    async fn live_claims(&self) -> Result<Claims, String> {
        let context = self.context();
        let url = everywhere::<MachineOf<S>>(context);
        let parse: fn(&str) -> _ = Claim::parse::<S::Reconciler>;
        let listed = send(context, &context.cluster, async move |cluster| {
            cluster.list_labelled(Lane::Intake, &url, "", parse).await
        });
        let unsure = |error| format!("the Machines cannot be listed: {error}");
        Ok(listed.await.map_err(unsure)?.into_iter().collect())
    }

    async fn list(
        &self,
        site: &Arc<Site>,
        request: Request,
        about: &ObjectKey,
    ) -> Result<Vec<Listed>, String> {
        let unsure = |cause: &dyn std::fmt::Display| {
            let location = &site.scope.place.location;
            format!("the VMs in {location} cannot be listed: {cause}")
        };
        let answer = relay::ask(&self.engine.clouds, site.scope.clone(), request, about).await;
        let Outcome::Seen(sighting) = answer.map_err(|error| unsure(&error))? else {
            return Err(unsure(&"the request was withdrawn"));
        };
        let listed = |instance| Listed {
            site: site.clone(),
            instance,
        };
        Ok(sighting.instances.into_iter().map(listed).collect())
    }

    /// The VM as it is now, unless it has gone. A sweep may be a minute old.
    async fn look_again(&self, vm: &Listed) -> Result<Option<Listed>, String> {
        let lookup = Lookup {
            owner: vm.owner(),
            ids: vec![vm.instance.id.clone()],
            way: Way::ById,
        };
        let about = vm.machine();
        let found = self.list(&vm.site, Request::Exists(lookup), &about).await?;
        Ok(found.into_iter().find(|fresh| fresh.key() == vm.key()))
    }
}

/// The URL of every object of a kind that is watched.
fn everywhere<T: Object>(context: &Context) -> String {
    let namespace = context.namespace.clone().unwrap_or_default();
    path(T::RESOURCE, &ObjectKey::new(namespace, ""), None)
}

/// Talks to an API server on the I/O pool.
async fn send<T: Send + 'static, Reply>(
    context: &Context,
    cluster: &Client,
    request: impl FnOnce(Client) -> Reply,
) -> Result<T, KubeError>
where
    Reply: Future<Output = Result<T, KubeError>> + Send + 'static,
{
    let reply = context.io.spawn(request(cluster.clone())).await;
    reply.unwrap_or_else(|died| Err(KubeError::Unknown(died.to_string())))
}

/// Reads related objects for no Machine in particular.
fn with_world<F: Reconciler, T>(engine: &Engine<F>, read: impl FnOnce(&View<'_, F>) -> T) -> T {
    read(&View::new(engine, &Meta::default()))
}
