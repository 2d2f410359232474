//! `drover loadtest`: puts a controller through a fleet's life and measures each stage.
//!
//! The controller is a process of its own. Every figure that compares controllers is taken from
//! outside: from a watch, the simulated cloud, the API server's metrics and `/proc`.

mod chaos;
mod floor;
mod html;
mod incumbent;
mod ledger;
mod limit;
mod meter;
mod progress;
mod report;
mod rig;
mod scrape;
mod seed;
mod stages;
mod subject;
mod usage;

use std::fmt;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;

pub use self::html::page;
pub use self::report::Report;
use self::rig::Rig;
pub use self::scrape::Scrape;
pub use self::subject::Contender;
use super::Result;
use super::cloud::Settings;
use super::envtest::Binaries;
use super::fleet::{Api, Cloud};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// A bare client makes the fewest writes that a create needs
    Floor,
    /// New Machines, until all are Provisioned
    #[default]
    Create,
    /// Follows `Create` when there are Nodes, until all are Running.
    #[value(skip)]
    Join,
    /// A new process, until it has checked every Machine
    Restart,
    /// A settled fleet, for a set time
    Idle,
    /// Every Machine is deleted, until all are gone
    Delete,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lower_case(self))
    }
}

pub struct Plan {
    pub api: Api,
    pub cloud: Cloud,
    pub machines: usize,
    /// They run in the order of [`Stage`]. Without `Create`, the fleet exists already.
    pub stages: Vec<Stage>,
    pub settings: Settings,
    pub contender: Contender,
    /// Whether VMs have Nodes.
    pub nodes: bool,
    pub pods_per_node: usize,
    /// Whether Machines come and go by scaling one set.
    pub machine_set: bool,
    /// Whether the controller and its API server are disturbed during `Create` and `Delete`.
    pub chaos: bool,
    pub idle: Duration,
    /// How long a stage may go without finishing a Machine.
    pub stall_timeout: Duration,
}

/// An error means that nothing could be measured. Later trouble is among the report's faults.
pub async fn run(plan: &Plan, binaries: &Binaries) -> Result<Report> {
    allow_many_connections();
    let mut report = Report {
        controller: plan.contender.to_string(),
        api: super::fleet::name(plan.api).into(),
        cloud: lower_case(plan.cloud),
        machines: plan.machines,
        cores: cores(),
        latency_seconds: plan.settings.latency.as_secs_f64(),
        boot_seconds: plan.settings.timing.boot.as_secs_f64(),
        ..Report::default()
    };
    if plan.stages.contains(&Stage::Floor) {
        // On a control plane of its own, so that the controller meets one just as fresh.
        stages::floor(&mut Rig::start(plan, binaries).await?, &mut report).await?;
    }
    if plan.stages.iter().any(|&stage| stage != Stage::Floor) {
        let mut rig = Rig::start(plan, binaries).await?;
        let before = report.stages.len();
        match stages::life(&mut rig, &mut report).await {
            Err(error) if report.stages.len() == before => return Err(error),
            outcome => report.faults.extend(outcome.err().map(|error| error.0)),
        }
        report.chaos = rig.chaos.as_ref().map(|chaos| chaos.toll);
        report.samples = std::mem::take(&mut rig.samples);
    }
    report.conclude();
    Ok(report)
}

/// A controller with many workers may hold thousands. If this fails, the usual limit stands.
fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn lower_case(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// All of one width, so that none is part of another.
fn machine_name(number: usize) -> String {
    format!("load-{number:07}")
}
