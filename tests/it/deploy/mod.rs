//! What `config/` ships, and a controller that runs as it says: with its ConfigMap, and with no
//! more rights than its ServiceAccount.

mod chart;
mod image;
mod lifecycle;
mod manifests;
mod monitoring;
mod proxy;
mod rotation;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use drover::sim::envtest::{ADMIN, Binaries, ControlPlane};
use drover::sim::fleet::{self, merge};
use drover::sim::permissions::{Job, needed};
use drover::sim::process::Scratch;
use serde_json::{Value, json};
use toml::Table;

use crate::support::{Objects, Setup, Target, World, repository, text};

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Its output, or its errors. It never sees the kubeconfig of whoever runs the tests.
async fn client(
    program: PathBuf,
    kubeconfig: &Path,
    arguments: &[&str],
    input: &str,
) -> Result<String, String> {
    let home = Scratch::new().unwrap();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(repository(""))
        .env_clear()
        .env("HOME", home.path(""))
        .env("KUBECONFIG", kubeconfig)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let stdin = child.stdin.as_mut().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    let waiting = tokio::task::spawn_blocking(|| child.wait_with_output());
    let output = waiting.await.unwrap().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.success() && !errors.contains("PodSecurity") {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(errors.into()),
    }
}

async fn kubectl(kubeconfig: &Path, arguments: &[&str], input: &str) -> String {
    let program = Binaries::find().await.unwrap().kubectl.expect("no kubectl");
    let outcome = client(program, kubeconfig, arguments, input).await;
    outcome.unwrap_or_else(|errors| panic!("kubectl {arguments:?}: {errors}"))
}

/// A folder of `config/`, as kustomize renders it.
async fn render(folder: &str) -> String {
    let folder = format!("config/{folder}");
    kubectl(Path::new("/dev/null"), &["kustomize", &folder], "").await
}

fn objects(yaml: &str) -> Vec<Value> {
    let yaml = yaml.trim_start().trim_start_matches("---\n");
    yaml.split("\n---\n").map(crate::support::yaml).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("there is no {kind}"))
}

fn settings(objects: &[Value]) -> Table {
    let file = text(of_kind(objects, "ConfigMap"), "/data/drover.toml");
    file.parse().unwrap()
}

/// The `drover` ServiceAccount of one namespace.
struct Account(String);

impl Account {
    /// Applies `manifests`. An unknown field fails, as does a pod that is not `restricted`.
    async fn install(plane: &ControlPlane, manifests: &str) -> Self {
        let account = objects(manifests);
        let namespace = text(of_kind(&account, "ServiceAccount"), "/metadata/namespace");
        // OpenShift adds the seccomp profile that the stricter level asks for.
        let level = match manifests.contains("machine.openshift.io") {
            true => "baseline",
            false => "restricted",
        };
        let labels = json!({"pod-security.kubernetes.io/warn": level});
        let metadata = json!({"name": namespace, "labels": labels});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let admin = plane.kubeconfig(ADMIN, namespace).unwrap();
        let apply = ["apply", "--server-side", "-f", "-"];
        kubectl(
            &admin,
            &apply,
            &format!("---\n{manifest}\n---\n{manifests}"),
        )
        .await;
        Self(namespace.to_owned())
    }

    async fn kubeconfig(&self, plane: &ControlPlane) -> String {
        let admin = plane.kubeconfig(ADMIN, &self.0).unwrap();
        let token = kubectl(&admin, &["create", "token", "drover"], "").await;
        plane.kubeconfig_text(token.trim(), &self.0)
    }

    /// Has the world's controller run as this account, with `settings` under the world's own.
    async fn runs(&self, world: &mut World, mut settings: Table) {
        let kubeconfig = self.kubeconfig(world.plane()).await;
        world.set_kubeconfig(&kubeconfig);
        // No certificate is mounted here, and no test waits for OpenShift's slow renewals.
        settings.remove("webhooks");
        let election = settings["leader_election"].as_table_mut().unwrap();
        election.retain(|key, _| key == "namespace");
        let mut ours = std::mem::replace(&mut world.config, settings);
        ours.retain(|key, _| !["leader_election", "namespace", "api"].contains(&key));
        merge(&mut world.config, ours);
    }

