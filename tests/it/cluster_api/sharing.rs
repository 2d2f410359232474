//! drover beside CAPG, installed and rolled back by the commands of the install page.

use std::pin::pin;
use std::sync::Arc;

use drover::sim::envtest::{ADMIN, Binaries};
use drover::sim::fleet::{Stage, merge};
use drover::sim::process::{Process, Scratch};
use futures::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use toml::{Table, toml};

use super::capg::{self, INFRASTRUCTURE, LEASE, LEASE_SECONDS, NAMESPACE, Pod, Work};
use super::{pause, setup};
use crate::support::{Objects, Plane, Setup, World, drover, eventually, text, yaml};

const PAGE: &str = include_str!("../../../docs/install/cluster-api.md");
const SETTINGS: &str = "config/overlays/cluster-api/drover.toml";
const CAPG: &str = "capg-controller-manager";
const ACCOUNT: &str = "system:serviceaccount:capg-system:drover";

/// The commands of one block under a heading of the page.
fn commands(heading: &str, block: usize) -> Vec<&'static str> {
    let section = PAGE.split("\n## ").find(|it| it.starts_with(heading));
    let block = section.unwrap().split("```sh\n").nth(block + 1).unwrap();
    let lines = block.lines().take_while(|line| *line != "```");
    lines.filter(|line| !line.starts_with('#')).collect()
}

/// A management cluster with CAPG in it, and an operator's shell.
struct Management {
    world: World,
    /// The shell's folder, with a copy of `config/`.
    home: Scratch,
    capg: Option<Pod>,
    work: Arc<Mutex<Work>>,
    /// What the running drover was started with.
    settings: Option<Table>,
}

impl Management {
    async fn start() -> Self {
        let lease = format!("{LEASE_SECONDS}s");
        let world = World::prepare(Setup {
            plane: Plane::Own,
            config: toml! { [leader_election] enabled = true lease_duration = lease },
            ..setup()
        })
        .await;
        let home = Scratch::new().unwrap();
        let kubectl = Binaries::find().await.unwrap().kubectl.expect("no kubectl");
        std::os::unix::fs::symlink(kubectl, home.path("kubectl")).unwrap();
        std::os::unix::fs::symlink(drover(), home.path("drover")).unwrap();
        let mut it = Self {
            world,
            home,
            capg: None,
            work: Arc::default(),
            settings: None,
        };
        let root = env!("CARGO_MANIFEST_DIR");
        it.shell(&format!(
            "cp -R '{root}/config' . && kubectl create namespace {NAMESPACE} && \
             kubectl create serviceaccount capg-manager && kubectl create clusterrolebinding capg \
             --clusterrole=cluster-admin --serviceaccount={NAMESPACE}:capg-manager"
        ))
        .await;
        let roles = "config/rbac/cluster-api/secrets_role.yaml";
        let shipped = std::fs::read_to_string(it.home.path(roles)).unwrap();
        let moved = shipped.replace("default", &it.world.namespace);
        it.home.write(roles, moved).unwrap();
        let mut ours = it.world.config.clone();
        ours.remove("namespace");
        it.edit_settings(ours);
        let deployment = yaml(&format!(
            "
            apiVersion: apps/v1
            kind: Deployment
            metadata: {{name: {CAPG}, namespace: {NAMESPACE}}}
            spec:
              selector: {{matchLabels: {{app: capg}}}}
              template:
                metadata: {{labels: {{app: capg}}, annotations: {{own: kept}}}}
                spec:
                  containers:
                    - name: manager
                      image: capg
                      env: [{{name: OWN, value: kept}}]
                      volumeMounts: [{{name: own, mountPath: /own}}]
                  volumes: [{{name: own, emptyDir: {{}}}}]"
        ));
        it.world.create(&deployment).await;
        it.run_pods().await;
        it
    }

    fn edit_settings(&self, over: Table) {
        let file = std::fs::read_to_string(self.home.path(SETTINGS)).unwrap();
        let mut settings = file.parse().unwrap();
        merge(&mut settings, over);
        self.home.write(SETTINGS, settings.to_string()).unwrap();
    }

    fn hold(&self, line: &str) {
        assert!(PAGE.contains(&format!("et `{line}`")));
        self.edit_settings(line.parse().unwrap());
    }

    /// It never sees the kubeconfig or the credentials of whoever runs the tests.
    async fn shell(&self, line: &str) -> String {
        let (plane, home) = (self.world.plane(), self.home.path(""));
        let log = self.home.write("log", "").unwrap();
        let process = Process::spawn("/bin/sh", &log, |command| {
            (command.args(["-c", line]).current_dir(&home).env_clear())
                .env("PATH", format!("{}:/usr/bin:/bin", home.display()))
                .env("HOME", &home)
                .env("SSL_CERT_FILE", plane.certificate())
                .env("KUBECONFIG", plane.kubeconfig(ADMIN, NAMESPACE).unwrap())
        });
        let mut process = process.unwrap();
        let status = eventually(line, async || process.status()).await;
        assert!(status.success(), "{line}\n{}", process.log());
        process.log()
    }

