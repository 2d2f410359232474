//! Started as a Go controller is, with flags and no command, drover does `run`.

use std::ffi::OsString;
use std::path::Path;

use super::run::OWN_FLAGS;
use crate::config::Flags;

/// Splits a command line into drover's own, and the flags of the Go controllers.
pub fn read(line: impl Iterator<Item = OsString>) -> (Vec<OsString>, Flags) {
    let line = Vec::from_iter(line);
    let words: Option<Vec<&str>> = line.iter().map(|word| word.to_str()).collect();
    let (program, rest, is_run) = match words.as_deref() {
        Some([program, "run", rest @ ..]) => (program, rest, true),
        Some([program, rest @ ..]) if rest.first().is_none_or(|first| is_flag_of_run(first)) => {
            (program, rest, false)
        }
        _ => return (line, Flags::default()),
    };
    let name = Path::new(program)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut own = Vec::from_iter(rest.iter().map(|word| (*word).to_owned()));
    let flags = Flags::extract(&name, &mut own, &OWN_FLAGS);
    if !is_run && flags.replacing.is_none() && own.len() == rest.len() {
        return (line, flags);
    }
    let start = ["drover", "run"].map(String::from);
    (
        start.into_iter().chain(own).map(OsString::from).collect(),
        flags,
    )
}

fn is_flag_of_run(word: &str) -> bool {
    word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word)
}
