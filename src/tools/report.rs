//! What a command prints, and the wording that all of them share.

use std::time::Duration;

use comfy_table::{Table, presets};

use crate::telemetry::logs::one_line;

pub trait Report: serde::Serialize {
    /// Text from objects and clouds may be in these, as it came.
    fn lines(&self) -> Vec<String>;

    /// Whether the exit code is 0.
    fn is_clean(&self) -> bool;
}

pub fn only_if(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

/// Quoted for a shell, if it needs that.
pub fn shell_word(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-".contains(letter);
    match word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// `1 fault`, `2 faults`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", only_if(count != 1, "s"))
}

/// In its two largest units.
pub fn age(span: Duration) -> String {
    let (minutes, seconds) = (span.as_secs() / 60, span.as_secs() % 60);
    match (minutes / 1440, minutes / 60 % 24, minutes % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m{seconds}s"),
        (0, hours, minutes) => format!("{hours}h{minutes}m"),
        (days, hours, _) => format!("{days}d{hours}h"),
    }
}

/// Aligned as kubectl's are. With no rows there is no header either.
pub fn table<'a, const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [&'a str; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(one_line)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let lines = table.lines().map(|line| line.trim_end().to_owned());
    lines.filter(|_| !table.is_empty()).collect()
}
