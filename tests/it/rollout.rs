//! Drift and rolling updates of MachineSets.

use std::cell::Cell;
use std::collections::BTreeSet;

use drover::sim::objects::{condition, part};
use serde_json::{Value, json};
use toml::toml;

use crate::machine_set::{add_set, lagging, machine_writes, scale, sets, until_set};
use crate::support::*;

pub const STRATEGY: &str = "drover.io/update-strategy";
const MARK: &str = "machine.openshift.io/delete-machine";

pub async fn annotate(world: &World, set: &str, annotations: Value) {
    let patch = json!({"metadata": {"annotations": annotations}});
    sets(world).patch(set, &patch).await.unwrap();
}

async fn edit_template(world: &World, set: &str, spec: Value) {
    let patch = json!({"spec": {"template": {"spec": spec}}});
    sets(world).patch(set, &patch).await.unwrap();
}

pub async fn set_type(world: &World, set: &str, name: &str) {
    let fields = (world.scenario.descriptor.openshift.spec.type_fields)(name);
    edit_template(world, set, json!({"providerSpec": {"value": fields}})).await;
}

/// The sample's own type, and two others.
pub fn types(world: &World) -> [&'static str; 3] {
    let descriptor = world.scenario.descriptor;
    let [second, third] = descriptor.other_types;
    [descriptor.instance_type, second, third]
}

pub fn of_type(world: &World, name: &str) -> usize {
    let vms = world.cloud().vms();
    vms.iter().filter(|vm| vm.instance_type == name).count()
}

/// A set that rolls within these bounds, and the names of its Machines once they run.
async fn rolling(world: &World, replicas: usize, bounds: [&str; 2]) -> (String, BTreeSet<String>) {
    let set = add_set(world, "set", replicas, |set| {
        set["metadata"]["annotations"] = json!({STRATEGY: "RollingUpdate",
            "drover.io/max-surge": bounds[0], "drover.io/max-unavailable": bounds[1]});
    });
    let set = set.await;
    world.all_running(replicas).await;
    (set, names(world).await)
}

async fn names(world: &World) -> BTreeSet<String> {
    let machines = world.machines().list().await.unwrap();
    machines.iter().map(|it| name(it).to_owned()).collect()
}

fn is_deleting(machine: &Value) -> bool {
    !text(machine, "/metadata/deletionTimestamp").is_empty()
}

/// Returns the condition's message.
async fn until_state(world: &World, set: &str, reason: &str) -> String {
    let what = format!("the rollout is {reason}");
    let found = until_set(world, set, &what, |it| {
        verdict(it, "RollingOut").1 == reason
    })
    .await;
    text(condition(&found, "RollingOut").unwrap(), "/message").to_owned()
}

/// Returns the most Machines and the fewest working ones that were seen on the way.
async fn until_rolled(world: &World, replicas: usize, wanted: &str) -> (usize, usize) {
    let extremes = Cell::new((0, usize::MAX));
    for _ in 0..10_000 {
        let machines = world.machines().list().await.unwrap();
        let working = machines
            .iter()
            .filter(|it| phase(it) == "Running" && !is_deleting(it));
        let (size, working) = (
            machines.len().max(world.cloud().vm_count()),
            working.count(),
        );
        extremes.update(|(most, fewest)| (most.max(size), fewest.min(working)));
        if [size, working, of_type(world, wanted)] == [replicas; 3] {
            return extremes.get();
        }
        tokio::time::sleep(REFRESH / 25).await;
    }
    panic!("the rollout did not end");
}

