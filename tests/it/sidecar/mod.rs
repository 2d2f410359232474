//! drover as Gardener's sidecar: installed as the manual says, with no more than gardenlet grants.

mod seed;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::fleet::{Cloud, Stage};
use drover::sim::kubelet;
use drover::sim::simulator::Fault;
use kube::Client;
use serde_json::{Value, json};
use toml::toml;

use self::seed::{Seed, Sidecar};
use crate::support::{
    Objects, REFRESH, Setup, World, eventually, name, phase, says, text, verdict,
};

/// What Gardener's Prometheus keeps of the sidecar, less `mcm_`. A histogram stands by its buckets.
const KEPT: &str = "machine_items_total machine_current_status_phase machine_info \
    machine_status_condition machine_controller_frozen cloud_api_requests_total \
    cloud_api_requests_failed_total cloud_api_api_request_duration_seconds_bucket \
    cloud_api_driver_request_duration_seconds_bucket cloud_api_driver_request_failed_total \
    workqueue_adds_total workqueue_depth workqueue_retries_total workqueue_unfinished_work_seconds \
    workqueue_queue_duration_seconds_bucket workqueue_work_duration_seconds_bucket \
    workqueue_longest_running_processor_seconds";

async fn add(client: &Client, manifest: Value, status: Value) -> Objects {
    let objects = Objects::like(client, &manifest);
    objects.create(&manifest).await.unwrap();
    let status = json!({"status": status});
    let patched = objects.patch_subresource("status", name(&manifest), &status);
    patched.await.unwrap();
    objects
}

async fn until(world: &World, machine: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || {
        Some(world.machine(machine).await).filter(&holds)
    })
    .await
}

async fn until_it_says(world: &World, machine: &str, state: &str, words: &str) {
    let holds = |it: &Value| it["status"]["lastOperation"]["state"] == state && says(it, words);
    until(world, machine, &format!("{state}: {words}"), holds).await;
}

async fn patch(world: &World, machine: &str, patch: Value) {
    world.machines().patch(machine, &patch).await.unwrap();
}

async fn overwrite(seed: &Seed) -> Value {
    let extension = seed.extensions().get("provider-alicloud").await.unwrap();
    let values = &extension.unwrap()["helm"]["values"];
    assert_eq!(values["replicaCount"], 2);
    values["imageVectorOverwrite"].clone()
}

/// Empty if there is none.
async fn ledger(world: &World) -> String {
    let secret = world.core("Secret").get("drover-brake").await.unwrap();
    let stored = BASE64_STANDARD.decode(text(&secret.unwrap_or_default(), "/data/fleets"));
    String::from_utf8(stored.unwrap()).unwrap()
}

/// Its Node goes silent. Returns its UID once the brake has let it fail.
async fn lose(world: &World, machine: &str) -> String {
    patch(world, machine, json!({"spec": {"healthTimeout": "1s"}})).await;
    world
        .kubelets
        .fail(&world.vm(machine).host_name)
        .await
        .unwrap();
    let failed = until(world, machine, "it fails", |it| phase(it) == "Failed").await;
    text(&failed, "/metadata/uid").to_owned()
}

