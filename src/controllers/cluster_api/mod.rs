//! The one loop that Cluster API has: the search for orphans, in each Cluster's zones. Also the
//! filter that lets the Go controller run beside drover.

pub mod filter;
mod workload;

use std::collections::BTreeSet;
use std::rc::Rc;

use super::first_sweep;
use super::orphans::{self, Sites};
use crate::api::cluster_api::{Cluster, ClusterApiReconciler, InfraCluster};
use crate::api::orphans::{Kept, Site, SiteError};
use crate::engine::{Context, Engine, View};
use crate::k8s::{Client, KubeError, Lane, ListParams, spawn_critical};
use crate::model::{Object, ObjectKey, Related};

pub fn start<const BETA: u8>(engine: &Rc<Engine<ClusterApiReconciler<BETA>>>) {
    if engine.context.policy.controllers.machine {
        spawn_critical(first_sweep::begin(engine.clone()));
        orphans::start(engine, Rc::new(Clusters(engine.clone())));
    }
}

struct Clusters<const BETA: u8>(Rc<Engine<ClusterApiReconciler<BETA>>>);

impl<const BETA: u8> Sites for Clusters<BETA> {
    type Reconciler = ClusterApiReconciler<BETA>;

    async fn list(&self, lister: &View<'_, Self::Reconciler>) -> Vec<Result<Site, SiteError>> {
        let (cluster, watched) = (&self.0.context.cluster, self.0.context.namespace.as_deref());
        let all = cluster.api(Lane::Intake, InfraCluster::RESOURCE, watched.unwrap_or(""));
        let namespace = |json: &str| Ok(InfraCluster::parse(json).map(|it| it.meta.key.namespace));
        let Ok(namespaces) = all.list(ListParams::default(), namespace).await else {
            return vec![Err(SiteError::Unusable)];
        };
        let mut sites = Vec::new();
        for namespace in BTreeSet::from_iter(namespaces.into_iter().flatten()) {
            let clusters = self.0.related.informer::<Cluster<BETA>>(&namespace);
            match clusters.filter(|it| it.is_synced()) {
                Some(all) => sites.extend(all.objects().values().flat_map(|it| it.sites(lister))),
                None => sites.push(Err(SiteError::Loading)),
            }
        }
        sites
    }

    async fn node_cluster(&self, site: &Site, context: &Context) -> Result<Option<Client>, Kept> {
        let name = format!("{}-kubeconfig", site.workload);
        let key = ObjectKey::new(site.namespace.clone(), name);
        let secret = self.0.related.load(&key).await;
        let kept = match secret {
            Related::Missing => Kept::NoCluster,
            _ => Kept::NodesUnseen,
        };
        let cluster = workload::connect(secret, context).await;
        let unseen = |problem| kept(format!("Secret {key} {problem}"));
        cluster.map(Some).map_err(unseen)
    }

    /// Two watches may bring a pause and the deletions after it in either order.
    async fn confirm(&self, site: &Site, is_new: bool) -> Result<(), Kept> {
        let (client, key) = (&self.0.context.cluster, site.node_cluster());
        let cause = match client.get::<Cluster<BETA>>(Lane::State, &key).await {
            Ok(cluster) if cluster.is_home_of(site) => return Ok(()),
            Ok(_) => format!("Cluster {key} is paused, or was made again"),
            Err(KubeError::NotFound(_)) if is_new => return Ok(()),
            Err(error) => format!("Cluster {key} cannot be read: {error}"),
        };
        Err(Kept::Unsure(cause))
    }
}
