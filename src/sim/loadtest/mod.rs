//! `drover loadtest`: puts a controller through a fleet's life and measures each stage.
//!
//! The controller is a process of its own. Every figure that compares controllers is taken from
//! outside: from a watch, the simulated cloud, the API server's metrics and `/proc`.

mod audit;
mod bottleneck;
mod chaos;
mod controller;
mod counters;
mod disrupt;
mod floor;
mod harness;
mod html;
mod incumbent;
mod meter;
mod plan;
mod plane;
mod probe;
mod report;
mod scrape;
mod seed;
mod stages;
mod tracker;
mod usage;
mod vm_times;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::harness::Harness;
pub use self::html::page;
pub use self::plan::{ControllerChoice, Plan, Stage};
pub use self::plane::ApiServerChoice;
pub use self::report::Report;
pub use self::scrape::Scrape;
use super::Result;

/// An error means that nothing could be measured. Later trouble is among the report's faults.
pub async fn run(plan: &Plan, api_server: &ApiServerChoice) -> Result<Report> {
    allow_many_connections();
    let mut report = Report {
        controller: plan.controller.to_string(),
        api: super::fleet::name(plan.api).into(),
        cloud: plan.cloud.to_string(),
        api_server: api_server.to_string(),
        machines: plan.machines,
        cores: usage::cores(),
        latency_seconds: plan.settings.latency.as_secs_f64(),
        boot_seconds: plan.settings.timing.boot.as_secs_f64(),
        ..Report::default()
    };
    if plan.stages.contains(&Stage::Floor) {
        // On a control plane of its own, so that the controller meets one just as fresh.
        stages::floor(&mut Harness::start(plan, api_server).await?, &mut report).await?;
    }
    if plan.stages.iter().any(|&stage| stage != Stage::Floor) {
        let mut harness = Harness::start(plan, api_server).await?;
        let before = report.stages.len();
        match stages::life(&mut harness, &mut report).await {
            Err(error) if report.stages.len() == before => return Err(error),
            outcome => report.faults.extend(outcome.err().map(|error| error.0)),
        }
        report.chaos = harness.chaos.as_ref().map(|chaos| chaos.counts);
        report.samples = std::mem::take(&mut harness.samples);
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
