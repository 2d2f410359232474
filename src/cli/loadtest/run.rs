//! The flags that say what a load test runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::cloud::CloudFlags;
use super::quotas::QuotaFlags;
use super::values::{amount, count, duration};
use crate::cli::failure::Failure;
use crate::config::ConfigFile;
use crate::sim::envtest::Binaries;
use crate::sim::fleet::{self, Api, Cloud};
use crate::sim::loadtest::{Amount, ApiServerChoice, Bounds, ControllerChoice, Plan, Stage, Tune};
use crate::sim::progress::say;

#[derive(clap::Args)]
pub struct RunFlags {
    /// The size of the fleet, up to 1000000
    #[arg(long, value_name = "N", default_value = "1000", value_parser = count(1, 1_000_000))]
    machines: usize,
    /// The API that the Machines are written in. cluster-api has no Nodes or sets, and gardener has no sets
    #[arg(long, default_value = "openshift", ignore_case = true)]
    api: Api,
    /// The cloud to simulate
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    cloud: Cloud,
    /// The API server to run on
    #[arg(long, default_value = "real", ignore_case = true)]
    api_server: ApiServer,
    /// Which stages to run. Without create, the fleet exists already
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "floor,create,restart,idle,delete",
        default_value_if("chaos", "true", "create,delete"),
        ignore_case = true
    )]
    stages: Vec<Stage>,
    /// Kill the controller, restart the API server and expire watches while Machines come and go, on a faulty cloud
    #[arg(long)]
    chaos: bool,
    /// drover's settings, such as your real rate limits. Without it, drover's limits are lifted. The API, namespace, endpoints and metrics address are replaced
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Measure this shell command instead of drover. It gets KUBECONFIG, NAMESPACE, HTTPS_PROXY and SSL_CERT_FILE
    #[arg(long, value_name = "COMMAND", conflicts_with = "config", value_parser = NonEmptyStringValueParser::new())]
    controller: Option<String>,
    /// Measure this build of drover, such as the image's or an earlier release's
    #[arg(long, value_name = "FILE", conflicts_with = "controller")]
    binary: Option<PathBuf>,
    /// Scale one MachineSet up and down instead of creating and deleting each Machine
    #[arg(long)]
    machine_set: bool,
    /// In the rollout stage, how many Machines the set may have beyond its replicas, as a number or a percentage
    #[arg(long, value_name = "N", default_value = "10%", value_parser = amount)]
    max_surge: Amount,
    /// In the rollout stage, how many of its replicas may be out of service, likewise
    #[arg(long, value_name = "N", default_value = "0", value_parser = amount)]
    max_unavailable: Amount,
    /// Run no kubelets, and give an existing fleet no Nodes
    #[arg(long)]
    no_nodes: bool,
    /// Pods to drain from each Node, up to 110
    #[arg(long, value_name = "N", default_value = "0", conflicts_with = "no_nodes", value_parser = count(0, 110))]
    pods_per_node: usize,
    /// Unrelated Secrets of 100 kB to put in the Machines' namespace first, up to 20000
    #[arg(long, value_name = "N", default_value = "0", value_parser = count(0, 20_000))]
    secrets: usize,
    /// In the restart stage, create one Machine and delete another once the first sweep has begun, and time both
    #[arg(long, conflicts_with = "machine_set")]
    change_during_sweep: bool,
    /// How long the idle stage lasts. It sees a refresh only if that is longer than refresh_period
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    idle: Duration,
    /// Give up when a stage finishes no Machine for this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    stall_timeout: Duration,
    /// Run it so many times, up to 100, and report the median and the range of each figure
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1, 100))]
    repeat: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ApiServer {
    /// etcd and kube-apiserver
    Real,
    /// One in the load test's memory, for fleets that are too large for those
    Memory,
}

impl RunFlags {
    fn bounds(&self) -> Bounds {
        Bounds {
            max_surge: self.max_surge,
            max_unavailable: self.max_unavailable,
        }
    }

