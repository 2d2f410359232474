//! The usual form of a world: the API server, the cloud and drover on the test's own thread.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover::sim::apiserver::{ApiServer, Kinds};
use drover::sim::envtest::{ADMIN, Forwarder};
use drover::sim::fleet::{Api, Scenario};
use drover::sim::replica::{Log, Replica, Wiring};
use drover::sim::simulate_time;
use drover::sim::simulator::{Handler, Request, Response};
use kube::Client;
use parking_lot::Mutex;
use send_wrapper::SendWrapper;
use serde_json::Value;
use tokio::task::LocalSet;
use toml::Table;

use super::world::Servers;
use super::{Controller, Crds, Setup, Target, World, now};

/// Who the controller is in a target or workload cluster.
const IN_TARGET: &str = "drover";

pub struct InMemory {
    pub cluster: ApiServer,
    /// The same as `cluster`, unless the Nodes are apart.
    target: ApiServer,
    /// The controller's ways to the two.
    pub relay: Arc<Forwarder>,
    target_relay: Arc<Forwarder>,
}

/// Upstream's CRDs take a debug build longer to read than most tests take to run.
fn kinds(setup: &Setup) -> Arc<Kinds> {
    type Key = (Api, Crds, Vec<Value>);
    static READ: Mutex<Vec<(Key, Arc<Kinds>)>> = Mutex::new(Vec::new());
    let (key, mut read) = (
        (setup.api, setup.crds, setup.more_crds.clone()),
        READ.lock(),
    );
    if let Some((_, kinds)) = read.iter().find(|(known, _)| *known == key) {
        return kinds.clone();
    }
    let crds = [setup.crds.manifests(setup.api), setup.more_crds.clone()].concat();
    read.push_mut((key, Arc::new(Kinds::new(&crds)))).1.clone()
}

/// Makes each request take time. Otherwise a listing would begin and end at one instant, as none
/// does in life.
struct Distant(Arc<Forwarder>);

#[async_trait]
impl Handler for Distant {
    async fn handle(&self, request: Request) -> Option<Response> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.handle(request).await
    }
}

fn relay(server: &ApiServer, user: &str, watch_delay: Duration) -> Arc<Forwarder> {
    Arc::new(Forwarder::new(server.client(user), watch_delay))
}

impl InMemory {
    pub(super) fn start(setup: &Setup, namespace: &str) -> (Servers, Scenario) {
        simulate_time(now());
        let cluster = ApiServer::with_kinds(kinds(setup));
        cluster.record_requests();
        let target = match setup.target {
            Target::Apart => ApiServer::new(&[]),
            Target::Same | Target::None => cluster.clone(),
        };
        let servers = Self {
            relay: relay(&cluster, namespace, setup.watch_delay.unwrap_or_default()),
            target_relay: relay(&target, IN_TARGET, Duration::ZERO),
            cluster,
            target,
        };
        let settings = setup.settings.clone();
        let scenario = Scenario::in_memory(setup.api, setup.cloud, namespace, settings);
        (Servers::InMemory(servers), scenario.unwrap())
    }

    /// The test's own, for the Machines and for the Nodes.
    pub fn clients(&self) -> (Client, Client) {
        (self.cluster.client(ADMIN), self.target.client(ADMIN))
    }
}

impl World {
    fn in_memory(&self) -> &InMemory {
        match &self.servers {
            Servers::InMemory(servers) => servers,
            Servers::Real(_) => panic!("this world is not in memory"),
        }
    }

    pub fn api_server(&self) -> &ApiServer {
        &self.in_memory().cluster
    }

    /// From now on the controller may do only what these RBAC rules allow.
    pub fn grant(&self, rules: &Value) {
        let rules: Vec<_> = serde_json::from_value(rules.clone()).unwrap();
        let cluster = &self.in_memory().cluster;
        cluster.revoke(&self.namespace);
        cluster.grant(&self.namespace, &rules);
    }

    /// While it is down, the controller cannot reach the API server. It comes back as after a
    /// restart, with no history for a watch to go on from.
    pub fn set_cluster_down(&self, is_down: bool) {
        let servers = self.in_memory();
        servers.relay.drop_requests(move |_| is_down);
        servers.cluster.cut_watches(&self.namespace);
        servers.cluster.compact();
    }

    /// While it is down, the controller cannot reach the API server that has the Nodes apart.
    pub fn set_target_down(&self, is_down: bool) {
        let servers = self.in_memory();
        servers.target_relay.drop_requests(move |_| is_down);
        servers.target.cut_watches(IN_TARGET);
    }

    pub(super) fn start_replica(&self) {
        self.kill_controller();
        let controller = self.replica(self.in_memory().relay.clone(), &self.config);
        self.controllers.lock().push(controller);
    }

    pub(super) fn another_replica(&self, config: &Table) -> Controller {
        let direct = relay(&self.in_memory().cluster, ADMIN, Duration::ZERO);
        self.replica(direct, config)
    }

    fn replica(&self, cluster: Arc<Forwarder>, config: &Table) -> Controller {
        let log = Arc::<Mutex<String>>::default();
        let lines = log.clone();
        let tasks = LocalSet::new();
        let entered = tasks.enter();
        let replica = Replica::start(Wiring {
            config: config.clone(),
            cluster: Arc::new(Distant(cluster)),
            target: Arc::new(Distant(self.in_memory().target_relay.clone())),
            cloud: self.scenario.simulator.handler(),
            environment: Vec::new(),
            skew: Default::default(),
            log: Some(Log {
                filter: std::env::var("RUST_LOG").unwrap_or("info".into()),
                write: Arc::new(move |line| lines.lock().push_str(line)),
            }),
            control: Default::default(),
        });
        drop(entered);
        // The test's runtime has one thread, so the set never leaves it. A `LocalRuntime` would
        // not do: it takes tasks out of the set that is killed with the replica.
        tokio::spawn(SendWrapper::new(tasks));
        Controller::Replica {
            replica: replica.unwrap(),
            config: config.clone(),
            log,
        }
    }
}
