//! Carries out one pass of a drain. Pods are read for this Node only, and never kept.

use std::time::Duration;

use http::Method;
use serde_json::json;

use super::{Cluster, ClusterError, Lane, path};
use crate::api::Object;
use crate::model::Time;
use crate::node::{DrainPlan, DrainReport, Node, Pod, Refused};

/// Cordons the Node, and evicts what may be evicted.
pub async fn drain_pass(cluster: &Cluster, node: &Node, deleted: Time) -> DrainReport {
    let name = &node.meta.key.name;
    if cluster.is_called_off() {
        return DrainReport::called_off();
    }
    let blocked = |step: &str, error: ClusterError| {
        DrainReport::Blocked(format!("cannot {step} Node {name}: {error}"))
    };
    let mut cordoned_at = node.meta.version;
    if !node.cordoned {
        match cordon(cluster, node).await {
            Ok(cordoned) => cordoned_at = cordoned.meta.version,
            Err(error) => return blocked("cordon", error),
        }
    }
    let plan = match plan(cluster, node, cordoned_at, deleted).await {
        Ok(plan) => plan,
        Err(error) => return blocked("list the pods of", error),
    };
    let mut refused = Vec::new();
    for pod in &plan.evict {
        match evict(cluster, pod, plan.grace).await {
            Ok(_) | Err(ClusterError::NotFound(_) | ClusterError::Conflict(_)) => {}
            Err(error) => refused.push(Refused {
                pod: pod.meta.key.clone(),
                reason: error.to_string(),
            }),
        }
    }
    plan.report(&refused)
}

/// With an older etcd, a consistent list scans every pod of the cluster, so the API server's cache
/// is asked first. That a Node is empty is believed only from a cache that has passed the cordon.
async fn plan(
    cluster: &Cluster,
    node: &Node,
    cordoned_at: u64,
    deleted: Time,
) -> Result<DrainPlan, ClusterError> {
    let (field, name) = ("spec.nodeName", &node.meta.key.name);
    let plan = |pods: Vec<Pod>| DrainPlan::new(pods, node.is_unreachable(), deleted);
    let (pods, version) = cluster.list_cached_where(Lane::Drain, field, name).await?;
    let cached = plan(pods);
    if version >= cordoned_at || cached.report(&[]) != DrainReport::Empty {
        return Ok(cached);
    }
    cluster.list_where(Lane::Drain, field, name).await.map(plan)
}

pub(super) async fn cordon(cluster: &Cluster, node: &Node) -> Result<Node, ClusterError> {
    let cordon = json!({"metadata": {"uid": node.meta.uid}, "spec": {"unschedulable": true}});
    cluster
        .patch(Lane::Drain, &node.meta.key, false, &cordon)
        .await
}

pub(super) async fn evict(
    cluster: &Cluster,
    pod: &Pod,
    grace: Option<Duration>,
) -> Result<String, ClusterError> {
    let key = &pod.meta.key;
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": key.namespace, "name": key.name},
        // A StatefulSet's next pod has the same name, and runs on another Node.
        "deleteOptions": {"preconditions": {"uid": pod.meta.uid}, "gracePeriodSeconds": grace.map(|grace| grace.as_secs())},
    });
    cluster
        .send(
            Lane::Drain,
            Method::POST,
            path(Pod::RESOURCE, key, Some("eviction")),
            Some(&eviction),
        )
        .await
}
