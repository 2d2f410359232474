//! Every Gardener class of the namespace, from the watches that the Machines use too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use crate::api::Target;
use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::class::{Class, ClassKind};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::orphans::site_of;
use crate::api::orphans::{Collect, DeleteScope, Kept, Site, SiteError};
use crate::controllers::orphans::Sites;
use crate::engine::{Context, Engine, View};
use crate::k8s::{Client, Informer, KubeError, Lane};
use crate::model::{Object, ObjectKey, Text};

pub struct Classes {
    pub engine: Rc<Engine<GardenerReconciler>>,
    pub namespace: Text,
    pub changed: Rc<Notify>,
    /// The same, for a second listener.
    pub edited: Rc<Notify>,
    kinds: RefCell<BTreeMap<ClassKind, Rc<Informer<Class>>>>,
}

impl Classes {
    pub fn new(engine: Rc<Engine<GardenerReconciler>>) -> Self {
        Self {
            namespace: engine.context.namespace.clone().unwrap_or_default(),
            engine,
            changed: Rc::default(),
            edited: Rc::default(),
            kinds: RefCell::default(),
        }
    }

    /// Watches the kinds that are served, and that drover may list.
    pub async fn discover(&self) {
        let retry = self.engine.context.policy.timeouts.retry;
        for failures in 1..=u32::MAX {
            if let Some(kinds) = self.listable().await.ok().filter(|it| !it.is_empty()) {
                return kinds.into_iter().for_each(|kind| self.watch(kind));
            }
            sleep(retry.after(failures)).await;
        }
    }

    /// A seed may have kept the legacy CRDs, which gardenlet's role does not name.
    async fn listable(&self) -> Result<Vec<ClassKind>, KubeError> {
        let (cluster, current) = (&self.engine.context.cluster, ClassKind::MACHINE_CLASS);
        let served = cluster
            .discover(Lane::Intake, current.resource().api_version)
            .await?;
        let (every, mut kinds) = (ObjectKey::new(self.namespace.clone(), ""), Vec::new());
        for kind in served.iter().filter_map(|it| ClassKind::named(&it.kind)) {
            if kind == current || cluster.may("list", kind.resource(), &every).await? {
                kinds.push(kind);
            }
        }
        Ok(kinds)
    }

    pub fn watch(&self, kind: ClassKind) {
        if let Entry::Vacant(slot) = self.kinds.borrow_mut().entry(kind)
            && let Some(informer) =
                (self.engine.related).informer_as(kind.resource(), &self.namespace)
        {
            let listeners = [self.changed.clone(), self.edited.clone()];
            let notify = move |_| listeners.iter().for_each(|it| it.notify_one());
            slot.insert(informer).listen(notify);
        }
    }

    /// The classes that are known, and whether they are all that there are.
    pub fn known(&self) -> (Vec<Arc<Class>>, bool) {
        let kinds = self.kinds.borrow();
        let listed = kinds.values().filter(|it| it.is_synced());
        let complete = !kinds.is_empty() && listed.clone().count() == kinds.len();
        let classes = listed.flat_map(|it| Vec::from_iter(it.objects().values().cloned()));
        (classes.collect(), complete)
    }
}

/// A class that has gone is not remembered, as a migration deletes the classes and leaves the VMs.
impl Sites for Classes {
    type Reconciler = GardenerReconciler;

    /// Nothing else sweeps, so nothing else would try the credentials at a start.
    const FIRST_WAIT: Duration = Duration::ZERO;

    async fn list(&self, lister: &View<'_, GardenerReconciler>) -> Vec<Result<Site, SiteError>> {
        let (known, complete) = self.known();
        let sites = known.iter().map(|it| site_of(it, None, lister));
        let rest = (!complete).then_some(Err(SiteError::Loading));
        sites.chain(rest).collect()
    }

    async fn node_cluster(&self, _: &Site, context: &Context) -> Result<Option<Client>, Kept> {
        let cause = "gardener.target_kubeconfig is \"none\"; delete the VM by hand";
        let delete_scope = GardenerReconciler::delete_scope(&context.policy);
        match context.policy.gardener.target {
            // Gardener's own sidecar asks after no Node either.
            Target::None if delete_scope == DeleteScope::Unknown => Ok(None),
            Target::None => Err(Kept::NoCluster(cause.to_owned())),
            _ => Ok(Some(context.target.clone())),
        }
    }

    async fn release(&self, key: &ObjectKey) -> Result<(), KubeError> {
        let (engine, target) = (&self.engine, &self.engine.context.target);
        let node = target.get_opt::<TargetNode>(Lane::Drain, key).await?;
        let Some(node) = node.filter(|it| it.has_finalizer() && it.meta().deleted.is_some()) else {
            return Ok(());
        };
        let released = engine.patch_node::<TargetNode>(target, Lane::Drain, key, node.release());
        match released.await {
            Ok(_) | Err(KubeError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
