//! One test's namespace, cloud, kubelets and `drover run` process.
//!
//! Worlds share an API server, and so its Nodes. A Node is named after its Machine, so take every
//! Machine's and MachineSet's name from the world.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover::sim::clouds::alibaba::Ecs;
use drover::sim::clouds::gcp::Gce;
use drover::sim::envtest::{ADMIN, ControlPlane, Relay, Request};
use drover::sim::fleet::{Api, Cloud, Controller, Scenario, Stage, merge};
use drover::sim::kubelet::{self, Kubelets};
use drover::sim::objects::create_all;
use drover::sim::process::Scratch;
use drover::sim::simulator::{self, Core, Vm};
use kube::Client;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::Value;
use toml::{Table, toml};

use super::{Crds, Objects, Pair, drover, eventually, plane, text};

/// The controller's `refresh_period`, unless a test sets another.
pub const REFRESH: Duration = Duration::from_millis(500);

/// How a world differs from the usual one: OpenShift on an instant Alibaba, with short timeouts.
pub struct Setup {
    pub api: Api,
    pub cloud: Cloud,
    pub settings: simulator::Settings,
    /// Laid over the usual controller config.
    pub config: Table,
    pub pods_per_node: usize,
    /// Puts a [`Relay`] before the API server, which delays watch events by this much.
    pub watch_delay: Option<Duration>,
    pub crds: Crds,
    /// For a test that stops the API server or changes something cluster-wide.
    pub own_plane: bool,
    pub target: Target,
}

/// Where Gardener's Nodes are.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Same,
    /// On a second API server, which this world has to itself.
    Apart,
    None,
}

impl Setup {
    pub fn gardener(cloud: Cloud) -> Self {
        Self {
            api: Api::Gardener,
            cloud,
            ..Self::default()
        }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            api: Api::Openshift,
            cloud: Cloud::Alibaba,
            settings: simulator::Settings::default(),
            config: Table::new(),
            pods_per_node: 0,
            watch_delay: None,
            crds: Crds::Usual,
            own_plane: false,
            target: Target::Same,
        }
    }
}

fn short_timeouts() -> Table {
    let refresh = format!("{}ms", REFRESH.as_millis());
    toml! {
        refresh_period = refresh

        // A successor must not wait for the Lease of a controller that a test killed.
        [leader_election]
        enabled = false

        [timeouts]
        lag_window = "2s"
        poll = "100ms"
        batch_window = "50ms"
        retry_min = "100ms"
        retry_max = "500ms"

        [drain]
        retry_min = "100ms"
        retry_max = "500ms"

        [clouds.alibaba.rate_limit]
        per_second = 1000
        burst = 1000

        [clouds.gcp.rate_limit]
        per_second = 1000
        burst = 1000
    }
}

/// If the test fails, dropping it prints the controller's logs and what the cloud was asked.
pub struct World {
    /// The latest is the one that runs, if any does.
    controllers: Mutex<Vec<Controller>>,
    pub pair: Pair,
    /// Added to the environment of the controllers to come.
    pub environment: Vec<(&'static str, OsString)>,
    pub config: Table,
    pub kubeconfig: PathBuf,
    pub kubelets: Kubelets,
    pub scenario: Scenario,
    /// Also the name of the user that the controller acts as.
    pub namespace: String,
    /// The test's own client. Its requests are not counted as the controller's.
    pub client: Client,
    /// As `client`, for the cluster that has the Nodes and Pods.
    pub target: Client,
    pub target_plane: Option<ControlPlane>,
    pub proxy: Option<Relay>,
    pub plane: Arc<ControlPlane>,
    _scratch: Scratch,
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
        let plane = if setup.own_plane {
            plane::with_crds(setup.api, setup.crds).await
        } else {
            plane::shared(setup.api, setup.crds).await
        };
        let namespace = plane::next_name();
        let client = plane.client(ADMIN).await.unwrap();
        let scenario = Scenario::start(setup.api, setup.cloud, &namespace, setup.settings).unwrap();
        scenario.install(&client).await.unwrap();
        let options = kubelet::Options {
            pods_per_node: setup.pods_per_node,
            namespace: Some(namespace.clone()),
            ..Default::default()
        };

        let mut config = short_timeouts();
        merge(&mut config, scenario.config());
        let (mut target, mut target_plane) = (client.clone(), None);
        match setup.target {
            Target::Same => {}
            Target::None => merge(&mut config, toml! { [gardener] target_kubeconfig = "none" }),
            Target::Apart => {
                let plane = target_plane.insert(plane::own_plane().await);
                target = plane.client(ADMIN).await.unwrap();
                let manifest = serde_json::json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } });
                create_all(&target, [manifest]).await.unwrap();
                let path = plane.kubeconfig(&namespace, &namespace).unwrap();
                let path = path.display().to_string();
                merge(&mut config, toml! { [gardener] target_kubeconfig = path });
            }
        }
        merge(&mut config, setup.config);

        let scratch = Scratch::new().unwrap();
        let mut kubeconfig = plane.kubeconfig(&namespace, &namespace).unwrap();
        let mut proxy = None;
        if let Some(delay) = setup.watch_delay {
            let relay = Relay::start(&plane, &namespace, &namespace, delay).await;
            let relay = proxy.insert(relay.unwrap());
            kubeconfig = scratch.write("kubeconfig", &relay.kubeconfig).unwrap();
        }
        Self {
            controllers: Mutex::default(),
            pair: Pair {
                api: setup.api,
                cloud: setup.cloud,
            },
            environment: Vec::new(),
            config,
            kubeconfig,
            kubelets: Kubelets::start(target.clone(), scenario.cloud(), options),
            scenario,
            namespace,
            client,
            target,
            target_plane,
            proxy,
            plane,
            _scratch: scratch,
        }
    }

    /// Starts `drover run`, after a `kill -9` of the one that runs.
    pub fn start_controller(&self) {
        self.start_program(drover());
    }

    /// As `start_controller`, for another build.
    pub fn start_program(&self, program: &Path) {
        self.kill_controller();
        let controller = Controller::start_with(program, &self.kubeconfig, &self.config, |run| {
            // Reading the system's CAs would be most of what a debug build does at start.
            run.env("SSL_CERT_FILE", self.plane.certificate())
                .envs(self.environment.clone())
        });
        self.controllers.lock().push(controller.unwrap());
    }

    pub fn kill_controller(&self) {
        if let Some(running) = self.controllers.lock().last_mut() {
            running.kill();
        }
    }

    /// The latest controller, for its log, its pid, or to signal or kill it.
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
        // Gardener's Nodes on ECS are named after their VMs.
        let owner = "/metadata/labels/node.gardener.cloud~1machine-name";
        let ours = |name: &str| name.starts_with(&self.name(""));
        nodes.retain(|node| ours(super::name(node)) || ours(text(node, owner)));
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
        self.plane.requests(&self.namespace).unwrap()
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