    /// What it has been allowed, and what refused, such as `patch machines/status`.
    fn history(&self, plane: &ControlPlane) -> (BTreeSet<String>, BTreeSet<String>) {
        let user = format!("system:serviceaccount:{}:drover", self.0);
        let (mut allowed, mut refused) = (BTreeSet::new(), BTreeSet::new());
        for each in plane.requests(&user).unwrap() {
            let list = match each.code {
                403 => &mut refused,
                _ => &mut allowed,
            };
            list.insert(spell(&each.verb, &each.resource, &each.subresource));
        }
        (allowed, refused)
    }

    /// Once the controller has stopped: nothing was refused, and `jobs` need nothing that went
    /// unused, `excused` aside.
    async fn has_used(&self, plane: &ControlPlane, jobs: &[Job], excused: impl Fn(&str) -> bool) {
        let needs = needed(jobs).into_iter();
        let needs = needs.map(|need| spell(need.verb, need.resource, need.subresource));
        // One Machine's life need not bring the brake to keep a ledger.
        let needs = needs.filter(|need| !excused(need) && !need.ends_with(" configmaps"));
        let needs: BTreeSet<_> = needs.collect();
        // A watch is logged only when the API server has noticed its end.
        crate::support::eventually("every permission is used", async || {
            let (allowed, refused) = self.history(plane);
            assert!(refused.is_empty(), "refused: {refused:?}");
            let unused: Vec<_> = needs.difference(&allowed).collect();
            if unused.iter().any(|need| need.starts_with("watch ")) {
                return None;
            }
            assert!(unused.is_empty(), "never used: {unused:?}");
            Some(())
        })
        .await;
    }
}

fn spell(verb: &str, resource: &str, subresource: &str) -> String {
    let spelled = format!("{verb} {resource}/{subresource}");
    spelled.trim_end_matches('/').to_owned()
}

/// A world in which the overlay of its API is applied.
struct Deployed {
    world: World,
    account: Account,
    /// Gardener's account in its target cluster.
    in_target: Option<Account>,
    scratch: Scratch,
}

impl Deployed {
    /// The overlay is moved to the world's namespace, and gets its cloud and its short timeouts.
    async fn prepare(setup: Setup) -> Self {
        let overlay = fleet::name(setup.api);
        let (mut world, scratch) = (World::prepare(setup).await, Scratch::new().unwrap());
        let mut manifests = render(&format!("overlays/{overlay}")).await;
        // The last is a ClusterRole's, and worlds share a cluster.
        for shipped in [
            "openshift-machine-api",
            "shoot--project--name",
            "drover-openshift",
        ] {
            manifests = manifests.replace(shipped, &world.namespace);
        }
        let own = format!("namespace: {}", world.namespace);
        let manifests = manifests.replace("namespace: default", &own);
        let account = Account::install(world.plane(), &manifests).await;
        let mut settings = settings(&objects(&manifests));
        settings.remove("hold");
        account.runs(&mut world, settings).await;
        let mut in_target = None;
        if let Some(plane) = world.target_plane() {
            let manifests = render("overlays/gardener-target").await;
            let account = in_target.insert(Account::install(plane, &manifests).await);
            let path = scratch.write("target", account.kubeconfig(plane).await);
            world.config["gardener"]["target_kubeconfig"] =
                path.unwrap().display().to_string().into();
        }
        Self {
            world,
            account,
            in_target,
            scratch,
        }
    }

    async fn passes_preflight(&self) {
        let (world, namespace) = (&self.world, &self.account.0);
        let config = self.scratch.write("drover.toml", world.config.to_string());
        let output = tokio::process::Command::new(crate::support::drover())
            .args(["preflight", "--as"])
            .arg(format!("system:serviceaccount:{namespace}:drover"))
            .arg("--config")
            .arg(config.unwrap())
            .env_clear()
            .env(
                "KUBECONFIG",
                world.plane().kubeconfig(ADMIN, namespace).unwrap(),
            )
            .output();
        let output = output.await.unwrap();
        let report = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&report)
        );
    }
}

/// Sends SIGTERM, and waits for the controller to hand its Leases back and exit.
async fn stop(world: &World) {
    world.controller().stop();
    let exited = async || world.controller().exit_code();
    let code = crate::support::eventually("the controller exits", exited).await;
    assert_eq!(code, Some(0));
}

async fn set_status(world: &World, manifest: Value, status: Value) {
    let objects = Objects::like(&world.target, &manifest);
    objects.create(&manifest).await.unwrap();
    let (name, patch) = (text(&manifest, "/metadata/name"), json!({"status": status}));
    let patched = objects.patch_subresource("status", name, &patch).await;
    patched.unwrap();
}
