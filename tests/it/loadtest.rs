//! `drover loadtest`.

use std::process::Output;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{drover, eventually, name};

async fn loadtest(flags: &str, more: &[&str]) -> Output {
    let mut command = Command::new(drover());
    command.arg("loadtest").args(flags.split(' ')).args(more);
    command.kill_on_drop(true).output().await.unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn stages(output: &Output) -> Vec<Value> {
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(output)));
    report["stages"].as_array().unwrap().clone()
}

#[tokio::test]
async fn every_stage_is_measured_and_charted() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    let flags = "--machines 10 --latency 0s --boot 0s --stop 0s --idle 1s --stall-timeout 2m --output json --report";
    let output = loadtest(flags, &[page.to_str().unwrap()]).await;
    assert!(output.status.success(), "{}", stderr(&output));

    let stages = stages(&output);
    let column = |key: &str| Value::from_iter(stages.iter().map(|stage| stage[key].clone()));
    assert_eq!(
        column("stage"),
        json!(["floor", "create", "join", "restart", "idle", "delete"])
    );
    assert_eq!(column("machines_done"), json!([10, 10, 10, 10, 0, 10]));
    assert_eq!(column("vms_made"), json!([0, 10, 0, 0, 0, 0]));
    assert_eq!(stages[0]["api_writes"], 40);
    assert_eq!(stages[1]["cloud_calls_by_action"]["RunInstances"], 10);
    assert_eq!(
        std::fs::read_to_string(page)
            .unwrap()
            .matches("<svg")
            .count(),
        3
    );
}

#[tokio::test]
async fn a_restart_on_the_incumbents_fleet_needs_no_write() {
    let output = loadtest(
        "--machines 70 --stages restart --stall-timeout 2m --output json",
        &[],
    )
    .await;
    assert!(output.status.success(), "{}", stderr(&output));
    let restart = &stages(&output)[0];
    assert_eq!(restart["machines_done"], 70);
    assert_eq!(restart["api_writes_by_request"], json!({}));
}

#[tokio::test]
async fn a_seeded_fleet_in_memory_is_changed_during_the_sweep_and_then_deleted() {
    let flags = "--api-server memory --machines 150 --stages restart,idle,delete --change-during-sweep --secrets 2 \
        --latency 0s --boot 0s --stop 0s --idle 1s --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let [restart, idle, delete] = &stages(&output)[..] else {
        panic!("three stages were asked for");
    };
    assert_eq!(restart["machines_done"], 150);
    assert!(restart["during_sweep"]["create_seconds"].is_f64());
    assert!(restart["during_sweep"]["delete_seconds"].is_f64());
    assert!(
        idle["end_private_memory_mib"].as_f64().unwrap() < idle["end_memory_mib"].as_f64().unwrap()
    );
    assert!(idle["cpu_share_of_core"].is_f64() && idle["end_memory_mib"].is_f64());
    assert_eq!(delete["machines_done"], 150);
    assert_eq!(delete["api_writes_by_request"]["DELETE nodes"], 150);
    let gone = |key: &str| delete["vms_gone"][key].as_f64().unwrap();
    assert!(gone("first_share") <= gone("half_share") && gone("half_share") <= 1.0);
}

#[tokio::test]
async fn a_run_with_quotas_ends_with_a_valid_section_and_a_second_run() {
    let flags = "--api-server memory --cloud aws --machines 12 --no-nodes --stages create --latency 0s --boot 0s \
        --quota RunInstances=20,burst=3 --quota DescribeInstances=900 --cloud-limit 500 --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let (first, second) = (&report["stages"][0], &report["tuning"]["run"]["stages"][0]);
    assert_eq!(
        (&first["vms_made"], &second["vms_made"]),
        (&json!(12), &json!(12))
    );
    assert!(first["allowance_used"].is_f64() && report["tuning"]["verdict"].is_string());

    let folder = tempfile::tempdir().unwrap();
    let (config, section) = (
        folder.path().join("drover.toml"),
        report["tuning"]["section"].as_str().unwrap(),
    );
    assert!(
        section.contains("RunInstances") && section.contains("19.6"),
        "{section}"
    );
    std::fs::write(&config, section).unwrap();
    let check = Command::new(drover())
        .args(["config", "check"])
        .arg(config)
        .output()
        .await
        .unwrap();
    let said = String::from_utf8_lossy(&check.stdout);
    assert!(
        check.status.success() && !said.contains("rate_limit"),
        "{said}"
    );
}

