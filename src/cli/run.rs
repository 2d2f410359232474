//! `drover run`: sets the process up, then hands the main thread to the actors.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{Level, info, warn};

use super::Failure;
use super::output::Output;
use crate::actors;
use crate::cluster::{Difference, Reporter};
use crate::config::{Config, ConfigFile, Flags, LogFormat, reload};
use crate::model::{Api, Kubeconfig};
use crate::telemetry::{Metrics, logs, server};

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
    let outcome = control(&io, file, flags, config, cluster, shadow);
    // The actors have had their time to finish. A stuck name look-up must not hold the exit.
    io.shutdown_background();
    outcome
}

fn control(
    io: &Runtime,
    file: Option<ConfigFile>,
    flags: Flags,
    config: Config,
    cluster: Kubeconfig,
    shadow: Option<Reporter>,
) -> Result<(), Failure> {
    info!("drover {} is starting", env!("CARGO_PKG_VERSION"));
    for flag in &flags.ignored {
        info!("--{flag} has no meaning for drover, and is ignored");
    }
    let crossed = flags.replacing == Some(Api::Openshift);
    let (address, health_address) = (config.metrics_address, config.health_address);
    let (config, stop) = io
        .block_on(async {
            let hangups = signal(SignalKind::hangup())?;
            io::Result::Ok((
                reload::follow(file, flags, config, hangups),
                stop_on_signal()?,
            ))
        })
        .map_err(Failure::job)?;
    let metrics = Arc::new(Metrics::default());
    let probes = server::probes(&metrics, crossed);
    let routes = server::metrics(&metrics).merge(probes.clone());
    io.block_on(server::serve("metrics", address, routes))
        .map_err(Failure::job)?;
    if health_address.is_some() && health_address != address.filter(|it| it.port() != 0) {
        io.block_on(server::serve("health", health_address, probes))
            .map_err(Failure::job)?;
    }
    actors::run(cluster, shadow, config, metrics, io.handle().clone(), stop).map_err(|error| {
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

/// Turns true at the first SIGTERM or SIGINT. A second one ends the process.
fn stop_on_signal() -> io::Result<watch::Receiver<bool>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (stop, stopped) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.send_replace(true) {
                warn!("stopping at once");
                std::process::exit(1);
            }
            info!("stopping");
        }
    });
    Ok(stopped)
}
