//! What keeps a large fleet cheap, in counts and in the order of things.

use std::time::Duration;

use drover::sim::envtest::Request;
use drover::sim::fleet::USER_DATA;
use drover::sim::objects::create_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use toml::toml;

use crate::support::{GARDENER, PAIRS, Setup, World, on_each, provider_spec, text};

fn secret(world: &World, name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": { "name": name, "namespace": world.namespace },
        "stringData": { "userData": name },
    })
}

fn secret_requests(world: &World) -> Vec<Request> {
    let mut requests = world.requests();
    requests.retain(|it| it.resource == "secrets" && !it.is_write());
    requests
}

#[tokio::test(start_paused = true)]
async fn only_the_secrets_in_use_are_watched() {
    on_each(PAIRS, async |pair| {
        let world = World::prepare(pair.setup(toml! { refresh_period = "1h" })).await;
        world.create(&secret(&world, "unrelated")).await;
        world.start_controller();
        world.add_running_machine("a").await;
        let mut watches = secret_requests(&world);
        watches.retain(|it| it.verb == "watch");
        assert!(watches.iter().any(|it| it.name == USER_DATA), "{watches:?}");
        assert!(
            watches
                .iter()
                .all(|it| !["", "unrelated"].contains(&&*it.name)),
            "{watches:?}"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_watch_on_a_secret_ends_with_the_need_and_begins_again_with_it() {
    let config = toml! { refresh_period = "1h" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    world.add_running_machine("a").await;
    let reads = || {
        secret_requests(&world)
            .iter()
            .filter(|it| it.name == USER_DATA)
            .count()
    };
    sleep(Duration::from_mins(3)).await;
    let before = reads();
    sleep(Duration::from_mins(3)).await;
    assert_eq!(reads(), before);

    let edit = json!({ "data": { "userData": "bmV3" } });
    world.core("Secret").patch(USER_DATA, &edit).await.unwrap();
    let name = world.add_running_machine("b").await;
    assert_eq!(world.vm(&name).parameter("UserData"), Some("bmV3"));
}

#[tokio::test(start_paused = true)]
async fn past_a_hundred_watches_secrets_are_listed_again_instead() {
    const MACHINES: usize = 110;
    let config = toml! { refresh_period = "1h" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    let names = Vec::from_iter((0..MACHINES).map(|n| format!("data-{n}")));
    for name in &names {
        let edit = |it: &mut Value| provider_spec(it)["userDataSecret"]["name"] = json!(name);
        world.add_edited_machine(name, edit).await;
    }
    sleep(Duration::from_secs(10)).await;
    let watches = secret_requests(&world)
        .into_iter()
        .filter(|it| it.verb == "watch");
    assert_eq!((watches.count(), world.cloud().vm_count()), (100, 0));

    let secrets = names.iter().map(|name| secret(&world, name));
    create_all(&world.client, secrets).await.unwrap();
    world
        .until_true("each has its VM", || world.cloud().vm_count() == MACHINES)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_secret_whose_class_went_while_no_drover_ran_is_released() {
    on_each(GARDENER, async |pair| {
        let world = World::prepare(pair.setup(toml! { refresh_period = "1h" })).await;
        // It is not on the first page.
        let others = (0..25).map(|n| secret(&world, &format!("other-{n}")));
        create_all(&world.client, others).await.unwrap();
        let mut left = secret(&world, "zz-left");
        left["metadata"]["finalizers"] =
            json!(["machine.sapcloud.io/machine-controller", "a.io/b"]);
        world.create(&left).await;
        world.start_controller();
        let is_released = async || {
            let left = world.core("Secret").get("zz-left").await.unwrap()?;
            (left["metadata"]["finalizers"] == json!(["a.io/b"])).then_some(())
        };
        world.until("the finalizer is gone", is_released).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_vms_of_a_large_scale_down_go_while_other_nodes_await_their_drain() {
    const MACHINES: usize = 80;
    let world = World::start_with(Setup {
        pods_per_node: 3,
        config: toml! { refresh_period = "1h" },
        ..Setup::default()
    })
    .await;
    world.add_machines(MACHINES).await;
    world.all_running(MACHINES).await;
    let has_pods =
        async || (world.core("Pod").list().await.unwrap().len() == 3 * MACHINES).then_some(());
    world.until("every Node has its pods", has_pods).await;
    world
        .controller()
        .reconfigure(toml! { kubernetes.rate_limit = { per_second = 30, burst = 1 } });
    world.machines().delete_all().await.unwrap();
    world
        .until_true("a VM has gone", || world.cloud().vm_count() < MACHINES)
        .await;
    let nodes = world.own_nodes().await;
    let untouched = nodes
        .iter()
        .filter(|it| it["spec"]["unschedulable"] != true);
    assert!(untouched.count() >= MACHINES / 4);
}

/// A fleet that is Running, and whose listing cannot get past its first page.
async fn half_listed_fleet(world: &World) {
    const MACHINES: usize = 1010;
    let name = world.add_running_machine("original").await;
    world.controller().stop();
    let original = world.machine(&name).await;
    let uid = text(&original, "/metadata/uid");
    for n in 1..MACHINES {
        let copy = format!("copy-{n}");
        let edit = |json: &str| json.replace(&name, &copy).replace(uid, &copy);
        world
            .api_server()
            .load_copy(&original, &copy, edit)
            .unwrap();
    }
    let is_later_page = |query: &str| query.contains("continue=");
    world
        .relay()
        .drop_requests(move |it| it.uri().query().is_some_and(is_later_page));
    sleep(Duration::from_secs(5)).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_is_swept_while_it_is_listed_and_no_machine_is_touched_meanwhile() {
    let config = toml! { refresh_period = "1h" leader_election.enabled = true };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    half_listed_fleet(&world).await;
    let (sweeps, writes) = (
        world.cloud().count("DescribeInstances"),
        world.writes().len(),
    );
    world.start_controller();
    world.idle(20).await;
    assert!(!world.is_ready().await);
    assert_eq!(world.cloud().count("DescribeInstances"), sweeps + 1);
    let written = world.writes().split_off(writes);
    assert!(
        written.iter().all(|it| it.resource == "leases"),
        "{written:?}"
    );

    // Its listing has kept failing, so another must be able to lead.
    let other = world.start_another(&world.config);
    let leads = || {
        other
            .log()
            .contains("holding Lease cluster-api-provider-alibaba-leader")
    };
    world.until_true("another drover leads", leads).await;
}

#[tokio::test(start_paused = true)]
async fn no_lease_is_taken_for_that_while_a_go_controller_holds_any_clouds() {
    let config = toml! { refresh_period = "1h" leader_election.enabled = true };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    half_listed_fleet(&world).await;
    world
        .create(&json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": { "name": "cluster-api-provider-gcp-leader", "namespace": world.namespace },
            "spec": { "holderIdentity": "go", "leaseDurationSeconds": 3600 },
        }))
        .await;
    let (sweeps, writes) = (
        world.cloud().count("DescribeInstances"),
        world.writes().len(),
    );
    world.start_controller();
    world.idle(20).await;
    assert_eq!(
        (
            world.cloud().count("DescribeInstances"),
            world.writes().len()
        ),
        (sweeps, writes)
    );
}

#[tokio::test(start_paused = true)]
async fn a_set_shrinks_in_the_middle_of_a_flood_of_new_machines() {
    const FLOOD: usize = 150;
    let config = toml! { refresh_period = "1h" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    let (sets, set) = (
        world.scenario.objects(&world.client, "MachineSet"),
        world.name("set"),
    );
    sets.create(&world.scenario.machine_set(&set, 1))
        .await
        .unwrap();
    world.all_running(1).await;
    world
        .controller()
        .reconfigure(toml! { kubernetes.rate_limit = { per_second = 10, burst = 1 } });
    world.add_machines(FLOOD).await;
    sleep(Duration::from_secs(1)).await;
    let before = world.writes().len();
    sets.patch(&set, &json!({ "spec": { "replicas": 0 } }))
        .await
        .unwrap();
    let deleted = async || world.writes().iter().position(|it| it.verb == "delete");
    let waited = world.until("the set deletes its Machine", deleted).await - before;
    // The flood is over four writes for each Machine.
    assert!(waited < 2 * FLOOD, "{waited}");
}
