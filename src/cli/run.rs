//! `drover run`: sets the process up, then hands the main thread to the actors.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;
use tracing::{Level, info};

use super::failure::Failure;
use super::output::Output;
use super::stop::{self, Stop};
use crate::api::Api;
use crate::config::flags::names::MACHINE_SET_CONTROLLER;
use crate::config::{Config, ConfigFile, Flags, LogFormat, file_edits};
use crate::k8s::{self, Difference, Reporter};
use crate::manager::{self, Edges, Manager, SettingsSecret, StartError};
use crate::model::Kubeconfig;
use crate::telemetry::server::{Probes, ServeError, Server};
use crate::telemetry::{Metrics, logs};

/// The API server is the limit long before more threads would help.
const MAX_WORKERS: usize = 4;

#[derive(clap::Args)]
#[command(
    after_help = "The flags of OpenShift's, Gardener's and Cluster API's controllers are taken too, such as --namespace and --leader-elect."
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
    let mut config = flags.over(file.as_ref()).map_err(Failure::usage)?;
    let cluster = match (arguments.kubeconfig, arguments.context) {
        (None, None) => config.policy.gardener.control.clone(),
        (file, context) => Kubeconfig::Chosen {
            file,
            context,
            user: None,
        },
    };
    crate::cloud::http::install_crypto();
    let (io, metrics) = (io_pool().map_err(Failure::job)?, Arc::<Metrics>::default());
    let api = flags.replacing.filter(|_| file.is_none());
    let secret = api.map(|api| io.block_on(settings_secret(&cluster, api, &config)));
    let secret = secret.transpose()?;
    if let Some(secret) = &secret {
        config = secret.config(&flags).map_err(Failure::usage)?;
    }
    logs::init(Level::INFO, config.log_format == LogFormat::Json);
    info!("drover {} is starting", env!("CARGO_PKG_VERSION"));
    for flag in &flags.ignored {
        info!("--{flag} has no meaning for drover, and is ignored");
    }

    // A pipe cannot be read twice, and would pass for a file with no hold in it.
    let can_restart = arguments.config.is_none_or(|path| path.is_file());
    let (stop, edits) = io.block_on(async {
        let stop = Stop::listen().map_err(Failure::job)?;
        let hangups = signal(SignalKind::hangup()).map_err(Failure::job)?;
        metrics.config_loaded.set(1);
        let served = serve(&metrics, &config, &flags).await;
        served.map_err(Failure::job)?;
        let edits = match secret {
            Some(secret) => secret.edits(flags).boxed(),
            None => file_edits(file, flags, hangups),
        };
        Ok::<_, Failure>((stop, edits))
    })?;
    let manager = Manager {
        control: cluster,
        shadow,
        metrics,
        edges: Edges::real(io.handle().clone()).map_err(failure)?,
        stop: stop.asked,
    };
    let actors = Builder::new_current_thread().enable_all().build();
    let outcome =
        LocalSet::new().block_on(&actors.map_err(Failure::job)?, manager.run(config, edits));
    // The actors have had their time to finish. A stuck name look-up must not hold the exit.
    io.shutdown_background();
    outcome.map_err(failure)?;
    if !*stop.to_restart.borrow() {
        return Ok(());
    }
    let cause = match can_restart {
        true => stop::restart().to_string(),
        false => "--config names no regular file".to_owned(),
    };
    let message = format!("cannot start afresh after a step of the clock: {cause}");
    Err(Failure::job(message))
}

async fn settings_secret(
    cluster: &Kubeconfig,
    api: Api,
    config: &Config,
) -> Result<SettingsSecret, Failure> {
    let reading = async {
        manager::contradiction(config).map_or(Ok(()), Err)?;
        let (client, _) = k8s::client(cluster).await?;
        SettingsSecret::read(&client, api, config).await
    };
    reading.await.map_err(failure)
}

fn failure(error: StartError) -> Failure {
    match error.is_usage() {
        true => Failure::usage(error),
        false => Failure::job(error),
    }
}

async fn serve(metrics: &Arc<Metrics>, config: &Config, flags: &Flags) -> Result<(), ServeError> {
    let server = Server {
        metrics,
        probes: match flags.replacing {
            // The operator crosses this one's up to 4.17 only.
            _ if flags.program == Some(MACHINE_SET_CONTROLLER) => Probes::Unknown,
            Some(Api::Openshift) => Probes::Crossed,
            _ => Probes::Usual,
        },
        insecure: config.insecure_metrics,
        cert_dir: config.metrics_cert_dir.as_deref(),
    };
    let address = config.metrics_address;
    server.serve_metrics(address).await?;
    let is_apart = |health: &_| address.is_none_or(|it| it != *health || it.port() == 0);
    if let Some(health) = config.health_address.filter(is_apart) {
        server.serve_health(health).await?;
    }
    Ok(())
}

/// The threads for HTTP, TLS and JSON.
fn io_pool() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        // One core is the actors'.
        .worker_threads(cores.saturating_sub(1).clamp(1, MAX_WORKERS))
        .thread_name("drover-io")
        .on_thread_park(crate::system::coalesce::wait_for_more)
        .enable_all()
        .build()
}
