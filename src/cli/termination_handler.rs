//! `drover termination-handler`: what OpenShift's operator runs on every spot Node.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use tracing::Level;
use url::Url;

use super::failure::Failure;
use super::stop::Stop;
use crate::controllers::termination_handler::{CALL_TIMEOUT, Handler};
use crate::model::Kubeconfig;
use crate::providers::{self, Metadata};
use crate::telemetry::logs;

const NEEDS_ROOT: &str =
    "only root can read a kubelet's keys, so build the image with --build-arg USER=0";

#[derive(clap::Args)]
pub struct Arguments {
    /// The Node that it runs on
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: String,
    /// How often to ask for a notice
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = value_parser!(u64).range(1..=3600))]
    poll_interval_seconds: u64,
    /// In place of the cloud's metadata service
    #[arg(long, value_name = "URL", env = "DROVER_METADATA_ENDPOINT", value_parser = origin)]
    metadata_endpoint: Option<Url>,
    /// In place of KUBECONFIG or the pod's account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

fn origin(text: &str) -> Result<Url, &'static str> {
    let is_origin = |url: &Url| url.scheme() == "http" && url.path() == "/";
    let url = Url::parse(text).ok().filter(is_origin);
    url.ok_or("must be a host and a port, such as http://127.0.0.1:8080")
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    logs::init(Level::INFO, false);
    let metadata =
        Metadata::new(arguments.metadata_endpoint, CALL_TIMEOUT).map_err(Failure::job)?;
    // Inferring would pass over a file that cannot be read, and not say why.
    let file = arguments
        .kubeconfig
        .or_else(|| std::env::var_os("KUBECONFIG").map(PathBuf::from));
    let handler = Handler {
        node: arguments.node_name,
        kubeconfig: file.map_or(Kubeconfig::Inferred, Kubeconfig::File),
        interval: Duration::from_secs(arguments.poll_interval_seconds),
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(Failure::job)?;
    runtime.block_on(async {
        let stop = Stop::listen().map_err(Failure::job)?;
        let has_notice = async |cloud| providers::has_termination_notice(cloud, &metadata).await;
        let ended = handler.run(has_notice, stop.asked).await;
        ended.map_err(|error| Failure::job(format!("{error}; {NEEDS_ROOT}")))
    })
}
