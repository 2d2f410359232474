//! The commands of `docs/install/openshift.md`, beside stand-ins for OpenShift's two operators.

use std::path::Path;
use std::time::Duration;

use drover::sim::envtest::Binaries;

use super::*;
use crate::support::{Objects, Plane, Setup, open_crd};

const PAGE: &str = include_str!("../../../docs/install/openshift.md");
const IMAGE: &str = "registry.example.com/drover:0.1.0";
const IMAGES: &str = "machine-api-operator-images";
const SHIPPED: &str = "{\n  \"machineAPIOperator\": \"go/operator\",\n  \"kubeRBACProxy\": \"go/proxy\",\n  \
                       \"clusterAPIControllerGCP\": \"go/gcp\"\n}\n";

struct Cluster {
    world: World,
    /// With a copy of `config/`, moved to the world's namespace and cloud.
    checkout: Scratch,
}

impl Cluster {
    fn copy(&self, from: &Path, to: &Path) {
        if from.is_dir() {
            std::fs::create_dir(to).unwrap();
            let names = from.read_dir().unwrap().map(|it| it.unwrap().file_name());
            return names.for_each(|it| self.copy(&from.join(&it), &to.join(&it)));
        }
        let mut text = self.moved(&std::fs::read_to_string(from).unwrap());
        if from.ends_with("drover.toml") {
            let clouds = self.world.config["clouds"].clone();
            text += &toml::toml! { clouds = clouds }.to_string();
        }
        std::fs::write(to, text).unwrap();
    }

    fn moved(&self, text: &str) -> String {
        text.replace("openshift-machine-api", &self.world.namespace)
    }

