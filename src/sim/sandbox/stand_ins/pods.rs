//! Pods from their Deployment to `Running`: the controller manager, the scheduler and the kubelets.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;
use kube::api::DeleteParams;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cache::{Cache, Entries, Entry, Kind, Watches, Write};
use super::sets::{BATCH, Health, Members};
use crate::model::{ObjectKey, Tags, Text, Time};
use crate::sim::Result;
use crate::sim::objects::{condition, part, text};

pub const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
const NODE_NOT_READY: &str = "NodeNotReady";

pub struct Node {
    is_ready: bool,
    pub cordoned: bool,
}

pub struct Pod {
    /// Its Node's key, once it has one.
    pub node: Option<ObjectKey>,
    pub labels: Tags,
    pub phase: Phase,
    /// A DaemonSet's, which a drain leaves.
    pub stays: bool,
    /// The name and image of each.
    containers: Vec<(Text, Text)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Pending,
    Ready,
    /// It is not ready because its Node is not.
    CutOff,
    /// Someone else has said so, and it stays that way.
    NotReady,
    Finished,
}

#[derive(Clone)]
pub struct Workloads {
    pub nodes: Arc<Cache<Node>>,
    pub pods: Arc<Cache<Pod>>,
}

impl Workloads {
    pub fn watch(watches: &mut Watches) -> Self {
        Self {
            nodes: watches.start(("v1", "Node"), Default::default(), node),
            pods: watches.start(("v1", "Pod"), Default::default(), pod),
        }
    }

    /// Gives each pod a Node, and a status that follows that Node's.
    pub fn run(&self) -> Vec<Write> {
        let (nodes, pods) = (self.nodes.read(), self.pods.read());
        let tend = |pod: &Entry<Pod>| {
            let node = nodes.get(pod.data.node.as_ref()?);
            match (pod.data.phase, node.map(|it| it.data.is_ready)) {
                (Phase::Pending, None) => None,
                (_, None) => Some(
                    self.pods
                        .delete(&pod.key, DeleteParams::default().grace_period(0)),
                ),
                (Phase::Pending | Phase::CutOff, Some(true)) => Some(self.report(pod, true)),
                (Phase::Ready, Some(false)) => Some(self.report(pod, false)),
                _ => None,
            }
        };
        let mut writes = Vec::from_iter(pods.values().filter_map(tend).take(BATCH));
        let bindings = schedule(&nodes, &pods).into_iter();
        writes.extend(bindings.map(|(pod, node)| self.bind(pod, node)));
        writes
    }

    fn bind(&self, pod: &ObjectKey, node: &ObjectKey) -> Write {
        let (pods, name) = (self.pods.objects(pod), pod.name.clone());
        let target = json!({ "kind": "Node", "name": node.name });
        let binding = json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": name }, "target": target });
        // A refusal means that the pod has gone, or that the watch is yet to show its Node.
        async move { pods.offer("binding", &name, &binding).await.map(drop) }.boxed()
    }

    fn report(&self, pod: &Entry<Pod>, is_ready: bool) -> Write {
        let now = Time::from(jiff::Timestamp::now());
        let containers = pod.data.containers.iter().map(|(name, image)| {
            let state = json!({ "running": { "startedAt": now } });
            json!({ "name": name, "image": image, "ready": is_ready, "state": state })
        });
        let (status, reason) = match is_ready {
            true => ("True", None),
            false => ("False", Some(NODE_NOT_READY)),
        };
        let status = json!({
            "phase": "Running",
            "conditions": [{ "type": "Ready", "status": status, "reason": reason, "lastTransitionTime": now }],
            "containerStatuses": Vec::from_iter(containers),
        });
        self.pods.patch(&pod.key, json!({ "status": status }))
    }
}

/// Each pod without a Node goes to the Ready, uncordoned one that has the fewest.
fn schedule<'a>(
    nodes: &'a Entries<Node>,
    pods: &'a Entries<Pod>,
) -> Vec<(&'a ObjectKey, &'a ObjectKey)> {
    let waiting = pods
        .values()
        .filter(|it| it.data.node.is_none() && !it.deleted);
    let waiting = Vec::from_iter(waiting.take(BATCH));
    if waiting.is_empty() {
        return Vec::new();
    }
    let load = pods
        .values()
        .filter_map(|it| it.data.node.as_ref())
        .counts();
    let open = nodes
        .values()
        .filter(|it| it.data.is_ready && !it.data.cordoned && !it.deleted);
    let open = open.map(|it| (load.get(&it.key).copied().unwrap_or(0), &it.key));
    let mut open = BTreeSet::from_iter(open.k_smallest(waiting.len()));
    let place = |pod: &'a Entry<Pod>| {
        let (count, node) = open.pop_first()?;
        open.insert((count + 1, node));
        Some((&pod.key, node))
    };
    waiting.into_iter().map_while(place).collect()
}

impl Members for Workloads {
    type Data = Pod;

    fn cache(&self) -> &Arc<Cache<Pod>> {
        &self.pods
    }

    fn health(pod: &Pod) -> Health {
        match pod.phase {
            Phase::Ready => Health::Ready,
            Phase::Finished => Health::Failed,
            Phase::Pending | Phase::CutOff | Phase::NotReady => Health::Starting,
        }
    }

    fn make(&self, set: &Entry<Value>, metadata: Value) -> Result<Write> {
        let pod = json!({ "metadata": metadata, "spec": part(&set.data, "/spec/template/spec") });
        Ok(self.pods.create(pod).map_ok(drop).boxed())
    }
}

fn readiness(object: &Value) -> (bool, &str) {
    let ready = condition(object, "Ready").unwrap_or(&Value::Null);
    (text(ready, "/status") == "True", text(ready, "/reason"))
}

fn node(node: &Value) -> Node {
    Node {
        is_ready: readiness(node).0,
        cordoned: part(node, "/spec/unschedulable") == true,
    }
}

fn pod(pod: &Value) -> Pod {
    let node = Some(text(pod, "/spec/nodeName")).filter(|it| !it.is_empty());
    let containers = part(pod, "/spec/containers")
        .as_array()
        .into_iter()
        .flatten();
    Pod {
        node: node.map(|name| ObjectKey::new("", name)),
        labels: Tags::deserialize(part(pod, "/metadata/labels")).unwrap_or_default(),
        phase: match (text(pod, "/status/phase"), readiness(pod)) {
            ("Succeeded" | "Failed", _) => Phase::Finished,
            ("Running", (true, _)) => Phase::Ready,
            ("Running", (_, NODE_NOT_READY)) => Phase::CutOff,
            ("Running", _) => Phase::NotReady,
            _ => Phase::Pending,
        },
        stays: text(pod, "/metadata/ownerReferences/0/kind") == "DaemonSet",
        containers: Vec::from_iter(
            containers.map(|it| (text(it, "/name").into(), text(it, "/image").into())),
        ),
    }
}
