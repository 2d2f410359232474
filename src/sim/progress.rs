//! Shows on stderr how far a step has come: a bar on a terminal, otherwise a line now and then.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(10);

/// Progress that nobody reads is no reason to stop.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(step: impl Display, total: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix:>8} {bar:30} {pos}/{len} {elapsed}");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_prefix(step.to_string())
            .with_finish(ProgressFinish::Abandon);
        Self {
            bar,
            last_line: Instant::now(),
        }
    }

    pub fn set(&mut self, done: usize) {
        self.bar.set_position(done as u64);
        if self.last_line.elapsed() >= BETWEEN_LINES {
            self.line();
        }
    }

    fn line(&mut self) {
        self.last_line = Instant::now();
        if self.bar.is_hidden() {
            let (step, done, total) = (
                self.bar.prefix(),
                self.bar.position(),
                self.bar.length().unwrap_or(0),
            );
            say(format!(
                "{step}: {done}/{total} after {} s",
                self.bar.elapsed().as_secs()
            ));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line();
    }
}
