//! `drover simtest`: runs seeds of the deterministic simulation, or tells the story of one.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::failure::Failure;
use crate::sim::deterministic::{Breach, Report, Sabotage, Simulation};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this seed alone, and print each of its steps
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Break a safety rule, to see the simulation catch it
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// How many seeds run at once [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let simulation = Simulation::new(arguments.sabotage).map_err(Failure::job)?;
    let began = Instant::now();
    let report = match arguments.replay {
        Some(seed) => {
            // A reader that has left, such as `head`, is no reason to stop.
            let print = |line| drop(writeln!(io::stdout(), "{line}"));
            simulation.run(seed, Some(Box::new(print)))
        }
        None => {
            let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
            let threads = arguments.threads.map_or(cores, NonZeroUsize::get);
            let seeds = arguments.from..arguments.from.saturating_add(arguments.seeds);
            let bar = ProgressBar::new(arguments.seeds);
            let report = simulation.run_all(seeds, threads.min(cores), || bar.inc(1));
            bar.finish_and_clear();
            report
        }
    };
    print(&report, began.elapsed()).map_err(Failure::job)?;
    match report.breaches.as_slice() {
        [] => Ok(()),
        all @ [Breach { seed, .. }, ..] => Err(Failure::job(format!(
            "{} of {} seeds broke a promise; see the first with --replay {seed}",
            all.len(),
            report.counts.seeds
        ))),
    }
}

fn print(report: &Report, took: Duration) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for breach in &report.breaches {
        let (seed, promise) = (breach.seed, breach.promise);
        writeln!(out, "seed {seed}: {promise:?}: {}", breach.detail)?;
    }
    let (counts, breaches, seconds) = (report.counts, report.breaches.len(), took.as_secs_f64());
    writeln!(
        out,
        "{} seeds in {seconds:.1} s: {} steps, {} Machines, {} VMs, {} crashes, {} faults, {breaches} breaches",
        counts.seeds, counts.steps, counts.machines, counts.vms, counts.crashes, counts.faults
    )
}
