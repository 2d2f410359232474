//! The deterministic simulation: that it replays, that it can fail, and what it once found.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use clap::ValueEnum;
use drover::sim::deterministic::{History, Promise, Sabotage, Simulation, Tracer, history};
use drover::sim::fleet;

use crate::support::{drover, repository};

/// Each with the promise that its first line names.
fn kept(folder: &str) -> Vec<(String, String, History)> {
    let files = fs::read_dir(repository("tests/histories").join(folder)).unwrap();
    let read = |path: &Path| {
        let text = fs::read_to_string(path).unwrap();
        let promise = text.split([' ', ':']).nth(1).unwrap().to_owned();
        (
            path.display().to_string(),
            promise,
            History::parse(&text).unwrap(),
        )
    };
    files.map(|file| read(&file.unwrap().path())).collect()
}

fn simtest(arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(drover())
        .arg("simtest")
        .args(arguments)
        .env_clear()
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

#[test]
fn every_sabotage_breaks_a_promise_that_its_history_otherwise_keeps() {
    let (simulation, all) = (Simulation::default(), kept("sabotaged"));
    for sabotage in Sabotage::value_variants() {
        let found = all.iter().find(|(.., it)| it.sabotage == Some(*sabotage));
        let (path, promise, history) =
            found.unwrap_or_else(|| panic!("{sabotage:?} has no history"));
        let outcome = simulation.run(history, None).unwrap();
        let broken = outcome.breach.map(|it| format!("{:?}", it.promise));
        assert_eq!(broken.as_ref(), Some(promise), "{path}");
        let sound = History {
            sabotage: None,
            ..history.clone()
        };
        let limit = outcome.counts.simulated + Duration::from_secs(1);
        let outcome = simulation.run_until(&sound, None, Some(limit)).unwrap();
        assert_eq!(outcome.breach, None, "{path} without its sabotage");
    }
}

#[test]
fn the_histories_that_once_broke_a_promise_keep_it() {
    let (simulation, all) = (Simulation::default(), kept("fixed"));
    assert!(!all.is_empty());
    for (path, _, history) in all {
        assert_eq!(
            simulation.run(&history, None).unwrap().breach,
            None,
            "{path}"
        );
    }
}

#[test]
fn a_seed_replays_byte_for_byte_on_every_pair_and_a_trace_changes_nothing() {
    let (simulation, limit) = (Simulation::default(), Some(Duration::from_mins(6)));
    let trace = |history: &History| {
        let mut lines = Vec::new();
        let tracer = Tracer {
            filter: "debug".into(),
            print: &mut |line| lines.push(line),
        };
        (
            simulation.run_until(history, Some(tracer), limit).unwrap(),
            lines,
        )
    };
    let mut pairs = BTreeSet::new();
    for history in (0..50)
        .map(history)
        .filter(|it| pairs.insert(it.pair.clone()))
    {
        let (outcome, lines) = trace(&history);
        assert!(lines.iter().any(|it| it.contains("by a call")), "{history}");
        let again = std::thread::scope(|scope| scope.spawn(|| trace(&history)).join().unwrap());
        let difference = lines.iter().zip(&again.1).find(|(one, other)| one != other);
        assert_eq!(
            (difference, lines.len()),
            (None, again.1.len()),
            "{history}"
        );
        assert_eq!(
            simulation.run_until(&history, None, limit).unwrap(),
            outcome
        );
    }
    assert_eq!(pairs.len(), fleet::pairs().len());
}

#[test]
fn every_history_reads_back_from_its_text() {
    for history in (0..200).map(history) {
        assert_eq!(History::parse(&history.to_string()).unwrap(), history);
    }
}

#[test]
fn a_failure_is_shrunk_and_kept_as_a_history_that_fails_again() {
    let folder = tempfile::tempdir().unwrap();
    let (code, said) = simtest(&[
        "--seeds",
        "1",
        "--sabotage",
        "unstored-intent",
        "--keep",
        folder.path().to_str().unwrap(),
    ]);
    assert_eq!(code, Some(1), "{said}");
    assert!(said.contains("see the first with --replay 0"), "{said}");
    let path = folder.path().join("seed-0.toml");
    let short = History::parse(&fs::read_to_string(&path).unwrap()).unwrap();
    assert!(history(0).steps.len() > 10);
    assert_eq!(short.steps.len(), 1, "{short}");
    let (code, said) = simtest(&["--history", path.to_str().unwrap()]);
    assert_eq!(code, Some(1), "{said}");
    assert!(said.contains(&format!("{:?}: ", Promise::NoLeak)), "{said}");
}

#[test]
fn a_bad_history_is_refused_with_its_cause() {
    let (folder, sound) = (tempfile::tempdir().unwrap(), history(0));
    let (path, text) = (folder.path().join("bad.toml"), sound.to_string());
    for (old, new, cause) in [
        (
            sound.pair.as_str(),
            "nobody/nowhere",
            "make it one of openshift/",
        ),
        ("at = 0", "at = 1500", "at must be less than 1500"),
        ("scale", "scael", "unknown variant `scael`"),
        ("chance", "chanse", "unknown field `chanse`"),
    ] {
        fs::write(&path, text.replacen(old, new, 1)).unwrap();
        let (code, said) = simtest(&["--history", path.to_str().unwrap()]);
        assert_eq!(code, Some(2), "{said}");
        assert!(said.contains("bad.toml") && said.contains(cause), "{said}");
    }
}
