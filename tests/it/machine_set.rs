//! MachineSets: size, adoption, status, who goes first, and what the autoscaler needs.

use std::time::Duration;

use serde_json::{Value, json};
use toml::toml;

use crate::support::{OPENSHIFT, Objects, Setup, World, name, on_each, provider_spec, text};

pub fn sets(world: &World) -> Objects {
    world.scenario.objects(&world.client, "MachineSet")
}

pub async fn add_set(
    world: &World,
    suffix: &str,
    replicas: usize,
    edit: impl FnOnce(&mut Value),
) -> String {
    let set = world.name(suffix);
    let mut manifest = world.scenario.machine_set(&set, replicas);
    edit(&mut manifest);
    world.create(&manifest).await;
    set
}

pub async fn scale(world: &World, set: &str, replicas: usize) {
    let patch = json!({"spec": {"replicas": replicas}});
    sets(world)
        .patch_subresource("scale", set, &patch)
        .await
        .unwrap();
}

/// How many Machines the controller has created or deleted.
pub fn machine_writes(world: &World, verb: &str) -> usize {
    let writes = world.writes().into_iter();
    writes
        .filter(|write| write.verb == verb && write.resource == "machines" && write.code < 300)
        .count()
}

pub async fn until_set(
    world: &World,
    set: &str,
    what: &str,
    holds: impl Fn(&Value) -> bool,
) -> Value {
    world
        .until(what, async || {
            sets(world).get(set).await.unwrap().filter(&holds)
        })
        .await
}

