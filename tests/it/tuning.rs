//! Limits for a region, and what the metrics say of the binding limit and the queue.

use std::time::Duration;

use drover::sim::clouds::alibaba::{ACCOUNT, AccessKey};
use drover::sim::fleet::{Cloud, merge};
use drover::sim::loadtest::Scrape;
use drover::sim::simulator::Limit;
use serde_json::json;
use tokio::time::{Instant, sleep};
use toml::{Table, toml};

use crate::support::{OPENSHIFT, Setup, World, on_each, provider_spec};

const CLOUD: &str = "drover_cloud_binding_limit";
const KUBERNETES: &str = "drover_kubernetes_binding_limit";

/// With the timeouts of a real install, which decide how many polls compete with the creates.
async fn start(cloud: Cloud, limits: &str) -> World {
    let mut config = toml! {
        refresh_period = "60s"
        timeouts = { poll = "1s", batch_window = "500ms" }
    };
    merge(&mut config, limits.parse().unwrap());
    let setup = Setup {
        cloud,
        config,
        ..Setup::default()
    };
    World::start_with(setup).await
}

fn limits(scrape: &Scrape, name: &str) -> Vec<String> {
    Vec::from_iter(scrape.series(name).map(|it| it.label("limit").into()))
}

async fn until_binding(world: &World, name: &str, limit: &str) {
    let binds = async || (limits(&world.scrape().await, name) == [limit]).then_some(());
    world.until(&format!("{limit} binds"), binds).await;
}

async fn binds_steadily(world: &World, name: &str, limit: &str) {
    until_binding(world, name, limit).await;
    for _ in 0..20 {
        sleep(Duration::from_millis(700)).await;
        assert_eq!(limits(&world.scrape().await, name), [limit]);
    }
}

/// Holds the estimate to the time until the cloud has made `vms`.
async fn is_foreseen(world: &World, vms: usize) {
    let estimate = world
        .scrape()
        .await
        .sum("drover_cloud_queue_remaining_seconds");
    let (estimate, began) = (estimate.unwrap(), Instant::now());
    while world.cloud().ever_made() < vms && began.elapsed().as_secs() < 600 {
        sleep(Duration::from_millis(500)).await;
    }
    let took = began.elapsed().as_secs_f64();
    assert!(
        took > 10.0 && (estimate / took - 1.0).abs() < 0.25,
        "{estimate} for {took}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_regions_limit_applies_is_named_as_binding_and_follows_a_reload() {
    on_each(OPENSHIFT, async |pair| {
        let region = pair.pick([
            "cn-hangzhou",
            "us-central1",
            "us-east-1",
            "westeurope",
            "regionone",
        ]);
        let (cloud, create) = (pair.cloud, pair.create());
        let key = format!("clouds.{cloud}.rate_limit.regions.{region}.actions.{create}.per_second");
        let world = start(pair.cloud, &format!("{key} = 0.02")).await;
        world.add_machines(30).await;
        binds_steadily(&world, CLOUD, &key).await;
        assert_eq!(world.cloud().count(create), 1);
        assert_eq!(limits(&world.scrape().await, KUBERNETES), ["none"]);

        let raised = format!("{key} = 100").parse().unwrap();
        world.controller().reconfigure(raised);
        world.all_running(30).await;
        until_binding(&world, CLOUD, "none").await;
        let remaining = world
            .scrape()
            .await
            .sum("drover_cloud_queue_remaining_seconds");
        assert_eq!(remaining, Some(0.0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_estimate_allows_for_the_polls_that_share_the_overall_limit() {
    on_each(
        [(Cloud::Alibaba, "alibaba"), (Cloud::Gcp, "gcp")],
        async |(cloud, name)| {
            let table = format!("clouds.{name}.rate_limit");
            let world = start(cloud, &format!("{table} = {{ per_second = 4, burst = 4 }}")).await;
            world.add_machines(200).await;
            binds_steadily(&world, CLOUD, &format!("{table}.per_second")).await;
            is_foreseen(&world, 200).await;
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn credentials_of_one_account_have_one_estimate_for_all_their_queues() {
    let key = "clouds.alibaba.rate_limit.actions.RunInstances.per_second";
    let world = start(Cloud::Alibaba, &format!("{key} = 1")).await;
    let second = AccessKey::new("LTAIsecond", "second-secret", ACCOUNT);
    let secret = (world.scenario).secret("second", "credentials", &second.credentials());
    world.create(&secret).await;
    world.ecs().add_key(second);
    for n in 0..25 {
        let edit = |it: &mut _| provider_spec(it)["credentialsSecret"] = json!({"name": "second"});
        world.add_edited_machine(&format!("b-{n}"), edit).await;
    }
    world.add_machines(25).await;
    binds_steadily(&world, CLOUD, key).await;
    is_foreseen(&world, 50).await;
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_instances_is_told_from_that_on_calls() {
    let table = "clouds.aws.rate_limit.actions.RunInstances.instances";
    let world = start(Cloud::Aws, &format!("{table}.per_second = 2")).await;
    world.add_machines(100).await;
    binds_steadily(&world, CLOUD, &format!("{table}.per_second")).await;
    is_foreseen(&world, 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_throttles_is_named_in_place_of_a_key() {
    let world = start(Cloud::Alibaba, "").await;
    let low = Limit {
        action: Some("RunInstances".into()),
        ..Limit::per_second(3.0)
    };
    world.cloud().configure(|it| it.limits = vec![low]);
    world.add_machines(200).await;
    binds_steadily(&world, CLOUD, "throttled").await;
    is_foreseen(&world, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_lack_of_slots_is_named() {
    let key = "clouds.alibaba.rate_limit.max_in_flight";
    let world = start(Cloud::Alibaba, &format!("{key} = 2")).await;
    world
        .cloud()
        .configure(|it| it.latency = Duration::from_millis(400));
    world.add_machines(200).await;
    binds_steadily(&world, CLOUD, key).await;
    is_foreseen(&world, 200).await;
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_requests_to_the_api_server_is_named() {
    let key = "kubernetes.rate_limit.per_second";
    let world = start(Cloud::Alibaba, &format!("{key} = 5")).await;
    world.add_machines(60).await;
    binds_steadily(&world, KUBERNETES, key).await;
    assert_eq!(limits(&world.scrape().await, CLOUD), ["none"]);
    world.all_running(60).await;
    until_binding(&world, KUBERNETES, "none").await;
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_cannot_take_effect_is_logged_at_the_start_and_at_a_reload() {
    let world = start(Cloud::Gcp, "[clouds.gcp.rate_limit.regions.us-central1-a]").await;
    world.until_logged("regions.us-central1-a: is a zone").await;
    let edit: Table = "[clouds.gcp.rate_limit.accounts.42]".parse().unwrap();
    world.controller().reconfigure(edit);
    world.until_logged("accounts.42: matches no account").await;
}
