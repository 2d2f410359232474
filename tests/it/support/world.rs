//! One test's namespace, cloud, kubelets and controller.
//!
//! Worlds on a real API server share it, and so its Nodes. A Node is named after its Machine, so
//! take every Machine's and MachineSet's name from the world.

use drover::sim::clouds::alibaba::Ecs;
use drover::sim::clouds::aws::Ec2;
use drover::sim::clouds::azure::Arm;
use drover::sim::clouds::gcp::Gce;
use drover::sim::clouds::openstack::Stack;
use drover::sim::envtest::{ADMIN, Forwarder, Request};
use drover::sim::fleet::{Scenario, Stage, merge};
use drover::sim::kubelet::{self, Kubelets};
use drover::sim::objects::create_all;
use drover::sim::simulator::{Core, Vm};
use kube::Client;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};
use toml::{Table, toml};

use super::in_memory::InMemory;
use super::real::Real;
use super::setup::short_timeouts;
use super::{Controller, Objects, Pair, Plane, REFRESH, Setup, Target, eventually, plane, text};

pub(super) enum Servers {
    InMemory(InMemory),
    Real(Box<Real>),
}

/// If the test fails, dropping it prints the controller's logs and what the cloud was asked.
pub struct World {
    /// The latest is the one that runs, if any does.
    pub(super) controllers: Mutex<Vec<Controller>>,
    pub pair: Pair,
    pub config: Table,
    pub kubelets: Kubelets,
    pub scenario: Scenario,
    /// Also the name of the user that the controller acts as.
    pub namespace: String,
    /// The test's own client. Its requests are not counted as the controller's.
    pub client: Client,
    /// As `client`, for the cluster that has the Nodes and Pods.
    pub target: Client,
    pub(super) servers: Servers,
}

impl World {
    /// The usual world, with its controller running.
    pub async fn start() -> Self {
        Self::start_with(Setup::default()).await
    }

    pub async fn start_with(setup: Setup) -> Self {
        let world = Self::prepare(setup).await;
        world.start_controller();
        world
    }

