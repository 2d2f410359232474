//! How `drover run` starts and stops.

use std::path::Path;

use drover::sim::fleet::{Api, Cloud, Stage};
use drover::sim::port::Port;
use drover::sim::process::{Process, Scratch};
use drover::sim::simulator::{Fault, Gate};

use crate::support::{Setup, World, drover, eventually, own_plane, text};

/// The exit code and the `error:` lines of a run that is expected to end by itself.
async fn run(kubeconfig: &Path, config: Option<&str>) -> (Option<i32>, Vec<String>) {
    let scratch = Scratch::new().unwrap();
    if let Some(config) = config {
        scratch.write("drover.toml", config).unwrap();
    }
    let mut process = Process::spawn(drover(), &scratch.path("log"), |command| {
        command.env_clear().env("KUBECONFIG", kubeconfig);
        command
            .args(["run", "--config"])
            .arg(scratch.path("drover.toml"))
    })
    .unwrap();
    let status = eventually("drover exits", async || process.status()).await;
    let log = process.log();
    assert!(!log.contains("panicked"), "{log}");
    (
        status.code(),
        log.lines()
            .filter_map(|line| line.strip_prefix("error: "))
            .map(String::from)
            .collect(),
    )
}

/// Keeps a run off the default metrics port.
const QUIET: &str = "[metrics]\naddress = '127.0.0.1:0'\n";

fn assert_one_sentence((code, errors): (Option<i32>, Vec<String>), expected: i32, words: &str) {
    assert_eq!((code, errors.len()), (Some(expected), 1), "{errors:?}");
    assert!(
        errors[0].contains(words) && !errors[0].contains(['{', '}']),
        "{errors:?}"
    );
}

#[tokio::test]
async fn bad_settings_exit_2_with_every_problem_and_its_line() {
    let scratch = Scratch::new().unwrap();
    let absent = scratch.path("absent");
    assert_one_sentence(run(&absent, None).await, 2, "drover.toml");

    let config = "refresh_perod = '1s'\n\n[clouds.alibaba.rate_limit]\nper_second = -1\n";
    let (code, errors) = run(&absent, Some(config)).await;
    assert_eq!(code, Some(2));
    for (line, key) in [(":1", "refresh_perod"), (":4", "per_second")] {
        assert!(
            errors
                .iter()
                .any(|error| error.contains(line) && error.contains(key)),
            "{errors:?}"
        );
    }
}

#[tokio::test]
async fn a_missing_kubeconfig_is_said_in_one_sentence() {
    let scratch = Scratch::new().unwrap();
    assert_one_sentence(
        run(&scratch.path("absent"), Some(QUIET)).await,
        2,
        "KUBECONFIG",
    );
}

#[tokio::test]
async fn missing_crds_and_an_unreachable_api_server_are_each_said_in_one_sentence() {
    let plane = own_plane().await;
    let kubeconfig = plane.kubeconfig("w0", "default").unwrap();
    assert_one_sentence(run(&kubeconfig, Some(QUIET)).await, 2, "CRD");
    assert_one_sentence(
        run(&kubeconfig, Some(&format!("api = 'openshift'\n{QUIET}"))).await,
        1,
        "CRD",
    );
    plane.stop_api_server();
    assert_one_sentence(run(&kubeconfig, Some(QUIET)).await, 1, plane.url());
}

