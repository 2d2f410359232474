//! The operator's controls: `hold`, `act_on` and the cap on drains, all changed while drover runs.

use drover::sim::fleet::{Stage, merge};
use serde_json::json;
use toml::{Table, toml};

use crate::support::{PAIRS, Pair, Setup, World, on_each, phase, says};

/// The controls come before any driver, so one cloud for each API will do.
const APIS: [Pair; 3] = [PAIRS[0], PAIRS[2], PAIRS[4]];

/// Returns once drover has read it.
pub async fn reconfigure(world: &World, change: Table) {
    let reloads = || world.controller().log().matches("config reloaded").count();
    let before = reloads();
    world.controller().reconfigure(change);
    world
        .until_true("the config is reloaded", || reloads() > before)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_stops_creates_and_deletes_until_it_is_lifted_and_the_machine_says_so() {
    on_each(APIS, async |pair| {
        let world = pair.world_with(toml! { hold = ["creates"] }).await;
        let name = world.add_machine("a").await;
        world.tells(&name, "creates on hold").await;
        assert_eq!(world.cloud().ever_made(), 0);

        reconfigure(&world, toml! { hold = ["deletes"] }).await;
        world.reaches(&name, Stage::Running).await;
        let before = world.vm(&name).state;
        world.machines().delete(&name).await.unwrap();
        world.tells(&name, "deletes on hold").await;
        world.idle(2).await;
        assert_eq!(world.vm(&name).state, before);
        assert!(
            world
                .own_nodes()
                .await
                .iter()
                .all(|node| node["spec"]["unschedulable"] != true)
        );
        assert_eq!(world.scrape().await.sum("drover_hold"), Some(1.0));

        reconfigure(&world, toml! { hold = [] }).await;
        world.gone(&name).await;
        assert_eq!(
            (world.cloud().ever_made(), world.cloud().vm_count()),
            (1, 0)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_withdraws_creates_that_are_queued() {
    let limit =
        |rate: f64| toml! { [clouds.alibaba.rate_limit.actions.RunInstances] per_second = rate };
    let world = APIS[0].world_with(limit(0.001)).await;
    world.add_machines(3).await;
    let queued = async || {
        world
            .scrape()
            .await
            .sum("drover_cloud_queue_depth")
            .filter(|it| *it == 2.0)
    };
    world
        .until_true("the burst is spent", || world.cloud().ever_made() == 1)
        .await;
    world.until("two creates are queued", queued).await;
    world.idle(2).await;
    assert!(
        world
            .scrape()
            .await
            .sum("drover_cloud_oldest_queued_seconds")
            > Some(0.0)
    );
    let mut change = limit(100.0);
    merge(&mut change, toml! { hold = "creates" });
    reconfigure(&world, change).await;
    world.idle(3).await;
    assert_eq!(world.cloud().ever_made(), 1);
    reconfigure(&world, toml! { hold = [] }).await;
    world.all_running(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_keeps_sets_from_shrinking_and_lost_machines_from_failing() {
    let world = World::start().await;
    let set = world.name("set");
    world.create(&world.scenario.machine_set(&set, 2)).await;
    let lost = crate::support::name(&world.all_running(2).await[0]).to_owned();
    reconfigure(&world, toml! { hold = ["deletes"] }).await;
    let sets = world.scenario.objects(&world.client, "MachineSet");
    sets.patch(&set, &json!({"spec": {"replicas": 1}}))
        .await
        .unwrap();
    world.cloud().remove(&world.vm(&lost).id);
    world.tells(&lost, "deletes on hold").await;
    let machines = world.all_running(2).await;
    assert!(
        machines
            .iter()
            .all(|it| it["metadata"]["deletionTimestamp"].is_null())
    );
    reconfigure(&world, toml! { hold = [] }).await;
    let shrunk = async || (world.machines().list().await.unwrap().len() == 1).then_some(());
    world.until("the set shrinks", shrunk).await;
}

#[tokio::test(start_paused = true)]
async fn act_on_leaves_other_machines_untouched() {
    on_each(APIS, async |pair| {
        let world = pair.world_with(toml! { act_on = "canary=true" }).await;
        let other = world.add_machine("other").await;
        let canary = world
            .add_edited_machine("canary", |it| {
                it["metadata"]["labels"]["canary"] = json!("true")
            })
            .await;
        world.reaches(&canary, Stage::Running).await;
        assert!(world.writes().iter().all(|write| write.name != other));
        assert_eq!(world.cloud().ever_made(), 1);

        reconfigure(&world, toml! { act_on = "!canary" }).await;
        world.machines().delete(&canary).await.unwrap();
        world.reaches(&other, Stage::Running).await;
        assert_eq!(world.cloud().vm_count(), 2);
        reconfigure(&world, toml! { act_on = "" }).await;
        world.gone(&canary).await;
        assert_eq!(
            (world.cloud().ever_made(), world.cloud().vm_count()),
            (2, 1)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_act_on_leaves_out_still_keeps_its_vm_from_a_copy() {
    let world = World::start().await;
    let original = world.add_running_machine("original").await;
    reconfigure(&world, toml! { act_on = "canary" }).await;
    let id = world.machine(&original).await["spec"]["providerID"].clone();
    let copy = world
        .add_edited_machine("copy", |it| {
            it["metadata"]["labels"]["canary"] = json!("");
            it["spec"]["providerID"] = id;
        })
        .await;
    world.tells(&copy, "ForeignInstance").await;
    world.remove(&copy).await;
    assert_eq!(world.cloud().vm_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn drains_beyond_the_cap_wait_with_their_nodes_untouched() {
    on_each([APIS[0], APIS[1]], async |pair| {
        let world = pair.world_with(toml! { [drain] max_concurrent = 1 }).await;
        let names = world.add_machines(3).await;
        world.all_running(3).await;
        let mut pods = Vec::new();
        for node in world.own_nodes().await {
            let node = crate::support::name(&node);
            let mut pod = drover::sim::kubelet::pod(&world.namespace, &format!("on-{node}"), node);
            pod["metadata"]["finalizers"] = json!(["test.drover.io/linger"]);
            drover::sim::kubelet::run_pod(&world.target, &pod)
                .await
                .unwrap();
            pods.push(format!("on-{node}"));
        }
        let cordoned = async || {
            let nodes = world.own_nodes().await;
            nodes
                .iter()
                .filter(|node| node["spec"]["unschedulable"] == true)
                .count()
        };
        for name in &names {
            world.machines().delete(name).await.unwrap();
        }
        for (cap, waiting) in [(1, 2), (2, 1)] {
            if cap > 1 {
                reconfigure(&world, toml! { [drain] max_concurrent = cap }).await;
            }
            let settled = async || {
                let machines = world.machines().list().await.unwrap();
                let in_line = machines
                    .iter()
                    .filter(|it| says(it, "drain.max_concurrent") && !phase(it).is_empty());
                (in_line.count() == waiting && cordoned().await == cap as usize).then_some(())
            };
            world.until("the cap is reached", settled).await;
        }
        for pod in pods {
            let release = json!({"metadata": {"finalizers": null}});
            world.core("Pod").patch(&pod, &release).await.unwrap();
        }
        for name in &names {
            world.gone(name).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_or_a_narrower_canary_withdraws_the_evictions_of_a_drain_pass_under_way() {
    let cases = ["hold", "act_on"].map(|control| [(APIS[0], control), (APIS[1], control)]);
    on_each(cases.concat(), async |(pair, control)| {
        let world = pair.world_with(Table::new()).await;
        let name = world.add_running_machine("a").await;
        let node = crate::support::name(&world.own_nodes().await[0]).to_owned();
        for number in 0..30 {
            let pod = drover::sim::kubelet::pod(&world.namespace, &format!("p{number}"), &node);
            drover::sim::kubelet::run_pod(&world.target, &pod)
                .await
                .unwrap();
        }
        let evictions = || {
            let writes = world.writes();
            writes
                .iter()
                .filter(|it| it.resource.starts_with("pods"))
                .count()
        };
        let slow = toml! { [kubernetes.rate_limit] per_second = 3 burst = 1 };
        reconfigure(&world, slow).await;
        world.machines().delete(&name).await.unwrap();
        world
            .until_true("a pod is evicted", || evictions() > 0)
            .await;
        let stop = match control {
            "hold" => toml! { hold = "deletes" },
            _ => toml! { act_on = "canary" },
        };
        reconfigure(&world, stop).await;
        reconfigure(&world, toml! { [kubernetes.rate_limit] per_second = 500 }).await;
        if control == "hold" {
            world.tells(&name, "deletes on hold").await;
        }
        world.idle(3).await;
        assert!(evictions() < 30);
        reconfigure(&world, toml! { hold = [] act_on = "" }).await;
        world.gone(&name).await;
        assert!(evictions() >= 30);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_withdraws_the_deletes_that_a_set_has_queued() {
    let world = World::start_with(Setup {
        config: toml! { hold = "creates" },
        ..Setup::default()
    })
    .await;
    let set = world.name("set");
    world.create(&world.scenario.machine_set(&set, 30)).await;
    let count = |verb: &str| {
        let writes = world.writes();
        let wanted = writes.iter().filter(|it| it.resource == "machines");
        wanted.filter(|it| it.verb == verb).count()
    };
    world
        .until_true("all are made", || count("create") == 30)
        .await;
    world.settle().await;
    let slow = toml! { [kubernetes.rate_limit] per_second = 5 burst = 1 };
    reconfigure(&world, slow).await;
    let sets = world.scenario.objects(&world.client, "MachineSet");
    sets.patch(&set, &json!({"spec": {"replicas": 0}}))
        .await
        .unwrap();
    world
        .until_true("one is deleted", || count("delete") > 0)
        .await;
    let held = toml! { hold = "deletes" [kubernetes.rate_limit] per_second = 500 };
    reconfigure(&world, held).await;
    world.idle(4).await;
    assert!(count("delete") < 30);
    reconfigure(&world, toml! { hold = [] }).await;
    world
        .until_true("all are deleted", || count("delete") >= 30)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_outranks_a_release_of_the_brake() {
    on_each([APIS[0], APIS[2]], async |pair| {
        let world = pair.world_with(toml! { hold = "remediation" }).await;
        let release = |it: &mut serde_json::Value| {
            it["metadata"]["annotations"] = json!({"drover.io/release-brake": "true"})
        };
        let name = world.add_edited_machine("a", release).await;
        world.reaches(&name, Stage::Running).await;
        world.cloud().remove(&world.vm(&name).id);
        world.tells(&name, "remediation on hold").await;
        world.idle(4).await;
        let status = world.machine(&name).await["status"].clone();
        assert!(status["phase"] != "Failed" && status["failureMessage"].is_null());
    })
    .await;
}
