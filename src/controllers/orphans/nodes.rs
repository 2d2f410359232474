//! Live reads of the Nodes of unclaimed VMs, in whichever cluster they are, and the changes to them.

use std::collections::hash_map::Entry;

use itertools::Itertools;
use tracing::info;

use super::{Collector, Sites};
use crate::api::orphans::{Kept, Listed, Site, Verdict};
use crate::k8s::{Client, KubeError, Lane, ListParams};
use crate::model::{HashMap, Holds};
use crate::node::Node;

/// A Node, and the way to its cluster.
#[derive(Clone)]
pub struct Host {
    cluster: Client,
    pub node: Node,
}

impl Host {
    /// The API server's cache will do for a report, but not for a delete.
    pub async fn check_idle(&self, vm: &Listed, cached: bool) -> Verdict {
        let lane = if cached { Lane::Intake } else { Lane::Drain };
        let pods = (self.cluster.pods_on(lane, &self.node.meta.key.name, cached)).await;
        let unsure = |error| Kept::Unsure(format!("its Node's pods cannot be listed: {error}"));
        self.node.check_idle(vm, &pods.map_err(unsure)?.0)
    }
}

impl<S: Sites> Collector<S> {
    /// The Node of each VM, from one listing of each cluster.
    pub(super) async fn hosts(&self, vms: &[&Listed]) -> Vec<Result<Option<Host>, Kept>> {
        let (mut clusters, mut hosts) = (HashMap::default(), Vec::new());
        for vm in vms {
            let all = match clusters.entry(vm.site.node_cluster()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.nodes(&vm.site, "").await),
            };
            let mut own = all.iter().flatten().filter(|it| it.node.runs_on(vm));
            let names = own.clone().map(|it| &it.node.meta.key).next_tuple();
            let several = names.map(|(a, b)| format!("both Node {a} and Node {b} may run on it"));
            let kept = several.map(Kept::Unsure).or(all.as_ref().err().cloned());
            hosts.push(kept.map_or_else(|| Ok(own.next().cloned()), Err));
        }
        hosts
    }

    pub(super) async fn nodes(&self, site: &Site, labels: &str) -> Result<Vec<Host>, Kept> {
        let Some(cluster) = self.sites.node_cluster(site, &self.context).await? else {
            return Ok(Vec::new());
        };
        let only = ListParams::default().labels(labels);
        let nodes = cluster.list(Lane::Intake, "", only).await;
        let nodes = nodes.map_err(|error| match site.workload.is_empty() {
            // It may not be up yet, or be out of drover's reach for good.
            false => Kept::NodesUnseen(format!("the listing failed: {error}")),
            true => Kept::Unsure(format!("the Nodes cannot be listed: {error}")),
        })?;
        let each = std::iter::repeat(cluster).zip(nodes);
        Ok(each.map(|(cluster, node)| Host { cluster, node }).collect())
    }

    /// Leaves another's cordon unlabelled, so that drover never lifts it.
    pub(super) async fn cordon(&self, site: &Site, Host { cluster, node }: &mut Host) -> Verdict {
        if !node.cordoned {
            self.uncordoned.borrow_mut().remove(&site.node_cluster());
            let cluster = cluster.stopped_by(Holds::on_deletes);
            let (key, patch) = (&node.meta.key, node.cordon(Some(&site.namespace)));
            let cordoned = self.engine.patch_node(&cluster, Lane::Drain, key, patch);
            let unsure = |error| Kept::Unsure(format!("its Node cannot be cordoned: {error}"));
            *node = cordoned.await.map_err(unsure)?;
        }
        Ok(())
    }

    pub(super) async fn uncordon(&self, site: &Site, host: &Host) -> Result<(), KubeError> {
        if host.node.is_cordoned_for(&site.namespace) {
            let (engine, key, patch) = (&self.engine, &host.node.meta.key, host.node.cordon(None));
            let _: Node = (engine.patch_node(&host.cluster, Lane::Drain, key, patch)).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_node(&self, host: &Host) -> Result<(), KubeError> {
        let (meta, cluster) = (&host.node.meta, host.cluster.stopped_by(Holds::on_deletes));
        self.engine.delete_node(&cluster, Lane::Drain, meta).await?;
        info!("deleted Node {}, whose VM no Machine used", meta.key);
        self.sites.release(&meta.key).await
    }
}