pub fn lagging() -> Setup {
    Setup {
        watch_delay: Some(Duration::from_secs(1)),
        ..Setup::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_keeps_its_size_reports_it_and_then_writes_nothing() {
    let world = World::start().await;
    let set = add_set(&world, "set", 3, |_| {}).await;
    let machines = world.all_running(3).await;
    let found = until_set(&world, &set, "all are available", |set| {
        set["status"]["availableReplicas"] == 3
    })
    .await;
    for field in ["replicas", "fullyLabeledReplicas", "readyReplicas"] {
        assert_eq!(found["status"][field], 3, "{field}");
    }
    assert_eq!(found["status"]["observedGeneration"], 1);
    let owner = &machines[0]["metadata"]["ownerReferences"][0];
    assert_eq!(
        (&owner["uid"], &owner["controller"]),
        (&found["metadata"]["uid"], &json!(true))
    );

    world.kubelets.fail(name(&machines[0])).await.unwrap();
    until_set(&world, &set, "one is not ready", |set| {
        set["status"]["readyReplicas"] == 2
    })
    .await;
    world.remove(name(&machines[0])).await;
    world.all_running(3).await;
    until_set(&world, &set, "all are ready", |set| {
        set["status"]["readyReplicas"] == 3
    })
    .await;

    let writes = world.settle().await.len();
    world.start_controller();
    world.idle(4).await;
    assert_eq!(world.writes().get(writes..), Some(&[][..]));

    scale(&world, &set, 0).await;
    world.all_running(0).await;
    until_set(&world, &set, "it is empty", |set| {
        set["status"]["replicas"] == 0
    })
    .await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (4, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn f18_a_set_that_grows_in_quick_steps_behind_a_late_watch_never_overshoots() {
    on_each(OPENSHIFT, async |pair| {
        let world = World::start_with(Setup {
            cloud: pair.cloud,
            ..lagging()
        })
        .await;
        let set = add_set(&world, "set", 3, |_| {}).await;
        for replicas in [8, 16, 28, 36, 40] {
            world.idle(1).await;
            scale(&world, &set, replicas).await;
        }
        world.all_running(40).await;
        world.settle().await;
        assert_eq!(
            (
                machine_writes(&world, "create"),
                machine_writes(&world, "delete")
            ),
            (40, 0)
        );
        assert_eq!(
            (world.cloud().ever_made(), world.own_nodes().await.len()),
            (40, 40)
        );
        let on_the_set = world
            .writes()
            .into_iter()
            .filter(|write| write.resource == "machinesets");
        assert!(
            on_the_set.count() < 30,
            "status is not written for every Machine"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_create_without_a_reply_is_sent_again_under_the_same_name() {
    let world = World::start_with(lagging()).await;
    let (sender, sent) = std::sync::mpsc::channel();
    let proxy = world.relay();
    proxy.drop_requests(move |request| {
        let creates = request.method() == "POST" && request.uri().path().ends_with("/machines");
        creates
            && sender
                .send(serde_json::from_slice::<Value>(request.body()).unwrap())
                .is_ok()
    });
    add_set(&world, "set", 1, |_| {}).await;
    let lost = world
        .until("a create is sent", async || sent.try_recv().ok())
        .await;
    // It takes effect after all.
    world.create(&lost).await;
    proxy.drop_requests(|_| false);
    assert_eq!(name(&world.all_running(1).await[0]), name(&lost));
    assert_eq!(machine_writes(&world, "create"), 0);
}

#[tokio::test(start_paused = true)]
async fn marked_machines_go_first_and_then_the_policy_decides() {
    let world = World::start_with(lagging()).await;
    let set = add_set(&world, "set", 1, |set| {
        set["spec"]["deletePolicy"] = json!("Oldest")
    })
    .await;
    let oldest = name(&world.all_running(1).await[0]).to_owned();
    scale(&world, &set, 3).await;
    let mut younger = world.all_running(3).await;
    younger.retain(|machine| name(machine) != oldest);

    until_set(&world, &set, "all are ready", |set| {
        set["status"]["readyReplicas"] == 3
    })
    .await;

    // The mark follows the scaling, so the watch shows the set first.
    scale(&world, &set, 2).await;
    let mark =
        json!({"metadata": {"annotations": {"machine.openshift.io/delete-machine": "true"}}});
    world
        .machines()
        .patch(name(&younger[0]), &mark)
        .await
        .unwrap();
    let left = world.all_running(2).await;
    assert!(
        left.iter()
            .all(|machine| name(machine) != name(&younger[0]))
    );

    scale(&world, &set, 1).await;
    assert_eq!(name(&world.all_running(1).await[0]), name(&younger[1]));
    assert_eq!(machine_writes(&world, "delete"), 2);
}

#[tokio::test(start_paused = true)]
async fn orphans_are_adopted_and_other_controllers_machines_are_left() {
    let world = World::prepare(Setup::default()).await;
    let set = add_set(&world, "set", 2, |_| {}).await;
    let labels =
        world.scenario.machine_set(&set, 0)["spec"]["template"]["metadata"]["labels"].take();
    let owner = |controller| json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "1", "controller": controller}]);
    for (suffix, controlled) in [("orphan", false), ("taken", true)] {
        let edit = |machine: &mut Value| {
            machine["metadata"]["labels"] = labels.clone();
            machine["metadata"]["ownerReferences"] = owner(controlled);
        };
        world.add_edited_machine(suffix, edit).await;
    }
    world.start_controller();
    world.all_running(3).await;
    let adopted = |machine: &Value| text(machine, "/metadata/ownerReferences/1/name") == set;
    let orphan = world
        .until_machine(&world.name("orphan"), "is adopted", adopted)
        .await;
    assert_eq!(text(&orphan, "/metadata/ownerReferences/0/name"), "other");

    scale(&world, &set, 0).await;
    let left = world.all_running(1).await;
    assert_eq!(left[0]["metadata"]["ownerReferences"], owner(true));
}

#[tokio::test(start_paused = true)]
async fn a_bad_selector_is_reported_and_nothing_happens_until_it_is_mended() {
    let world = World::start().await;
    world.add_running_machine("bystander").await;
    let empty = add_set(&world, "empty", 0, |set| {
        set["spec"]["selector"] = json!({})
    })
    .await;
    let astray = add_set(&world, "astray", 1, |set| {
        set["spec"]["selector"]["matchLabels"]["a"] = json!("b")
    })
    .await;
    for set in [&empty, &astray] {
        let reported = |set: &Value| text(set, "/status/errorMessage").contains("spec.selector");
        until_set(&world, set, "the fault is reported", reported).await;
        world.event(set, "ReconcileError").await;
    }
    world.settle().await;
    assert_eq!(
        (
            machine_writes(&world, "create"),
            machine_writes(&world, "delete")
        ),
        (0, 0)
    );

    let mend = json!({"spec": {"selector": {"matchLabels": {"a": null}}}});
    sets(&world).patch(&astray, &mend).await.unwrap();
    world.all_running(2).await;
    until_set(&world, &astray, "the fault is cleared", |set| {
        set["status"]["errorMessage"].is_null()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn capacity_is_annotated_even_with_the_set_controller_off() {
    let config = toml! { [controllers] machine-set = false };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    // OpenShift's credentials may not read instance types, so a VM shows the size.
    world
        .cloud()
        .plant((world.scenario.descriptor.openshift.vm)("sample"));
    let by_hand = json!({"machine.openshift.io/vCPU": "7"});
    let known = add_set(&world, "known", 1, |set| {
        set["metadata"]["annotations"] = by_hand.clone()
    })
    .await;
    let unknown = add_set(&world, "unknown", 1, |set| {
        set["metadata"]["annotations"] = by_hand.clone();
        provider_spec(set)["instanceType"] = json!("ecs.none.large");
    })
    .await;

    let measured = |set: &Value| set["metadata"]["annotations"] != by_hand;
    let found = until_set(&world, &known, "it is annotated", measured).await;
    let size = ["vCPU", "memoryMb", "GPU"]
        .map(|key| &found["metadata"]["annotations"][format!("machine.openshift.io/{key}")]);
    assert_eq!(size, ["2", "8192", "0"]);
    world.event(&unknown, "FailedUpdate").await;
    world.settle().await;
    assert!(!measured(
        &sets(&world).get(&unknown).await.unwrap().unwrap()
    ));
    assert!(found["status"].is_null() && world.machines().list().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_restore_undoes_an_edit_of_a_set_that_the_watch_never_showed() {
    let world = World::start().await;
    let set = add_set(&world, "set", 2, |_| {}).await;
    let machines = world.all_running(2).await;
    world.settle().await;
    let (server, user) = (world.api_server(), &world.namespace);
    let backup = server.backup();
    server.delay_watches(user, Some("machinesets"), Duration::from_mins(1));
    scale(&world, &set, 3).await;
    // The write of the set's status meets a conflict, and so drover reads the new size.
    world.kubelets.fail(name(&machines[0])).await.unwrap();
    world.all_running(3).await;
    world.settle().await;

    server.restore(&backup);
    server.delay_watches(user, Some("machinesets"), Duration::ZERO);
    world.idle(10).await;
    scale(&world, &set, 1).await;
    world.all_running(1).await;
}
