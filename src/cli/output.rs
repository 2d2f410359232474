//! How a report reaches stdout.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::failure::Failure;
use crate::telemetry::logs::one_line;
use crate::tools::Report;

#[derive(Clone, clap::Args)]
pub struct Output {
    /// How to print the report
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

impl Output {
    /// Fails, with nothing more to say, if the report is not clean.
    pub fn report(&self, report: &impl Report) -> Result<(), Failure> {
        let text = match self.output {
            Format::Text => String::from_iter(report.lines().iter().map(|it| one_line(it) + "\n")),
            Format::Json => serde_json::to_string_pretty(report).map_err(Failure::job)? + "\n",
        };
        print(&text)?;
        report.is_clean().then_some(()).ok_or(Failure::job(""))
    }

    /// A line on the way to the report, which in JSON stands alone.
    pub fn note(&self, line: &str) {
        if matches!(self.output, Format::Text) {
            // The report itself tells of a closed stdout.
            let _ = print(&format!("{line}\n"));
        }
    }

    /// One entry of a report that has no end.
    pub fn line(&self, entry: &(impl Display + Serialize)) {
        let text = match self.output {
            Format::Text => one_line(&entry.to_string()),
            Format::Json => serde_json::to_string(entry).unwrap_or_default(),
        };
        // The metric still counts what a closed stdout cannot show.
        let _ = print(&(text + "\n"));
    }
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::job(error)),
        _ => Ok(()),
    }
}
