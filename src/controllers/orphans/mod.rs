//! Collects VMs that no Machine uses, on every API.
//!
//! ```text
//! every period:        sites ─▶ sweeps ─▶ suspects ─▶ Nodes ─▶ brake ─┐
//! a Machine overtaken: its site ─▶ VMs with its UID ──────────────────┴─▶ removal
//! ```

mod cordoned;
mod nodes;
mod overtaken;
mod removal;
mod search;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::api::Related;
use crate::api::orphans::{Claim, Claims, Collect, Kept, Listed, Site, SiteError};
use crate::engine::{Context, Engine, View};
use crate::k8s::{Change, Client, KubeError, Lane, ListParams, Removal, spawn_critical};
use crate::model::{
    HashSet, Lookup, LookupKind, Object, ObjectKey, Outcome, Owner, Place, Request, Text,
};

/// What is particular to an API.
pub trait Sites: 'static {
    type Reconciler: Collect;

    /// The first search waits no longer than this, which leaves a start to the Machines.
    const FIRST_WAIT: Duration = Duration::from_mins(5);

    /// Where to search besides the places that Machines name, as the last Machine of one may have gone.
    async fn list(&self, lister: &View<'_, Self::Reconciler>) -> Vec<Result<Site, SiteError>>;

    /// The cluster that the site's VMs join. `None` if there are no Nodes to mind.
    async fn node_cluster(&self, _: &Site, context: &Context) -> Result<Option<Client>, Kept> {
        Ok(Some(context.target.clone()))
    }

    /// The last word before a delete, from a live read. An overtaken Machine's new VM may outlast
    /// what its site was read from.
    async fn confirm(&self, _: &Site, _is_new: bool) -> Result<(), Kept> {
        Ok(())
    }

    /// Lets a deleted Node go.
    async fn release(&self, _node: &ObjectKey) -> Result<(), KubeError> {
        Ok(())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
enum ListError {
    #[error("the Machines cannot be listed: {0}")]
    Machines(#[from] KubeError),
    #[error("the VMs in {0} cannot be listed: {1}")]
    Vms(Place, String),
}

impl From<ListError> for Kept {
    fn from(error: ListError) -> Self {
        Self::Unsure(error.to_string())
    }
}

struct Collector<S: Sites> {
    engine: Rc<Engine<S::Reconciler>>,
    context: Rc<Context>,
    sites: Rc<S>,
    /// Held by whoever cordons Nodes, or finishes with those that were left cordoned.
    cordoning: Mutex<()>,
    /// The clusters in which no Node is left cordoned.
    uncordoned: RefCell<HashSet<ObjectKey>>,
}

/// Also has each new VM tagged with its installation, so it comes before any Machine is begun.
pub fn start<S: Sites>(engine: &Rc<Engine<S::Reconciler>>, sites: Rc<S>) {
    let collector = Rc::new(Collector {
        engine: engine.clone(),
        context: engine.context.clone(),
        sites,
        cordoning: Mutex::default(),
        uncordoned: RefCell::default(),
    });
    let (namer, listener) = (Rc::downgrade(&collector), collector.clone());
    engine.clouds.tag_creates(move |key, place| {
        let namer = namer.upgrade()?;
        let Related::Found(machine) = namer.engine.machines.get(key) else {
            return None;
        };
        namer.site_of(&machine, place.clone()).ok()?.installation
    });
    engine.machines.listen(move |change| {
        if let Change::Removed(machine, Removal::Overtaken) = change
            && listener.context.active().policy.controllers.machine
        {
            listener.clone().clean_up_after(machine);
        }
    });
    spawn_critical(async move { collector.search_each_period().await });
}

impl<F: Collect, S: Sites<Reconciler = F>> Collector<S> {
    fn site_of(&self, machine: &F::Machine, place: Place) -> Result<Site, SiteError> {
        F::site(machine, place, &View::new(&self.engine, machine.meta()))
    }

    fn watched_claims(&self) -> Claims {
        let machines = self.engine.machines.objects();
        machines.values().map(|it| Claim::of::<F>(it)).collect()
    }

    /// The watch may be behind, or may have skipped a Machine that it could not read.
    async fn live_claims(&self) -> Result<Claims, ListError> {
        let namespace = self.context.namespace.as_deref().unwrap_or_default();
        let all = (self.context.cluster).api(Lane::Intake, F::Machine::RESOURCE, namespace);
        let claims = all.list(ListParams::default(), Claim::parse::<F>).await?;
        Ok(claims.into_iter().collect())
    }

    async fn list(
        &self,
        site: &Arc<Site>,
        request: Request,
        about: &str,
    ) -> Result<Vec<Listed>, ListError> {
        let failed = |cause| ListError::Vms(site.scope.place.clone(), cause);
        let listed = |instance| Listed {
            site: site.clone(),
            instance,
        };
        let about = ObjectKey::new(site.namespace.clone(), about);
        let (clouds, scope) = (&self.engine.clouds, site.scope.clone());
        match clouds.request(scope, request, &about).await {
            Ok(Outcome::Seen(seen)) => Ok(seen.instances.into_iter().map(listed).collect()),
            Ok(_) => Err(failed("the request was withdrawn".into())),
            Err(error) => Err(failed(error.to_string())),
        }
    }

    /// The VM as it is now, unless it has gone. A sweep may be a minute old.
    async fn look_again(&self, vm: &Listed) -> Result<Option<Listed>, ListError> {
        let request = look_up(vm.owner(), Some(&vm.instance.id));
        let found = self.list(&vm.site, request, &vm.machine().name).await?;
        Ok(found.into_iter().find(|fresh| fresh.key() == vm.key()))
    }
}

/// A direct look-up by this ID, or else by the owner's name.
fn look_up(owner: Owner, id: Option<&Text>) -> Request {
    let way = id.map_or(LookupKind::ByName, |_| LookupKind::ById);
    let ids = id.into_iter().cloned().collect();
    Request::Exists(Lookup { owner, ids, way })
}
