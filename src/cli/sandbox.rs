//! `drover sandbox`: a control plane, a simulated cloud and the controller, all on this computer.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::failure::Failure;
use crate::sim::envtest::Binaries;
use crate::sim::fleet::{Api, Cloud, Stage, Tally, check_pair};
use crate::sim::progress::say;
use crate::sim::sandbox::{MAX_MACHINES, Sandbox};
use crate::sim::{Context, Error, Result};
use crate::telemetry::logs;

const TICK: Duration = Duration::from_millis(200);
/// How often progress is printed where there is no terminal to draw a bar on.
const LINE_PERIOD: Duration = Duration::from_secs(2);
/// How long the fleet may stand still on its way up or down.
const STALL: Duration = Duration::from_mins(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// How many Machines to start with, up to 50000
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_MACHINES)))]
    machines: u16,
    /// Delete the fleet once it runs, check that no VM is left, and exit
    #[arg(long)]
    once: bool,
    /// The Machine API to serve
    #[arg(long, default_value = "openshift", ignore_case = true)]
    api: Api,
    /// The cloud to simulate
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    cloud: Cloud,
    /// Have each Node renew a Lease every ten seconds, as a real kubelet does
    #[arg(long)]
    heartbeats: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    check_pair(arguments.api, arguments.cloud).map_err(Failure::usage)?;
    logs::init(Level::WARN, false);
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::job)?;
    // Whichever branch loses is dropped, which stops every process that it started.
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            heard = interruption() => match heard.cannot("listen for signals") {
                Ok(()) if arguments.once => Err(Error("interrupted before the check was done".into())),
                heard => heard,
            },
            outcome = run_fleet(&arguments) => outcome,
        }
    });
    runtime.shutdown_background();
    outcome.map_err(Failure::job)
}

async fn interruption() -> io::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn run_fleet(arguments: &Arguments) -> Result<()> {
    let (api, cloud, wanted) = (arguments.api, arguments.cloud, arguments.machines.into());
    let machines = format!("{wanted} Machine{}", if wanted == 1 { "" } else { "s" });
    say("Looking for etcd and kube-apiserver (the first run downloads them)");
    let binaries = Binaries::find().await?;
    say(format!("Starting {binaries}"));
    let mut sandbox = Sandbox::start(&binaries, api, cloud, arguments.heartbeats).await?;

    sandbox.create_fleet(wanted).await?;
    follow(&mut sandbox, wanted, |tally| tally.at(Stage::Running)).await?;
    report(&format!("{machines} Running on simulated {cloud} VMs."))?;
    if !arguments.once {
        report(&sandbox.guide(&binaries, wanted).await?)?;
        return report_changes(&mut sandbox).await;
    }
    sandbox.delete_fleet().await?;
    let gone = |tally: &Tally| wanted.saturating_sub(tally.total());
    follow(&mut sandbox, wanted, gone).await?;
    sandbox.check_nothing_is_left(wanted).await?;
    report(&format!(
        "{machines} deleted. VMs made: {wanted}. VMs left: 0."
    ))
}

/// Shows progress until `done` counts `goal` Machines.
async fn follow(sandbox: &mut Sandbox, goal: usize, done: impl Fn(&Tally) -> usize) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed:>3}  {wide_msg}");
    let bar = ProgressBar::new(goal as u64).with_style(style.cannot("draw progress")?);
    let (mut last, mut changed) = (Tally::default(), Instant::now());
    let (mut printed, mut next_line) = (Tally::default(), Instant::now());
    loop {
        let tally = sandbox.tally()?;
        if done(&tally) >= goal {
            return Ok(());
        }
        if tally != last {
            (last, changed) = (tally, Instant::now());
        }
        if last.at(Stage::Failed) > 0 || changed.elapsed() > STALL {
            return Err(sandbox.failure(&format!("is stuck at {last}")));
        }
        bar.set_position(done(&last) as u64);
        bar.set_message(last.to_string());
        if bar.is_hidden() && last != printed && Instant::now() >= next_line {
            say(&last);
            (printed, next_line) = (last.clone(), Instant::now() + LINE_PERIOD);
        }
        sleep(TICK).await;
    }
}

/// Reports each change of the fleet, for as long as everything runs.
async fn report_changes(sandbox: &mut Sandbox) -> Result<()> {
    let mut last = (sandbox.tally()?, sandbox.vm_count());
    loop {
        sleep(Duration::from_secs(1)).await;
        let now = (sandbox.tally()?, sandbox.vm_count());
        if now != last {
            say(format!("{}; VMs: {}", now.0, now.1));
            last = now;
        }
    }
}

fn report(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").cannot("write to stdout")
}
