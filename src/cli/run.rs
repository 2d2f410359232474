//! `drover run`: sets the process up, then hands the main thread to the actors.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info};

use super::Failure;
use super::output::Output;
use super::stop::{self, Stop};
use crate::api::Api;
use crate::config::{Config, ConfigFile, Flags, LogFormat, reload};
use crate::k8s::{Difference, Reporter};
use crate::manager;
use crate::model::Kubeconfig;
use crate::telemetry::server::Server;
use crate::telemetry::{Metrics, logs};

/// The API server is the limit long before more threads would help.
const MAX_WORKERS: usize = 4;

/// The flags of [`Arguments`] and clap's own, as against those of the Go controllers.
pub const OWN_FLAGS: [&str; 10] = [
    "config",
    "kubeconfig",
    "context",
    "shadow",
    "output",
    "o",
    "help",
    "h",
    "version",
    "V",
];

#[derive(clap::Args)]
#[command(
    after_help = "The flags of OpenShift's, Gardener's and CAPG's controllers are taken too, such as --namespace and --leader-elect."
)]
pub struct Arguments {
    /// Settings in TOML; every key is optional. Rate limits, hold and act_on follow the file as it changes
    #[arg(long, value_name = "FILE", env = "DROVER_CONFIG")]
    config: Option<PathBuf>,
    /// In place of KUBECONFIG or the pod's account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Change nothing and take no Lease; print what drover would do differently
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(arguments: Arguments, mut flags: Flags) -> Result<(), Failure> {
    let shadow = arguments.shadow.then(|| {
        flags.go_gently();
        Box::new(move |difference: &Difference| arguments.output.line(difference)) as Reporter
    });
    let file = arguments.config.as_deref().map(ConfigFile::read);
    let file = file.transpose().map_err(Failure::usage)?;
    let config = flags.over(file.as_ref()).map_err(Failure::usage)?;
    let cluster = match (arguments.kubeconfig, arguments.context) {
        (None, None) => config.policy.gardener.control.clone(),
        (file, context) => Kubeconfig::Chosen {
            file,
            context,
            user: None,
        },
    };
    logs::init(Level::INFO, config.log_format == LogFormat::Json);

    let io = io_pool().map_err(Failure::job)?;
    // A pipe cannot be read twice, and would pass for a file with no hold in it.
    let can_restart = arguments.config.is_none_or(|path| path.is_file());
    let stop = io
        .block_on(async { Stop::listen() })
        .map_err(Failure::job)?;
    let outcome = control(&io, file, flags, config, cluster, shadow, &stop);
    // The actors have had their time to finish. A stuck name look-up must not hold the exit.
    io.shutdown_background();
    outcome?;
    let cause = match (*stop.to_restart.borrow(), can_restart) {
        (false, _) => return Ok(()),
        (true, true) => stop::restart().to_string(),
        (true, false) => "--config names no regular file".to_owned(),
    };
    Err(Failure::job(format!(
        "cannot start afresh after a step of the clock: {cause}"
    )))
}

fn control(
    io: &Runtime,
    file: Option<ConfigFile>,
    flags: Flags,
    config: Config,
    cluster: Kubeconfig,
    shadow: Option<Reporter>,
    stop: &Stop,
) -> Result<(), Failure> {
    info!("drover {} is starting", env!("CARGO_PKG_VERSION"));
    for flag in &flags.ignored {
        info!("--{flag} has no meaning for drover, and is ignored");
    }
    crate::cloud::http::install_crypto();
    let metrics = Arc::new(Metrics::default());
    let hangups = io.block_on(async { signal(SignalKind::hangup()) });
    let hangups = hangups.map_err(Failure::job)?;
    let server = Server {
        metrics: &metrics,
        crossed_probes: flags.replacing == Some(Api::Openshift),
        insecure: config.insecure_metrics,
        cert_dir: config.metrics_cert_dir.as_deref(),
    };
    let address = config.metrics_address;
    io.block_on(server.serve_metrics(address))
        .map_err(Failure::job)?;
    let is_apart = |health: &_| address.is_none_or(|it| it != *health || it.port() == 0);
    if let Some(health) = config.health_address.filter(is_apart) {
        io.block_on(server.serve_health(health))
            .map_err(Failure::job)?;
    }
    let loaded = metrics.config_loaded.clone();
    let report = move |succeeded: bool| _ = loaded.set(succeeded.into());
    let config = io.block_on(async { reload::follow(file, flags, config, hangups, report) });
    let stop = stop.asked.clone();
    manager::run(cluster, shadow, config, metrics, io.handle().clone(), stop).map_err(|error| {
        if error.is_usage() {
            Failure::usage(error)
        } else {
            Failure::job(error)
        }
    })
}

/// The threads for HTTP, TLS and JSON.
fn io_pool() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        // One core is the actors'.
        .worker_threads(cores.saturating_sub(1).clamp(1, MAX_WORKERS))
        .thread_name("drover-io")
        .enable_all()
        .build()
}