    /// A world whose controller has not been started.
    pub async fn prepare(setup: Setup) -> Self {
        let namespace = plane::next_name();
        let mut config = short_timeouts();
        let (servers, scenario) = match setup.plane {
            Plane::InMemory => InMemory::start(&setup, &namespace),
            Plane::Shared | Plane::Own => Real::start(&setup, &namespace).await,
        };
        let ((client, target), target_kubeconfig) = match &servers {
            Servers::InMemory(servers) => (servers.clients(), "in-memory".into()),
            Servers::Real(servers) => (servers.clients().await, servers.target_kubeconfig()),
        };
        scenario.install(&client).await.unwrap();
        if let Some(arm) = scenario.simulator.downcast::<Arm>() {
            // The short timeouts ask after one VM far more often than the defaults do.
            arm.options(|options| options.limit_each_resource = false);
        }
        merge(&mut config, scenario.config());
        match setup.target {
            Target::Same => {}
            Target::None => merge(&mut config, toml! { [gardener] target_kubeconfig = "none" }),
            Target::Apart => {
                let manifest = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } });
                create_all(&target, [manifest]).await.unwrap();
                merge(
                    &mut config,
                    toml! { [gardener] target_kubeconfig = target_kubeconfig },
                );
            }
        }
        merge(&mut config, setup.config);

        let options = kubelet::Options {
            pods_per_node: setup.pods_per_node,
            namespace: Some(namespace.clone()),
            ..Default::default()
        };
        Self {
            controllers: Mutex::default(),
            pair: Pair {
                api: setup.api,
                cloud: setup.cloud,
            },
            config,
            kubelets: Kubelets::start(target.clone(), scenario.cloud(), options),
            scenario,
            namespace,
            client,
            target,
            servers,
        }
    }

    /// Starts drover, after a `kill -9` of the one that runs.
    pub fn start_controller(&self) {
        match &self.servers {
            Servers::InMemory(_) => self.start_replica(),
            Servers::Real(_) => self.start_program(super::drover()),
        }
    }

    /// A second drover, which reaches the API server directly. Its requests are not the world's.
    pub fn start_another(&self, config: &Table) -> Controller {
        match &self.servers {
            Servers::InMemory(_) => self.another_replica(config),
            Servers::Real(_) => self.another_process(config),
        }
    }

    /// A kubeconfig that leads to the API server with the Machines, and may do anything there.
    pub fn admin_kubeconfig(&self) -> String {
        match &self.servers {
            Servers::InMemory(_) => "clusters: []".into(),
            Servers::Real(servers) => {
                let path = servers.plane.kubeconfig(ADMIN, "default").unwrap();
                std::fs::read_to_string(path).unwrap()
            }
        }
    }

    /// What stands between the controller and the API server. A real world needs a `watch_delay`.
    pub fn relay(&self) -> &Forwarder {
        match &self.servers {
            Servers::InMemory(servers) => &servers.relay,
            Servers::Real(servers) => servers.relay.as_ref().expect("it has no watch_delay"),
        }
    }

    pub fn kill_controller(&self) {
        if let Some(running) = self.controllers.lock().last_mut() {
            running.kill();
        }
    }

    /// The latest controller, for its log, or to stop it.
    pub fn controller(&self) -> MappedMutexGuard<'_, Controller> {
        MutexGuard::map(self.controllers.lock(), |all| all.last_mut().unwrap())
    }

    pub fn cloud(&self) -> &Core {
        self.scenario.cloud()
    }

    pub fn ecs(&self) -> &Ecs {
        let ecs = self.scenario.simulator.downcast();
        ecs.expect("this world is not on Alibaba")
    }

    pub fn stack(&self) -> &Stack {
        let stack = self.scenario.simulator.downcast();
        stack.expect("this world is not on OpenStack")
    }

    pub fn arm(&self) -> &Arm {
        let arm = self.scenario.simulator.downcast();
        arm.expect("this world is not on Azure")
    }

    pub fn ec2(&self) -> &Ec2 {
        let ec2 = self.scenario.simulator.downcast();
        ec2.expect("this world is not on AWS")
    }

    pub fn gce(&self) -> &Gce {
        let gce = self.scenario.simulator.downcast();
        gce.expect("this world is not on GCP")
    }

    /// The one VM with this name.
    pub fn vm(&self, name: &str) -> Vm {
        let mut vms = self.cloud().vms();
        vms.retain(|vm| vm.name == name);
        assert_eq!(vms.len(), 1, "VMs named {name}");
        vms.remove(0)
    }

    /// `suffix`, made unique among all worlds.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.namespace)
    }

    pub fn machines(&self) -> Objects {
        self.scenario.objects(&self.client, "Machine")
    }

    /// Those of every world.
    pub fn nodes(&self) -> Objects {
        Objects::new(&self.target, "v1", "Node", None)
    }

    /// This namespace's objects of a core kind, such as `Secret` or `Pod`.
    pub fn core(&self, kind: &str) -> Objects {
        let client = if kind == "Pod" {
            &self.target
        } else {
            &self.client
        };
        Objects::new(client, "v1", kind, Some(&self.namespace))
    }

    pub async fn own_nodes(&self) -> Vec<Value> {
        let mut nodes = self.nodes().list().await.unwrap();
        // Some Nodes are named after their VMs.
        let owner = "/metadata/labels/node.gardener.cloud~1machine-name";
        let linked = "/metadata/annotations/machine.openshift.io~1machine";
        let ours = |name: &str| name.starts_with(&self.name(""));
        nodes.retain(|node| {
            ours(super::name(node))
                || ours(text(node, owner))
                || text(node, linked).contains(&self.name(""))
        });
        nodes
    }

    pub async fn create(&self, manifest: &Value) -> Value {
        Objects::like(&self.client, manifest)
            .create(manifest)
            .await
            .unwrap()
    }

    /// Creates a sample Machine, and returns its name.
    pub async fn add_machine(&self, suffix: &str) -> String {
        self.add_edited_machine(suffix, |_| {}).await
    }

    pub async fn add_edited_machine(&self, suffix: &str, edit: impl FnOnce(&mut Value)) -> String {
        let name = self.name(suffix);
        let mut manifest = self.scenario.machine(&name);
        edit(&mut manifest);
        if let Some(owner) = self.scenario.owner(&name) {
            let owners = Objects::like(&self.client, &owner);
            owners.ensure(&owner).await.unwrap();
        }
        self.create(&manifest).await;
        name
    }

    pub async fn add_running_machine(&self, suffix: &str) -> String {
        let name = self.add_machine(suffix).await;
        self.reaches(&name, Stage::Running).await;
        name
    }

    /// Creates `count` sample Machines, and returns their names.
    pub async fn add_machines(&self, count: usize) -> Vec<String> {
        let names: Vec<_> = (0..count).map(|n| self.name(&n.to_string())).collect();
        let owners = names.iter().filter_map(|name| self.scenario.owner(name));
        create_all(&self.client, owners).await.unwrap();
        let manifests = names.iter().map(|name| self.scenario.machine(name));
        create_all(&self.client, manifests).await.unwrap();
        names
    }

    /// A Machine that must exist.
    pub async fn machine(&self, name: &str) -> Value {
        let machine = self.machines().get(name).await.unwrap();
        machine.unwrap_or_else(|| panic!("Machine {name} is gone"))
    }

    /// As [`eventually`], but fails at once if the controller has exited.
    pub async fn until<T>(&self, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
        eventually(what, async || {
            self.controller().check_running().unwrap();
            probe().await
        })
        .await
    }

    /// Waits for something that takes no request to see, such as the state of the cloud.
    pub async fn until_true(&self, what: &str, holds: impl Fn() -> bool) {
        self.until(what, async || holds().then_some(())).await;
    }

    pub async fn until_machine(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let what = format!("Machine {name} {what}");
        self.until(&what, async || {
            Some(self.machine(name).await).filter(&holds)
        })
        .await
    }

    pub async fn reaches(&self, name: &str, stage: Stage) -> Value {
        self.until_machine(name, &format!("is {stage:?}"), |machine| {
            self.is_at(machine, stage)
        })
        .await
    }

    /// Waits until there are exactly `count` Machines, all Running.
    pub async fn all_running(&self, count: usize) -> Vec<Value> {
        self.until(&format!("{count} Machines are Running"), async || {
            let machines = self.machines().list().await.unwrap();
            let running = machines
                .iter()
                .all(|machine| self.is_at(machine, Stage::Running));
            (running && machines.len() == count).then_some(machines)
        })
        .await
    }

    /// Whether a Machine is at `stage`. It fails the test by being Failed unasked, which is final.
    fn is_at(&self, machine: &Value, stage: Stage) -> bool {
        let actual = self.scenario.stage(&machine["status"]);
        let deleted = !text(machine, "/metadata/deletionTimestamp").is_empty();
        assert!(
            actual != Stage::Failed || stage == Stage::Failed || deleted,
            "a Machine failed: {machine:#}"
        );
        actual == stage
    }

    pub async fn gone(&self, name: &str) {
        let gone = async || {
            self.machines()
                .get(name)
                .await
                .unwrap()
                .is_none()
                .then_some(())
        };
        self.until(&format!("Machine {name} is gone"), gone).await;
    }

    /// Deletes a Machine and waits until it is gone.
    pub async fn remove(&self, name: &str) {
        self.machines().delete(name).await.unwrap();
        self.gone(name).await;
    }

    /// Gives the controller `periods` times [`REFRESH`] in which to do something wrong.
    pub async fn idle(&self, periods: u32) {
        tokio::time::sleep(REFRESH * periods).await;
        self.controller().check_running().unwrap();
    }

    /// Waits until the controller has been quiet for longer than it puts off Events and a set's
    /// status, and returns its writes.
    pub async fn settle(&self) -> Vec<Request> {
        self.until("the controller stops writing", async || {
            let before = self.writes();
            self.idle(5).await;
            (self.writes().len() == before.len()).then_some(before)
        })
        .await
    }

    /// What this world's controllers have asked of the API server, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        match &self.servers {
            Servers::InMemory(servers) => servers.cluster.requests(&self.namespace),
            Servers::Real(servers) => servers.plane.requests(&self.namespace).unwrap(),
        }
    }

    /// Those [`requests`](Self::requests) that were writes, refused ones included.
    pub fn writes(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(Request::is_write)
            .collect()
    }

    /// The Events about the object with this name.
    pub async fn events(&self, name: &str) -> Vec<Value> {
        let mut events = self.core("Event").list().await.unwrap();
        events.retain(|event| text(event, "/involvedObject/name") == name);
        events
    }

    /// Waits for an Event with this reason about the object with this name.
    pub async fn event(&self, name: &str, reason: &str) -> Value {
        let find = async || {
            self.events(name)
                .await
                .into_iter()
                .find(|event| event["reason"] == reason)
        };
        self.until(&format!("{name} has an Event {reason}"), find)
            .await
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (run, controller) in self.controllers.get_mut().iter().enumerate() {
            eprintln!("--- log of controller {run} ---\n{}", controller.log());
        }
        eprintln!("--- {:?} in {} ---", self.pair, self.namespace);
        eprintln!("--- cloud calls ---\n{:?}", self.cloud().counts());
    }
}
