//! `drover sandbox`, as a new user runs it. Processes are found in `/proc`.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use drover::sim::fleet::Cloud;
use drover::sim::process::{Process, Scratch};
use kube::config::Kubeconfig;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Objects, drover, eventually, name, on_each, phase, text};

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

    /// Waits until the fleet runs, and returns the value that it says to export.
    async fn export(&mut self, variable: &str) -> String {
        let printed = async || {
            self.process.check_running().unwrap();
            let log = self.process.log();
            let (_, rest) = log.split_once(&format!("export {variable}="))?;
            Some(rest.split_once('\n')?.0.trim_matches('\'').to_owned())
        };
        eventually(&format!("the sandbox prints its {variable}"), printed).await
    }

    async fn kubeconfig(&mut self) -> Kubeconfig {
        let path = self.export("KUBECONFIG").await;
        self.note_descendants();
        Kubeconfig::read_from(path).unwrap()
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

    /// Pastes into a shell the printed lines that set it up, and those under the sentence that begins
    /// with `lesson`. Returns what they print.
    async fn paste(&mut self, lesson: &str) -> String {
        let printed = async || {
            self.process.check_running().unwrap();
            Some(self.process.log()).filter(|log| log.contains("Ctrl-C stops everything."))
        };
        let log = eventually("the sandbox prints its guide", printed).await;
        let sets_up =
            |line: &&str| line.starts_with("  export ") || line.starts_with("  kubectl()");
        let setup = Vec::from_iter(log.lines().filter(sets_up)).join("\n");
        let mut paragraphs = log.split("\n\n").skip_while(|it| !it.starts_with(lesson));
        let lines = paragraphs.nth(1).unwrap_or_else(|| panic!("{log}"));
        let (folder, path) = (drover().parent().unwrap(), std::env::var("PATH").unwrap());
        let output = Command::new("bash")
            .args(["-exc", &format!("{setup}\n{lines}")])
            .env("PATH", format!("{}:{path}", folder.display()))
            .env("KUBECACHEDIR", self.scratch.path("kubectl"))
            .kill_on_drop(true)
            .output();
        let output = tokio::time::timeout(Duration::from_mins(3), output).await;
        let output = output.expect("the lines never end").unwrap();
        let [said, trace] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{said}\n{trace}");
        said
    }

    /// Waits until the Nodes, and so the VMs, have these instance types.
    async fn has_types(&mut self, mut wanted: Vec<&str>) {
        wanted.sort_unstable();
        let nodes = Objects::new(&self.client().await.0, "v1", "Node", None);
        eventually(&format!("the Nodes are {wanted:?}"), async || {
            let nodes = nodes.list().await.unwrap();
            let label = "/metadata/labels/node.kubernetes.io~1instance-type";
            let mut types = Vec::from_iter(nodes.iter().map(|node| text(node, label)));
            types.sort_unstable();
            (types == wanted).then_some(())
        })
        .await;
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

/// On a fleet of two, as the sandbox's guide has it. Returns with the Machine replaced.
async fn hold_a_drain_and_release_it(run: &mut Run, machines: &str) {
    let (client, namespace) = run.client().await;
    let objects = |version, kind| Objects::new(&client, version, kind, Some(&namespace));
    let (deployments, pods) = (objects("apps/v1", "Deployment"), objects("v1", "Pod"));
    let (web, labels) = (json!({ "name": "web" }), json!({ "app": "web" }));
    let selector = json!({ "matchLabels": labels });
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "web", "image": "web" }] } });
    let spec = json!({ "replicas": 2, "selector": selector, "template": pod });
    deployments
        .create(&json!({ "metadata": web, "spec": spec }))
        .await
        .unwrap();
    let budgets = objects("policy/v1", "PodDisruptionBudget");
    let spec = json!({ "selector": selector, "minAvailable": 2 });
    budgets
        .create(&json!({ "metadata": web, "spec": spec }))
        .await
        .unwrap();
    let healthy = async || {
        (budgets.get("web").await.unwrap()?["status"]["currentHealthy"] == 2).then_some(())
    };
    eventually("both pods are healthy", healthy).await;

    let pod = pods.get("web-0").await.unwrap().unwrap();
    let node = text(&pod, "/spec/nodeName");
    objects(machines, "Machine").delete(node).await.unwrap();
    let (config, cluster) = (
        run.export("DROVER_CONFIG").await,
        run.export("KUBECONFIG").await,
    );
    let flags = [
        "--config",
        &config,
        "--kubeconfig",
        &cluster,
        "--target-kubeconfig",
        &cluster,
    ];
    let explain = async |words: &[&str]| crate::tools::run(&[words, &flags].concat(), b"").await;
    let is_held = async || {
        let report = explain(&["explain", "-o", "json"]).await.json();
        let wait = &report["items"][0]["waits"][0];
        (wait["reason"] == "Drain" && text(wait, "/message").contains("web-0")).then_some(())
    };
    eventually("the drain is held", is_held).await;
    explain(&["explain", node])
        .await
        .expect(0, &["edit poddisruptionbudget web"]);

    let more = json!({ "spec": { "replicas": 3 } });
    deployments
        .patch_subresource("scale", "web", &more)
        .await
        .unwrap();
    let nodes = Objects::new(&client, "v1", "Node", None);
    eventually("the Node is replaced, and three pods run", async || {
        let (nodes, pods) = (nodes.list().await.unwrap(), pods.list().await.unwrap());
        let runs = |pod: &Value| text(pod, "/status/phase") == "Running" && name(pod) != "web-0";
        let is_replaced = nodes.len() == 2 && nodes.iter().all(|it| name(it) != node);
        (is_replaced && pods.len() == 3 && pods.iter().all(runs)).then_some(())
    })
    .await;
    run.reports("2 Running; VMs: 2").await;
}

