//! Makes the reference of config keys, flags and metrics from the code, and holds the pages in
//! `docs/reference` to it. `DROVER_BLESS=1 cargo test --lib reference` rewrites them.

mod configuration;
mod flags;
mod metrics;

use std::fmt::Display;
use std::fs;

use itertools::Itertools;

const BLESS: &str = "DROVER_BLESS=1 cargo test --lib reference";

#[track_caller]
fn assert_page(name: &str, body: &str) {
    let path = format!("docs/reference/{name}.md");
    let page = format!("<!-- Made from the code. Edit that, then run: {BLESS} -->\n{body}\n");
    if std::env::var_os("DROVER_BLESS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let stored = fs::read_to_string(&path).unwrap_or_default();
    let mut lines = stored.lines().zip_longest(page.lines());
    let first = lines.find(|pair| pair.as_ref().left() != pair.as_ref().right());
    assert_eq!(first, None, "{path} is out of date; run {BLESS}");
}

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| {
        let mut cells = row.iter().map(|cell| cell.replace('|', "\\|"));
        format!("| {} |", cells.join(" | "))
    });
    let rule = "|---".repeat(N);
    format!("| {} |\n{rule}|\n{}", head.join(" | "), rows.format("\n"))
}

/// Each item in backticks, with commas between.
fn code(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|it| format!("`{it}`")).join(", ")
}
