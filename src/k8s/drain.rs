//! Carries out one pass of a drain. Pods are read for this Node only, and never kept.

use std::time::Duration;

use serde_json::json;

use super::{Client, KubeError, Lane};
use crate::model::{Object, Time};
use crate::node::{DrainPlan, DrainReport, DrainState, Node, Pod, Refused};

/// Cordons the Node, and evicts what may be evicted.
pub async fn drain_pass(
    cluster: &Client,
    node: &Node,
    state: &mut DrainState,
    now: Time,
) -> DrainReport {
    let node = match cordoned(cluster, node, state).await {
        Ok(node) => node,
        Err(report) => return report,
    };
    let plan = match plan(cluster, &node, state, now).await {
        Ok(plan) => plan,
        Err(error) => return blocked("list the pods of", &node, error),
    };
    let mut refused = Vec::new();
    for pod in &plan.evict {
        match evict(cluster, pod, plan.grace, state.dry_run).await {
            Ok(_) if !state.dry_run => state.note_eviction(pod, now),
            Err(error) if !error.is_outdated() => refused.push(refusal(pod, error)),
            _ => {}
        }
    }
    plan.report(&refused)
}

pub(super) fn refusal(pod: &Pod, error: KubeError) -> Refused {
    Refused {
        pod: pod.meta.key.clone(),
        is_wait: refusing_budget(&error).is_some(),
        reason: error.to_string(),
    }
}

/// The API server names it nowhere but in its message.
pub(super) fn refusing_budget(error: &KubeError) -> Option<&str> {
    let KubeError::Refused(refusal) = error else {
        return None;
    };
    refusal
        .strip_prefix("The disruption budget ")?
        .split(' ')
        .next()
}

pub(super) fn blocked(step: &str, node: &Node, error: KubeError) -> DrainReport {
    DrainReport::Failed(format!("cannot {step} Node {}: {error}", node.meta.key))
}

/// With an older etcd, a consistent list scans every pod of the cluster, so the API server's cache
/// is asked first. That a Node is empty is believed only from a cache that has passed the cordon.
async fn plan(
    cluster: &Client,
    node: &Node,
    state: &mut DrainState,
    now: Time,
) -> Result<DrainPlan, KubeError> {
    let name = &node.meta.key.name;
    let (pods, version) = cluster.pods_on(Lane::Drain, name, true).await?;
    let cached = state.plan(pods, node, now);
    if version >= node.meta.version || !cached.awaits_none() {
        return Ok(cached);
    }
    let (pods, _) = cluster.pods_on(Lane::Drain, name, false).await?;
    Ok(state.plan(pods, node, now))
}

/// The Node, cordoned. The watch is not trusted to say that it is broken, which cuts its pods'
/// time short, that it still has volumes, or what has become of the cordon.
pub(super) async fn cordoned(
    cluster: &Client,
    watched: &Node,
    state: &mut DrainState,
) -> Result<Node, DrainReport> {
    if cluster.is_called_off() {
        return Err(DrainReport::called_off());
    }
    let (key, mut node) = (&watched.meta.key, watched.clone());
    let is_doubtful = match node.cordoned {
        true => !node.is_ready() || node.has_volumes || state.saw_return,
        false => state.has_cordoned,
    };
    if is_doubtful {
        let live = cluster.get(Lane::Drain, key).await;
        node = live.map_err(|error| blocked("read", watched, error))?;
    }
    if node.meta.uid != watched.meta.uid {
        return Err(DrainReport::node_changed());
    }
    if !node.cordoned {
        // Pods that came while it was open to all have not returned in spite of anything.
        state.begin_again();
        let cordon = json!({"metadata": {"uid": node.meta.uid}, "spec": {"unschedulable": true}});
        let patched = cluster.patch(Lane::Drain, key, false, &cordon).await;
        node = patched.map_err(|error| blocked("cordon", watched, error))?;
    }
    state.has_cordoned = true;
    Ok(node)
}

pub(super) async fn evict(
    cluster: &Client,
    pod: &Pod,
    grace: Option<Duration>,
    dry_run: bool,
) -> Result<String, KubeError> {
    let key = &pod.meta.key;
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": key.namespace, "name": key.name},
        // A StatefulSet's next pod has the same name, and runs on another Node.
        "deleteOptions": {
            "preconditions": {"uid": pod.meta.uid},
            "gracePeriodSeconds": grace.map(|grace| grace.as_secs()),
            "dryRun": dry_run.then_some(["All"]),
        },
    });
    let pods = cluster.api(Lane::Drain, Pod::RESOURCE, &key.namespace);
    pods.evict(&key.name, &eviction).await
}
