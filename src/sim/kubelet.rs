//! The kubelets of a simulated cloud's VMs: each registers a Ready Node once its VM runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Result;
use super::objects::{Objects, text};
use super::simulator::{Core, Vm, VmEvent};
use crate::model::Time;
use crate::system;

const IN_FLIGHT: usize = 16;
const RETRY: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether each Node renews a Lease. At fleet size that swamps the API server.
    pub heartbeats: bool,
    pub pods_per_node: usize,
    /// Where those pods go, and the only namespace whose pods are looked after. If unset they go
    /// in `default`, and every namespace is looked after.
    pub namespace: Option<String>,
}

/// They stop when this is dropped, and their Nodes stay.
pub struct Kubelets {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    client: Client,
    options: Options,
    /// The Nodes whose kubelets work.
    alive: Mutex<BTreeSet<String>>,
    joining: watch::Sender<bool>,
}

impl Kubelets {
    /// Must be called within a tokio runtime.
    pub fn start(client: Client, cloud: &Core, options: Options) -> Self {
        let shared = Arc::new(Shared {
            client,
            options,
            alive: Mutex::default(),
            joining: watch::Sender::new(true),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().follow(cloud.events()));
        tasks.spawn(shared.clone().finish_pods());
        if shared.options.heartbeats {
            tasks.spawn(shared.clone().beat());
        }
        Self {
            shared,
            _tasks: tasks,
        }
    }

    /// While false, VMs that boot wait to register their Nodes.
    pub fn allow_joining(&self, allowed: bool) {
        self.shared.joining.send_replace(allowed);
    }

    /// Silences a Node's kubelet, so that its pods never finish terminating, and marks the Node
    /// `Ready=Unknown` as the controller manager would.
    pub async fn fail(&self, node: &str) -> Result<()> {
        self.shared.alive.lock().remove(node);
        self.shared.report(node, "Unknown").await
    }

    /// Undoes [`fail`](Self::fail).
    pub async fn recover(&self, node: &str) -> Result<()> {
        self.shared.alive.lock().insert(node.into());
        self.shared.report(node, "True").await?;
        for pod in self.shared.pods().list().await? {
            if text(&pod, "/spec/nodeName") == node
                && !text(&pod, "/metadata/deletionTimestamp").is_empty()
            {
                self.shared
                    .finish(
                        node,
                        text(&pod, "/metadata/namespace"),
                        text(&pod, "/metadata/name"),
                    )
                    .await;
            }
        }
        Ok(())
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, mut events: UnboundedReceiver<VmEvent>) {
        // Queued as data, so that `alive` stays current while registrations wait their turn.
        let (booted, mut queue) = tokio::sync::mpsc::unbounded_channel();
        let track = async {
            while let Some(event) = events.recv().await {
                match event {
                    VmEvent::Running(vm) => {
                        self.alive.lock().insert(vm.host_name.clone());
                        let _ = booted.send(vm);
                    }
                    VmEvent::Stopped(vm) | VmEvent::Gone(vm) => {
                        self.alive.lock().remove(&vm.host_name);
                    }
                }
            }
        };
        let queue = stream::poll_fn(move |context| queue.poll_recv(context));
        let queue = queue.then(|vm| self.may_join().map(|()| vm)).boxed();
        let join = queue.for_each_concurrent(IN_FLIGHT, |vm| self.join(vm));
        tokio::join!(track, join.boxed());
    }

    /// Only one may wait here, as tokio wakes several in an order that no seed fixes.
    async fn may_join(&self) {
        let _ = self.joining.subscribe().wait_for(|&allowed| allowed).await;
    }

    async fn join(&self, vm: Arc<Vm>) {
        let (name, manifest) = (&vm.host_name, node(&vm));
        let namespace = self.options.namespace.as_deref().unwrap_or("default");
        // Pods go first, so that a Node that exists is a Node with all its pods.
        for n in 0..self.options.pods_per_node {
            let pod = pod(namespace, &format!("{name}-{n}"), name);
            self.persist(name, || run_pod(&self.client, &pod)).await;
        }
        let nodes = self.nodes();
        self.persist(name, || nodes.ensure(&manifest)).await;
    }

    /// Pods have no containers to stop, so one that is terminating is removed at once.
    async fn finish_pods(self: Arc<Self>) {
        let pods: Api<Pod> = match &self.options.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let changes = watcher(pods, watcher::Config::default())
            .default_backoff()
            .applied_objects();
        let pods = changes
            .filter_map(|pod| std::future::ready(pod.ok()))
            .boxed();
        pods.for_each_concurrent(IN_FLIGHT, |pod| self.finish_if_terminating(pod))
            .await;
    }

    async fn finish_if_terminating(&self, pod: Pod) {
        if pod.metadata.deletion_grace_period_seconds > Some(0)
            && let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref())
        {
            self.finish(node, &pod.namespace().unwrap_or_default(), &pod.name_any())
                .await;
        }
    }

