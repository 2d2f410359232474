//! How much of a cloud's allowance drover uses, and who gets a turn while it is short.

use std::time::Duration;

use drover::sim::clouds::alibaba::{ACCOUNT, AccessKey};
use drover::sim::fleet::{Cloud, Stage};
use drover::sim::objects::create_all;
use drover::sim::simulator::{Fault, Gate, Limit, Outcome, Settings, Timing};
use itertools::Itertools;
use serde_json::json;
use toml::toml;

use crate::drain::{BUDGET, add_guarded_machine, allow_evictions};
use crate::support::{OPENSHIFT, Setup, World, on_each, provider_spec, says};

const CREATE: &str = "RunInstances";
const SECOND: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(100);

fn limit(shape: &str) -> Limit {
    let mut limit = Limit::per_second(20.0);
    match shape {
        "bucket" => {}
        "bucket of one action" => limit.action = Some(CREATE.into()),
        "second" => limit.window = Some(SECOND),
        "minute" => (limit.per_second, limit.window) = (8.0, Some(60 * SECOND)),
        "another client" => (limit.per_second, limit.other_client) = (25.0, 0.2),
        _ => (limit.per_second, limit.changes) = (25.0, vec![(20 * SECOND, 15.0)]),
    }
    limit
}

/// The opening weighs more in so short a run than in the limiter's own tests, which hold the targets.
#[tokio::test(start_paused = true)]
async fn an_allowance_of_any_shape_is_used_and_few_calls_are_refused() {
    const MACHINES: usize = 600;
    let shapes = [
        "bucket",
        "bucket of one action",
        "second",
        "minute",
        "another client",
        "lowered",
    ];
    on_each(shapes, async |shape| {
        let limit = limit(shape);
        let world = World::prepare(Setup {
            settings: Settings {
                latency: LATENCY,
                limits: vec![limit.clone()],
                timing: Timing {
                    boot: 3600 * SECOND,
                    ..Timing::default()
                },
                ..Settings::default()
            },
            config: toml! {
                refresh_period = "1h"
                timeouts = { poll = "1h", lag_window = "1h" }
                clouds.alibaba.rate_limit = { per_second = 100, burst = 200 }
            },
            ..Setup::default()
        })
        .await;
        world.add_machines(MACHINES).await;
        world.start_controller();
        let (cloud, began) = (world.cloud(), world.cloud().age());
        while cloud.ever_made() < MACHINES {
            assert!(cloud.age() < 600 * SECOND);
            tokio::time::sleep(LATENCY).await;
        }

        let mut calls = cloud.calls();
        calls.retain(|call| limit.action.as_ref().is_none_or(|it| *it == call.action));
        let refused = calls.iter().filter(|it| it.outcome == Outcome::Throttled);
        let (calls, refused) = (calls.len() as f64, refused.count() as f64);
        let used = (calls - refused) / limit.allowance(began, cloud.age());
        assert!(
            used > 0.92 && refused < 45.0,
            "{used} used, {refused} refused"
        );
        assert_eq!(cloud.ever_made(), MACHINES);
    })
    .await;
}

/// What holds a flood of creates back.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    ConfiguredLimit,
    CloudsLimit,
    AllThrottled,
    Hanging,
}

const TROUBLES: [Trouble; 4] = [
    Trouble::ConfiguredLimit,
    Trouble::CloudsLimit,
    Trouble::AllThrottled,
    Trouble::Hanging,
];
const FLOOD: usize = 200;
const FEW: usize = 5;

/// A world with the default limits, which the tests' usual config lifts.
fn with_default_limits(setup: impl FnOnce(toml::Table) -> Setup) -> Setup {
    let mut setup = setup(toml! {
        refresh_period = "1h"
        timeouts.poll = "500ms"
        clouds.alibaba.rate_limit = { per_second = 20, burst = 40 }
        clouds.gcp.rate_limit = { per_second = 20, burst = 40 }
        clouds.azure.rate_limit = { per_second = 20, burst = 40 }
        clouds.openstack.rate_limit = { per_second = 20, burst = 40 }
    });
    setup.settings.latency = LATENCY;
    setup
}

/// Adds Machines whose names have `flood` in them.
async fn add_flood(world: &World, count: usize, secret: Option<&str>) {
    let manifest = |n| {
        let mut machine = world.scenario.machine(&world.name(&format!("flood-{n}")));
        if let Some(secret) = secret {
            provider_spec(&mut machine)["credentialsSecret"] = json!({ "name": secret });
        }
        machine
    };
    let all = create_all(&world.client, (0..count).map(manifest));
    all.await.unwrap();
}

