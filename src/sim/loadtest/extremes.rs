//! The most VMs and the fewest Ready Nodes that a fleet had. Every change counts, as samples would
//! miss a short breach.

use std::collections::HashSet;
use std::future::ready;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::sim::simulator::{Core, Vm, VmChange, VmState};

/// Stops watching Nodes when dropped.
pub struct Extremes {
    vms: Arc<Mutex<Vms>>,
    nodes: Arc<Mutex<Nodes>>,
    _watch: JoinSet<()>,
}

impl Extremes {
    /// The fleet must stand still until this [`has_listed`](Self::has_listed).
    pub fn follow(client: &Client, cloud: &Core) -> Self {
        let vms = Arc::new(Mutex::new(cloud.store(|store| Vms::of(store.iter()))));
        let nodes = Arc::<Mutex<Nodes>>::default();
        let (shared_vms, shared_nodes, mut task) = (vms.clone(), nodes.clone(), JoinSet::new());
        cloud.on_change(move |change| shared_vms.lock().note(change));
        let events = watcher(Api::<Node>::all(client.clone()), Config::default());
        let events = events.default_backoff().filter_map(|it| ready(it.ok()));
        task.spawn(events.for_each(move |event| {
            shared_nodes.lock().apply(event);
            ready(())
        }));
        Self {
            vms,
            nodes,
            _watch: task,
        }
    }

    pub fn has_listed(&self) -> bool {
        self.nodes.lock().fewest.is_some()
    }

    pub fn most_vms(&self) -> usize {
        self.vms.lock().most
    }

    /// A simulated Node stays Ready when its VM stops, so the running VMs cap the count. The two are
    /// counted apart, as the watch lags the cloud.
    pub fn fewest_ready_nodes(&self) -> usize {
        let nodes = self.nodes.lock().fewest.unwrap_or(0);
        nodes.min(self.vms.lock().fewest_running)
    }
}

struct Vms {
    all: usize,
    most: usize,
    running: usize,
    fewest_running: usize,
}

impl Vms {
    fn of<'a>(vms: impl Iterator<Item = &'a Vm>) -> Self {
        let (all, running) = vms.fold((0, 0), |(all, running), vm| (all + 1, running + runs(vm)));
        Self {
            all,
            most: all,
            running,
            fewest_running: running,
        }
    }

    fn note(&mut self, VmChange { old, new, .. }: &VmChange) {
        let step = |count: usize, weigh: fn(&Vm) -> usize| {
            (count + new.as_deref().map_or(0, weigh))
                .saturating_sub(old.as_deref().map_or(0, weigh))
        };
        (self.all, self.running) = (step(self.all, |_| 1), step(self.running, runs));
        self.most = self.most.max(self.all);
        self.fewest_running = self.fewest_running.min(self.running);
    }
}

fn runs(vm: &Vm) -> usize {
    usize::from(vm.state == VmState::Running)
}

#[derive(Default)]
struct Nodes {
    serving: HashSet<String>,
    /// Unset until the first list has ended.
    fewest: Option<usize>,
}

impl Nodes {
    fn apply(&mut self, event: Event<Node>) {
        let is_listing = matches!(event, Event::Init | Event::InitApply(_));
        match event {
            Event::Init => self.serving.clear(),
            Event::Apply(node) | Event::InitApply(node) if serves(&node) => {
                self.serving.insert(node.name_any());
            }
            Event::Apply(node) | Event::InitApply(node) | Event::Delete(node) => {
                self.serving.remove(&node.name_any());
            }
            Event::InitDone => {}
        }
        if !is_listing {
            self.fewest = Some(self.serving.len().min(self.fewest.unwrap_or(usize::MAX)));
        }
    }
}

/// Ready, and not cordoned.
fn serves(node: &Node) -> bool {
    let conditions = node.status.iter().flat_map(|it| &it.conditions);
    let is_ready = (conditions.flatten()).any(|it| it.type_ == "Ready" && it.status == "True");
    is_ready && node.spec.as_ref().and_then(|it| it.unschedulable) != Some(true)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::sim::apiserver::ApiServer;
    use crate::sim::fleet::{self, Scenario, gardener};
    use crate::sim::kubelet;
    use crate::sim::objects::{Objects, create_all};

    #[tokio::test(start_paused = true)]
    async fn a_cordon_a_stop_and_an_extra_vm_count_however_short() {
        let (api, cloud) = (fleet::Api::Gardener, fleet::Cloud::default());
        let scenario = Scenario::in_memory(api, cloud, "default", Default::default()).unwrap();
        let (server, cloud) = (ApiServer::new(&[]), scenario.cloud());
        let client = server.client("test");
        let plant = |name| cloud.plant(gardener::vm(&scenario, name));
        let vms = ["a", "b", "c"].map(plant);
        let nodes = vms.iter().map(kubelet::node);
        create_all(&client, nodes).await.unwrap();
        let extremes = Extremes::follow(&client, cloud);
        let seen = async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            (extremes.most_vms(), extremes.fewest_ready_nodes())
        };
        assert_eq!(seen().await, (3, 3));

        cloud.remove(&plant("d").id);
        let nodes = Objects::new(&client, "v1", "Node", None);
        for cordoned in [true, false] {
            let patch = json!({ "spec": { "unschedulable": cordoned } });
            nodes.patch(&vms[0].host_name, &patch).await.unwrap();
        }
        assert_eq!(seen().await, (4, 2));

        for vm in &vms[..2] {
            cloud.set_state(&vm.id, VmState::Stopped);
        }
        assert_eq!(seen().await, (4, 1));
    }
}
