//! `drover sandbox`, as a new user runs it. Processes are found in `/proc`.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;

use drover::sim::process::{Process, Scratch};
use kube::config::Kubeconfig;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Objects, drover, eventually, name, phase};

/// A sandbox with a temporary folder of its own, and every process that it was seen to start.
pub struct Run {
    process: Process,
    started: BTreeSet<u32>,
    scratch: Scratch,
}

/// The parent of a process, unless it has ended.
fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}

impl Run {
    pub fn start(flags: &[&str]) -> Self {
        let scratch = Scratch::new().unwrap();
        fs::create_dir(scratch.path("tmp")).unwrap();
        let process = Process::spawn(drover(), &scratch.path("log"), |command| {
            command
                .arg("sandbox")
                .args(flags)
                .env("TMPDIR", scratch.path("tmp"))
        });
        Self {
            process: process.unwrap(),
            started: BTreeSet::new(),
            scratch,
        }
    }

    fn note_descendants(&mut self) {
        let entries = fs::read_dir("/proc").unwrap();
        for pid in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
            if parent(pid).is_some_and(|parent| {
                parent == self.process.pid() || self.started.contains(&parent)
            }) {
                self.started.insert(pid);
            }
        }
    }

    async fn exit_code(&mut self) -> Option<i32> {
        let exited = async || {
            self.note_descendants();
            self.process.status()
        };
        let code = eventually("the sandbox exits", exited).await.code();
        // Releases our own tether on it. What it started is in other process groups.
        self.process.kill();
        code
    }

    /// Waits until the fleet runs, and returns the kubeconfig that is printed.
    async fn kubeconfig(&mut self) -> Kubeconfig {
        let printed = async || {
            self.process.check_running().unwrap();
            Some(
                self.process
                    .log()
                    .split_once("export KUBECONFIG=")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        let path = eventually("the sandbox prints its KUBECONFIG", printed).await;
        self.note_descendants();
        Kubeconfig::read_from(path.trim_matches('\'')).unwrap()
    }

    /// As the printed kubeconfig gives them: a client and its namespace.
    pub async fn client(&mut self) -> (kube::Client, String) {
        let kubeconfig = self.kubeconfig().await;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        let namespace = config.default_namespace.clone();
        (config.try_into().unwrap(), namespace)
    }

    /// Waits until this is the last thing that it has said.
    pub async fn reports(&mut self, line: &str) {
        let said = async || {
            self.process.check_running().unwrap();
            (self.process.log().lines().last() == Some(line)).then_some(())
        };
        eventually(&format!("the sandbox reports {line:?}"), said).await;
    }

    async fn leaves_nothing(&self) {
        assert!(
            self.started.len() >= 3,
            "etcd, the API server and the controller were seen"
        );
        eventually("its processes end", async || {
            self.started
                .iter()
                .all(|&pid| parent(pid).is_none())
                .then_some(())
        })
        .await;
        eventually("its files go", async || {
            fs::read_dir(self.scratch.path("tmp"))
                .unwrap()
                .next()
                .is_none()
                .then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn once_runs_a_fleet_deletes_it_and_leaves_nothing() {
    let mut run = Run::start(&["--once", "--machines", "3"]);
    assert_eq!(run.exit_code().await, Some(0), "{}", run.process.log());
    let log = run.process.log();
    assert!(
        log.contains("3 Machines Running") && log.contains("VMs made: 3. VMs left: 0."),
        "{log}"
    );
    run.leaves_nothing().await;
}

#[tokio::test]
async fn once_runs_a_gardener_fleet_on_either_cloud() {
    for cloud in ["alibaba", "gcp"] {
        let mut run = Run::start(&[
            "--once",
            "--machines",
            "3",
            "--api",
            "gardener",
            "--cloud",
            cloud,
        ]);
        assert_eq!(run.exit_code().await, Some(0), "{}", run.process.log());
        assert!(run.process.log().contains("VMs made: 3. VMs left: 0."));
    }
}

#[tokio::test]
async fn a_killed_sandbox_leaves_nothing() {
    let mut run = Run::start(&["--machines", "0"]);
    run.kubeconfig().await;
    run.process.kill();
    run.leaves_nothing().await;
}

#[tokio::test]
async fn scaling_and_an_unhealthy_node_do_what_a_user_expects_until_ctrl_c() {
    let mut run = Run::start(&["--machines", "1", "--heartbeats"]);
    let (client, namespace) = run.client().await;
    let objects = |kind| {
        Objects::new(
            &client,
            "machine.openshift.io/v1beta1",
            kind,
            Some(&namespace),
        )
    };
    let machines = objects("Machine");
    let sick = name(&machines.list().await.unwrap()[0]).to_owned();

    objects("MachineSet")
        .patch_subresource("scale", "workers", &json!({ "spec": { "replicas": 3 } }))
        .await
        .unwrap();
    let not_ready =
        json!({ "type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    let nodes = Objects::new(&client, "v1", "Node", None);
    nodes
        .patch_subresource(
            "status",
            &sick,
            &json!({ "status": { "conditions": [not_ready] } }),
        )
        .await
        .unwrap();
    eventually("three other Machines run", async || {
        let fleet = machines.list().await.unwrap();
        let sound = fleet
            .iter()
            .all(|machine| phase(machine) == "Running" && name(machine) != sick);
        (sound && fleet.len() == 3).then_some(())
    })
    .await;
    let leases = Objects::new(
        &client,
        "coordination.k8s.io/v1",
        "Lease",
        Some("kube-node-lease"),
    );
    eventually("a Node sends a heartbeat", async || {
        leases.list().await.unwrap().pop()
    })
    .await;

    run.process.signal(Signal::INT);
    assert_eq!(run.exit_code().await, Some(0), "{}", run.process.log());
    run.leaves_nothing().await;
}

#[tokio::test]
async fn a_bad_flag_exits_2_and_is_named() {
    for flags in [
        ["--machines", "many"],
        ["--machines", "50001"],
        ["--cloud", "nimbus"],
    ] {
        let mut run = Run::start(&flags);
        assert_eq!(run.exit_code().await, Some(2));
        assert!(
            run.process.log().contains(flags[0]),
            "{}",
            run.process.log()
        );
    }
}