#[tokio::test]
async fn a_repeated_run_can_be_compared_and_a_regression_fails() {
    let flags = "--api-server memory --machines 5 --stages delete --latency 0s --stop 0s --repeat 2 \
        --cloud-limit 100 --no-tuned-run --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (
            &report["runs"],
            &report["stages"][0]["spread"]["max"]["machines_done"]
        ),
        (&json!(2), &json!(5))
    );
    assert!(report["tuning"]["section"].is_string() && report["tuning"]["run"].is_null());

    let folder = tempfile::tempdir().unwrap();
    let [old, new, page] = ["old.json", "new.json", "page.html"]
        .map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&old, report.to_string()).unwrap();
    report["stages"][0]["api_writes_per_machine"] = json!(100);
    report["stages"][0]["spread"].take();
    std::fs::write(&new, report.to_string()).unwrap();
    let compare = async |one, other| {
        loadtest(
            "--max-regression 10% --report",
            &[&page, "--compare", one, other],
        )
        .await
    };
    assert_eq!(compare(&new, &old).await.status.code(), Some(0));
    let worse = compare(&old, &new).await;
    assert_eq!(worse.status.code(), Some(1));
    assert!(stderr(&worse).contains("new.json: delete: API writes per Machine rose"));
    assert!(
        std::fs::read_to_string(&page)
            .unwrap()
            .contains("<td class=\"fault\">100.00")
    );
}

#[tokio::test]
async fn a_fleet_that_gardener_made_needs_no_write_to_a_machine_or_node_and_can_be_deleted() {
    let flags =
        "--api gardener --machines 10 --stages restart,delete --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let stages = stages(&output);
    assert_eq!(
        stages[0]["api_writes_by_request"],
        json!({ "PATCH machineclasses": 1, "PATCH secrets": 2 })
    );
    assert_eq!(stages[1]["machines_done"], 10);
}

#[tokio::test]
async fn a_set_with_pods_makes_exactly_its_vms_and_leaves_none() {
    let flags = "--machines 5 --machine-set --pods-per-node 2 --stages create,delete --latency 0s --boot 0s --stop 0s --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let stages = stages(&output);
    let column = |key: &str| Value::from_iter(stages.iter().map(|stage| stage[key].clone()));
    assert_eq!(column("stage"), json!(["create", "join", "delete"]));
    assert_eq!(column("machines_done"), json!([5, 5, 5]));
    assert_eq!(column("vms_made"), json!([5, 0, 0]));
    assert_eq!(stages[2]["leaked_vms"], 0);
}

#[tokio::test]
async fn a_rollout_replaces_each_machine_once_within_its_bounds_and_no_sooner_than_the_least() {
    let flags = "--api-server memory --machines 6 --machine-set --pods-per-node 2 --stages create,rollout,delete \
        --max-surge 50% --latency 0s --boot 300ms --stop 200ms --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let stages = stages(&output);
    let column = |key: &str| Value::from_iter(stages.iter().map(|stage| stage[key].clone()));
    assert_eq!(
        column("stage"),
        json!(["create", "join", "rollout", "delete"])
    );
    assert_eq!(column("machines_done"), json!([6, 6, 6, 6]));
    assert_eq!(column("vms_made"), json!([6, 0, 6, 0]));
    assert_eq!(stages[2]["api_writes_by_request"]["POST pods/eviction"], 12);
    let rollout = &stages[2]["rollout"];
    let figures = [
        "rounds",
        "least_seconds",
        "most_machines",
        "most_vms",
        "fewest_ready_nodes",
    ];
    assert_eq!(
        json!(figures.map(|key| &rollout[key])),
        json!([2, 1.0, 9, 9, 6])
    );
    assert!(rollout["ratio"].as_f64().unwrap() >= 1.0);
}

