//! Logs, on stderr and filtered by `RUST_LOG`.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, Subscriber, error_span};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

use crate::model::ObjectKey;

/// Starts logging at `default`, unless `RUST_LOG` says otherwise.
pub fn init(default: Level, json: bool) {
    let wanted = EnvFilter::builder()
        .with_default_directive(default.into())
        .from_env_lossy();
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // Fails only if logging has already begun.
    let _ = subscriber(wanted, colour, json, io::stderr).try_init();
}

/// Makes the Machine a field of whatever is logged inside it, at any level.
pub fn about(machine: &ObjectKey) -> Span {
    error_span!("reconcile", %machine)
}

pub fn subscriber(
    wanted: EnvFilter,
    colour: bool,
    json: bool,
    writer: impl for<'w> MakeWriter<'w> + Clone + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    // HTTP libraries print headers and URLs below `warn`, and kube prints whole replies at it.
    let safe = Targets::new()
        .with_target("drover", Level::TRACE)
        .with_target("kube", LevelFilter::OFF)
        .with_default(Level::WARN);
    let fields = fmt::format::debug_fn(|line, field, value| {
        let text = one_line(&format!("{value:?}"));
        match field.name() {
            "message" => write!(line, "{text}"),
            name => write!(line, "{name}={text}"),
        }
    });
    let objects = fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_writer(writer.clone())
        .with_target(false)
        .log_internal_errors(false);
    let lines = fmt::layer()
        .with_writer(writer)
        .with_ansi(colour)
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(fields.delimited(" "));
    tracing_subscriber::registry()
        .with((!json).then_some(lines))
        .with(json.then_some(objects))
        .with(safe)
        .with(wanted)
}

/// Text from objects and clouds must not forge a log line or drive the terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() {
            true => line.extend(letter.escape_default()),
            false => line.push(letter),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn json_has_the_machine_as_a_field_of_the_span() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logs = subscriber(
            EnvFilter::new("warn"),
            false,
            true,
            Arc::new(file.reopen().unwrap()),
        );
        tracing::subscriber::with_default(logs, || {
            about(&ObjectKey::new("ns", "a")).in_scope(|| tracing::warn!("two\nlines"));
        });
        let line: serde_json::Value = serde_json::from_reader(file).unwrap();
        assert_eq!(line["span"]["machine"], "ns/a");
        assert_eq!(line["message"], "two\nlines");
    }

    #[test]
    fn trace_level_shows_only_our_own_detail_on_single_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logs = subscriber(
            EnvFilter::new("trace"),
            false,
            false,
            Arc::new(file.reopen().unwrap()),
        );
        tracing::subscriber::with_default(logs, || {
            tracing::trace!(target: "hyper::proto", "authorization: secret");
            tracing::warn!(target: "kube_client::client", "a secret reply");
            tracing::trace!(machine = %"a\nb", "ours");
        });
        let written = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(written.lines().count(), 1, "{written}");
        assert!(written.ends_with("ours machine=a\\nb\n"), "{written}");
    }
}
