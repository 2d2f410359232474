//! Everything that `drover sandbox` runs, put together.

mod fixtures;
mod guide;
mod stand_ins;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::json;
use tokio::task::JoinSet;
use toml::toml;

use self::fixtures::SET;
pub use self::stand_ins::MAX_MACHINES;
use super::envtest::{ADMIN, Binaries, ControlPlane, Options};
use super::fleet::{self, Api, Cloud, Controller, MachineCounter, Scenario, Tally, merge};
use super::kubelet::{self, Kubelets};
use super::objects::{Objects, create_all, install_crds, text};
use super::simulator::{Settings, Timing};
use super::{Context, Error, Result};

const USER: &str = "drover";
/// How long the Nodes of deleted Machines may stand still.
const NODE_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it stops every process and removes every file.
pub struct Sandbox {
    // Fields drop in this order, so the controller goes before what it talks to.
    controller: Controller,
    counter: MachineCounter,
    _stand_ins: JoinSet<()>,
    _kubelets: Kubelets,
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

        let mut config = toml! { refresh_period = "10s" [drain] retry_max = "5s" };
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
            _stand_ins: stand_ins::start(
                scenario.clone(),
                plane.client_that_retries(ADMIN, false).await?,
            ),
            counter: MachineCounter::start(&scenario, &client).await,
            _kubelets: Kubelets::start(client.clone(), scenario.cloud(), options),
            scenario,
            client,
            plane,
        })
    }

    pub async fn create_fleet(&self, machines: usize) -> Result<()> {
        let (set, companion) = fixtures::set(&self.scenario, machines);
        create_all(&self.client, companion.into_iter().chain([set])).await
    }

    pub async fn delete_fleet(&self) -> Result<()> {
        let sets = Objects::like(&self.client, &fixtures::set(&self.scenario, 0).0);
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
        // Cluster API's core deletes a Node only after the VM has gone.
        let (mut nodes, mut before) = (self.nodes().list().await?.len(), usize::MAX);
        while 0 < nodes && nodes < before {
            tokio::time::sleep(NODE_PATIENCE).await;
            (before, nodes) = (nodes, self.nodes().list().await?.len());
        }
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
        let mut lines = vec![
            format!("export KUBECONFIG={kubeconfig}"),
            format!(
                "export DROVER_CONFIG={}",
                quoted(&self.controller.config_path())
            ),
        ];
        if which::which("kubectl").is_err()
            && let Some(kubectl) = &binaries.kubectl
        {
            lines.push(format!("kubectl() {{ {} \"$@\"; }}", quoted(kubectl)));
        }
        let set = text(&fixtures::set(&self.scenario, 0).0, "/kind").to_lowercase();
        lines.extend([
            format!("kubectl get {set}s,machines,nodes"),
            format!("kubectl scale {set} {SET} --replicas={}", machines + 5),
            "drover audit".into(),
        ]);
        lines.push(format!("tail {}", quoted(&self.controller.log_path())));
        lines.push(format!("curl {}", self.controller.metrics_url()));
        let lines = lines.join("\n  ");
        let lessons = guide::lessons(self.scenario.api, self.scenario.descriptor, machines);
        let lessons = lessons.join("\n\n");
        Ok(format!(
            "\nTry these in another terminal:\n\n  {lines}\n\n{lessons}\n\nCtrl-C stops everything."
        ))
    }

    fn nodes(&self) -> Objects {
        Objects::new(&self.client, "v1", "Node", None)
    }
}

fn quoted(path: &Path) -> String {
    crate::tools::shell_word(&path.to_string_lossy())
}