#[tokio::test]
async fn chaos_costs_no_duplicate_no_leak_and_no_failed_machine() {
    // A hang would only make the test wait.
    let flags = "--chaos --machines 20 --hang-rate 0 --boot 1s --stop 0s --read-lag 1s --stall-timeout 2m --output json";
    let output = loadtest(flags, &[]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let stages = stages(&output);
    let column = |key: &str| Value::from_iter(stages.iter().map(|stage| stage[key].clone()));
    assert_eq!(column("machines_done"), json!([20, 20, 20]));
    assert_eq!(column("vms_made"), json!([20, 0, 0]));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let toll = json!({ "controller_kills": 6, "api_server_restarts": 2, "watch_expiries": 4 });
    assert_eq!(report["chaos"], toll);
}

/// The test is the faulty controller: it lets Machines go and never deletes a VM.
#[tokio::test]
async fn a_leaked_vm_fails_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    let command = format!(
        "ln -s \"$KUBECONFIG\" '{}'; sleep 600",
        kubeconfig.display()
    );
    let controller = async {
        let found = eventually("the controller is started", async || {
            Kubeconfig::read_from(&kubeconfig).ok()
        })
        .await;
        let mut config = kube::Config::from_custom_kubeconfig(found, &KubeConfigOptions::default())
            .await
            .unwrap();
        config.proxy_url = None;
        let client = kube::Client::try_from(config).unwrap();
        let namespace = Some(client.default_namespace());
        let machines = drover::sim::objects::Objects::new(
            &client,
            "machine.openshift.io/v1beta1",
            "Machine",
            namespace,
        );
        let _watch = machines
            .api()
            .watch(&Default::default(), "0")
            .await
            .unwrap();
        for machine in machines.list().await.unwrap() {
            machines
                .patch(name(&machine), &json!({ "metadata": { "finalizers": [] } }))
                .await
                .unwrap();
        }
        std::future::pending().await
    };
    let more = [command.as_str()];
    let output = tokio::select! {
        output = loadtest("--machines 3 --stages delete --stall-timeout 2m --output json --controller", &more) => output,
        never = controller => never,
    };
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(stages(&output)[0]["leaked_vms"], 3);
    assert!(stderr(&output).contains("error: leaked VMs: 3"));
}

#[tokio::test]
async fn bad_flags_are_refused_by_name() {
    for (flags, named) in [
        ("--machines 0", "--machines"),
        ("--boot 10", "--boot"),
        ("--cloud-limit NaN", "--cloud-limit"),
        ("--error-rate 60% --throttle-rate 0.4", "--error-rate"),
        ("--machine-set --stages restart", "--machine-set"),
        ("--stages create,rollout", "--machine-set"),
        (
            "--machine-set --stages create,rollout --no-nodes",
            "--no-nodes",
        ),
        (
            "--machine-set --stages create,rollout --max-surge 0",
            "--max-surge",
        ),
        ("--max-unavailable 101%", "--max-unavailable"),
        ("--chaos --stages idle", "--chaos"),
        ("--chaos --api-server memory", "--api-server real"),
        ("--change-during-sweep --stages idle", "restart"),
        ("--compare no-such.json b.json", "no-such.json"),
        ("--compare a.json b.json --machines 5", "--machines"),
        ("--max-regression 5%", "--compare"),
        ("--config no-such.toml", "no-such.toml"),
        ("--binary no-such/drover", "--binary"),
        ("--report no-such-folder/report.html", "--report"),
    ] {
        let output = loadtest(flags, &[]).await;
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(stderr(&output).contains(named), "{}", stderr(&output));
    }
}
