//! `drover loadtest`: its flags, and where the report goes.

use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};

use super::failure::Failure;
use crate::config::ConfigFile;
use crate::sim::envtest::Binaries;
use crate::sim::fleet::{self, Api, Cloud};
use crate::sim::loadtest::{self, ApiServerChoice, ControllerChoice, Plan, Stage};
use crate::sim::progress::say;
use crate::sim::simulator::{FaultRates, Limit, Settings, Timing};

const CLOUD: &str = "Simulated cloud";

#[derive(clap::Args)]
pub struct Arguments {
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
    /// Scale one MachineSet up and down instead of creating and deleting each Machine
    #[arg(long)]
    machine_set: bool,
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
    /// The form of the report on stdout
    #[arg(long, default_value = "text", ignore_case = true)]
    output: Output,
    /// Also write the report, with charts, as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// How long each call takes
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = duration, help_heading = CLOUD)]
    latency: Duration,
    /// How long a VM takes to boot
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration, help_heading = CLOUD)]
    boot: Duration,
    /// How long a VM takes to stop
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration, help_heading = CLOUD)]
    stop: Duration,
    /// How long a deleted VM takes to go
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration, help_heading = CLOUD)]
    delete: Duration,
    /// How long reads miss a new VM
    #[arg(long, value_name = "TIME", default_value = "0s", default_value_if("chaos", "true", "2s"), value_parser = duration, help_heading = CLOUD)]
    read_lag: Duration,
    /// Calls a second, over all actions, above which the cloud throttles. It allows a second's burst
    #[arg(long, value_name = "RATE", value_parser = rate, help_heading = CLOUD)]
    cloud_limit: Option<f64>,
    /// Do not tell a throttled caller how long to wait
    #[arg(long, help_heading = CLOUD)]
    no_retry_hint: bool,
    /// The share of calls, such as 0.05 or 5%, that are throttled whatever the rate
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "2%"), value_parser = share, help_heading = CLOUD)]
    throttle_rate: f64,
    /// The share of calls that get a server error, half of them after taking effect
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "2%"), value_parser = share, help_heading = CLOUD)]
    error_rate: f64,
    /// The share of calls that take effect and get no reply
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "10%"), value_parser = share, help_heading = CLOUD)]
    lost_reply_rate: f64,
    /// The share of calls that hang for up to 8 s, half of them before taking effect
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "1%"), value_parser = share, help_heading = CLOUD)]
    hang_rate: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ApiServer {
    /// etcd and kube-apiserver
    Real,
    /// One in the load test's memory, for fleets that are too large for those
    Memory,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let plan = arguments.plan()?;
    // Opened first, so that a bad path does not cost a whole run.
    let page = arguments.report.as_deref().map(open_report).transpose()?;
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::job)?;
    let api_server = match arguments.api_server {
        ApiServer::Memory => ApiServerChoice::Memory,
        ApiServer::Real => {
            let binaries = runtime.block_on(Binaries::find()).map_err(Failure::job)?;
            say(format!("using {binaries}"));
            ApiServerChoice::Real(binaries)
        }
    };
    let report = runtime.block_on(loadtest::run(&plan, &api_server));
    let report = report.map_err(Failure::job)?;

    if let Some(mut page) = page {
        let html = loadtest::page(&report);
        let written = page.set_len(0).and_then(|()| write!(page, "{html}"));
        written.map_err(|error| Failure::job(format!("cannot write the --report: {error}")))?;
    }
    let text = match arguments.output {
        Output::Text => report.to_string(),
        Output::Json => serde_json::to_string_pretty(&report).map_err(Failure::job)? + "\n",
    };
    write!(io::stdout(), "{text}").map_err(Failure::job)?;
    match report.faults.as_slice() {
        [] => Ok(()),
        faults => Err(Failure::job(faults.join("\n"))),
    }
}

