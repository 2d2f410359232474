//! What happens to a deleted Machine's pods, and what holds its VM back.

use drover::sim::envtest::Request;
use drover::sim::kubelet;
use drover::sim::simulator::VmState;
use serde_json::{Value, json};

use crate::machine_set::lagging;
use crate::support::{Objects, Setup, World, condition, phase, says, text, verdict};

pub const BUDGET: &str = "keep-serving";

/// Runs a pod that [`BUDGET`] covers, unless `edit` changes its labels.
pub async fn add_pod(world: &World, name: &str, node: &str, edit: impl FnOnce(&mut Value)) {
    let mut pod = kubelet::pod(&world.namespace, name, node);
    edit(&mut pod);
    kubelet::run_pod(&world.client, &pod).await.unwrap();
}

/// Makes [`BUDGET`] allow this many evictions, as the controller manager would.
pub async fn allow_evictions(world: &World, allowed: usize) {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": BUDGET, "namespace": world.namespace },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "workload" } } },
    });
    let status = json!({ "status": {
        "observedGeneration": 1,
        "disruptionsAllowed": allowed,
        "desiredHealthy": 1,
        "currentHealthy": 1 + allowed,
        "expectedPods": 1 + allowed,
    }});
    let budgets = Objects::like(&world.client, &budget);
    budgets.ensure(&budget).await.unwrap();
    budgets
        .patch_subresource("status", BUDGET, &status)
        .await
        .unwrap();
}

/// A Running Machine whose pod `guarded` cannot be evicted.
pub async fn add_guarded_machine(world: &World) -> String {
    let name = world.add_running_machine("a").await;
    add_pod(world, "guarded", &world.node_of(&name), |_| {}).await;
    allow_evictions(world, 0).await;
    name
}

async fn until_blocked_by(world: &World, name: &str, words: &str) -> Value {
    world
        .until_machine(name, &format!("waits for {words}"), |machine| {
            condition(machine, "Blocked")
                .is_some_and(|found| text(found, "/message").contains(words))
        })
        .await
}

async fn patch(world: &World, name: &str, patch: Value) {
    world.machines().patch(name, &patch).await.unwrap();
}

async fn skip_drain(world: &World, name: &str) {
    let annotations = json!({ "machine.openshift.io/exclude-node-draining": "" });
    patch(
        world,
        name,
        json!({ "metadata": { "annotations": annotations } }),
    )
    .await;
}

async fn is_cordoned(world: &World, node: &str) -> bool {
    world.node(node).await["spec"]["unschedulable"] == true
}

pub async fn is_untouched(world: &World, pod: &str) -> bool {
    let pod = world.core("Pod").get(pod).await.unwrap();
    pod.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null())
}

pub fn evictions(world: &World) -> Vec<Request> {
    let mut writes = world.writes();
    writes.retain(|write| write.subresource == "eviction");
    writes
}

pub fn runs(world: &World, name: &str) -> bool {
    world.vm(name).state == VmState::Running
}