    /// Runs every block under a heading, with its waits cut short.
    async fn follow(&self, heading: &str) {
        let blocks = |heading: &str| {
            let section = PAGE.split(&format!("\n### {heading}\n")).nth(1).unwrap();
            let section = section.split("\n##").next().unwrap();
            String::from_iter(
                section
                    .split("```sh\n")
                    .skip(1)
                    .map(|it| it.split("```").next().unwrap()),
            )
        };
        let script = [
            "sleep() { command sleep 0.1; }\n".into(),
            blocks("Your shell"),
            blocks(heading),
        ];
        let kubectl = Binaries::find().await.unwrap().kubectl.expect("no kubectl");
        let folders = [
            kubectl.parent().unwrap(),
            drover().parent().unwrap(),
            "/usr/bin".as_ref(),
            "/bin".as_ref(),
        ];
        let shell = tokio::process::Command::new("bash")
            .args(["-exc", &self.moved(&script.concat())])
            .current_dir(self.checkout.path(""))
            .env_clear()
            .env("PATH", std::env::join_paths(folders).unwrap())
            .env("HOME", self.checkout.path(""))
            .env("KUBECONFIG", admin(&self.world))
            .env("SSL_CERT_FILE", self.world.plane().certificate())
            .kill_on_drop(true)
            .output();
        let output = tokio::time::timeout(Duration::from_mins(2), shell).await;
        let output = output.expect(heading).unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "{heading}: {}",
            String::from_utf8_lossy(&said)
        );
    }

    fn versions(&self) -> Objects {
        Objects::new(
            &self.world.client,
            "config.openshift.io/v1",
            "ClusterVersion",
            None,
        )
    }

    async fn overrides(&self) -> Value {
        self.versions().get("version").await.unwrap().unwrap()["spec"]["overrides"].take()
    }

    async fn read(&self, kind: &str, name: &str, pointer: &str) -> Option<String> {
        let object = self.world.core(kind).get(name).await.unwrap()?;
        Some(text(&object, pointer).to_owned())
    }

    /// The ConfigMap is restored unless it is overridden. The operator reads it when it starts.
    async fn operate(&self) {
        let (maps, pods) = (self.world.core("ConfigMap"), self.world.core("Pod"));
        if !self.overrides().await.to_string().contains(IMAGES) {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": IMAGES}, "data": {"images.json": SHIPPED}});
            maps.ensure(&map).await.unwrap();
            maps.patch(IMAGES, &map).await.unwrap();
        }
        let pod = |app: &str, image: &Value| {
            let metadata = json!({"name": app, "labels": {"k8s-app": app}});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a", "image": image}]}})
        };
        if pods.get("machine-api-operator").await.unwrap().is_none() {
            pods.delete("controller").await.unwrap();
            pods.create(&pod(
                "controller",
                &self.images().await["clusterAPIControllerGCP"],
            ))
            .await
            .unwrap();
            pods.create(&pod("machine-api-operator", &json!("go/operator")))
                .await
                .unwrap();
        }
    }

    async fn images(&self) -> Value {
        serde_json::from_str(
            &self
                .read("ConfigMap", IMAGES, "/data/images.json")
                .await
                .unwrap(),
        )
        .unwrap()
    }

    async fn provider(&self) -> Option<String> {
        self.read("Pod", "controller", "/spec/containers/0/image")
            .await
    }

    async fn swaps_and_swaps_back(&self) {
        let others = json!([{"group": "apps", "kind": "Deployment", "namespace": "a", "name": "b", "unmanaged": true}]);
        self.follow("Swap the images").await;
        let swapped = json!({"machineAPIOperator": IMAGE, "kubeRBACProxy": "go/proxy", "clusterAPIControllerGCP": IMAGE});
        assert_eq!(self.images().await, swapped);
        assert_eq!(self.provider().await.unwrap(), IMAGE);
        self.follow("Lift the holds").await;

        let both = json!({"spec": {"overrides": [others[0], self.overrides().await[0]]}});
        self.versions().patch("version", &both).await.unwrap();
        self.follow("Swap them back").await;
        assert_eq!(self.overrides().await, others);
        assert_eq!(
            eventually("Go runs", async || self.provider().await).await,
            "go/gcp"
        );
        assert_eq!(self.read("Secret", "drover-settings", "").await, None);
    }

    async fn deploys_and_removes(&self) {
        let settings = async || self.read("ConfigMap", "drover", "/data/drover.toml").await;
        self.follow("Deploy").await;
        assert!(settings().await.unwrap().contains("\nhold = [\"all\"]\n"));
        assert!(self.provider().await.is_some());
        self.follow("Take the Leases").await;
        assert!(settings().await.unwrap().contains("\nhold = []\n"));
        assert_eq!(self.provider().await, None, "the Go pod is restarted");
        self.follow("Remove the Deployment").await;
        assert_eq!(settings().await, None);
        assert_eq!(self.read("ServiceAccount", "drover", "").await, None);
        assert!(self.read("ServiceAccount", CONTROLLERS, "").await.is_some());
    }

    async fn clears_only_what_drover_wrote(&self) {
        let world = &self.world;
        let conditions = |kinds: &[&str]| {
            let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            json!({"conditions": Vec::from_iter(kinds.iter().map(condition))})
        };
        world.add_machine("blank").await;
        let (machines, marked) = (world.machines(), world.add_machine("marked").await);
        let status = json!({"status": conditions(&["Blocked", "Drainable", "RemediationBlocked", "FallbackInstanceType"])});
        machines
            .patch_subresource("status", &marked, &status)
            .await
            .unwrap();

        let newer = |key| format!("capacity.cluster-autoscaler.kubernetes.io/{key}");
        let kept = json!({"machine.openshift.io/vCPU": "2", "machine.openshift.io/memoryMb": "8192", newer("cpu"): "1900m"});
        let mut set = world.scenario.machine_set("blank", 0);
        world.create(&set).await;
        set["metadata"]["name"] = json!("sized");
        set["metadata"]["annotations"] = kept.clone();
        set["metadata"]["annotations"][newer("memory")] = json!("8192Mi");
        world.create(&set).await;
        let sets = Objects::like(&world.client, &set);
        let mut status = conditions(&["Drifted", "Paused", "RollingOut", "FallbackTypesValid"]);
        status["replicas"] = json!(0);
        let status = json!({"status": status});
        sets.patch_subresource("status", "sized", &status)
            .await
            .unwrap();

        self.follow("Clear what drover wrote").await;
        assert_eq!(
            world.machine(&marked).await["status"],
            conditions(&["Drainable"])
        );
        let set = sets.get("sized").await.unwrap().unwrap();
        assert_eq!(set["metadata"]["annotations"], kept);
        assert_eq!(
            set["status"]["conditions"],
            conditions(&["Paused"])["conditions"]
        );
    }
}

#[tokio::test]
async fn each_arrangement_is_installed_and_rolled_back_as_the_page_says() {
    let world = World::prepare(Setup {
        plane: Plane::Own,
        more_crds: vec![open_crd("config.openshift.io", "ClusterVersion", "Cluster")],
        ..Setup::default()
    })
    .await;
    Account::grant(&world, CONTROLLERS, IN_NAMESPACE, IN_CLUSTER).await;
    let version = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"}, "spec": {}});
    world.create(&version).await;
    let cluster = Cluster {
        world,
        checkout: Scratch::new().unwrap(),
    };
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    cluster.copy(&shipped, &cluster.checkout.path("config"));

    cluster.operate().await;
    let operators = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            cluster.operate().await;
        }
    };
    tokio::select! {
        () = operators => {}
        () = cluster.swaps_and_swaps_back() => {}
    }
    cluster.operate().await;
    cluster.deploys_and_removes().await;
    cluster.clears_only_what_drover_wrote().await;
}
