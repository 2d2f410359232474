//! Live reads of the Nodes of unclaimed VMs, in whichever cluster they are, and the changes to them.

use std::collections::hash_map::{Entry, HashMap};

use tracing::info;

use super::{Collector, Sites};
use crate::api::orphans::{Kept, Listed, NodeSource, Site, node_on};
use crate::k8s::{Client, KubeError, Lane, ListParams};
use crate::model::{Holds, Text};
use crate::node::Node;

/// A Node, and the way to its cluster.
pub struct Host {
    pub cluster: Client,
    pub node: Node,
}

impl Host {
    /// The API server's cache will do for a report, but not for a delete.
    pub async fn check_idle(&self, vm: &Listed, from_cache: bool) -> Result<(), Kept> {
        let lane = if from_cache {
            Lane::Intake
        } else {
            Lane::Drain
        };
        let pods = self
            .cluster
            .pods_on(lane, &self.node.meta.key.name, from_cache);
        let unsure = |error| Kept::Unsure(format!("its Node's pods cannot be listed: {error}"));
        self.node.check_idle(vm, &pods.await.map_err(unsure)?.0)
    }
}

impl<S: Sites> Collector<S> {
    /// The Node of each VM, from one listing of each cluster.
    pub(super) async fn hosts(&self, vms: &[&Listed]) -> Vec<Result<Option<Host>, Kept>> {
        let (mut clusters, mut hosts) = (HashMap::new(), Vec::new());
        for vm in vms {
            let listed = match clusters.entry(vm.site.node_cluster()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.nodes(&vm.site, ListParams::default()).await),
            };
            hosts.push(match &*listed {
                Ok((cluster, nodes)) => node_on(vm, nodes).map(|node| {
                    let (cluster, node) = (cluster.clone(), node?.clone());
                    Some(Host { cluster, node })
                }),
                Err(kept) => Err(kept.clone()),
            });
        }
        hosts
    }

    pub(super) async fn nodes(
        &self,
        site: &Site,
        only: ListParams,
    ) -> Result<(Client, Vec<Node>), Kept> {
        let Some(cluster) = self.sites.node_cluster(site, &self.context).await? else {
            return Ok((self.context.target.clone(), Vec::new()));
        };
        match (cluster.list(Lane::Intake, "", only).await, &site.nodes) {
            (Ok(nodes), _) => Ok((cluster, nodes)),
            // It may not be up yet, or be out of drover's reach for good.
            (Err(error), NodeSource::Workload(_)) => {
                Err(Kept::NodesUnseen(format!("the listing failed: {error}")))
            }
            (Err(error), _) => Err(Kept::Unsure(format!("the Nodes cannot be listed: {error}"))),
        }
    }

    /// Leaves another's cordon unlabelled, so that drover never lifts it.
    pub(super) async fn cordon(&self, site: &Site, host: &mut Host) -> Result<(), Kept> {
        if !host.node.cordoned {
            self.uncordoned.borrow_mut().remove(&site.node_cluster());
            let cluster = host.cluster.stopped_by(Holds::on_deletes);
            let cordoned = self.patch(&cluster, &host.node, Some(&site.namespace));
            let unsure = |error| Kept::Unsure(format!("its Node cannot be cordoned: {error}"));
            host.node = cordoned.await.map_err(unsure)?;
        }
        Ok(())
    }

    pub(super) async fn uncordon(&self, site: &Site, host: &Host) -> Result<(), KubeError> {
        if host.node.is_cordoned_for(&site.namespace) {
            self.patch(&host.cluster, &host.node, None).await?;
        }
        Ok(())
    }

    async fn patch(
        &self,
        cluster: &Client,
        node: &Node,
        by: Option<&Text>,
    ) -> Result<Node, KubeError> {
        let (key, patch) = (&node.meta.key, node.cordon(by));
        (self.engine.patch_node(cluster, Lane::Drain, key, patch)).await
    }

    pub(super) async fn delete_node(&self, host: &Host) -> Result<(), KubeError> {
        let (meta, cluster) = (&host.node.meta, host.cluster.stopped_by(Holds::on_deletes));
        self.engine.delete_node(&cluster, Lane::Drain, meta).await?;
        info!("deleted Node {}, whose VM no Machine used", meta.key);
        self.sites.release(&meta.key).await
    }
}
