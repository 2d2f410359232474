//! `drover explain`.

use drover::sim::fleet::{CREDENTIALS, Cloud, Stage, USER_DATA};
use drover::sim::kubelet::pod;
use serde_json::{Value, json};
use toml::toml;

use super::{cluster_api, settings_secret, tool, unconfigured, without_changes};
use crate::support::{Objects, Setup, World, says, text};

/// Asks until the Machine waits for `reason`. Returns that wait, and the whole report.
async fn until_waits(world: &World, name: &str, reason: &str) -> (Value, Value) {
    let url = world.controller().process().metrics_url();
    let ask = async || {
        let report = tool(
            world,
            &["explain", name, "-o", "json", "--controller", &url],
        )
        .await
        .json();
        let mut waits = report["waits"].as_array()?.iter();
        let wait = waits.find(|it| it["reason"] == reason && it["source"] == "controller")?;
        Some((wait.clone(), report))
    };
    world
        .until(&format!("{name} waits for {reason}"), ask)
        .await
}

#[tokio::test]
async fn the_objects_alone_show_a_hook_a_budget_and_the_lack_of_a_leader() {
    let mut world = World::start_with(Setup::default().real()).await;
    let name = world.add_running_machine("a").await;
    world.kill_controller();
    let vm = world.vm(&name);
    let ran = without_changes(&world, &["explain", &name]).await;
    ran.expect(0, &["Nothing is known to hold it back", &vm.ip.to_string()]);
    let row = ran
        .out
        .lines()
        .find(|line| line.starts_with("Instance"))
        .unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace()),
        ["Instance", &vm.id, &vm.id, &vm.id]
    );

    world.create(&pod(&world.namespace, "guarded", &name)).await;
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "strict", "namespace": world.namespace },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "workload" } } },
    });
    world.create(&budget).await;
    let hooks = json!({ "spec": { "lifecycleHooks": { "preDrain": [{ "name": "quorum", "owner": "etcd" }] } } });
    world.machines().patch(&name, &hooks).await.unwrap();
    world.machines().delete(&name).await.unwrap();
    world.cloud().edit(&vm.id, |vm| vm.protected = true);
    world.config.remove("leader_election");

    let report = without_changes(&world, &["explain", &name, "-o", "json"])
        .await
        .json();
    let waits = report["waits"].as_array().unwrap();
    let reasons = Vec::from_iter(waits.iter().map(|wait| text(wait, "/reason")));
    assert_eq!(
        reasons,
        [
            "NoLeader",
            "LifecycleHook",
            "DeletionProtection",
            "DisruptionBudget"
        ]
    );
    assert!(text(&waits[1], "/message").contains("quorum (owner etcd)"));
    assert!(text(&waits[1], "/release").contains("spec.lifecycleHooks"));
    assert_eq!(waits[1]["since"], report["deleted"]);
    let kept = format!(
        "pod {0}/guarded is kept by PodDisruptionBudget {0}/strict",
        world.namespace
    );
    assert!(text(&waits[3], "/message").starts_with(&kept));

    let calls = world.cloud().calls().len();
    let ran = tool(
        &world,
        &["explain", "-A", &format!("machine/{name}"), "--no-cloud"],
    )
    .await;
    ran.expect(0, &["The VM is unknown", "owner etcd"]);
    assert_eq!(world.cloud().calls().len(), calls);
    tool(&world, &["explain", "a,b=c"])
        .await
        .expect(1, &["there is no Machine \"a,b=c\""]);
    tool(&world, &["explain", &name, "--context", "nowhere"])
        .await
        .expect(2, &["nowhere"]);
}