#[tokio::test]
async fn the_image_swap_needs_nothing_beyond_gardenlets_roles_and_is_rolled_back() {
    let seed = Seed::prepare().await;
    let world = &seed.world;
    seed.follow("1. Hold", &[0]).await;
    seed.follow("2. Swap", &[0, 1]).await;
    let images = crate::support::yaml(overwrite(&seed).await.as_str().unwrap());
    let image = json!({"name": "machine-controller-manager-provider-alicloud", "repository": "registry.example.com/drover", "tag": "1.0"});
    assert_eq!(images, json!({"images": [image]}));

    let dry_runs = world.cloud().count("RunInstances");
    let no_stock = Fault::code(403, "OperationDenied.NoStock");
    world.cloud().script("RunInstances", usize::MAX, no_stock);
    let machine = world.add_machine("a").await;
    let sidecar = seed.start();
    sidecar.logs("all: on hold").await;
    sidecar.logs("watching 1 Machines").await;
    assert_eq!(seed.requests().iter().find(|it| it.is_write()), None);
    seed.follow("3. Release", &[0]).await;
    until_it_says(world, &machine, "Processing", "creates on hold").await;
    assert_eq!(world.cloud().count("RunInstances"), dry_runs);
    seed.follow("3. Release", &[1]).await;
    until_it_says(world, &machine, "Failed", "ResourceExhausted").await;

    let mut sidecar = renew_the_token(&seed, sidecar, &machine).await;
    let scrape = seed.scrape().await;
    let names = KEPT.split(' ').map(|name| format!("mcm_{name}"));
    for name in names.chain(["open", "max"].map(|it| format!("process_{it}_fds"))) {
        assert!(scrape.sum(&name).is_some(), "no {name} in {}", scrape.0);
    }
    let creates = scrape.series("mcm_cloud_api_driver_request_duration_seconds_count");
    let creates = creates.filter(|it| it.label("operation") == "create_machine");
    assert_eq!(Vec::from_iter(creates.map(|it| it.value)), [1.0]);

    update_in_place_as_a_canary(world, &sidecar, &machine).await;
    let uid = lose(world, &machine).await;
    assert!(ledger(world).await.contains(&uid));
    end_preservation(world, &machine).await;
    drain_and_delete(world, &machine).await;
    assert_eq!(world.cloud().vm_count(), 0);

    seed.follow("Roll back", &[0, 1]).await;
    sidecar.stop().await;
    sidecar.logs("handed over Lease machine-controller").await;
    seed.follow("Roll back", &[2]).await;
    assert_eq!(overwrite(&seed).await, Value::Null);
    let secrets = world.core("Secret").list().await.unwrap();
    assert_eq!(
        secrets.iter().find(|it| name(it).starts_with("drover-")),
        None
    );
    assert_eq!(seed.requests().iter().find(|it| it.code == 403), None);
}

/// The token runs out while the pod restarts.
async fn renew_the_token(seed: &Seed, mut sidecar: Sidecar, machine: &str) -> Sidecar {
    let world = &seed.world;
    sidecar.stop().await;
    let tokens = Objects::new(&world.target, "v1", "Secret", Some("kube-system"));
    let old = tokens.list().await.unwrap().remove(0);
    let expired = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    tokens.patch(name(&old), &expired).await.unwrap();
    let (refused, sidecar) = (world.cloud().count("RunInstances"), seed.start());
    let is_sent = async || (world.cloud().count("RunInstances") > refused + 1).then_some(());
    eventually("the create is sent again", is_sent).await;
    let new = tokens.get(name(&old)).await.unwrap().unwrap();
    assert_ne!(new["metadata"]["uid"], old["metadata"]["uid"]);
    assert_eq!(new["data"]["token-secret"], old["data"]["token-secret"]);
    assert!(text(&new, "/data/expiration") != BASE64_STANDARD.encode("2020-01-01T00:00:00Z"));
    world.cloud().clear_faults();
    until(world, machine, "it runs", |it| phase(it) == "Running").await;
    sidecar
}

/// Leaves the Machine preserved.
async fn update_in_place_as_a_canary(world: &World, sidecar: &Sidecar, machine: &str) {
    let (secrets, node) = (world.core("Secret"), world.vm(machine).host_name);
    let settings = secrets.get("drover-settings").await.unwrap().unwrap();
    let old = BASE64_STANDARD.decode(text(&settings, "/data/drover.toml"));
    let new = format!(
        "act_on = 'canary'\n{}",
        String::from_utf8(old.unwrap()).unwrap()
    );
    let narrowed = json!({"stringData": {"drover.toml": new}});
    secrets.patch("drover-settings", &narrowed).await.unwrap();
    sidecar.logs("acting only on Machines that match").await;

    let mark = async |field: &str, names: &[&str], value: Option<&str>| {
        let entry = |name| (format!("node.machine.sapcloud.io/{name}"), value);
        let patch = json!({"metadata": {field: Value::from_iter(names.iter().map(entry))}});
        world.nodes().patch(&node, &patch).await.unwrap();
    };
    let labels = [
        "candidate-for-update",
        "selected-for-update",
        "update-result",
    ];
    mark("labels", &labels[..2], Some("true")).await;
    mark("annotations", &["preserve"], Some("now")).await;
    tokio::time::sleep(REFRESH).await;
    let left_out = world.node(&node).await;
    assert_eq!(
        left_out["status"]["conditions"].as_array().unwrap().len(),
        1
    );
    assert!(!is_preserved(&world.machine(machine).await));

    patch(
        world,
        machine,
        json!({"metadata": {"labels": {"canary": ""}}}),
    )
    .await;
    let is_ready = |it: &Value| verdict(it, "InPlaceUpdate").1 == "ReadyForUpdate";
    until(world, machine, "the agent is told", is_ready).await;
    mark("labels", &labels[2..], Some("successful")).await;
    let updated = until(world, machine, "it runs", |it| phase(it) == "Running").await;
    assert!(is_preserved(&updated));
    mark("labels", &labels, None).await;
}