#[tokio::test]
async fn the_api_is_inferred_from_the_installed_crds() {
    let mut world = World::prepare(Setup::default().real()).await;
    world.config.remove("api");
    world.start_controller();
    world.add_running_machine("a").await;
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test]
async fn sigterm_exits_0_though_a_create_hangs_and_a_successor_finishes_the_job() {
    // The call would outlast the test, so the exit cannot be waiting for it.
    let config = toml::toml! { [timeouts] cloud_call = "1h" shutdown = "500ms" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default().real()
    })
    .await;
    world
        .cloud()
        .script("RunInstances", 1, Fault::HangAfterEffect(Gate::default()));
    let name = world.add_machine("a").await;
    world
        .until_true("the VM is made", || world.cloud().ever_made() == 1)
        .await;
    world.controller().stop();
    let code = eventually("drover exits", async || world.controller().exit_code()).await;
    assert_eq!(code, Some(0));
    world.start_controller();
    world.reaches(&name, Stage::Running).await;
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test]
async fn started_as_each_go_controller_is_it_takes_that_lease_and_makes_the_vm() {
    let cases = [
        (
            Api::Openshift,
            "machine-controller-manager",
            "cluster-api-provider-gcp-leader",
            "--logtostderr=true --v=3 --leader-elect=true --leader-elect-lease-duration=120s --namespace=NS \
          --feature-gates=A=true,B=false --max-concurrent-reconciles=10",
        ),
        (
            Api::Gardener,
            "drover",
            "machine-controller",
            "--control-kubeconfig=KUBECONFIG --target-kubeconfig=KUBECONFIG --namespace=NS --address=127.0.0.1 --port=0 \
          --machine-creation-timeout=20m --machine-drain-timeout=2h --machine-health-timeout=10m \
          --machine-safety-apiserver-statuscheck-timeout=30s --machine-safety-apiserver-statuscheck-period=1m \
          --machine-safety-orphan-vms-period=30m --v=3",
        ),
        (
            Api::ClusterApi,
            "manager",
            "controller-leader-election-capg",
            "--leader-elect --feature-gates=GKE=false,MachinePool=false --diagnostics-address=:0 \
          --insecure-diagnostics=false --v=0 --namespace=NS",
        ),
    ];
    futures::future::join_all(cases.map(async |(api, program, lease, line)| {
        let world = World::prepare(Setup {
            api,
            cloud: Cloud::Gcp,
            ..Setup::default().real()
        })
        .await;
        let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
        std::os::unix::fs::symlink(drover(), scratch.path(program)).unwrap();
        // The file only keeps the cloud and the ports on loopback.
        let (health, namespace) = (port.address().to_string(), world.namespace.clone());
        let mut config = toml::toml! {
            metrics.address = "127.0.0.1:0"
            health.address = health
            leader_election.namespace = namespace
        };
        config.insert("clouds".into(), world.config["clouds"].clone());
        let config = scratch.write("drover.toml", config.to_string()).unwrap();
        let line = line
            .replace("NS", &world.namespace)
            .replace("KUBECONFIG", world.kubeconfig().to_str().unwrap());
        let process = Process::spawn(scratch.path(program), &scratch.path("log"), |command| {
            command
                .env_clear()
                .env("KUBECONFIG", world.kubeconfig())
                .env("DROVER_CONFIG", config)
                .args(line.split_whitespace())
        })
        .unwrap();
        world.add_machine("a").await;
        eventually("the VM is made", async || {
            (world.cloud().ever_made() == 1).then_some(())
        })
        .await;
        let log = process.log();
        assert_eq!(log.matches("--v has no meaning").count(), 1, "{log}");
        assert!(
            log.contains(&format!("holding Lease {lease}")) && !log.contains("machineset"),
            "{log}"
        );
        assert!(
            log.contains(&format!("serving health on http://{}", port.address())),
            "{log}"
        );
    }))
    .await;
}

#[test]
fn completions_and_the_version_are_printed_and_a_stray_flag_is_refused() {
    let run = |line: &[&str]| {
        std::process::Command::new(drover())
            .env_clear()
            .args(line)
            .output()
            .unwrap()
    };
    let printed = |line| String::from_utf8(run(line).stdout).unwrap();
    assert!(printed(&["completions", "bash"]).contains("--config"));
    assert!(printed(&["--version"]).contains(env!("CARGO_PKG_VERSION")));
    for line in [&["--bogus"][..], &["run", "--confg=x"], &[]] {
        assert_eq!(run(line).status.code(), Some(2), "{line:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_is_logged_with_its_machine_and_cause_and_a_settled_fleet_logs_nothing() {
    let config = toml::toml! { log_format = "json" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    world
        .cloud()
        .script("RunInstances", usize::MAX, Fault::DropRequest);
    let name = world.add_machine("a").await;
    let doubt = async || {
        world
            .scrape()
            .await
            .sum("drover_oldest_unknown_outcome_seconds")
    };
    world
        .until("the outcome is unknown", async || {
            doubt().await.filter(|age| *age > 0.0)
        })
        .await;
    world.cloud().clear_faults();
    world.reaches(&name, Stage::Running).await;
    world.settle().await;
    assert_eq!(doubt().await, Some(0.0));
    assert!(
        world
            .scrape()
            .await
            .sum("drover_cloud_sweep_age_seconds")
            .is_some()
    );
    let settled = world.controller().log();
    world.idle(3).await;
    assert_eq!(world.controller().log(), settled);

    let id = world.vm(&name).id;
    world.remove(&name).await;
    let log = world.controller().log();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let done = Vec::from_iter(lines.filter(|line| line["outcome"] == "ok"));
    let summary = done
        .iter()
        .map(|line| format!("{} {}", text(line, "/message"), text(line, "/cause")));
    assert_eq!(
        Vec::from_iter(summary),
        [
            "RunInstances creation",
            "StopInstances deletion",
            "DeleteInstances deletion"
        ]
    );
    for line in &done {
        assert_eq!(
            line["span"]["machine"],
            format!("{}/{name}", world.namespace)
        );
        assert!(!text(line, "/request_id").is_empty(), "{line}");
    }
    let token = world.cloud().calls_of("RunInstances")[0]
        .parameter("ClientToken")
        .map(String::from);
    assert_eq!(
        (done[0]["token"].as_str(), text(&done[2], "/instance")),
        (token.as_deref(), &*id)
    );
}