#[tokio::test(start_paused = true)]
async fn a_drain_cordons_then_evicts_all_but_daemon_set_and_mirror_pods() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    let other = world.add_running_machine("b").await;
    add_pod(&world, "bare", &name, |_| {}).await;
    add_pod(&world, "elsewhere", &other, |_| {}).await;
    add_pod(&world, "scratch", &name, |pod| {
        pod["spec"]["volumes"] = json!([{ "name": "tmp", "emptyDir": {} }]);
    })
    .await;
    add_pod(&world, "daemon", &name, |pod| {
        pod["metadata"]["ownerReferences"] = json!([
            { "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true }
        ]);
    })
    .await;
    add_pod(&world, "mirror", &name, |pod| {
        pod["metadata"]["annotations"] = json!({ "kubernetes.io/config.mirror": "1" });
    })
    .await;
    let before = world.settle().await.len();

    world.remove(&name).await;
    world.event(&name, "DrainSucceeded").await;
    let steps: Vec<_> = world.writes()[before..]
        .iter()
        .filter(|write| ["nodes", "pods"].contains(&write.resource.as_str()))
        .map(|write| format!("{} {} {}", write.verb, write.name, write.subresource))
        .collect();
    let expected = [
        format!("patch {name} "),
        "create bare eviction".to_owned(),
        "create scratch eviction".to_owned(),
        format!("delete {name} "),
    ];
    assert_eq!(steps, expected);
    for pod in ["daemon", "mirror", "elsewhere"] {
        assert!(is_untouched(&world, pod).await, "{pod}");
    }
    assert_eq!(world.cloud().vms(), [world.vm(&other)]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_watch_has_not_shown_is_still_drained() {
    let world = World::prepare(lagging()).await;
    let proxy = world.relay();
    let (sender, stalled) = std::sync::mpsc::channel();
    proxy.drop_requests(move |request| {
        let query = request.uri().query().unwrap_or_default();
        request.uri().path().ends_with("/nodes")
            && query.contains("watch=true")
            && sender.send(()).is_ok()
    });
    world.start_controller();
    world
        .until("the Nodes are listed", async || stalled.try_recv().ok())
        .await;
    let name = world.add_machine("a").await;
    let joined = async || world.nodes().get(&name).await.unwrap();
    let node = world.until("the Node joins", joined).await;
    add_pod(&world, "web", &name, |_| {}).await;
    let link = json!({ "status": { "nodeRef": { "name": name, "uid": node["metadata"]["uid"] } } });
    world
        .machines()
        .patch_subresource("status", &name, &link)
        .await
        .unwrap();

    world.machines().delete(&name).await.unwrap();
    let is_evicted = || !evictions(&world).is_empty();
    world.until_true("the pod is evicted", is_evicted).await;
    proxy.drop_requests(|_| false);
    world.gone(&name).await;
    assert_eq!(evictions(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn hooks_hold_the_drain_and_then_the_vm() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    add_pod(&world, "web", &name, |_| {}).await;
    let hooks = |hooks| json!({ "spec": { "lifecycleHooks": hooks } });
    let both = json!({
        "preDrain": [{ "name": "MoveLeader", "owner": "database" }],
        "preTerminate": [{ "name": "SaveLogs", "owner": "logging" }],
    });
    patch(&world, &name, hooks(both)).await;

    world.machines().delete(&name).await.unwrap();
    let machine = until_blocked_by(&world, &name, "MoveLeader (owner database)").await;
    assert_eq!(phase(&machine), "Deleting");
    assert_eq!(verdict(&machine, "Drainable"), ("False", "HookPresent"));
    world.event(&name, "DrainBlocked").await;
    world.idle(2).await;
    assert!(!is_cordoned(&world, &name).await && is_untouched(&world, "web").await);

    patch(&world, &name, hooks(json!({ "preDrain": null }))).await;
    let machine = until_blocked_by(&world, &name, "SaveLogs (owner logging)").await;
    assert_eq!(verdict(&machine, "Drained").0, "True");
    assert_eq!(verdict(&machine, "Terminable"), ("False", "HookPresent"));
    assert!(is_cordoned(&world, &name).await && !is_untouched(&world, "web").await);

    // A drain that has ended is not repeated, even by a successor.
    add_pod(&world, "late", &name, |_| {}).await;
    world.start_controller();
    world.idle(3).await;
    assert!(runs(&world, &name));
    patch(&world, &name, hooks(json!({ "preTerminate": null }))).await;
    world.gone(&name).await;
    assert!(is_untouched(&world, "late").await);
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_skip_annotation_skips_the_drain_and_its_hooks() {
    let world = World::start().await;
    let name = add_guarded_machine(&world).await;
    let hooks = json!({ "preDrain": [{ "name": "MoveLeader", "owner": "database" }] });
    patch(
        &world,
        &name,
        json!({ "spec": { "lifecycleHooks": hooks } }),
    )
    .await;
    skip_drain(&world, &name).await;

    world.remove(&name).await;
    world.event(&name, "DrainSkipped").await;
    assert_eq!(evictions(&world), []);
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_vanished_counts_as_drained() {
    let world = World::start().await;
    let name = add_guarded_machine(&world).await;
    world.machines().delete(&name).await.unwrap();
    let machine = until_blocked_by(&world, &name, BUDGET).await;
    assert_eq!(verdict(&machine, "Drained"), ("False", "DrainError"));

    world.nodes().delete(&name).await.unwrap();
    world.gone(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn control_plane_nodes_are_drained_one_at_a_time() {
    let world = World::start_with(Setup {
        pods_per_node: 1,
        ..Setup::default()
    })
    .await;
    let mut names = Vec::new();
    for role in ["control-plane", "master"] {
        let label = format!("node-role.kubernetes.io/{role}");
        let edit = |machine: &mut Value| machine["spec"]["metadata"]["labels"][&label] = json!("");
        let name = world.add_edited_machine(role, edit).await;
        world
            .until_node(&name, "has its role", |node| {
                node["metadata"]["labels"][&label] == ""
            })
            .await;
        names.push(name);
    }
    world.all_running(2).await;
    world.settle().await;
    allow_evictions(&world, 0).await;

    world.machines().delete_all().await.unwrap();
    let waiting = world
        .until("one Machine waits for the other", async || {
            let machines = world.machines().list().await.unwrap();
            let find = |words| machines.iter().position(|machine| says(machine, words));
            find(BUDGET).and(find("only one may be at a time"))
        })
        .await;
    world.start_controller();
    world.idle(3).await;
    assert!(!is_cordoned(&world, &names[waiting]).await);
    assert!(is_cordoned(&world, &names[1 - waiting]).await);

    allow_evictions(&world, 2).await;
    world.all_running(0).await;
    assert_eq!(world.cloud().vm_count(), 0);
}
