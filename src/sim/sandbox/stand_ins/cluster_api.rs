//! Cluster API's core, kubeadm and infrastructure cluster controllers.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use super::cache::{Cache, Entry, Kind, Watches, Write, ours};
use super::pods::{Phase, Pod, Workloads};
use super::sets::{BATCH, Health, Members, Sets};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::schema::with;
use crate::model::{ObjectKey, Text, Time};
use crate::sim::fleet::Scenario;
use crate::sim::objects::{condition, part, text};
use crate::sim::simulator::descriptor::{ClusterApiSamples, USER_DATA};
use crate::sim::{Error, Result};

pub const LEASE: &str = "controller-leader-election-capi";
const CORE: &str = "cluster.x-k8s.io/v1beta1";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const MACHINE: Kind = (CORE, "Machine");
const DEPLOYMENT: Kind = (CORE, "MachineDeployment");
const SET: Kind = (CORE, "MachineSet");
const CONTROL_PLANE: Kind = (
    "controlplane.cluster.x-k8s.io/v1beta1",
    "KubeadmControlPlane",
);
const TEMPLATE: Kind = (INFRASTRUCTURE, Infra::TEMPLATE.kind);
const BOOTSTRAP: Kind = (
    "bootstrap.cluster.x-k8s.io/v1beta1",
    "KubeadmConfigTemplate",
);
pub const KINDS: [Kind; 5] = [DEPLOYMENT, SET, CONTROL_PLANE, TEMPLATE, BOOTSTRAP];

const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
const MACHINE_FINALIZER: &str = "machine.cluster.cluster.x-k8s.io";
/// Keeps a Cluster and its infrastructure cluster while their VMs are deleted.
const CLUSTER_FINALIZER: &str = "sandbox.drover.io/machines";

/// Its infrastructure machine and its Node have its name.
struct Machine {
    cluster: Text,
    has_node: bool,
    is_released: bool,
    skips_drain: bool,
    /// What its status says that its drain waits for.
    obstacle: Text,
}

struct Core {
    scenario: Arc<Scenario>,
    workloads: Workloads,
    clusters: Arc<Cache<Value>>,
    infra_clusters: Arc<Cache<Value>>,
    templates: Arc<Cache<Value>>,
    machines: Arc<Cache<Machine>>,
    /// With whether each is ready.
    infra_machines: Arc<Cache<bool>>,
}

pub fn start(
    watches: &mut Watches,
    scenario: Arc<Scenario>,
    workloads: Workloads,
) -> impl FnMut() -> Vec<Write> + Send + use<> {
    let is_ready = |infra: &Value| part(infra, "/status/ready") == true;
    let core = Core {
        scenario,
        workloads,
        clusters: watches.whole((CORE, "Cluster")),
        infra_clusters: watches.whole((INFRASTRUCTURE, Infra::CLUSTER.kind)),
        templates: watches.whole(TEMPLATE),
        machines: watches.start(MACHINE, ours(), machine),
        infra_machines: watches.start((INFRASTRUCTURE, Infra::MACHINE.kind), ours(), is_ready),
    };
    let mut sets = Sets::watch(watches, &[DEPLOYMENT, SET, CONTROL_PLANE]);
    move || {
        let writes = [core.tend_clusters(), core.tend_machines(), sets.keep(&core)];
        writes.into_iter().flatten().collect()
    }
}

fn machine(machine: &Value) -> Machine {
    let draining = condition(machine, "Deleting").unwrap_or(&Value::Null);
    Machine {
        cluster: text(machine, "/spec/clusterName").into(),
        has_node: machine.pointer("/status/nodeRef").is_some(),
        is_released: machine.pointer("/metadata/finalizers/0").is_none(),
        skips_drain: part(machine, "/metadata/annotations")
            .get(SKIP_DRAIN)
            .is_some(),
        obstacle: text(draining, "/message").into(),
    }
}

