//! Where to search besides the places that Machines name, as the last Machine of one may have gone.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::{everywhere, send, with_world};
use crate::api::cluster_api::{Cluster, ClusterApiReconciler, InfraCluster};
use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::orphans::site_of;
use crate::api::orphans::{Collect, Kept, Lack, NodeSource, Site};
use crate::controllers::gardener::classes::Classes;
use crate::engine::shared::Engine;
use crate::k8s::{KubeError, Lane};
use crate::model::{Object, ObjectKey};

pub trait Sites: 'static {
    type Reconciler: Collect;

    /// The first search waits no longer than this, which leaves a start to the Machines.
    const FIRST_WAIT: Duration = Duration::from_mins(5);

    async fn list(&self) -> Vec<Result<Site, Lack>>;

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

/// A class that has gone is not remembered, as a migration deletes the classes and leaves the VMs.
impl Sites for Classes {
    type Reconciler = GardenerReconciler;

    /// Nothing else sweeps, so nothing else would try the credentials at a start.
    const FIRST_WAIT: Duration = Duration::ZERO;

    async fn list(&self) -> Vec<Result<Site, Lack>> {
        let ((known, complete), policy) = (self.known(), &self.engine.context.policy);
        let site = |class| with_world(&self.engine, |world| site_of(class, None, world, policy));
        let rest = (!complete).then_some(Err(Lack::Loading));
        known.iter().map(|it| site(it)).chain(rest).collect()
    }

    async fn release(&self, node: &ObjectKey) -> Result<(), KubeError> {
        let (context, key) = (&self.engine.context, node.clone());
        let released = send(context, &context.target, async move |cluster| {
            let node: TargetNode = cluster.get(Lane::Drain, &key).await?;
            if node.has_finalizer() && node.meta().deleted.is_some() {
                let patch = node.release();
                let patching = cluster.patch::<TargetNode>(Lane::Drain, &key, false, &patch);
                patching.await?;
            }
            Ok(())
        });
        match released.await {
            Err(KubeError::NotFound(_)) => Ok(()),
            other => other,
        }
    }
}

pub struct ClusterSites<const BETA: u8>(pub Rc<Engine<ClusterApiReconciler<BETA>>>);

impl<const BETA: u8> Sites for ClusterSites<BETA> {
    type Reconciler = ClusterApiReconciler<BETA>;

    async fn list(&self) -> Vec<Result<Site, Lack>> {
        let (engine, context) = (&self.0, &self.0.context);
        let url = everywhere::<InfraCluster>(context);
        let listed = send(context, &context.cluster, async move |cluster| {
            let namespace =
                |json: &str| Ok(InfraCluster::parse(json).map(|it| it.meta.key.namespace));
            cluster
                .list_labelled(Lane::Intake, &url, "", namespace)
                .await
        });
        let Ok(namespaces) = listed.await else {
            return vec![Err(Lack::Unusable)];
        };
        let mut sites = Vec::new();
        for namespace in BTreeSet::from_iter(namespaces.into_iter().flatten()) {
            let clusters = engine.related.informer::<Cluster<BETA>>(&namespace);
            let Some(clusters) = clusters.filter(|it| it.is_synced()) else {
                sites.push(Err(Lack::Loading));
                continue;
            };
            for cluster in clusters.objects().values() {
                sites.extend(with_world(engine, |world| cluster.sites(world)));
            }
        }
        sites
    }

    /// Two watches may bring a pause and the deletions after it in either order.
    async fn confirm(&self, site: &Site, is_new: bool) -> Result<(), Kept> {
        let NodeSource::Workload(name) = &site.nodes else {
            return Ok(());
        };
        let key = ObjectKey::new(site.namespace.clone(), name.clone());
        let cause = match self.0.context.read_live::<Cluster<BETA>>(&key).await {
            Ok(cluster) if cluster.is_home_of(site) => return Ok(()),
            Ok(_) => format!("Cluster {key} is paused, or was made again"),
            Err(KubeError::NotFound(_)) if is_new => return Ok(()),
            Err(error) => format!("Cluster {key} cannot be read: {error}"),
        };
        Err(Kept::Unsure(cause))
    }
}
