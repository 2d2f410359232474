//! `drover loadtest`: its flags, and where the report goes.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};

use super::Failure;
use crate::config::ConfigFile;
use crate::sim::cloud::{FaultRates, Limit, Settings, Timing};
use crate::sim::envtest::Binaries;
use crate::sim::fleet::{self, Api, Cloud};
use crate::sim::loadtest::{self, Contender, Plan, Stage};

const CLOUD: &str = "Simulated cloud";

#[derive(clap::Args)]
pub struct Arguments {
    /// The size of the fleet
    #[arg(long, value_name = "N", default_value = "1000", value_parser = count(1, 1_000_000))]
    machines: usize,
    /// The API that the Machines are written in
    #[arg(long, default_value = "openshift", ignore_case = true)]
    api: Api,
    /// The cloud to simulate
    #[arg(long, default_value = "alibaba", ignore_case = true)]
    cloud: Cloud,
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
    /// drover's settings, such as your real rate limits. Without it, drover's limits are lifted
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
    /// Pods to drain from each Node
    #[arg(long, value_name = "N", default_value = "0", conflicts_with = "no_nodes", value_parser = count(0, 110))]
    pods_per_node: usize,
    /// How long the idle stage lasts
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
    /// How long reads miss a new VM
    #[arg(long, value_name = "TIME", default_value = "0s", default_value_if("chaos", "true", "2s"), value_parser = duration, help_heading = CLOUD)]
    read_lag: Duration,
    /// Calls a second, over all actions, above which the cloud throttles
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
    let report = runtime
        .block_on(async {
            let binaries = Binaries::find().await?;
            let _ = writeln!(io::stderr(), "using {binaries}");
            loadtest::run(&plan, &binaries).await
        })
        .map_err(Failure::job)?;

    if let Some(mut page) = page {
        let written = page
            .set_len(0)
            .and_then(|()| page.write_all(loadtest::page(&report).as_bytes()));
        written.map_err(|error| Failure::job(format!("cannot write the --report: {error}")))?;
    }
    let text = match arguments.output {
        Output::Text => report.to_string(),
        Output::Json => serde_json::to_string_pretty(&report).map_err(Failure::job)? + "\n",
    };
    io::stdout()
        .write_all(text.as_bytes())
        .map_err(Failure::job)?;
    if report.faults.is_empty() {
        Ok(())
    } else {
        Err(Failure::job(report.faults.join("\n")))
    }
}

impl Arguments {
    fn plan(&self) -> Result<Plan, Failure> {
        fleet::check_pair(self.api, self.cloud).map_err(Failure::usage)?;
        let whole = fleet::keeps_nodes(self.api);
        if !whole && (self.machine_set || self.pods_per_node > 0) {
            return Err(Failure::usage(
                "--machine-set and --pods-per-node do not go with this --api, where sets and Nodes are not drover's",
            ));
        }
        if self.machine_set && !fleet::keeps_sets(self.api) {
            return Err(Failure::usage(
                "--machine-set does not go with this --api, where sets are not drover's",
            ));
        }
        if self.machine_set && !self.stages.contains(&Stage::Create) {
            return Err(Failure::usage(
                "--machine-set needs create among the --stages",
            ));
        }
        let stirred = |stage| matches!(stage, &Stage::Create | &Stage::Delete);
        if self.chaos && !self.stages.iter().any(stirred) {
            return Err(Failure::usage(
                "--chaos needs create or delete among the --stages",
            ));
        }
        if self.throttle_rate + self.error_rate + self.lost_reply_rate + self.hang_rate >= 1.0 {
            return Err(Failure::usage(
                "--throttle-rate, --error-rate, --lost-reply-rate and --hang-rate leave no call to succeed; keep their sum below 1",
            ));
        }
        let contender = match &self.controller {
            Some(command) => Contender::Other(command.clone()),
            None => Contender::Drover {
                program: std::env::current_exe().map_err(Failure::job)?,
                config: self.config.as_deref().map(read_config).transpose()?,
            },
        };
        let settings = Settings {
            latency: self.latency,
            timing: Timing {
                boot: self.boot,
                stop: self.stop,
                delete: Duration::ZERO,
                read_lag: self.read_lag,
            },
            limits: Vec::from_iter(self.cloud_limit.map(Limit::per_second)),
            retry_hint: !self.no_retry_hint,
            fault_rates: FaultRates {
                throttle: self.throttle_rate,
                error: self.error_rate,
                lost_reply: self.lost_reply_rate,
                hang: self.hang_rate,
            },
            counts_only: true,
        };
        Ok(Plan {
            api: self.api,
            cloud: self.cloud,
            machines: self.machines,
            stages: self.stages.clone(),
            settings,
            contender,
            nodes: whole && !self.no_nodes,
            pods_per_node: self.pods_per_node,
            machine_set: self.machine_set,
            chaos: self.chaos,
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
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path);
    file.map_err(|error| {
        Failure::usage(format!("cannot write --report {}: {error}", path.display()))
    })
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok();
    duration
        .filter(|duration| *duration <= Duration::from_hours(24))
        .ok_or("give a time with its unit, such as 50ms or 10s, of at most 24h")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or("give a number of calls a second from 0.001 to 1000000")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a share from 0 to 1, or a percentage such as 5%")
}
