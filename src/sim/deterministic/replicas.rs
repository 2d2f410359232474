//! Two replicas of drover, each started again when it ends, as a Deployment's are.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::sleep;
use toml::{Table, toml};

use super::event::{Event, Sent};
use super::history::{History, Who};
use super::network::{Link, Network, ToCloud, ToCluster};
use super::objects::holder;
use crate::sim::Result;
use crate::sim::fleet::{Api, merge};
use crate::sim::replica::{Control, Log, Replica, Wiring};

/// As the API server knows the replicas.
pub const USERS: [&str; 2] = ["drover-a", "drover-b"];
const RESTART: Duration = Duration::from_secs(2);

/// The calls a second and the burst of a history with low rates, for the cloud and the API server.
pub const LOW_RATE: (u32, u32) = (2, 3);

/// drover's defaults, or what its overlay ships.
pub fn config(history: &History, network: &Network) -> Table {
    let scenario = &network.scenario;
    let mut config = scenario.config();
    let election = match scenario.api {
        Api::Openshift => {
            toml! { lease_duration = "137s" renew_deadline = "107s" retry_period = "26s" }
        }
        Api::Gardener => Table::new(),
        Api::ClusterApi => {
            Table::from_iter([("namespace".into(), scenario.namespace.clone().into())])
        }
    };
    config.insert("leader_election".into(), election.into());
    if history.low_rates {
        let (per_second, burst) = LOW_RATE;
        let limit = toml! { [rate_limit] per_second = per_second burst = burst };
        let cloud = scenario.descriptor.cloud.name().into();
        let clouds = Table::from_iter([(cloud, limit.clone().into())]);
        merge(&mut config, toml! { kubernetes = limit clouds = clouds });
    }
    config
}

pub struct Replicas {
    network: Arc<Network>,
    config: RefCell<Table>,
    /// The filter for drover's log, if that goes to the trace.
    log: Option<String>,
    pods: [Pod; 2],
    lack_cloud: Cell<bool>,
}

#[derive(Default)]
pub struct Pod {
    pub user: &'static str,
    pub skew: Cell<SignedDuration>,
    /// It starts no process before this.
    pub down_until: Cell<Duration>,
    latest: RefCell<Option<Rc<Replica>>>,
}

impl Pod {
    pub fn replica(&self) -> Option<Rc<Replica>> {
        self.latest.borrow().clone()
    }
}

impl Replicas {
    pub fn new(network: Arc<Network>, config: Table, log: Option<String>) -> Self {
        let pods = USERS.map(|user| Pod {
            user,
            ..Pod::default()
        });
        Self {
            network,
            config: config.into(),
            log,
            pods,
            lack_cloud: Cell::default(),
        }
    }

    pub async fn run(&self) -> Result<()> {
        let [one, other] = &self.pods;
        tokio::try_join!(self.keep_running(one), self.keep_running(other)).map(drop)
    }

    async fn keep_running(&self, pod: &Pod) -> Result<()> {
        let timeline = &self.network.timeline;
        for count in 1..=u32::MAX {
            let name: Arc<str> = format!("{}{count}", pod.user).into();
            let replica = Rc::new(self.start(pod, name.clone())?);
            pod.latest.replace(Some(replica.clone()));
            replica.ended().await;

            if let Some(exit) = replica.exit() {
                timeline.tell(Event::Exit(name, exit));
            }
            sleep(RESTART).await;
            timeline.until(pod.down_until.get()).await;
        }
        Ok(())
    }

    fn start(&self, pod: &Pod, process: Arc<str>) -> Result<Replica> {
        let link = Link {
            network: self.network.clone(),
            user: pod.user,
            process: process.clone(),
            control: Control::default(),
        };
        link.control.cut_off_cloud(self.lack_cloud.get());
        let cluster = |writes| Arc::new(ToCluster(link.clone(), writes));
        let target = match self.network.scenario.api {
            Api::ClusterApi => Sent::WorkloadWrite,
            Api::Openshift | Api::Gardener => Sent::Write,
        };
        let timeline = self.network.timeline.clone();
        let environment = vec![("HOSTNAME".into(), process.to_string())];
        let write = Arc::new(move |line: &str| {
            // The line begins with the real time.
            let (_, rest) = line.split_once(' ').unwrap_or_default();
            timeline.note(|| Some(format!("{process} logs {}", rest.trim())));
        });
        Replica::start(Wiring {
            config: self.config.borrow().clone(),
            cluster: cluster(Sent::Write),
            target: cluster(target),
            environment,
            skew: pod.skew.get(),
            log: self.log.clone().map(|filter| Log { filter, write }),
            control: link.control.clone(),
            cloud: Arc::new(ToCloud(link)),
        })
    }

    fn running(&self) -> impl Iterator<Item = Rc<Replica>> {
        self.pods.iter().filter_map(Pod::replica)
    }

    pub fn cut_off_cloud(&self, is_cut_off: bool) {
        self.lack_cloud.set(is_cut_off);
        self.running().for_each(|it| it.cut_off_cloud(is_cut_off));
    }

    pub fn reconfigure(&self, change: Table) {
        merge(&mut self.config.borrow_mut(), change);
        for replica in self.running() {
            replica.reload(&self.config.borrow());
        }
    }

    /// While no Lease names either, the first counts as the leader.
    pub fn of(&self, who: Who) -> Vec<&Pod> {
        let leases = self.network.server.list("coordination.k8s.io/v1", "Lease");
        let [first, second] = &self.pods;
        let is_second = leases.iter().any(|it| holder(it).contains(second.user));
        match (who, is_second) {
            (Who::Both, _) => vec![first, second],
            (Who::Leader, false) | (Who::Standby, true) => vec![first],
            (Who::Leader, true) | (Who::Standby, false) => vec![second],
        }
    }
}
