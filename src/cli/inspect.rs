//! `drover audit`, `drover explain` and `drover preflight`, which read a cluster and its clouds.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;
use url::Url;

use super::Failure;
use super::output::Output;
use crate::config::{Api, Config, ConfigFile};
use crate::fleet::selector::Selector;
use crate::model::Kubeconfig;
use crate::telemetry::logs;
use crate::tools::explain::Question;
use crate::tools::{self, Namespaces, Options, Report, Session, ToolError};

#[derive(clap::Args)]
struct Common {
    /// The controller's config, for its API, namespace, cloud endpoints and rate limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Needed only if the cluster has the CRDs of more than one
    #[arg(long, value_enum)]
    api: Option<Api>,
    /// The namespace of the Machines
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only Machines with these labels, such as pool=gpu,zone!=a
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// In place of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Act as this user, such as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// The cluster that has the Nodes, for Gardener and Cluster API
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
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
    /// Its name; for Cluster API, the GCPMachine's
    #[arg(required_unless_present = "selector")]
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
    /// How long to wait for each answer of the cloud
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Preflight {
    #[command(flatten)]
    common: Common,
    /// How long to wait for each answer of a cloud
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn audit(arguments: &Audit) -> Result<(), Failure> {
    let options = arguments
        .common
        .options(Namespaces::AsKubectl, arguments.timeout)?;
    let audit = async |session: &Session| tools::audit::audit(session, arguments.stuck_after).await;
    arguments.common.finish(Session::run(options, audit))
}

pub fn explain(arguments: &Explain) -> Result<(), Failure> {
    let options = arguments
        .common
        .options(Namespaces::AsKubectl, arguments.timeout)?;
    let configured = options.config.metrics_address.and_then(|mut address| {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        web_address(&address.to_string()).ok()
    });
    let token = arguments.controller_token_file.as_ref().map(|path| {
        let unreadable = |error| format!("--controller-token-file {}: {error}", path.display());
        std::fs::read_to_string(path).map_err(unreadable)
    });
    let token = token.transpose().map_err(Failure::usage)?;
    let question = Question {
        // `kubectl get -o name` puts the kind before it.
        name: (arguments.machine.as_ref()).and_then(|it| it.rsplit('/').next().map(Into::into)),
        controller: arguments.controller.clone().or(configured),
        token: token.map(|token| token.trim().into()),
        ask_cloud: !arguments.no_cloud,
    };
    let explain = async |session: &Session| tools::explain::explain(session, &question).await;
    arguments.common.finish(Session::run(options, explain))
}

pub fn preflight(arguments: &Preflight) -> Result<(), Failure> {
    let options = arguments
        .common
        .options(Namespaces::AsController, arguments.timeout)?;
    arguments
        .common
        .finish(Session::run(options, tools::preflight::preflight))
}

impl Common {
    fn options(&self, usual: Namespaces, timeout: Duration) -> Result<Options, Failure> {
        let read = |path| ConfigFile::read(path)?.parse();
        let config = self.config.as_deref().map(read).transpose();
        let config: Config = config.map_err(Failure::usage)?.unwrap_or_default();
        logs::init(Level::ERROR, false);
        let (file, context, user) = (
            self.kubeconfig.clone(),
            self.context.clone(),
            self.user.clone(),
        );
        let is_chosen = file.is_some() || context.is_some() || user.is_some();
        Ok(Options {
            config: Config {
                api: self.api.or(config.api),
                ..config
            },
            is_configured: self.config.is_some(),
            login: is_chosen.then_some(Kubeconfig::Chosen {
                file,
                context,
                user,
            }),
            target: self.target_kubeconfig.clone(),
            namespaces: match &self.namespace {
                Some(name) => Namespaces::One(name.into()),
                None if self.all_namespaces => Namespaces::All,
                None => usual,
            },
            selector: self.selector.clone().unwrap_or_default(),
            timeout,
        })
    }

    fn finish(&self, outcome: Result<impl Report, ToolError>) -> Result<(), Failure> {
        match outcome {
            Ok(report) => self.output.report(&report),
            Err(error) if error.is_usage() => Err(Failure::usage(error)),
            Err(error) => Err(Failure::job(error)),
        }
    }
}

fn web_address(typed: &str) -> Result<Url, String> {
    let scheme = if typed.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", typed.trim_end_matches("/metrics"))).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "must be an address such as http://127.0.0.1:8081".into())
}
