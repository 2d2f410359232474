//! What Prometheus's Go client says of a process's files. Without `/proc` there are no such series.

use std::{fmt, fs};

use crate::telemetry::page::{Labels, Page};

pub(super) fn write(page: &mut Page<'_>) -> fmt::Result {
    let alone = |value: usize| -> (Labels<0>, _) { ([], value) };
    let open = fs::read_dir("/proc/self/fd").map(Iterator::count);
    let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    page.help("Open file descriptors.")
        .gauges("process_open_fds", open.map(alone))?;
    page.help("The limit on open file descriptors.")
        .gauges("process_max_fds", soft_limit(&limits).map(alone))
}

fn soft_limit(limits: &str) -> Option<usize> {
    let (_, rest) = limits.split_once("Max open files")?;
    rest.split_whitespace().next()?.parse().ok()
}