    /// Runs a block of the page, and returns what its last command printed.
    async fn follow(&mut self, heading: &str, block: usize) -> String {
        let mut output = String::new();
        for line in commands(heading, block) {
            output = self.shell(&line.replace("team-a", "kube-public")).await;
            self.run_pods().await;
        }
        output
    }

    async fn token(&self, account: &str) -> String {
        let token = self.shell(&format!("kubectl create token {account}")).await;
        token.trim().into()
    }

    /// Plays the Deployment controller and the kubelet. An edit of the settings restarts drover.
    async fn run_pods(&mut self) {
        let client = &self.world.client;
        let deployments = Objects::new(client, "apps/v1", "Deployment", Some(NAMESPACE));
        let maps = Objects::new(client, "v1", "ConfigMap", Some(NAMESPACE));
        let mut settings = None;
        for deployment in deployments.list().await.unwrap() {
            let (name, spec) = (text(&deployment, "/metadata/name"), &deployment["spec"]);
            let (count, template) = (&spec["replicas"], &spec["template"]);
            if name == CAPG && self.capg.as_ref().map(|pod| &pod.template) != Some(template) {
                self.start_capg(template).await;
            } else if name != CAPG && *count != 0 {
                let map = maps.get("drover").await.unwrap().unwrap();
                settings = Some(text(&map, "/data/drover.toml").parse::<Table>().unwrap());
            }
            let status = json!({"status": {
                "observedGeneration": deployment["metadata"]["generation"],
                "replicas": count, "updatedReplicas": count,
                "readyReplicas": count, "availableReplicas": count,
            }});
            let stored = deployments.patch_subresource("status", name, &status).await;
            stored.unwrap();
        }
        if settings == self.settings {
            return;
        }
        if std::mem::replace(&mut self.settings, settings.clone()).is_some() {
            self.world.controller().stop();
            eventually("drover stops", async || self.world.controller().exit_code()).await;
        }
        if let Some(settings) = settings {
            let token = self.token("drover").await;
            let kubeconfig = self.world.plane().kubeconfig_text(&token, NAMESPACE);
            self.world.set_kubeconfig(&kubeconfig);
            self.world.config = settings;
            self.world.start_controller();
        }
    }

    /// As in a rolling update, the old pod goes once the new one is up.
    async fn start_capg(&mut self, template: &Value) {
        let token = self.token("capg-manager").await;
        let mut pod = Pod::prepare(&self.world, template, &token).await;
        pod.run(&self.world, &self.work);
        self.capg = Some(pod);
    }

    async fn capg_reconciles_clusters(&self) {
        let before = self.work.lock().clusters;
        let has_gone_on = async || (self.work.lock().clusters > before + 2).then_some(());
        eventually("CAPG reconciles GCPClusters", has_gone_on).await;
    }

    /// Whoever has the job makes one VM and deletes another. It does not need drover to run.
    async fn replace(&self, old: &str, new: &str) {
        let (world, old) = (&self.world, self.world.name(old));
        let new = world.add_machine(new).await;
        world.machines().delete(&old).await.unwrap();
        eventually("one GCPMachine has replaced the other", async || {
            let is_ready = world.machine(&new).await["status"]["ready"] == true;
            (is_ready && world.machines().get(&old).await.unwrap().is_none()).then_some(())
        })
        .await;
        let vms = Vec::from_iter(world.cloud().vms().into_iter().map(|vm| vm.name));
        assert_eq!(vms, [new]);
    }

    /// drover's writes of GCPMachines, and its creates and deletes of VMs.
    fn work_of_drover(&self) -> [usize; 3] {
        let writes = self.world.plane().writes(ACCOUNT).unwrap();
        let writes = writes.iter().filter(|it| it.resource == "gcpmachines");
        let calls = |action| self.world.cloud().count(action);
        let deletes = calls("instances.delete");
        [writes.count(), calls("instances.insert"), deletes]
    }
}