impl Core {
    fn tend_clusters(&self) -> Vec<Write> {
        let (machines, infra_clusters) = (self.machines.read(), self.infra_clusters.read());
        let used = machines
            .values()
            .map(|it| (&it.key.namespace, &it.data.cluster));
        let (used, mut writes): (HashSet<_>, _) = (used.dedup().collect(), Vec::new());
        for cluster in self.clusters.read().values() {
            let is_used = used.contains(&(&cluster.key.namespace, &cluster.key.name));
            let named = text(&cluster.data, "/spec/infrastructureRef/name");
            let status = || json!({ "initialization": { "infrastructureProvisioned": true } });
            writes.extend(provision(&self.clusters, cluster, is_used, status));
            if let Some(own) = infra_clusters.get(&cluster.beside(named)) {
                let cloud = &*self.scenario.simulator;
                let status = || Infra::provision_cluster(cloud, &cluster.key.name, &own.data);
                writes.extend(provision(&self.infra_clusters, own, is_used, status));
            }
        }
        writes
    }

    fn tend_machines(&self) -> Vec<Write> {
        let (infra_machines, nodes) = (self.infra_machines.read(), self.workloads.nodes.read());
        let pods = self.workloads.pods.read();
        let movable = pods
            .values()
            .filter(|it| !it.data.stays && it.data.phase != Phase::Finished);
        let pods = movable
            .filter_map(|it| Some((&it.data.node.as_ref()?.name, it)))
            .into_group_map();
        let tend = |machine: &Entry<Machine>| {
            let (key, own) = (&machine.key, &machine.data);
            let infra = infra_machines.get(key);
            let live = infra.filter(|it| !it.deleted);
            if !machine.deleted && own.has_node && live.is_some() {
                return None;
            }
            let node = nodes.get(&ObjectKey::new("", key.name.clone()));
            let pods = pods.get(&key.name);
            match (machine.deleted, live, node) {
                // A health check would replace it.
                (false, None, _) => Some(self.machines.delete(key, Default::default())),
                (false, Some(infra), Some(node)) if infra.data => {
                    let status =
                        json!({ "phase": "Running", "nodeRef": { "name": node.key.name } });
                    Some(self.machines.patch(key, json!({ "status": status })))
                }
                (false, ..) => None,
                (true, Some(_), Some(node)) if !own.skips_drain && !node.data.cordoned => {
                    let cordon = json!({ "spec": { "unschedulable": true } });
                    Some(self.workloads.nodes.patch(&node.key, cordon))
                }
                (true, Some(_), Some(_)) if !own.skips_drain && pods.is_some() => {
                    pods.map(|pods| self.drain(machine, pods))
                }
                (true, Some(_), _) => Some(self.infra_machines.delete(key, Default::default())),
                // drover reads the Machine until its infrastructure machine has gone.
                _ if infra.is_some() || own.is_released => None,
                (true, None, Some(node)) if !node.deleted => {
                    Some(self.workloads.nodes.delete(&node.key, Default::default()))
                }
                _ => Some(
                    self.machines
                        .patch(key, json!({ "metadata": { "finalizers": null } })),
                ),
            }
        };
        self.machines
            .read()
            .values()
            .filter_map(tend)
            .take(BATCH)
            .collect()
    }

    /// One pass of evictions. A refusal shows in the Machine's condition `Deleting`.
    fn drain(&self, machine: &Entry<Machine>, pods: &[&Entry<Pod>]) -> Write {
        let evictions = pods.iter().filter(|it| !it.deleted).map(|pod| {
            let (objects, key) = (self.workloads.pods.objects(&pod.key), pod.key.clone());
            let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": key.name } });
            async move {
                let refusal = objects.offer("eviction", &key.name, &eviction).await?;
                Ok::<_, Error>(refusal.map(|why| format!("pod {key} cannot be evicted: {why}")))
            }
        });
        let (evictions, machines) = (try_join_all(evictions), self.machines.clone());
        let (key, shown) = (machine.key.clone(), machine.data.obstacle.clone());
        async move {
            let obstacle = evictions.await?.into_iter().flatten().next();
            let Some(message) = obstacle.filter(|it| *it != shown) else {
                return Ok(());
            };
            let now = Time::from(jiff::Timestamp::now());
            let condition = json!({ "type": "Deleting", "status": "True", "reason": "DrainingNode", "message": message, "lastTransitionTime": now });
            let status = json!({ "phase": "Deleting", "conditions": [condition] });
            machines.patch(&key, json!({ "status": status })).await
        }
        .boxed()
    }

