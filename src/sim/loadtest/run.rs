//! The runs of one load test: as planned, repeated, and then with tuned limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use toml::Table;

use super::controller::no_limits;
use super::harness::Harness;
use super::plan::{ControllerChoice, Plan, Stage, Tune};
use super::plane::ApiServerChoice;
use super::report::{Report, Tuning};
use super::tuning::{self, Observed};
use super::{repeat, stages, usage};
use crate::sim::progress::say;
use crate::sim::{Error, Result, fleet};

const UNPROVEN: &str = "The limits below suit this cloud's quotas. No second run has tried them.";

/// An error means that nothing could be measured. Later trouble is among the report's faults.
pub async fn run(plan: &Plan, api_server: &ApiServerChoice) -> Result<Report> {
    allow_many_connections();
    let mut report = repeated(plan, api_server).await?;
    if plan.tune != Tune::No {
        report.tuning = Some(tune(plan, api_server, &mut report).await);
    }
    Ok(report)
}

/// A run with a fault ends the series, and is reported alone.
async fn repeated(plan: &Plan, api_server: &ApiServerChoice) -> Result<Report> {
    let mut runs = Vec::new();
    for number in 1..=plan.repeat {
        let place = format!("run {number} of {}", plan.repeat);
        if plan.repeat > 1 {
            say(&place);
        }
        let mut report = once(plan, api_server).await?;
        if !report.faults.is_empty() {
            let note = format!("These are the figures of {place}, which failed.");
            report.notes.extend((plan.repeat > 1).then_some(note));
            return Ok(report);
        }
        runs.push(report);
    }
    repeat::summarize(runs).ok_or_else(|| Error("cannot take the median of the runs".into()))
}

/// Adds the second run's faults to those of the `first`.
async fn tune(plan: &Plan, api_server: &ApiServerChoice, first: &mut Report) -> Tuning {
    let calls = first.stages.iter().flat_map(|it| &it.cloud_calls_by_action);
    let observed = Observed {
        limits: &plan.limits,
        called: calls.map(|(action, _)| action.as_str()).collect(),
        latency: plan.settings.latency,
    };
    let provider = plan.cloud.descriptor().cloud.provider();
    let limits = tuning::best_limits(
        &observed,
        &provider.map(|it| it.limits()).unwrap_or_default(),
    );
    let mut section = Table::new();
    tuning::apply(&mut section, &plan.cloud.to_string(), limits.clone());
    let mut tuning = Tuning {
        section: section.to_string(),
        run: None,
        verdict: None,
        finding: UNPROVEN.into(),
    };
    if plan.tune != Tune::Prove || !first.faults.is_empty() {
        return tuning;
    }
    say("running again with tuned limits; --no-tuned-run skips this");
    let faults = match repeated(&tuned(plan, limits), api_server).await {
        Ok(second) if second.faults.is_empty() => {
            let (verdict, finding) = tuning::judge(first, &second);
            (tuning.run, tuning.verdict, tuning.finding) =
                (Some(second.into()), Some(verdict), finding);
            return tuning;
        }
        Ok(second) => tuning.run.insert(second.into()).faults.clone(),
        Err(error) => vec![error.0],
    };
    tuning.finding = "The second run, with the limits below, failed.".into();
    (first.faults).extend(
        faults
            .iter()
            .map(|fault| format!("in the tuned run: {fault}")),
    );
    tuning
}

/// The same plan without the floor, and with `limits` for the cloud's calls.
fn tuned(plan: &Plan, limits: Table) -> Plan {
    let mut tuned = plan.clone();
    tuned.stages.retain(|stage| *stage != Stage::Floor);
    if let ControllerChoice::Drover { config, .. } = &mut tuned.controller {
        let config = config.get_or_insert_with(|| no_limits(plan));
        tuning::apply(config, &plan.cloud.to_string(), limits);
    }
    tuned
}

async fn once(plan: &Plan, api_server: &ApiServerChoice) -> Result<Report> {
    let mut report = Report {
        controller: plan.controller.to_string(),
        api: fleet::name(plan.api).into(),
        cloud: plan.cloud.to_string(),
        api_server: api_server.to_string(),
        machines: plan.machines,
        cores: usage::cores(),
        latency_seconds: plan.settings.latency.as_secs_f64(),
        boot_seconds: plan.settings.timing.boot.as_secs_f64(),
        workload: plan.workload(),
        runs: 1,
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