#[tokio::test(start_paused = true)]
async fn a_set_that_does_not_ask_shows_its_drift_and_replaces_nothing() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let set = add_set(&world, "set", 3, |_| {}).await;
        world.all_running(3).await;
        until_set(&world, &set, "none has drifted", |it| {
            verdict(it, "Drifted").0 == "False"
        })
        .await;
        set_type(&world, &set, types(&world)[1]).await;
        scale(&world, &set, 4).await;
        world.all_running(4).await;
        let found = until_set(&world, &set, "some have drifted", |it| {
            says(it, "3 of 4 Machines")
        })
        .await;
        assert!(says(
            &found,
            pair.pick([
                "instanceType",
                "machineType",
                "instanceType",
                "vmSize",
                "flavor"
            ])
        ));
        assert_eq!(verdict(&found, "RollingOut"), ("", ""));
        let drifted = world
            .scrape()
            .await
            .sum("drover_machineset_drifted_machines");
        assert_eq!(drifted, Some(3.0));
        world.settle().await;
        assert_eq!(world.made_and_left(), (4, 4));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rollout_keeps_its_bounds_behind_a_late_watch_and_never_writes_the_replicas() {
    let bounds = [
        (["25%", "0"], (8, 6)),
        (["0", "2"], (6, 4)),
        (["1", "1"], (7, 5)),
    ];
    on_each(
        OPENSHIFT.into_iter().zip(bounds),
        async |(pair, (bounds, extremes))| {
            let (cloud, pods_per_node) = (pair.cloud, 2);
            let world = World::start_with(Setup {
                cloud,
                pods_per_node,
                ..lagging()
            })
            .await;
            let (set, _) = rolling(&world, 6, bounds).await;
            set_type(&world, &set, types(&world)[1]).await;
            assert_eq!(until_rolled(&world, 6, types(&world)[1]).await, extremes);
            until_state(&world, &set, "Complete").await;
            world.event(&set, "RolloutComplete").await;
            world.settle().await;
            assert_eq!(world.made_and_left(), (12, 6));
            let stored = sets(&world).get(&set).await.unwrap().unwrap();
            assert_eq!(stored["metadata"]["generation"], 2);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn crashes_and_a_second_edit_lead_straight_to_the_newest_template() {
    let world = World::start().await;
    let ((set, _), [_, second, third]) = (rolling(&world, 6, ["1", "0"]).await, types(&world));
    set_type(&world, &set, second).await;
    world
        .until_true("two are replaced", || of_type(&world, second) == 2)
        .await;
    set_type(&world, &set, third).await;
    let crashes = async {
        for pause in 1..30 {
            tokio::time::sleep(REFRESH * pause / 20).await;
            world.start_controller();
        }
    };
    let (extremes, ()) = tokio::join!(until_rolled(&world, 6, third), crashes);
    assert_eq!((extremes, world.made_and_left()), ((7, 6), (14, 6)));
}

#[tokio::test(start_paused = true)]
async fn new_machines_that_do_not_come_up_stop_it_and_an_undo_keeps_the_old_ones() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let ((set, old), [own, second, _]) = (rolling(&world, 3, ["2", "0"]).await, types(&world));
        let sample =
            sets(&world).get(&set).await.unwrap().unwrap()["spec"]["template"]["spec"].take();
        let image = (world.scenario.descriptor.openshift.spec.image_fields)("missing");
        edit_template(&world, &set, json!({"providerSpec": {"value": image}})).await;
        let message = until_state(&world, &set, "Stalled").await;
        assert!(
            message.contains("(and 1 more) did not come up") && message.contains("missing"),
            "{message}"
        );
        let stalled = world
            .scrape()
            .await
            .sum("drover_machineset_rollout_stalled");
        assert_eq!(stalled, Some(1.0));
        edit_template(&world, &set, sample).await;
        world
            .until("the surge has gone", async || {
                (names(&world).await == old).then_some(())
            })
            .await;

        until_state(&world, &set, "Complete").await;
        world.kubelets.allow_joining(false);
        annotate(&world, &set, json!({"drover.io/progress-deadline": "5s"})).await;
        set_type(&world, &set, second).await;
        assert!(
            until_state(&world, &set, "Stalled")
                .await
                .contains("no Node has joined in 5s")
        );
        set_type(&world, &set, own).await;
        until_rolled(&world, 3, own).await;
        assert_eq!((names(&world).await, world.made_and_left()), (old, (5, 3)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_surge_goes_first_when_the_strategy_is_taken_away_whatever_the_delete_policy() {
    let world = World::start().await;
    let (set, old) = rolling(&world, 2, ["1", "0"]).await;
    sets(&world)
        .patch(&set, &json!({"spec": {"deletePolicy": "Oldest"}}))
        .await
        .unwrap();
    world.idle(4).await;
    world.kubelets.allow_joining(false);
    set_type(&world, &set, types(&world)[1]).await;
    world
        .until_true("there is a surge", || world.cloud().vm_count() == 3)
        .await;
    annotate(&world, &set, json!({STRATEGY: null})).await;
    world.all_running(2).await;
    assert_eq!(names(&world).await, old);
}

#[tokio::test(start_paused = true)]
async fn a_hook_a_pause_and_a_hold_each_keep_it_waiting_and_the_unhealthy_go_first() {
    let world = World::start().await;
    let ((set, old), wanted) = (rolling(&world, 4, ["1", "0"]).await, types(&world)[1]);
    let sick = old.last().unwrap();
    let hooks = |list: Value| json!({"spec": {"lifecycleHooks": {"preDrain": list}}});
    let hook = hooks(json!([{"name": "wait", "owner": "test"}]));
    world.machines().patch(sick, &hook).await.unwrap();
    world.kubelets.fail(sick).await.unwrap();
    annotate(&world, &set, json!({"drover.io/progress-deadline": "5s"})).await;
    set_type(&world, &set, wanted).await;
    let message = until_state(&world, &set, "Stalled").await;
    assert!(
        message.contains(&format!("drover explain {sick}")),
        "{message}"
    );

    annotate(&world, &set, json!({"drover.io/rollout-paused": "true"})).await;
    until_state(&world, &set, "Paused").await;
    world
        .machines()
        .patch(sick, &hooks(Value::Null))
        .await
        .unwrap();
    world.all_running(4).await;
    world.controller().reconfigure(toml! { hold = ["creates"] });
    world.idle(10).await;
    annotate(&world, &set, json!({"drover.io/rollout-paused": null})).await;
    until_state(&world, &set, "Held").await;
    world.settle().await;
    assert_eq!(
        (
            machine_writes(&world, "create"),
            machine_writes(&world, "delete")
        ),
        (5, 1)
    );
    world.controller().reconfigure(toml! { hold = [] });
    assert_eq!(until_rolled(&world, 4, wanted).await, (5, 4));
}

#[tokio::test(start_paused = true)]
async fn an_autoscaler_gets_the_machine_that_it_marked_and_cannot_wear_the_pool_down() {
    let world = World::start_with(lagging()).await;
    let (set, mut old) = rolling(&world, 4, ["1", "0"]).await;
    annotate(&world, &set, crate::fallback::autoscaled()).await;
    let image = (world.scenario.descriptor.openshift.spec.image_fields)("missing");
    edit_template(&world, &set, json!({"providerSpec": {"value": image}})).await;
    until_state(&world, &set, "Stalled").await;
    let mark = json!({"metadata": {"annotations": {MARK: "yes"}}});
    let idle = old.pop_last().unwrap();
    world.machines().patch(&idle, &mark).await.unwrap();
    scale(&world, &set, 3).await;
    world.gone(&idle).await;
    assert!(names(&world).await.is_superset(&old));

    let surge = world.failed().await.remove(0);
    world.machines().patch(&surge, &mark).await.unwrap();
    scale(&world, &set, 2).await;
    until_state(&world, &set, "Paused").await;
    world.event(&set, "RolloutPaused").await;
    world.gone(&surge).await;
    world.all_running(2).await;
    world.settle().await;
    assert_eq!(machine_writes(&world, "create"), 5);
}

#[tokio::test(start_paused = true)]
async fn control_plane_machines_are_never_rolled() {
    let world = World::start().await;
    let ((set, old), [own, second, _]) = (rolling(&world, 3, ["1", "0"]).await, types(&world));
    let labels = |key: &str, value| json!({"metadata": {"labels": {key: value}}});
    let (first, last) = (old.first().unwrap(), old.last().unwrap());
    let role = labels("machine.openshift.io/cluster-api-machine-role", "master");
    world.machines().patch(first, &role).await.unwrap();
    let node_role = labels("node-role.kubernetes.io/control-plane", "");
    world.nodes().patch(last, &node_role).await.unwrap();
    set_type(&world, &set, second).await;
    until_set(&world, &set, "two are left", |it| {
        says(it, "2 of 3 Machines differ") && says(it, "Complete")
    })
    .await;
    world.settle().await;
    assert_eq!((of_type(&world, own), world.made_and_left()), (2, (4, 3)));
    assert!(world.exists(first).await && world.exists(last).await);
}

#[tokio::test(start_paused = true)]
async fn tags_labels_and_taints_reach_the_vms_and_nodes_that_there_are() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let (set, old) = rolling(&world, 2, ["1", "0"]).await;
        let tags = pair.pick([
            json!({"tag": [{"Key": "cost", "Value": "low"}]}),
            json!({"labels": {"cost": "low"}}),
            json!({"tags": [{"name": "cost", "value": "low"}]}), json!({"tags": {"cost": "low"}}), json!({"serverMetadata": {"cost": "low"}})]);
        let taints = json!([{"key": "pool", "value": "a", "effect": "NoSchedule"}]);
        let stated = json!([taints[0], {"key": "evict", "effect": "NoExecute"}]);
        let spec = json!({"metadata": {"labels": {"pool": "a"}}, "taints": stated, "providerSpec": {"value": tags}});
        edit_template(&world, &set, spec).await;
        for machine in &old {
            let is_updated = |it: &Value| text(it, "/metadata/labels/pool") == "a" && *part(it, "/spec/taints") == taints;
            world.until_node(&world.node_of(machine), "is updated", is_updated).await;
            let is_tagged = || world.vm(machine).tags.get("cost").is_some_and(|it| it == "low");
            world.until_true("the VM is tagged", is_tagged).await;
        }
        let writes = world.settle().await.len();
        world.start_controller();
        world.idle(6).await;
        assert_eq!((world.writes().len(), world.made_and_left()), (writes, (2, 2)));
        let stored = sets(&world).get(&set).await.unwrap().unwrap();
        assert_eq!(verdict(&stored, "Drifted").0, "False");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_annotation_or_template_shows_on_the_set_which_rolls_nothing_and_still_scales() {
    let world = World::start().await;
    let (set, old) = rolling(&world, 2, ["lots", "0"]).await;
    set_type(&world, &set, types(&world)[1]).await;
    assert!(
        until_state(&world, &set, "InvalidAnnotation")
            .await
            .contains("drover.io/max-surge")
    );
    world.event(&set, "RolloutRefused").await;
    scale(&world, &set, 3).await;
    world.all_running(3).await;
    set_type(&world, &set, "").await;
    annotate(&world, &set, json!({"drover.io/max-surge": "1"})).await;
    assert!(
        until_state(&world, &set, "InvalidTemplate")
            .await
            .contains("instanceType")
    );
    world.settle().await;
    assert!(names(&world).await.is_superset(&old));
    assert_eq!(machine_writes(&world, "create"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_crd_that_drops_a_sets_conditions_causes_no_more_writes() {
    let world = World::start_with(Setup {
        crds: Crds::NoSetConditions,
        ..Setup::default()
    })
    .await;
    let ((set, _), [_, second, third]) = (rolling(&world, 2, ["1", "0"]).await, types(&world));
    annotate(&world, &set, json!({crate::fallback::ANNOTATION: third})).await;
    set_type(&world, &set, second).await;
    until_rolled(&world, 2, second).await;
    world.settle().await;
    let stored = sets(&world).get(&set).await.unwrap().unwrap();
    assert_eq!(stored["status"]["conditions"], Value::Null);
    world.event(&set, "RolloutComplete").await;
}
