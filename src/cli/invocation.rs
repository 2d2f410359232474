//! Started as a Go controller is, with flags and no command, drover does that one's job.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Args, Command};

use super::{run, termination_handler};
use crate::config::Flags;

const HANDLER: &str = "termination-handler";

/// Splits a command line into drover's own, and the flags of the Go controllers.
pub fn read(line: impl Iterator<Item = OsString>) -> (Vec<OsString>, Flags) {
    let line = Vec::from_iter(line);
    let words: Option<Vec<&str>> = line.iter().map(|word| word.to_str()).collect();
    let (program, rest, is_run) = match words.as_deref() {
        Some([program, rest @ ..]) if Path::new(program).ends_with(HANDLER) => {
            let mut left = Vec::from_iter(rest.iter().map(|word| (*word).to_owned()));
            let discard = |own: &[&str]| Flags::discard(&mut left, own);
            let flags = with_own_flags::<termination_handler::Arguments>(discard);
            return (command(HANDLER, left), flags);
        }
        Some([program, "run", rest @ ..]) => (program, rest, true),
        Some([program, rest @ ..]) if rest.first().is_none_or(|first| is_flag_of_run(first)) => {
            (program, rest, false)
        }
        _ => return (line, Flags::default()),
    };
    let name = Path::new(program).file_name().unwrap_or_default();
    let mut left = Vec::from_iter(rest.iter().map(|word| (*word).to_owned()));
    let flags = with_own_flags::<run::Arguments>(|own| {
        Flags::extract(&name.to_string_lossy(), &mut left, own)
    });
    if !is_run && flags.replacing.is_none() && left.len() == rest.len() {
        return (line, flags);
    }
    (command("run", left), flags)
}

fn with_own_flags<A: Args>(extract: impl FnOnce(&[&str]) -> Flags) -> Flags {
    let command = A::augment_args(Command::new(""));
    let long = command.get_arguments().filter_map(Arg::get_long);
    extract(&Vec::from_iter(
        long.chain(["o", "help", "h", "version", "V"]),
    ))
}

fn command(name: &str, arguments: Vec<String>) -> Vec<OsString> {
    let line = ["drover".into(), name.into()].into_iter().chain(arguments);
    line.map(OsString::from).collect()
}

fn is_flag_of_run(word: &str) -> bool {
    word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word)
}
