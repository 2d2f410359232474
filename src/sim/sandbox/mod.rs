//! Everything that `drover sandbox` runs, put together.

mod fixtures;
mod owners;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::json;
use tokio::task::JoinSet;
use toml::toml;

pub use self::owners::MAX_MACHINES;
use super::envtest::{ADMIN, Binaries, ControlPlane, Options};
use super::fleet::{self, Api, Cloud, Controller, MachineCounter, Scenario, Tally, merge};
use super::kubelet::{self, Kubelets};
use super::objects::{Objects, create_all, install_crds, text};
use super::simulator::{Settings, Timing};
use super::{Context, Error, Result};
use crate::api::cluster_api::{Infra, Provider};

const SET: &str = "workers";
const USER: &str = "drover";

/// Dropping it stops every process and removes every file.
pub struct Sandbox {
    // Fields drop in this order, so the controller goes before what it talks to.
    controller: Controller,
    counter: MachineCounter,
    _owners: JoinSet<()>,
    _kubelets: Option<Kubelets>,
    scenario: Arc<Scenario>,
    client: Client,
    plane: ControlPlane,
}

/// Slow enough to watch, and no slower.
fn cloud_settings() -> Settings {
    let timing = Timing {
        boot: Duration::from_secs(2),
        stop: Duration::from_secs(1),
        ..Timing::default()
    };
    Settings {
        latency: Duration::from_millis(20),
        timing,
        counts_only: true,
        ..Settings::default()
    }
}

impl Sandbox {
    /// Starts everything but the fleet.
    pub async fn start(
        binaries: &Binaries,
        api: Api,
        cloud: Cloud,
        heartbeats: bool,
    ) -> Result<Self> {
        let scenario = Scenario::start(api, cloud, fleet::usual_namespace(api), cloud_settings())?;
        let scenario = Arc::new(scenario);
        let options = Options {
            users: vec![USER.into()],
            audit: false,
        };
        let plane = ControlPlane::start(binaries, &options).await?;
        let client = plane.client(ADMIN).await?;
        install_crds(&client, &fixtures::crds(api)).await?;
        fixtures::install(&scenario, &client).await?;

        let mut config = toml! { refresh_period = "10s" };
        merge(&mut config, scenario.config());
        let program = std::env::current_exe().cannot("find drover's own executable")?;
        let kubeconfig = plane.kubeconfig(USER, &scenario.namespace)?;
        let options = kubelet::Options {
            heartbeats,
            ..Default::default()
        };
        Ok(Self {
            controller: Controller::start_with(&program, &kubeconfig, &config, |run| {
                run.envs(fixtures::environment())
            })?,
            _owners: owners::start(scenario.clone(), client.clone()),
            counter: MachineCounter::start(&scenario, &client).await,
            _kubelets: fleet::keeps_nodes(api)
                .then(|| Kubelets::start(client.clone(), scenario.cloud(), options)),
            scenario,
            client,
            plane,
        })
    }

    /// A MachineSet, with a health check where the API has them; or else single Machines.
    pub async fn create_fleet(&self, machines: usize) -> Result<()> {
        if !self.has_set() {
            let names = || (0..machines).map(|number| format!("{SET}-{number}"));
            create_all(
                &self.client,
                names().filter_map(|name| self.scenario.owner(&name)),
            )
            .await?;
            return create_all(
                &self.client,
                names().map(|name| self.scenario.machine(&name)),
            )
            .await;
        }
        let set = self.scenario.machine_set(SET, machines);
        create_all(
            &self.client,
            self.scenario.health_check(SET).into_iter().chain([set]),
        )
        .await
    }

    pub async fn delete_fleet(&self) -> Result<()> {
        if !self.has_set() {
            return self
                .scenario
                .objects(&self.client, "Machine")
                .delete_all()
                .await;
        }
        let sets = self.scenario.objects(&self.client, "MachineSet");
        sets.patch(SET, &json!({ "spec": { "replicas": 0 } }))
            .await
            .map(drop)
    }

    /// Fails if one of the processes has stopped.
    pub fn tally(&mut self) -> Result<Tally> {
        self.plane.check_running()?;
        self.controller.check_running()?;
        Ok(self.counter.tally())
    }

    pub fn vm_count(&self) -> usize {
        self.scenario.cloud().vm_count()
    }

    /// An error that quotes the controller's log.
    pub fn failure(&self, what: &str) -> Error {
        self.controller.failure(what)
    }

    /// For after a fleet of `machines` has come and gone.
    pub async fn check_nothing_is_left(&self, machines: usize) -> Result<()> {
        let nodes = self.nodes().list().await?.len();
        match (self.scenario.cloud().ever_made(), self.vm_count(), nodes) {
            (made, 0, 0) if made == machines => Ok(()),
            (made, left, nodes) => Err(self.failure(&format!(
                "made {made} VMs for {machines} Machines, and left {left} VMs and {nodes} Nodes"
            ))),
        }
    }

    /// Shell lines to try in another terminal.
    pub async fn guide(&self, binaries: &Binaries, machines: usize) -> Result<String> {
        let kubeconfig = quoted(&self.plane.kubeconfig(ADMIN, &self.scenario.namespace)?);
        let mut lines = vec![format!("export KUBECONFIG={kubeconfig}")];
        if which::which("kubectl").is_err()
            && let Some(kubectl) = &binaries.kubectl
        {
            lines.push(format!("kubectl() {{ {} \"$@\"; }}", quoted(kubectl)));
        }
        if self.has_set() {
            lines.push("kubectl get machinesets,machines,nodes".into());
            lines.push(format!(
                "kubectl scale machineset {SET} --replicas={}",
                machines + 5
            ));
        } else if self.scenario.api == Api::Gardener {
            lines.push("kubectl get machineclasses,machines,nodes".into());
            lines.push(format!("kubectl delete machine {SET}-0"));
        } else {
            let kind = Infra::MACHINE.kind.to_lowercase();
            lines.push(format!("kubectl get {}", Infra::MACHINE.plural));
            lines.push(format!("kubectl delete {kind} {SET}-0"));
        }
        if let Some(node) = self.nodes().list().await?.first()
            && self.scenario.health_check(SET).is_some()
        {
            let sick =
                json!({ "status": { "conditions": [{ "type": "Ready", "status": "False" }] } });
            let node = text(node, "/metadata/name");
            lines.push(format!(
                "kubectl patch node {node} --subresource=status -p '{sick}'"
            ));
        }
        let config = quoted(&self.controller.config_path());
        lines.push(format!("drover audit --config {config}"));
        lines.push(format!("tail {}", quoted(&self.controller.log_path())));
        lines.push(format!("curl {}", self.controller.metrics_url()));
        Ok(format!(
            "\nTry these in another terminal:\n\n  {}\n\nCtrl-C stops everything.",
            lines.join("\n  ")
        ))
    }

    fn has_set(&self) -> bool {
        fleet::keeps_sets(self.scenario.api)
    }

    fn nodes(&self) -> Objects {
        Objects::new(&self.client, "v1", "Node", None)
    }
}

/// As one shell word.
fn quoted(path: &Path) -> String {
    let path = path.display().to_string();
    if path
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter))
    {
        path
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    }
}