fn is_preserved(machine: &Value) -> bool {
    machine["status"]["currentStatus"]["preserveExpiryTime"].is_string()
}

async fn end_preservation(world: &World, machine: &str) {
    let node = world.vm(machine).host_name;
    let is_drained = async || Some(world.node(&node).await).filter(|it| says(it, "drained succ"));
    let is_tainted = |node: &Value| node["spec"]["taints"].to_string().contains("preserved");
    assert!(is_tainted(&eventually("it is drained", is_drained).await));
    let removed = json!({"metadata": {"annotations": {"node.machine.sapcloud.io/preserve": null}}});
    world.nodes().patch(&node, &removed).await.unwrap();
    until(world, machine, "it is let go", |it| !is_preserved(it)).await;
    assert!(!is_tainted(&world.node(&node).await));
}

async fn drain_and_delete(world: &World, machine: &str) {
    let (shoot, node) = (&world.target, world.vm(machine).host_name);
    world.kubelets.recover(&node).await.unwrap();
    let metadata = json!({"name": "data", "namespace": world.namespace});
    let spec = json!({"volumeName": "data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec});
    add(shoot, claim, json!({"phase": "Bound"})).await;
    let spec = json!({"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": "data"}});
    let attachment = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "data"}, "spec": spec});
    let attachments = add(shoot, attachment, json!({"attached": true})).await;
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"minAvailable": 1, "selector": {}}});
    let whole = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "desiredHealthy": 1, "currentHealthy": 1, "expectedPods": 1});
    let budgets = add(shoot, budget, whole).await;
    let mut pod = kubelet::pod(&world.namespace, "data", &node);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    kubelet::run_pod(shoot, &pod).await.unwrap();

    world.machines().delete(machine).await.unwrap();
    let words = "is misconfigured and requires zero voluntary evictions";
    until_it_says(world, machine, "Failed", words).await;
    let one_is_down = json!({"status": {"expectedPods": 2}});
    let patched = budgets.patch_subresource("status", "data", &one_is_down);
    patched.await.unwrap();
    until_it_says(world, machine, "Processing", "budget data needs").await;
    patch(world, machine, json!({"spec": {"maxEvictRetries": 1}})).await;
    until_it_says(world, machine, "Processing", "volume data to detach").await;
    assert_eq!(world.core("Pod").get("data").await.unwrap(), None);

    patch(
        world,
        machine,
        json!({"metadata": {"labels": {"force-deletion": "True"}}}),
    )
    .await;
    let is_gone = async || {
        world
            .machines()
            .get(machine)
            .await
            .unwrap()
            .is_none()
            .then_some(())
    };
    eventually("the Machine has gone", is_gone).await;
    assert_eq!(attachments.get("data").await.unwrap(), None);
    assert_eq!(world.nodes().get(&node).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn the_brakes_grants_outlive_a_restart_in_the_secret_or_an_earlier_releases_config_map() {
    let setup = Setup {
        config: toml! { brake.min_machines = 10 },
        ..Setup::gardener(Cloud::Alibaba)
    };
    let world = World::start_with(setup).await;
    let mut lost = Vec::new();
    for suffix in ["a", "b", "c"] {
        let machine = world.add_machine(suffix).await;
        world.reaches(&machine, Stage::Running).await;
        lost.push(lose(&world, &machine).await);
        world.remove(&machine).await;
        world.kill_controller();
        let stored = ledger(&world).await;
        assert!(lost.iter().all(|uid| stored.contains(uid)), "{stored}");
        if suffix == "a" {
            let metadata = json!({"name": "drover-brake", "namespace": world.namespace});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"fleets": stored}});
            world.create(&map).await;
            world.core("Secret").delete("drover-brake").await.unwrap();
        }
        world.start_controller();
    }
}
