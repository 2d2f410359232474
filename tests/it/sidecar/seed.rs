//! A seed and a shoot as gardenlet leaves them for the provider's sidecar: two accounts, their roles,
//! the Deployment and the command line. And a shell that follows the install page there.

use std::fs;
use std::path::Path;
use std::time::Duration;

use drover::sim::envtest::{ADMIN, Binaries, ControlPlane, Request};
use drover::sim::fleet::Cloud;
use drover::sim::loadtest::Scrape;
use drover::sim::objects::{create_all, install_crds};
use drover::sim::port::Port;
use drover::sim::process::{Process, Scratch};
use kube::Client;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use toml::toml;

use crate::support::{Objects, Setup, Target, World, drover, eventually, open_crd, repository};

pub const NAME: &str = "machine-controller-manager";
const RBAC: &str = "rbac.authorization.k8s.io";
const EVERYTHING: &str = "get list watch create update patch delete deletecollection";
const GRACE_PERIOD: Duration = Duration::from_secs(5);

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &'_ str| Value::from_iter(text.split(' '));
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

/// Today's. Until April 2026 it also had ConfigMaps, pods and endpoints.
fn in_the_seed() -> Value {
    let kinds = [
        "machines",
        "machineclasses",
        "machinesets",
        "machinedeployments",
    ];
    let kinds = kinds.map(|kind| format!("{kind} {kind}/status")).join(" ");
    let mut own_leases = rule("coordination.k8s.io", "leases", "get watch update");
    own_leases["resourceNames"] = json!(["machine-controller", NAME]);
    json!([
        rule("machine.sapcloud.io", &kinds, EVERYTHING),
        rule("", "secrets", EVERYTHING),
        rule("", "events", "get list create update patch"),
        rule("events.k8s.io", "events", "get list create update patch"),
        rule("coordination.k8s.io", "leases", "create"),
        own_leases,
    ])
}

fn in_the_shoot() -> Value {
    json!([
        rule(
            "",
            "nodes nodes/status pods endpoints replicationcontrollers",
            EVERYTHING
        ),
        rule("", "persistentvolumes persistentvolumeclaims", EVERYTHING),
        rule("", "pods/eviction", "create"),
        rule(
            "apps",
            "daemonsets deployments replicasets statefulsets",
            EVERYTHING
        ),
        rule("batch", "cronjobs jobs", EVERYTHING),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule(
            "storage.k8s.io",
            "volumeattachments",
            "get list watch delete"
        ),
    ])
}

/// Gives the account in `namespace` a Role there, or a ClusterRole.
async fn grant(client: &Client, namespace: &str, kind: &str, rules: Value) {
    let metadata = json!({"name": NAME, "namespace": (kind == "Role").then_some(namespace)});
    let version = format!("{RBAC}/v1");
    let role = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
    });
    create_all(client, [role, binding]).await.unwrap();
}

