//! Started as a Go controller is, with flags and no command, drover does `run`.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Args, Command};

use super::run;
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
    let name = Path::new(program).file_name().unwrap_or_default();
    let run = run::Arguments::augment_args(Command::new("run"));
    let long = run.get_arguments().filter_map(Arg::get_long);
    let own = Vec::from_iter(long.chain(["o", "help", "h", "version", "V"]));
    let mut left = Vec::from_iter(rest.iter().map(|word| (*word).to_owned()));
    let flags = Flags::extract(&name.to_string_lossy(), &mut left, &own);
    if !is_run && flags.replacing.is_none() && left.len() == rest.len() {
        return (line, flags);
    }
    let line = ["drover".into(), "run".into()].into_iter().chain(left);
    (line.map(OsString::from).collect(), flags)
}

fn is_flag_of_run(word: &str) -> bool {
    word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word)
}