    /// Unless it is being deleted.
    fn cluster_of(&self, set: &Entry<Value>) -> Option<Text> {
        let has_it = |cluster: &&Entry<Value>| match text(&set.data, "/spec/clusterName") {
            _ if cluster.key.namespace != set.key.namespace => false,
            "" => text(&cluster.data, "/spec/controlPlaneRef/name") == set.key.name,
            named => named == cluster.key.name,
        };
        let clusters = self.clusters.read();
        let cluster = clusters.values().find(has_it).filter(|it| !it.deleted);
        cluster.map(|it| it.key.name.clone())
    }
}

/// Holds a Cluster or its infrastructure while it is used, and gives it a status if it has none.
fn provision(
    cache: &Arc<Cache<Value>>,
    object: &Entry<Value>,
    is_used: bool,
    status: impl FnOnce() -> Value,
) -> Option<Write> {
    let is_held = text(&object.data, "/metadata/finalizers/0") == CLUSTER_FINALIZER;
    let patch = if is_held != is_used && (is_held || !object.deleted) {
        json!({ "metadata": { "finalizers": Vec::from_iter(is_used.then_some(CLUSTER_FINALIZER)) } })
    } else if object.data.get("status").is_none() && !object.deleted {
        json!({ "status": status() })
    } else {
        return None;
    };
    Some(cache.patch(&object.key, patch))
}

impl Members for Core {
    type Data = Machine;

    fn cache(&self) -> &Arc<Cache<Machine>> {
        &self.machines
    }

    fn health(machine: &Machine) -> Health {
        if machine.has_node {
            Health::Ready
        } else {
            Health::Starting
        }
    }

    fn is_wanted(&self, set: &Entry<Value>) -> bool {
        self.cluster_of(set).is_some()
    }

    /// Makes a Machine, and then its infrastructure machine.
    fn make(&self, set: &Entry<Value>, mut metadata: Value) -> Result<Write> {
        let cluster = self.cluster_of(set);
        let mut labels = json!({ CLUSTER_LABEL: cluster });
        let (spec, reference) = match set.data.pointer("/spec/machineTemplate") {
            Some(template) => {
                labels = with(labels, json!({ "cluster.x-k8s.io/control-plane": "" }));
                (
                    json!({ "version": text(&set.data, "/spec/version") }),
                    template,
                )
            }
            None => {
                let spec = part(&set.data, "/spec/template/spec");
                (spec.clone(), spec)
            }
        };
        let named = text(reference, "/infrastructureRef/name");
        let templates = self.templates.read();
        let waits = || {
            Error(format!(
                "{} waits for {} {named:?}",
                set.key.name, TEMPLATE.1
            ))
        };
        let template = templates.get(&set.beside(named)).ok_or_else(waits)?;
        let mut infra = part(&template.data, "/spec/template").clone();

        json_patch::merge(&mut metadata, &json!({ "labels": labels }));
        json_patch::merge(&mut infra, &json!({ "metadata": metadata }));
        let name = text(&metadata, "/name").to_owned();
        let spec = with(
            spec,
            json!({
                "clusterName": cluster,
                "bootstrap": { "dataSecretName": USER_DATA },
                "infrastructureRef": { "apiVersion": INFRASTRUCTURE, "kind": Infra::MACHINE.kind, "name": name },
            }),
        );
        let metadata = with(metadata, json!({ "finalizers": [MACHINE_FINALIZER] }));
        let machine = self
            .machines
            .create(json!({ "metadata": metadata, "spec": spec }));
        let infra_machines = self.infra_machines.clone();
        let both = async move {
            let made = machine.await?;
            let uid = text(&made, "/metadata/uid");
            let owner = json!({ "apiVersion": CORE, "kind": MACHINE.1, "name": name, "uid": uid, "controller": true });
            json_patch::merge(
                &mut infra,
                &json!({ "metadata": { "ownerReferences": [owner] } }),
            );
            infra_machines.create(infra).await.map(drop)
        };
        Ok(both.boxed())
    }
}