/// Makes the account, and returns its kubeconfig.
async fn account(plane: &ControlPlane, namespace: &str) -> String {
    let client = plane.client(ADMIN).await.unwrap();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME, "namespace": namespace}});
    create_all(&client, [account]).await.unwrap();
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{NAME}/token");
    let request = http::Request::post(path).header("content-type", "application/json");
    let reply: Value = client
        .request(request.body(br#"{"spec": {}}"#.to_vec()).unwrap())
        .await
        .unwrap();
    plane.kubeconfig_text(reply["status"]["token"].as_str().unwrap(), namespace)
}

pub struct Seed {
    pub world: World,
    port: Port,
    /// Nothing listens there, so a drover that missed its settings reaches no cloud.
    no_proxy: Port,
    scratch: Scratch,
}

impl Seed {
    pub async fn prepare() -> Self {
        let setup = Setup {
            target: Target::Apart,
            ..Setup::gardener(Cloud::Alibaba).real()
        };
        let seed = Self {
            world: World::prepare(setup).await,
            port: Port::reserve().unwrap(),
            no_proxy: Port::reserve().unwrap(),
            scratch: Scratch::new().unwrap(),
        };
        let (world, scratch) = (&seed.world, &seed.scratch);
        grant(&world.client, &world.namespace, "Role", in_the_seed()).await;
        grant(&world.target, "kube-system", "ClusterRole", in_the_shoot()).await;
        let tokens = json!([rule("", "secrets", "get list create delete")]);
        grant(&world.target, "kube-system", "Role", tokens).await;
        scratch
            .write("seed", account(world.plane(), &world.namespace).await)
            .unwrap();
        scratch
            .write("shoot", account(seed.shoot(), "kube-system").await)
            .unwrap();
        seed.add_gardeners_objects().await;
        seed.copy_the_settings();
        seed
    }

    fn shoot(&self) -> &ControlPlane {
        self.world.target_plane().unwrap()
    }

    /// The shoot's API server stands in for the garden's too.
    async fn add_gardeners_objects(&self) {
        let world = &self.world;
        let label = json!({"metadata": {"labels": {"shoot.gardener.cloud/provider": "alicloud"}}});
        let namespaces = Objects::new(&world.client, "v1", "Namespace", None);
        namespaces.patch(&world.namespace, &label).await.unwrap();

        // No controller runs here, so its every rollout is complete beforehand.
        let labels = json!({"role": NAME});
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": NAME, "image": NAME}]}});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": NAME, "namespace": world.namespace},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod},
        });
        super::add(
            &world.client,
            deployment,
            json!({"observedGeneration": 100}),
        )
        .await;

        let crd = open_crd("core.gardener.cloud", "ControllerDeployment", "Cluster");
        install_crds(&world.target, &[crd]).await.unwrap();
        let extension = json!({"apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": {"name": "provider-alicloud"}, "helm": {"values": {"replicaCount": 2}}});
        self.extensions().create(&extension).await.unwrap();
    }

    pub fn extensions(&self) -> Objects {
        Objects::new(
            &self.world.target,
            "core.gardener.cloud/v1",
            "ControllerDeployment",
            None,
        )
    }

    /// The shipped overlay, with the simulated cloud and short timeouts added.
    fn copy_the_settings(&self) {
        let folder = "config/overlays/settings";
        fs::create_dir_all(self.scratch.path(folder)).unwrap();
        let mut ours = toml! { [gardener] evict_retry_period = "200ms" };
        for key in ["clouds", "timeouts", "drain"] {
            ours.insert(key.into(), self.world.config[key].clone());
        }
        for (file, more) in [
            ("kustomization.yaml", String::new()),
            ("drover.toml", ours.to_string()),
        ] {
            let path = format!("{folder}/{file}");
            let shipped = fs::read_to_string(repository(&path)).unwrap();
            self.scratch.write(&path, shipped + &more).unwrap();
        }
    }

    fn environment(&self) -> [(&str, String); 2] {
        let proxy = format!("http://{}", self.no_proxy.address());
        [("HTTPS_PROXY", proxy), ("NO_PROXY", "127.0.0.1".into())]
    }

    /// Runs these blocks of commands, counted from 0, of a section of the install page.
    pub async fn follow(&self, section: &str, blocks: &[usize]) {
        let page = fs::read_to_string(repository("docs/install/gardener.md")).unwrap();
        let block = |section: &str, n: usize| {
            let text = page
                .split("\n## ")
                .find(|it| it.starts_with(section))
                .unwrap();
            let start = text.split("```sh\n").nth(n + 1).unwrap();
            start.split_once("```").unwrap().0
        };
        let mut script = block("Prepare", 1).to_owned();
        script.extend(blocks.iter().map(|n| block(section, *n)));
        let kubectl = Binaries::find().await.unwrap().kubectl.expect("no kubectl");
        let folders = [kubectl.parent().unwrap(), drover().parent().unwrap()];
        let [kubectl, drover] = folders.map(Path::display);
        let (world, shoot) = (
            &self.world,
            self.shoot().kubeconfig(ADMIN, "default").unwrap(),
        );
        let mut shell = tokio::process::Command::new("bash");
        shell
            .args(["-euxc", &script])
            .current_dir(self.scratch.path(""))
            .env_clear()
            .envs(self.environment())
            .env("PATH", format!("{kubectl}:{drover}:/usr/bin:/bin"))
            .env("HOME", self.scratch.path(""))
            .env(
                "KUBECONFIG",
                world.plane().kubeconfig(ADMIN, "default").unwrap(),
            )
            .envs([("GARDEN", &shoot), ("SHOOT", &shoot)])
            .envs([
                ("PROVIDER", "alicloud"),
                ("NS", &world.namespace),
                ("LAG", "0"),
            ])
            .envs([("IMAGE", "registry.example.com/drover"), ("TAG", "1.0")]);
        let output = shell.output().await.unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "{section}: {}",
            String::from_utf8_lossy(&said)
        );
    }

    /// The sidecar's line, but for the pod's own account and a free port on loopback.
    pub fn start(&self) -> Sidecar {
        let [seed, shoot] = ["seed", "shoot"].map(|it| self.scratch.path(it).display().to_string());
        let (namespace, port) = (&self.world.namespace, self.port.address().port());
        let line = format!(
            "--control-kubeconfig={seed} --target-kubeconfig={shoot} --namespace={namespace} \
             --address=127.0.0.1 --port={port} --v=3 --kube-api-qps=100 --kube-api-burst=200 \
             --machine-creation-timeout=20m --machine-health-timeout=10m --machine-drain-timeout=2h \
             --machine-safety-orphan-vms-period=30m --machine-safety-apiserver-statuscheck-period=1m \
             --machine-safety-apiserver-statuscheck-timeout=30s"
        );
        let log = self.scratch.write("log", "").unwrap();
        let process = Process::spawn(drover(), &log, |command| {
            let trusted = ("SSL_CERT_FILE", self.world.plane().certificate());
            command
                .env_clear()
                .envs(self.environment())
                .envs([trusted])
                .args(line.split(' '))
        });
        Sidecar(process.unwrap())
    }

    /// What the sidecar has asked of the seed, and then of the shoot.
    pub fn requests(&self) -> Vec<Request> {
        let user = |namespace: &str| format!("system:serviceaccount:{namespace}:{NAME}");
        let seed = self.world.plane().requests(&user(&self.world.namespace));
        [seed, self.shoot().requests(&user("kube-system"))]
            .map(Result::unwrap)
            .concat()
    }

    pub async fn scrape(&self) -> Scrape {
        let mut stream = tokio::net::TcpStream::connect(self.port.address())
            .await
            .unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .await
            .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        Scrape(reply)
    }
}

/// If the test fails, dropping it prints the log.
pub struct Sidecar(Process);

impl Sidecar {
    pub async fn logs(&self, words: &str) {
        eventually(words, async || self.0.log().contains(words).then_some(())).await;
    }

    pub async fn stop(&mut self) {
        let status = tokio::time::timeout(GRACE_PERIOD, self.0.terminate()).await;
        assert!(status.expect("the kubelet would have killed it").success());
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of the sidecar ---\n{}", self.0.log());
        }
    }
}
