//! The commands that look and change nothing. They judge with the controller's own parsers and
//! state machines, and reach a cloud through its dispatcher and rate limits.

pub mod audit;
pub mod explain;
mod family;
mod leases;
pub mod preflight;
mod samples;
mod session;
mod snapshot;
mod survey;
pub mod validate;

use std::time::Duration;

use comfy_table::{Table, presets};

pub use self::session::{Namespaces, Options, Session, ToolError};
use crate::telemetry::logs::one_line;

/// What a command prints.
pub trait Report: serde::Serialize {
    /// Text from objects and clouds may be in these, as it came.
    fn lines(&self) -> Vec<String>;

    /// Whether the exit code is 0.
    fn is_clean(&self) -> bool;
}

/// `1 fault`, `2 faults`.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In its two largest units.
fn age(span: Duration) -> String {
    let seconds = span.as_secs();
    match (
        seconds / 86_400,
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
    ) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (0, hours, minutes, _) => format!("{hours}h{minutes}m"),
        (days, hours, ..) => format!("{days}d{hours}h"),
    }
}

/// Aligned as kubectl's are. With no rows there is no header either.
fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let lines = table.lines().map(|line| line.trim_end().to_owned());
    lines.filter(|_| !table.is_empty()).collect()
}
