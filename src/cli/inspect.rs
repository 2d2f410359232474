//! `drover audit`, `drover explain` and `drover preflight`, which read a cluster and its clouds.

use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;
use url::Url;

use super::failure::Failure;
use super::output::Output;
use crate::telemetry::logs;
use crate::tools::Namespaces::{self, AsController, AsKubectl};
use crate::tools::{ClusterFlags, Install, Report, Session, ToolError, audit, explain, preflight};

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    common: Common,
    /// How long a deletion may take before it is a finding
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    stuck_after: Duration,
    /// How long to wait for a cloud to list its VMs
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Explain {
    /// Its name; for Cluster API, the GCPMachine's. With no name and no selector, the stuck Machines are listed
    machine: Option<String>,
    #[command(flatten)]
    common: Common,
    /// The controller's metrics server; by default metrics.address, if the config sets it
    #[arg(long, value_name = "URL", value_parser = web_address)]
    controller: Option<Url>,
    /// A token for a metrics server that asks for one, such as from `kubectl create token`
    #[arg(long, value_name = "FILE")]
    controller_token_file: Option<PathBuf>,
    /// Go by the objects alone, and ask the cloud nothing
    #[arg(long)]
    no_cloud: bool,
    /// In the list: how long a creation or a deletion may take that names no obstacle
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    stuck_after: Duration,
    /// How long to wait for each answer of the cloud
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Preflight {
    #[command(flatten)]
    common: Common,
    /// Before the install: check the account, roles and settings in what kubectl kustomize or helm template prints; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "user")]
    manifests: Option<PathBuf>,
    /// The same for the cluster that has the Nodes
    #[arg(
        long,
        value_name = "FILE",
        requires = "target_kubeconfig",
        conflicts_with = "target_user"
    )]
    target_manifests: Option<PathBuf>,
    /// How long to wait for each answer of a cloud
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn audit(arguments: &Audit) -> Result<(), Failure> {
    let audit = async |it: &Session| audit::audit(it, arguments.stuck_after).await;
    arguments
        .common
        .run(None, AsKubectl, arguments.timeout, audit)
}

pub fn explain(arguments: &Explain) -> Result<(), Failure> {
    let token = arguments.controller_token_file.as_ref().map(|path| {
        let unreadable = |error| format!("--controller-token-file {}: {error}", path.display());
        std::fs::read_to_string(path).map_err(|error| Failure::usage(unreadable(error)))
    });
    let (token, name) = (token.transpose()?, arguments.machine.as_deref());
    let question = explain::Question {
        // `kubectl get -o name` puts the kind before it.
        name: name.and_then(|it| it.rsplit('/').next()),
        controller: arguments.controller.as_ref(),
        token: token.as_deref().map(str::trim),
        ask_cloud: !arguments.no_cloud,
        stuck_after: arguments.stuck_after,
    };
    let explain = async |it: &Session| explain::explain(it, question).await;
    arguments
        .common
        .run(None, AsKubectl, arguments.timeout, explain)
}

pub fn preflight(arguments: &Preflight) -> Result<(), Failure> {
    let read = |path: &Option<PathBuf>| {
        path.as_deref()
            .map(Install::read)
            .transpose()
            .map_err(Failure::usage)
    };
    let (install, in_target) = (
        read(&arguments.manifests)?,
        read(&arguments.target_manifests)?,
    );
    let installs = [install.as_ref(), in_target.as_ref()];
    let preflight = async |it: &Session| preflight::preflight(it, installs).await;
    arguments
        .common
        .run(install.as_ref(), AsController, arguments.timeout, preflight)
}

impl Common {
    pub fn run<R: Report>(
        &self,
        install: Option<&Install>,
        usual: Namespaces,
        timeout: Duration,
        command: impl AsyncFnOnce(&Session) -> Result<R, ToolError>,
    ) -> Result<(), Failure> {
        logs::init(Level::ERROR, false);
        match Session::run(&self.cluster, install, usual, timeout, command) {
            Ok(report) => self.output.report(&report),
            Err(error) if error.is_usage() => Err(Failure::usage(error)),
            Err(error) => Err(Failure::job(error)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("must be an address such as http://127.0.0.1:8081")]
struct BadAddress;

fn web_address(typed: &str) -> Result<Url, BadAddress> {
    let scheme = if typed.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", typed.trim_end_matches("/metrics"))).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(BadAddress)
}