#[tokio::test]
async fn a_fleet_passes_to_drover_and_back_and_only_one_of_the_two_ever_acts() {
    let mut it = Management::start().await;
    let unpatched = it.capg.as_ref().unwrap().template.clone();
    it.follow("1. Check", 1).await;
    it.follow("2. Deploy", 0).await;
    it.replace("none", "a").await;
    assert_eq!(it.world.plane().writes(ACCOUNT).unwrap().len(), 0, "held");

    it.hold(r#"hold = ["creates", "deletes", "remediation"]"#);
    it.follow("3. Take over", 0).await;
    it.world.until_logged("leaves that job alone").await;
    it.replace("a", "b").await;
    assert_eq!(it.work_of_drover(), [0; 3]);

    let report = it.follow("3. Take over", 1).await;
    let is_seen = |line: &str| line.starts_with("ok") && line.contains("leader-filtered");
    assert!(report.lines().any(is_seen), "{report}");
    let done_by_capg = it.work.lock().machines;
    it.capg_reconciles_clusters().await;
    it.hold("hold = []");
    it.follow("3. Take over", 2).await;
    it.replace("b", "c").await;

    // A pause stops both, as `clusterctl move` needs.
    let paused = it.world.name("c");
    pause(&it.world, true).await;
    it.world.machines().delete(&paused).await.unwrap();
    it.world.until_logged("is paused").await;
    it.capg_reconciles_clusters().await;
    assert_eq!(it.world.cloud().vm_count(), 1);

    // With drover dead and CAPG restarted, the GCPClusters go on and the GCPMachines wait.
    it.world.kill_controller();
    pause(&it.world, false).await;
    let patched = it.capg.take().unwrap().template.clone();
    it.start_capg(&patched).await;
    it.capg_reconciles_clusters().await;
    assert_eq!(it.world.cloud().vm_count(), 1);
    it.world.start_controller();
    it.world.gone(&paused).await;

    // An upgrade drops the sidecar.
    it.start_capg(&unpatched).await;
    let last = it.world.add_machine("d").await;
    it.world.reaches(&last, Stage::Running).await;
    it.run_pods().await;
    assert_eq!(it.work.lock().machines, done_by_capg);

    it.follow("Roll back", 0).await;
    let done_by_drover = it.work_of_drover();
    assert_eq!(it.capg.as_ref().unwrap().template, unpatched);
    it.replace("d", "e").await;
    assert_eq!(it.work_of_drover(), done_by_drover);
    assert_eq!(it.world.cloud().ever_made(), 2);
    let kinds = "deployments,configmaps,rolebindings,clusterroles,clusterrolebindings,leases";
    let left = it.shell(&format!("kubectl get {kinds} -A -o name")).await;
    assert!(
        !left.contains("drover") && !left.contains("filtered"),
        "{left}"
    );
}

#[tokio::test]
async fn the_filter_hides_gcpmachines_guards_the_lease_and_lends_no_rights() {
    let world = World::prepare(setup().real()).await;
    let template = &capg::patch()["spec"]["template"];
    let admin = std::fs::read_to_string(world.plane().kubeconfig(ADMIN, NAMESPACE).unwrap());
    let admin = yaml(&admin.unwrap());
    let pod = Pod::prepare(&world, template, text(&admin, "/users/0/user/token")).await;
    let namespace = Some(world.namespace.as_str());
    let through = |pod: &Pod, version, kind| Objects::new(&pod.client, version, kind, namespace);

    let machines = through(&pod, INFRASTRUCTURE, "GCPMachine");
    let owners = through(&pod, "cluster.x-k8s.io/v1beta2", "Machine");
    let (briefly, long) = (WatchParams::default().timeout(2), WatchParams::default());
    let hidden = machines.api().watch(&briefly, "0").await.unwrap();
    let mut shown = pin!(owners.api().watch(&long, "0").await.unwrap());
    let name = world.add_machine("a").await;
    assert!(matches!(shown.next().await, Some(Ok(WatchEvent::Added(_)))));
    for event in hidden.collect::<Vec<_>>().await {
        assert!(matches!(event, Ok(WatchEvent::Bookmark(_))), "{event:?}");
    }
    assert_eq!(machines.list().await.unwrap(), [] as [Value; 0]);
    let refusal = machines.delete(&name).await.unwrap_err().to_string();
    assert!(refusal.contains("are drover's"), "{refusal}");

    let lease = |holder: &str| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": {"holderIdentity": holder}});
    let leases = through(&pod, "coordination.k8s.io/v1", "Lease");
    let direct = Objects::new(&world.client, "coordination.k8s.io/v1", "Lease", namespace);
    let is_refused = async || {
        let refusal = leases.create(&lease("new")).await.unwrap_err().to_string();
        assert!(refusal.contains("until drover has taken"), "{refusal}");
    };
    is_refused().await;
    direct.create(&lease("old")).await.unwrap();
    is_refused().await;
    direct.patch(LEASE, &lease("drover_a")).await.unwrap();
    let taken = leases.create(&lease("new")).await.unwrap();
    assert_eq!(taken["metadata"]["name"], "controller-leader-filtered-capg");

    let stranger = Pod::prepare(&world, template, "unknown").await;
    let refusal = through(&stranger, "v1", "Secret").list().await.unwrap_err();
    assert!(refusal.to_string().contains("Unauthorized"), "{refusal}");
}