    /// Why the flags do not go together.
    fn conflict(&self) -> Option<&'static str> {
        let runs = |stage| self.stages.contains(&stage);
        let needs_nodes = self.machine_set || self.pods_per_node > 0;
        Some(if needs_nodes && !fleet::keeps_nodes(self.api) {
            "--machine-set and --pods-per-node do not go with this --api, where sets and Nodes are not drover's"
        } else if self.machine_set && !fleet::keeps_sets(self.api) {
            "--machine-set does not go with this --api, where sets are not drover's"
        } else if self.machine_set && !runs(Stage::Create) {
            "--machine-set needs create among the --stages"
        } else if runs(Stage::Rollout) && !self.machine_set {
            "the rollout stage needs --machine-set and --api openshift"
        } else if runs(Stage::Rollout) && self.no_nodes {
            "the rollout stage waits for Nodes, so it does not go with --no-nodes"
        } else if runs(Stage::Rollout) && self.bounds().at_once(self.machines) == 0 {
            "--max-surge and --max-unavailable both come to no Machine, so nothing could be replaced; raise one"
        } else if self.chaos && !runs(Stage::Create) && !runs(Stage::Delete) {
            "--chaos needs create or delete among the --stages"
        } else if self.change_during_sweep && !runs(Stage::Restart) {
            "--change-during-sweep needs restart among the --stages"
        } else if self.api_server == ApiServer::Memory && self.chaos {
            "--chaos restarts the API server, so it needs --api-server real"
        } else if self.api_server == ApiServer::Memory && self.controller.is_some() {
            "--controller needs --api-server real, as the one in memory serves only what drover asks for"
        } else {
            return None;
        })
    }

    pub fn plan(&self, cloud: &CloudFlags, quotas: &QuotaFlags) -> Result<Plan, Failure> {
        fleet::check_pair(self.api, self.cloud).map_err(Failure::usage)?;
        if let Some(conflict) = self.conflict() {
            return Err(Failure::usage(conflict));
        }
        let controller = match &self.controller {
            Some(command) => ControllerChoice::Other(command.clone()),
            None => ControllerChoice::Drover {
                program: self
                    .binary
                    .as_deref()
                    .map_or_else(own_binary, find_binary)?,
                config: self.config.as_deref().map(read_config).transpose()?,
            },
        };
        // The section is for drover, and only these stages' times show what it is worth.
        let is_timed = |stage| self.stages.contains(&stage) && !self.chaos;
        let can_tune = self.controller.is_none()
            && [Stage::Create, Stage::Restart, Stage::Delete]
                .into_iter()
                .any(is_timed);
        Ok(Plan {
            api: self.api,
            cloud: self.cloud,
            machines: self.machines,
            stages: self.stages.clone(),
            settings: cloud.settings()?,
            limits: quotas.limits(self.cloud)?,
            controller,
            nodes: fleet::keeps_nodes(self.api) && !self.no_nodes,
            pods_per_node: self.pods_per_node,
            machine_set: self.machine_set,
            bounds: self.bounds(),
            chaos: self.chaos,
            change_during_sweep: self.change_during_sweep,
            secrets: self.secrets,
            idle: self.idle,
            stall_timeout: self.stall_timeout,
            repeat: self.repeat,
            tune: if can_tune { quotas.tune() } else { Tune::No },
        })
    }

    pub async fn api_server(&self) -> Result<ApiServerChoice, Failure> {
        if self.api_server == ApiServer::Memory {
            return Ok(ApiServerChoice::Memory);
        }
        let binaries = Binaries::find().await.map_err(Failure::job)?;
        say(format!("using {binaries}"));
        Ok(ApiServerChoice::Real(binaries))
    }
}

fn own_binary() -> Result<PathBuf, Failure> {
    std::env::current_exe().map_err(Failure::job)
}

fn find_binary(path: &Path) -> Result<PathBuf, Failure> {
    let problem = format!(
        "--binary {} is no program; give the path of a build of drover",
        path.display()
    );
    which::which(path).or(Err(Failure::usage(problem)))
}

fn read_config(path: &Path) -> Result<toml::Table, Failure> {
    let file = ConfigFile::read(path).map_err(Failure::usage)?;
    file.parse().map_err(Failure::usage)?;
    file.text.parse().map_err(Failure::usage)
}