#[tokio::test]
async fn the_actor_adds_its_place_in_the_queue_and_its_next_retry() {
    let config = toml! {
        refresh_period = "1h"
        [timeouts]
        retry_min = "1h"
        retry_max = "1h"
        [clouds.alibaba.rate_limit.actions.RunInstances]
        per_second = 0.001
        burst = 1
    };
    let world = World::prepare(Setup {
        config,
        ..Setup::default().real()
    })
    .await;
    world.ecs().options(|options| options.quota = Some(0));
    let refused = world.add_machine("refused").await;
    world.start_controller();
    let (wait, report) = until_waits(&world, &refused, "CreateFailed").await;
    assert_eq!(wait["obstacle"], "quota");
    assert!(
        text(&wait, "/release").contains("raise the quota"),
        "{wait}"
    );
    let time = |at| text(&report, at).parse::<jiff::Timestamp>().unwrap();
    let retry =
        time("/controller/actor/next_step").duration_since(time("/controller/actor/blocked/since"));
    assert!(retry.as_mins() >= 44, "{report:#}");

    for (suffix, place) in [("first", 1), ("second", 2)] {
        let (_, report) = until_waits(&world, &world.add_machine(suffix).await, "RateLimit").await;
        let request = &report["controller"]["actor"]["request"];
        assert_eq!(
            (&request["action"], &request["place"]),
            (&json!("RunInstances"), &json!(place))
        );
    }
    let all = tool(&world, &["explain", "-l", "!none", "-o", "json"])
        .await
        .json();
    assert_eq!(all["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_gardener_machine_names_the_secret_that_it_lacks_and_then_shows_its_node() {
    let world = World::prepare(Setup::gardener(Cloud::Gcp).real()).await;
    world.core("Secret").delete(USER_DATA).await.unwrap();
    let name = world.add_machine("a").await;
    let lacks = format!(
        "secret {}/{USER_DATA} (which does not exist)",
        world.namespace
    );
    without_changes(&world, &["explain", &name])
        .await
        .expect(0, &[&lacks]);
    world.start_controller();
    world
        .until_machine(&name, "says why it waits", |it| says(it, &lacks))
        .await;
    let report = tool(&world, &["explain", &name, "-o", "json"]).await.json();
    let waits = report["waits"].as_array().unwrap();
    assert!(
        waits.len() == 1 && waits[0]["since"].is_string(),
        "{report:#}"
    );

    world
        .create(&world.scenario.secret(USER_DATA, "userData", "boot"))
        .await;
    world.reaches(&name, Stage::Running).await;
    let report = tool(&world, &["explain", &name, "-o", "json"]).await.json();
    let states =
        ["/machine/state", "/vm/found/state", "/node/found/state"].map(|at| text(&report, at));
    assert_eq!(
        (states, &report["waits"]),
        (["Running", "RUNNING", "Ready"], &json!([]))
    );
}

#[tokio::test]
async fn a_gcpmachine_names_its_pause_a_quota_and_a_missing_secret() {
    let world = World::prepare(cluster_api()).await;
    let name = world.add_machine("a").await;
    let clusters = Objects::new(
        &world.client,
        "cluster.x-k8s.io/v1beta2",
        "Cluster",
        Some(&world.namespace),
    );
    let pause = async |paused| {
        let patch = json!({ "spec": { "paused": paused } });
        clusters
            .patch(drover::sim::fleet::CLUSTER, &patch)
            .await
            .unwrap()
    };
    pause(true).await;
    without_changes(&world, &["explain", &name])
        .await
        .expect(0, &["Cluster is paused", "--target-kubeconfig"]);
    pause(false).await;
    world.gce().options(|options| options.quota = Some(0));
    world.start_controller();
    world.event(&name, "GCPMachineReconcile").await;
    let ran = tool(&world, &["explain", &name]).await;
    ran.expect(0, &["QUOTA", "since:", "raise the quota"]);
    world.core("Secret").delete(CREDENTIALS).await.unwrap();
    let lacks = format!(
        "Waits for MissingObject: Secret {}/{CREDENTIALS}",
        world.namespace
    );
    tool(&world, &["explain", &name]).await.expect(0, &[&lacks]);
}

#[tokio::test]
async fn a_gcpmachine_whose_vm_is_stopped_is_not_given_up_for_lost() {
    let world = World::start_with(cluster_api()).await;
    let name = world.add_running_machine("a").await;
    let stopped = drover::sim::simulator::VmState::Stopped;
    world.cloud().set_state(&world.vm(&name).id, stopped);
    world.tells(&name, "is unexpected").await;
    let ran = tool(&world, &["explain", &name]).await;
    assert!(!ran.expect(0, &["NotRunning"]).out.contains("delete"));
}

#[tokio::test]
async fn with_no_name_the_stuck_are_listed_from_a_few_listings_and_no_call_to_the_cloud() {
    let world = World::start_with(Setup::default().real()).await;
    world.add_running_machine("sound").await;
    let hooked = world.add_running_machine("hooked").await;
    let hooks = json!({ "spec": { "lifecycleHooks": { "preDrain": [{ "name": "quorum", "owner": "etcd" }] } } });
    world.machines().patch(&hooked, &hooks).await.unwrap();
    world.machines().delete(&hooked).await.unwrap();
    world
        .until_machine(&hooked, "waits for its hook", |it| says(it, "quorum"))
        .await;
    world.kill_controller();
    for number in 0..30 {
        world.add_machine(&format!("new-{number}")).await;
    }
    let stuck = async |flags: &[&str]| {
        let report = tool(&world, &[&["explain", "-o", "json"], flags].concat())
            .await
            .json();
        assert_eq!(report["machines"], 32);
        report["items"].as_array().unwrap().clone()
    };
    let requests = || world.plane().requests(&world.namespace).unwrap();
    let (calls, before) = (world.cloud().calls().len(), requests().len());
    let items = stuck(&[]).await;
    assert!(
        matches!(&*items, [only] if only["name"] == hooked),
        "{items:#?}"
    );
    let command = text(&items[0], "/waits/0/commands/0/command");
    assert!(
        command.ends_with(&format!("edit machines.machine.openshift.io {hooked}")),
        "{command}"
    );
    let asked = requests().split_off(before);
    assert!(
        asked.len() < 15 && asked.iter().all(|it| it.resource != "pods"),
        "{asked:#?}"
    );
    assert_eq!(stuck(&["--stuck-after", "0s"]).await.len(), 31);

    // A drover that is held writes nothing, so only its settings can say why nothing happens.
    world.create(&settings_secret(&world, "all")).await;
    let ran = unconfigured(&world, &["explain", "--api", "openshift"], "").await;
    ran.expect(
        0,
        &[
            "Held (",
            "and 30 more)",
            "get secret drover-settings",
            "Stuck: 31 of 32 Machines",
        ],
    );
    assert_eq!(world.cloud().calls().len(), calls);
}

#[tokio::test]
async fn an_unhealthy_machine_is_not_promised_a_replacement_that_a_hold_stops() {
    let mut world = World::prepare(Setup::gardener(Cloud::Gcp).real()).await;
    world.start_controller();
    let machine = world.add_running_machine("a").await;
    let node = world.vm(&machine).host_name;
    world.kubelets.fail(&node).await.unwrap();
    let is_unknown = |it: &Value| it["status"]["currentStatus"]["phase"] == "Unknown";
    (world.until_machine(&machine, "is Unknown", is_unknown)).await;
    for (hold, expected) in [
        (vec![], vec!["Unhealthy"]),
        (vec!["creates"], vec!["Held", "Unhealthy"]),
    ] {
        world.config.insert("hold".into(), hold.into());
        let report = tool(&world, &["explain", "-o", "json"]).await.json();
        let waits = report["items"][0]["waits"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(waits.map(|it| text(it, "/reason"))),
            expected
        );
    }
}

#[tokio::test]
async fn a_budgets_name_stays_one_word_in_the_command_to_paste() {
    let world = World::start_with(Setup::default().real()).await;
    let name = world.add_running_machine("a").await;
    world.kill_controller();
    world.create(&pod(&world.namespace, "guarded", &name)).await;
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "a;b", "namespace": world.namespace },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "workload" } } },
    });
    world.create(&budget).await;
    world.machines().delete(&name).await.unwrap();
    let ran = tool(&world, &["explain", &name, "--no-cloud"]).await;
    ran.expect(0, &["edit poddisruptionbudget 'a;b'"]);
}