impl Arguments {
    /// Why the flags do not go together.
    fn conflict(&self) -> Option<&'static str> {
        let runs = |stage| self.stages.contains(&stage);
        let faults = self.throttle_rate + self.error_rate + self.lost_reply_rate + self.hang_rate;
        let needs_nodes = self.machine_set || self.pods_per_node > 0;
        Some(if needs_nodes && !fleet::keeps_nodes(self.api) {
            "--machine-set and --pods-per-node do not go with this --api, where sets and Nodes are not drover's"
        } else if self.machine_set && !fleet::keeps_sets(self.api) {
            "--machine-set does not go with this --api, where sets are not drover's"
        } else if self.machine_set && !runs(Stage::Create) {
            "--machine-set needs create among the --stages"
        } else if self.chaos && !runs(Stage::Create) && !runs(Stage::Delete) {
            "--chaos needs create or delete among the --stages"
        } else if self.change_during_sweep && !runs(Stage::Restart) {
            "--change-during-sweep needs restart among the --stages"
        } else if self.api_server == ApiServer::Memory && self.chaos {
            "--chaos restarts the API server, so it needs --api-server real"
        } else if self.api_server == ApiServer::Memory && self.controller.is_some() {
            "--controller needs --api-server real, as the one in memory serves only what drover asks for"
        } else if faults >= 1.0 {
            "--throttle-rate, --error-rate, --lost-reply-rate and --hang-rate leave no call to succeed; keep their sum below 1"
        } else {
            return None;
        })
    }

    fn plan(&self) -> Result<Plan, Failure> {
        fleet::check_pair(self.api, self.cloud).map_err(Failure::usage)?;
        if let Some(conflict) = self.conflict() {
            return Err(Failure::usage(conflict));
        }
        let controller = match &self.controller {
            Some(command) => ControllerChoice::Other(command.clone()),
            None => ControllerChoice::Drover {
                program: std::env::current_exe().map_err(Failure::job)?,
                config: self.config.as_deref().map(read_config).transpose()?,
            },
        };
        let settings = Settings {
            latency: self.latency,
            timing: Timing {
                boot: self.boot,
                stop: self.stop,
                delete: self.delete,
                read_lag: self.read_lag,
            },
            limits: Vec::from_iter(self.cloud_limit.map(Limit::per_second)),
            retry_hint: !self.no_retry_hint,
            fault_rates: FaultRates {
                throttle: self.throttle_rate,
                error: self.error_rate,
                lost_reply: self.lost_reply_rate,
                hang: self.hang_rate,
                ..FaultRates::default()
            },
            counts_only: true,
            ..Settings::default()
        };
        Ok(Plan {
            api: self.api,
            cloud: self.cloud,
            machines: self.machines,
            stages: self.stages.clone(),
            settings,
            controller,
            nodes: fleet::keeps_nodes(self.api) && !self.no_nodes,
            pods_per_node: self.pods_per_node,
            machine_set: self.machine_set,
            chaos: self.chaos,
            change_during_sweep: self.change_during_sweep,
            secrets: self.secrets,
            idle: self.idle,
            stall_timeout: self.stall_timeout,
        })
    }
}

fn read_config(path: &Path) -> Result<toml::Table, Failure> {
    let file = ConfigFile::read(path).map_err(Failure::usage)?;
    file.parse().map_err(Failure::usage)?;
    file.text.parse().map_err(Failure::usage)
}

/// An earlier report stays as it is until there is a new one.
fn open_report(path: &Path) -> Result<File, Failure> {
    let file = File::options().append(true).create(true).open(path);
    let path = path.display();
    file.map_err(|error| Failure::usage(format!("cannot write --report {path}: {error}")))
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

#[derive(Debug, thiserror::Error)]
enum BadValue {
    #[error("give a time with its unit, such as 50ms or 10s, of at most 24h")]
    Duration,
    #[error("give a number of calls a second from 0.001 to 1000000")]
    Rate,
    #[error("give a share from 0 to 1, or a percentage such as 5%")]
    Share,
}

fn duration(text: &str) -> Result<Duration, BadValue> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|duration| *duration <= Duration::from_hours(24));
    duration.ok_or(BadValue::Duration)
}

fn rate(text: &str) -> Result<f64, BadValue> {
    number(text, 0.001..=1e6).ok_or(BadValue::Rate)
}

fn share(text: &str) -> Result<f64, BadValue> {
    let share = match text.strip_suffix('%') {
        Some(percent) => number(percent, 0.0..=100.0).map(|percent| percent / 100.0),
        None => number(text, 0.0..=1.0),
    };
    share.ok_or(BadValue::Share)
}

fn number(text: &str, range: RangeInclusive<f64>) -> Option<f64> {
    text.parse().ok().filter(|number| range.contains(number))
}