#[tokio::test]
async fn cluster_apis_core_drains_a_machine_and_its_deployment_scales() {
    let mut run = Run::start(&["--machines", "2", "--api", "cluster-api", "--cloud", "gcp"]);
    let core = "cluster.x-k8s.io/v1beta1";
    hold_a_drain_and_release_it(&mut run, core).await;
    let (client, namespace) = run.client().await;
    let sets = Objects::new(&client, core, "MachineDeployment", Some(&namespace));
    let fewer = json!({ "spec": { "replicas": 1 } });
    sets.patch_subresource("scale", "workers", &fewer)
        .await
        .unwrap();
    run.reports("1 Running; VMs: 1").await;
}

#[tokio::test]
async fn gardeners_set_is_kept_only_until_its_own_controller_has_the_lease() {
    let mut run = Run::start(&["--machines", "1", "--api", "gardener"]);
    let (client, namespace) = run.client().await;
    let objects = |version, kind| Objects::new(&client, version, kind, Some(&namespace));
    let sets = objects("machine.sapcloud.io/v1alpha1", "MachineSet");
    let more = json!({ "spec": { "replicas": 2 } });
    sets.patch_subresource("scale", "workers", &more)
        .await
        .unwrap();
    run.reports("2 Running; VMs: 2").await;
    let lease = json!({ "metadata": { "name": "machine-controller-manager" }, "spec": { "holderIdentity": "go" } });
    objects("coordination.k8s.io/v1", "Lease")
        .create(&lease)
        .await
        .unwrap();
    let stopped = "is held, so its stand-in has stopped.";
    run.reports(&format!(
        "Lease {namespace}/machine-controller-manager {stopped}"
    ))
    .await;
}

#[tokio::test]
async fn the_printed_lines_roll_a_set_and_then_fall_back_on_every_cloud() {
    on_each(Cloud::ALL, async |cloud| {
        let mut run = Run::start(&["--machines", "1", "--cloud", &cloud.to_string()]);
        let (first, [second, _]) = (
            cloud.descriptor().instance_type,
            cloud.descriptor().other_types,
        );
        let said = run.paste("Roll the set").await;
        let (_, machines) = said.rsplit_once("NAME ").unwrap();
        assert!(
            machines.contains(second) && !machines.contains(first),
            "{said}"
        );
        run.has_types(vec![second]).await;

        let said = run.paste("Ask for").await;
        assert!(said.contains(first), "{said}");
        run.has_types(vec![first; 7]).await;
    })
    .await;
}

#[tokio::test]
async fn the_printed_lines_give_gardeners_new_machines_a_fallback_type_on_every_cloud() {
    on_each(Cloud::ALL, async |cloud| {
        let name = cloud.to_string();
        let mut run = Run::start(&["--machines", "1", "--api", "gardener", "--cloud", &name]);
        let (first, [second, _]) = (
            cloud.descriptor().instance_type,
            cloud.descriptor().other_types,
        );
        let said = run.paste("Ask for").await;
        assert_eq!(said.matches(second).count(), 6, "{said}");
        run.has_types([vec![first], vec![second; 6]].concat()).await;
    })
    .await;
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