/// Adds a flood, and waits until its creates meet `trouble`.
async fn flood(world: &World, trouble: Trouble, account: Option<&str>, secret: Option<&str>) {
    let (cloud, create, gate) = (world.cloud(), world.pair.create(), Gate::default());
    let meet = |fault| cloud.script_matching(create, "flood", usize::MAX, fault);
    let (status, code) = match world.pair.cloud {
        Cloud::Gcp => (403, "rateLimitExceeded"),
        Cloud::Alibaba => (403, "Throttling"),
        _ => (429, "TooManyRequests"),
    };
    let low = Limit {
        account: account.map(Into::into),
        ..Limit::per_second(10.0)
    };
    match trouble {
        Trouble::ConfiguredLimit => {}
        Trouble::CloudsLimit => cloud.configure(|settings| settings.limits = vec![low]),
        Trouble::AllThrottled => meet(Fault::throttle(status, code)),
        Trouble::Hanging => meet(Fault::HangBeforeEffect(gate)),
    }
    let before = cloud.count(create);
    add_flood(world, FLOOD, secret).await;
    let enough = if trouble == Trouble::AllThrottled {
        12
    } else {
        56
    };
    let has_met = || cloud.count(create) >= before + enough;
    world.until_true("the flood is under way", has_met).await;
    tokio::time::sleep(SECOND).await;
}

/// Fails unless `work` ends before the flood has made much more headway.
async fn overtakes_the_flood(world: &World, trouble: Trouble, work: impl Future<Output = ()>) {
    let creates = || {
        let calls = world.cloud().calls_of(world.pair.create()).into_iter();
        calls
            .filter(|it| it.parameters.to_string().contains("flood"))
            .count()
    };
    let before = creates();
    work.await;
    let most = match trouble {
        Trouble::ConfiguredLimit | Trouble::CloudsLimit => FLOOD / 2,
        Trouble::AllThrottled => 20,
        // It has not had to wait for one of them to time out.
        Trouble::Hanging => 0,
    };
    let meanwhile = creates() - before;
    assert!(meanwhile <= most, "{meanwhile} creates came first");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_creates_starves_no_drain_and_no_delete() {
    // On AWS a flood is a few batches.
    let pairs = OPENSHIFT.into_iter().filter(|it| it.cloud != Cloud::Aws);
    let cases = pairs.cartesian_product(TROUBLES);
    on_each(cases, async |(pair, trouble)| {
        let world = World::start_with(Setup {
            pods_per_node: 2,
            ..with_default_limits(|config| pair.setup(config))
        })
        .await;
        let leaving = world.add_machines(FEW).await;
        world.all_running(FEW).await;
        flood(&world, trouble, None, None).await;
        overtakes_the_flood(&world, trouble, async {
            for name in &leaving {
                world.machines().delete(name).await.unwrap();
            }
            for name in &leaving {
                world.gone(name).await;
            }
        })
        .await;
    })
    .await;
}

/// Adds a Secret with a key of its own for `account`.
async fn add_secret(world: &World, name: &str, account: &str) {
    let key = AccessKey::new(&format!("LTAI{name}"), name, account);
    let secret = (world.scenario).secret(name, "credentials", &key.credentials());
    world.create(&secret).await;
    world.ecs().add_key(key);
}

#[tokio::test(start_paused = true)]
async fn a_flood_starves_no_other_account_and_no_other_secret_of_its_own() {
    let accounts = ["2000000000000002", ACCOUNT].into_iter();
    let cases = accounts.flat_map(|account| TROUBLES.map(|trouble| (account, trouble)));
    on_each(cases, async |(account, trouble)| {
        let world = World::start_with(with_default_limits(|it| OPENSHIFT[0].setup(it))).await;
        add_secret(&world, "other", account).await;
        flood(&world, trouble, Some(account), Some("other")).await;
        overtakes_the_flood(&world, trouble, async {
            for name in world.add_machines(FEW).await {
                world.reaches(&name, Stage::Running).await;
            }
        })
        .await;
    })
    .await;
}

/// The rate is a tenth of the default, so that a small flood outlasts the burst.
#[tokio::test(start_paused = true)]
async fn a_flood_of_writes_starves_no_drain_and_no_delete() {
    on_each([false, true], async |was_blocked| {
        let config = toml! {
            refresh_period = "1h"
            kubernetes.rate_limit = { per_second = 50, burst = 10 }
        };
        let world = OPENSHIFT[0].world_with(config).await;
        let name = add_guarded_machine(&world).await;
        if was_blocked {
            world.machines().delete(&name).await.unwrap();
            let is_blocked = |machine: &_| says(machine, BUDGET);
            world.until_machine(&name, "is blocked", is_blocked).await;
        }
        add_flood(&world, 2 * FLOOD, None).await;
        let has_begun = || world.cloud().ever_made() > 30;
        world.until_true("the flood is under way", has_begun).await;
        allow_evictions(&world, 1).await;
        overtakes_the_flood(&world, Trouble::ConfiguredLimit, world.remove(&name)).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_machines_keeps_no_other_account_from_the_api_server() {
    let config = toml! {
        refresh_period = "1h"
        kubernetes.rate_limit = { per_second = 50, burst = 10 }
    };
    let world = OPENSHIFT[0].world_with(config).await;
    add_secret(&world, "other", "2000000000000002").await;
    add_flood(&world, 4 * FLOOD, Some("other")).await;
    let has_begun = || world.cloud().ever_made() > 30;
    world.until_true("the flood is under way", has_begun).await;
    for name in world.add_machines(FEW).await {
        world.reaches(&name, Stage::Running).await;
    }
    let made = world.cloud().ever_made();
    assert!(made < 2 * FLOOD, "{made} VMs were made first");
}
