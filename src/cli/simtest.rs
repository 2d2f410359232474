//! `drover simtest`: runs the histories of some seeds, or tells the story of one.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::failure::Failure;
use crate::sim::deterministic::{Breach, Counts, History, Sabotage, Simulation, Tracer, history};
use crate::sim::{Context, Result};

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
    /// The same for a history in a file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["seeds", "from", "replay"])]
    history: Option<PathBuf>,
    /// Start no further seed once one has broken a promise
    #[arg(long)]
    fail_fast: bool,
    /// Shrink each history that breaks a promise, and write it to this folder [default: print the first]
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Break a safety rule, to see the simulation catch it
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// How many seeds run at once [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

/// A reader that has left, such as `head`, is no reason to stop.
fn print(line: String) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let simulation = Simulation::default();
    let breaches = match (&arguments.history, arguments.replay) {
        (Some(path), _) => arguments.tell(&simulation, read(path).map_err(Failure::usage)?),
        (None, Some(seed)) => arguments.tell(&simulation, history(seed)),
        (None, None) => arguments.search(&simulation),
    };
    breaches
        .map_err(Failure::job)?
        .map_or(Ok(()), |it| Err(Failure::job(it)))
}

fn read(path: &Path) -> Result<History> {
    let action = || format!("read the history {}", path.display());
    let text = crate::config::decode(&std::fs::read(path).cannot(action())?);
    History::parse(
        &text
            .ok_or("it is not text; save it as UTF-8")
            .cannot(action())?,
    )
    .cannot(action())
}

impl Arguments {
    fn sabotaged(&self, history: History) -> History {
        let sabotage = self.sabotage.or(history.sabotage);
        History {
            sabotage,
            ..history
        }
    }

    /// Like `search`, it returns what to say if a promise broke.
    fn tell(&self, simulation: &Simulation, history: History) -> Result<Option<String>> {
        let history = self.sabotaged(history);
        print(history.to_string());
        let filter = std::env::var("RUST_LOG").unwrap_or("info".into());
        let outcome = simulation.run(
            &history,
            Some(Tracer {
                filter,
                print: &mut print,
            }),
        )?;
        print(summary(
            outcome.counts,
            "",
            usize::from(outcome.breach.is_some()),
        ));
        let Some(breach) = outcome.breach else {
            return Ok(None);
        };
        print(breach.to_string());
        if self.keep.is_some() {
            self.keep(simulation, history, &breach, "shrunk")?;
        }
        Ok(Some("the history broke a promise".into()))
    }

    fn search(&self, simulation: &Simulation) -> Result<Option<String>> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = self.threads.map_or(cores, NonZeroUsize::get).min(cores);
        let seeds = Mutex::new(self.from..self.from.saturating_add(self.seeds));
        let (found, bar) = (
            Mutex::new((Counts::default(), Vec::new())),
            ProgressBar::new(self.seeds),
        );
        let next = || {
            seeds
                .lock()
                .next()
                .filter(|_| !self.fail_fast || found.lock().1.is_empty())
        };
        let work = || {
            while let Some(seed) = next() {
                let outcome = simulation.run(&self.sabotaged(history(seed)), None)?;
                let (counts, breaches) = &mut *found.lock();
                counts.add(outcome.counts);
                if let Some(breach) = outcome.breach {
                    bar.suspend(|| print(format!("seed {seed}: {breach}")));
                    breaches.push((seed, breach));
                }
                bar.inc(1);
            }
            Result::<()>::Ok(())
        };
        let began = Instant::now();
        std::thread::scope(|scope| {
            let others = Vec::from_iter((1..threads).map(|_| scope.spawn(work)));
            work()?;
            others
                .into_iter()
                .filter_map(|it| it.join().ok())
                .collect::<Result<()>>()
        })?;
        bar.finish_and_clear();
        let (counts, mut breaches) = found.into_inner();
        let took = format!(" in {:.1} s", began.elapsed().as_secs_f64());
        print(summary(counts, &took, breaches.len()));
        breaches.sort_by_key(|(seed, _)| *seed);
        for (seed, breach) in breaches
            .iter()
            .take(if self.keep.is_some() { usize::MAX } else { 1 })
        {
            self.keep(
                simulation,
                self.sabotaged(history(*seed)),
                breach,
                &format!("seed-{seed}"),
            )?;
        }
        let (count, seeds) = (breaches.len(), counts.seeds);
        Ok((breaches.first()).map(|(seed, _)| {
            format!("{count} of {seeds} seeds broke a promise; see the first with --replay {seed}")
        }))
    }

    fn keep(
        &self,
        simulation: &Simulation,
        history: History,
        breach: &Breach,
        name: &str,
    ) -> Result<()> {
        let short = simulation.shrink(history, breach.promise);
        let breach = simulation.run(&short, None)?.breach;
        let text = format!(
            "# {}\n{short}",
            breach.map(|it| it.to_string()).unwrap_or_default()
        );
        let Some(folder) = &self.keep else {
            print(format!("\n{text}"));
            return Ok(());
        };
        let path = folder.join(format!("{name}.toml"));
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text));
        written.cannot(format!("write {}", path.display()))?;
        print(format!("kept {}", path.display()));
        Ok(())
    }
}

fn summary(counts: Counts, took: &str, breaches: usize) -> String {
    let Counts {
        seeds,
        steps,
        machines,
        vms,
        crashes,
        faults,
        simulated,
    } = counts;
    let hours = simulated.as_secs() / 3600;
    format!(
        "{seeds} seeds{took}: {hours} simulated hours, {steps} steps, {machines} Machines, {vms} VMs, {crashes} crashes, {faults} faults, {breaches} breaches"
    )
}
