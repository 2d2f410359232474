//! drover as OpenShift's machine-api-operator runs it: under its names, with its arguments and
//! its roles.

mod containers;
mod install;
mod spot;

use std::ffi::OsStr;
use std::path::PathBuf;

use drover::sim::envtest::ADMIN;
use drover::sim::fleet::Stage;
use drover::sim::objects::create_all;
use drover::sim::process::{Process, Scratch};
use serde_json::{Value, json};

use crate::support::{World, drover, eventually, name, text};

const CONTROLLERS: &str = "machine-api-controllers";
const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";

/// A group, its resources, and the verbs on them.
type Rule = (&'static str, &'static str, &'static str);

const ALL: &str = "get list watch create update patch delete";
/// What every release from 4.10 on grants `machine-api-controllers`, less the kinds that no drover
/// knows of.
const IN_NAMESPACE: &[Rule] = &[
    ("machine.openshift.io", "*", "*"),
    ("", "configmaps secrets", ALL),
    ("", "events", "create list watch patch"),
    ("coordination.k8s.io", "leases", ALL),
];
const IN_CLUSTER: &[Rule] = &[
    ("", "nodes", ALL),
    ("", "pods", "get list watch"),
    ("", "pods/eviction", "create"),
    ("apps", "daemonsets", "get list watch"),
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
    (
        "config.openshift.io",
        "infrastructures dnses",
        "get list watch",
    ),
];
/// As much of a kubelet's rights as the termination handler may count on.
const OF_KUBELET: &[Rule] = &[("", "nodes", "get"), ("", "nodes/status", "patch")];

/// A ServiceAccount of the world's namespace.
struct Account {
    user: String,
    kubeconfig: PathBuf,
    scratch: Scratch,
}

impl Account {
    async fn grant(world: &World, account: &str, local: &[Rule], global: &[Rule]) -> Self {
        let (namespace, rbac) = (&world.namespace, "rbac.authorization.k8s.io");
        let (name, version) = (world.name(account), format!("{rbac}/v1"));
        let subject = json!({"kind": "ServiceAccount", "name": account, "namespace": namespace});
        let words = |text: &'static str| Vec::from_iter(text.split(' '));
        let rule = |it: &Rule| json!({"apiGroups": [it.0], "resources": words(it.1), "verbs": words(it.2)});
        for (kind, rules, metadata) in [
            ("Role", local, json!({"name": name, "namespace": namespace})),
            ("ClusterRole", global, json!({"name": name})),
        ] {
            let rules = Vec::from_iter(rules.iter().map(rule));
            let role =
                json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules});
            let binding = json!({
                "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": kind, "name": name}, "subjects": [subject],
            });
            create_all(&world.client, [role, binding]).await.unwrap();
        }
        let metadata = json!({"name": account, "namespace": namespace});
        world
            .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = http::Request::post(path).header("content-type", "application/json");
        let reply = world
            .client
            .request::<Value>(request.body(b"{}".to_vec()).unwrap());
        let reply = reply.await.unwrap();
        let kubeconfig = world
            .plane()
            .kubeconfig_text(text(&reply, "/status/token"), namespace);
        let scratch = Scratch::new().unwrap();
        Self {
            user: format!("system:serviceaccount:{namespace}:{account}"),
            kubeconfig: scratch.write("kubeconfig", kubeconfig).unwrap(),
            scratch,
        }
    }

    /// Starts drover under this name, with `line` split at its spaces.
    fn start(&self, world: &World, program: &str, line: &str, more: &[(&str, &OsStr)]) -> Process {
        let folder = tempfile::tempdir_in(self.scratch.path("")).unwrap().keep();
        std::os::unix::fs::symlink(drover(), folder.join(program)).unwrap();
        let process = Process::spawn(folder.join(program), &folder.join("log"), |command| {
            command
                .env_clear()
                .env("KUBECONFIG", &self.kubeconfig)
                .env("SSL_CERT_FILE", world.plane().certificate())
                .envs(more.iter().copied())
                .args(line.split_whitespace())
        });
        process.unwrap()
    }

    /// The DaemonSet's pod on this Node, with a simulator in the metadata service's place.
    async fn handler(&self, world: &World, node: &str, metadata: &str, seconds: u32) -> Process {
        let line = format!(
            "--logtostderr=true --v=3 --node-name={node} --namespace={} --poll-interval-seconds={seconds}",
            world.namespace
        );
        let endpoint = [("DROVER_METADATA_ENDPOINT", metadata.as_ref())];
        let handler = self.start(world, "termination-handler", &line, &endpoint);
        logs(&handler, "watching for a termination notice").await;
        handler
    }

    fn requests(&self, world: &World) -> Vec<drover::sim::envtest::Request> {
        world.plane().requests(&self.user).unwrap()
    }
}

async fn logs(process: &Process, words: &str) {
    let said = async || process.log().contains(words).then_some(());
    eventually(&format!("the log says {words}"), said).await;
}

/// The health check that every cluster has.
async fn add_termination_check(world: &World) {
    let mut check = world.scenario.health_check("termination").unwrap();
    check["spec"] = json!({
        "selector": {"matchLabels": {INTERRUPTIBLE: ""}},
        "unhealthyConditions": [{"type": "Terminating", "status": "True", "timeout": "0s"}],
        "maxUnhealthy": "100%",
        "nodeStartupTimeout": "0",
    });
    world.create(&check).await;
}

/// Waits for `count` Running Machines, none of them `former`, whose Nodes the DaemonSet selects.
async fn spot_fleet(world: &World, count: usize, former: &[String]) -> Vec<String> {
    eventually(&format!("{count} new spot Machines run"), async || {
        let machines = world.machines().list().await.unwrap();
        let nodes = world.own_nodes().await;
        let names = Vec::from_iter(machines.iter().map(|it| name(it).to_owned()));
        let runs = |it: &Value| world.scenario.stage(&it["status"]) == Stage::Running;
        let is_spot = |it: &Value| it["metadata"]["labels"][INTERRUPTIBLE] == "";
        let is_done = (machines.len(), nodes.len()) == (count, count)
            && machines.iter().all(runs)
            && machines.iter().chain(&nodes).all(is_spot)
            && !names.iter().any(|it| former.contains(it));
        is_done.then_some(names)
    })
    .await
}

fn admin(world: &World) -> PathBuf {
    world.plane().kubeconfig(ADMIN, &world.namespace).unwrap()
}