    async fn finish(&self, node: &str, namespace: &str, name: &str) {
        let pods = Objects::new(&self.client, "v1", "Pod", Some(namespace));
        let now = DeleteParams::default().grace_period(0);
        self.persist(node, || pods.delete_with(name, &now)).await;
    }

    async fn beat(self: Arc<Self>) {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let apply = PatchParams::apply("kubelet").force();
        let mut ticks = tokio::time::interval(HEARTBEAT);
        loop {
            ticks.tick().await;
            let nodes = self.alive.lock().clone();
            let renew = async |node: String| {
                let now = format!("{:.6}", system::now());
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": { "name": node },
                    "spec": { "holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": now },
                });
                // A missed heartbeat is made good by the next.
                let _ = leases.patch(&node, &apply, &Patch::Apply(lease)).await;
            };
            stream::iter(nodes)
                .for_each_concurrent(IN_FLIGHT, renew)
                .await;
        }
    }

    /// Retries for as long as the kubelet of `node` works.
    async fn persist<F: Future<Output = Result<()>>>(&self, node: &str, attempt: impl Fn() -> F) {
        while self.alive.lock().contains(node) {
            match attempt().await {
                Ok(()) => return,
                Err(error) => tracing::debug!(node, %error, "a simulated kubelet will retry"),
            }
            sleep(RETRY).await;
        }
    }

    async fn report(&self, node: &str, status: &str) -> Result<()> {
        let patch = json!({ "status": { "conditions": [ready(status)] } });
        self.nodes()
            .patch_subresource("status", node, &patch)
            .await
            .map(drop)
    }

    fn nodes(&self) -> Objects {
        Objects::new(&self.client, "v1", "Node", None)
    }

    fn pods(&self) -> Objects {
        Objects::new(&self.client, "v1", "Pod", self.options.namespace.as_deref())
    }
}

/// The Node that the kubelet of `vm` registers.
pub fn node(vm: &Vm) -> Value {
    let resources = json!({ "cpu": "2", "memory": "8Gi", "pods": "110" });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": vm.host_name,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": vm.host_name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": vm.instance_type,
                "topology.kubernetes.io/region": vm.region,
                "topology.kubernetes.io/zone": vm.zone,
            },
            "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
        },
        "spec": { "providerID": vm.provider_id },
        "status": {
            "addresses": [
                { "type": "InternalIP", "address": vm.ip },
                { "type": "Hostname", "address": vm.host_name },
            ],
            "allocatable": resources,
            "capacity": resources,
            "conditions": [ready("True")],
            "nodeInfo": { "architecture": "amd64", "kubeletVersion": "v1.34.1", "operatingSystem": "linux" },
        },
    })
}

pub(super) fn ready(status: &str) -> Value {
    let now = Time::from(system::now());
    let reason = if status == "True" {
        "KubeletReady"
    } else {
        "NodeStatusUnknown"
    };
    json!({ "type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now })
}

/// A bare pod that is bound to `node`, labelled `app=workload`.
pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "namespace": namespace, "labels": { "app": "workload" } },
        "spec": { "nodeName": node, "containers": [{ "name": "main", "image": "workload" }] },
    })
}

/// Creates a pod and reports it Running and Ready. Disruption budgets ignore any other.
pub async fn run_pod(client: &Client, pod: &Value) -> Result<()> {
    let pods = Objects::like(client, pod);
    pods.ensure(pod).await?;
    pods.patch_subresource("status", text(pod, "/metadata/name"), &running())
        .await
        .map(drop)
}

pub(super) fn running() -> Value {
    json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::apiserver::ApiServer;
    use crate::sim::fleet::{self, Scenario, gardener};

    #[tokio::test(start_paused = true)]
    async fn a_node_joins_when_allowed_and_its_deleted_pod_ends() {
        let (api, cloud) = (fleet::Api::Gardener, fleet::Cloud::default());
        let scenario = Scenario::in_memory(api, cloud, "default", Default::default()).unwrap();
        let server = ApiServer::new(&[]);
        let options = Options {
            pods_per_node: 1,
            ..Options::default()
        };
        let kubelets = Kubelets::start(server.client("kubelet"), scenario.cloud(), options);
        let count_later = async |kind| {
            sleep(Duration::from_hours(1)).await;
            server.list("v1", kind).len()
        };
        kubelets.allow_joining(false);
        scenario.cloud().plant(gardener::vm(&scenario, "a"));
        assert_eq!(count_later("Node").await, 0);
        kubelets.allow_joining(true);
        assert_eq!(count_later("Node").await, 1);
        server.delete(&server.list("v1", "Pod")[0], None).unwrap();
        assert_eq!(server.list("v1", "Pod").len(), 1);
        assert_eq!(count_later("Pod").await, 0);
    }
}
