//! The config file: refused at start when it is bad, and followed while drover runs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use drover::sim::process::Scratch;
use rustix::process::Signal;
use toml::toml;

use crate::support::{Setup, World, drover};

const APPLIED: &str = "new rate limits apply";
const REFUSED: &str = "the old limits stay";

fn logged(world: &World, words: &str) -> usize {
    world.controller().log().matches(words).count()
}

async fn until_logged(world: &World, words: &str, times: usize) {
    world
        .until_true(words, || logged(world, words) >= times)
        .await;
}

/// A running controller, and the path and text of its config.
async fn started(setup: Setup) -> (World, PathBuf, String) {
    let world = World::start_with(setup).await;
    until_logged(&world, "serving metrics", 1).await;
    let path = world.controller().process().config_path();
    let text = fs::read_to_string(&path).unwrap();
    (world, path, text)
}

#[test]
fn a_bad_or_missing_config_exits_with_2_and_lists_every_problem() {
    let scratch = Scratch::new().unwrap();
    let bad = scratch
        .write("bad.toml", "refresh = '1s'\n[brake]\nwindow = 5\n")
        .unwrap();
    for (file, expected) in [
        (
            bad,
            &[
                "bad.toml:1: refresh: unknown key",
                "bad.toml:3: brake.window",
            ][..],
        ),
        (scratch.path("absent.toml"), &["absent.toml: no such file"]),
    ] {
        let mut command = Command::new(drover());
        command
            .env_clear()
            .env("KUBECONFIG", scratch.path("no-cluster"));
        let output = command
            .args(["run", "--config"])
            .arg(file)
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), errors.lines().count()),
            (Some(2), expected.len()),
            "{errors}"
        );
        assert!(
            expected.iter().all(|words| errors.contains(words)),
            "{errors}"
        );
    }
}

#[tokio::test]
async fn a_raised_limit_frees_waiting_creates_and_bad_edits_change_nothing() {
    let config = toml! { [clouds.alibaba.rate_limit.actions.RunInstances] per_second = 0.001 };
    let (world, path, text) = started(Setup {
        config,
        ..Setup::default().real()
    })
    .await;
    world.add_machines(3).await;
    world
        .until_true("the burst is spent", || world.cloud().ever_made() == 1)
        .await;

    let succeeded = async || {
        world
            .scrape()
            .await
            .sum("drover_config_last_reload_successful")
    };
    assert_eq!(succeeded().await, Some(1.0));
    let raised = text.replace("0.001", "100");
    fs::write(&path, format!("mistake = 1\n{raised}")).unwrap();
    until_logged(&world, "drover.toml:1: mistake: unknown key", 1).await;
    fs::write(&path, "").unwrap();
    until_logged(&world, "drover.toml: is empty", 1).await;
    fs::remove_file(&path).unwrap();
    until_logged(&world, "drover.toml: no such file", 1).await;
    world.idle(3).await;
    assert_eq!((logged(&world, REFUSED), world.cloud().ever_made()), (3, 1));
    assert_eq!(succeeded().await, Some(0.0));

    fs::write(&path, raised).unwrap();
    world.all_running(3).await;
    assert_eq!(succeeded().await, Some(1.0));
}

#[tokio::test]
async fn a_symlink_swap_and_sighup_both_reload() {
    let (world, path, text) = started(Setup::default().real()).await;
    // As in a ConfigMap's volume, the file is a link through a link, and only the second changes.
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, path.with_file_name("new")).unwrap();
        fs::rename(path.with_file_name("new"), path.with_file_name(name)).unwrap();
    };
    for (version, more) in [("1", ""), ("2", "[brake]\nmax_percent = 5\n")] {
        let folder = path.with_file_name(version);
        fs::create_dir(&folder).unwrap();
        let edited = format!("{text}\n[kubernetes.rate_limit]\nburst = {version}00\n{more}");
        fs::write(folder.join("drover.toml"), edited).unwrap();
    }
    link("1", "..data");
    link("..data/drover.toml", "drover.toml");
    until_logged(&world, APPLIED, 1).await;
    link("2", "..data");
    until_logged(&world, APPLIED, 2).await;
    until_logged(&world, "need a restart: brake", 1).await;

    world.controller().process().signal(Signal::HUP);
    until_logged(&world, "the rate limits are the same", 1).await;
}
