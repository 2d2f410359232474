//! drover's own load on the cloud and on itself, with fleets scaled down to take seconds.

use std::collections::BTreeSet;

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::fleet::{Stage, merge};
use drover::sim::loadtest::Scrape;
use drover::sim::simulator::{Fault, Limit, Refusal};
use serde_json::json;
use tokio::time::Instant;
use toml::toml;

use crate::support::{OPENSHIFT, PAIRS, REFRESH, World, on_each, phase, provider_spec};

const CREATE: &str = "RunInstances";

/// Whether throttling has `action` below its ceiling, for the first account whose ID has `account`.
fn is_slowed(metrics: &Scrape, account: &str, action: &str) -> Option<bool> {
    let rate = |name| {
        let mut series = metrics.series(name);
        let found = series
            .find(|each| each.label("action") == action && each.label("account").contains(account));
        found.map(|found| found.value)
    };
    Some(rate("drover_cloud_rate_current")? < rate("drover_cloud_rate_configured")?)
}

async fn until_slowed(world: &World, account: &str, action: &str) {
    let slowed =
        async || is_slowed(&world.scrape().await, account, action).filter(|&slowed| slowed);
    world.until("the rate has dropped", slowed).await;
}

#[tokio::test(start_paused = true)]
async fn f6_a_throttled_burst_fails_no_machine() {
    const MACHINES: usize = 10;
    on_each(PAIRS, async |pair| {
        let (world, create) = (pair.world().await, pair.create());
        let code = pair.pick([
            "Throttling.User",
            "rateLimitExceeded",
            "RequestLimitExceeded",
            "TooManyRequests",
            "overLimit",
        ]);
        for (times, status) in [(3, 429), (usize::MAX, pair.pick([400, 403, 503, 429, 413]))] {
            world
                .cloud()
                .script(create, times, Fault::throttle(status, code));
        }
        world.add_machines(MACHINES).await;
        until_slowed(&world, "", create).await;

        // Left to their own timers, the Machines would each try twice a second.
        let (before, began) = (world.cloud().count(create), Instant::now());
        world.idle(6).await;
        let tried = world.cloud().count(create) - before;
        assert!(
            tried <= MACHINES + 2 * began.elapsed().as_secs() as usize,
            "{tried}"
        );
        assert_eq!(world.cloud().ever_made(), 0);

        let low = Limit {
            action: Some(create.into()),
            ..Limit::per_second(5.0)
        };
        world
            .cloud()
            .configure(|settings| settings.limits = vec![low]);
        world.cloud().clear_faults();
        world.all_running(MACHINES).await;
        assert_eq!(world.cloud().ever_made(), MACHINES);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_throttled_account_slows_no_other() {
    const OTHER: &str = "2000000000000002";
    const EACH: usize = 10;
    let world = World::start().await;
    let key = AccessKey::new("LTAIthrottled", "throttled-secret", OTHER);
    world
        .create(
            &world
                .scenario
                .secret("throttled", "credentials", &key.credentials()),
        )
        .await;
    world.ecs().add_key(key);
    let closed = Limit {
        burst: 0.0,
        action: Some(CREATE.into()),
        account: Some(OTHER.into()),
        ..Limit::per_second(1.0)
    };
    world
        .cloud()
        .configure(|settings| settings.limits = vec![closed]);
    for n in 0..EACH {
        world
            .add_edited_machine(&format!("throttled-{n}"), |machine| {
                provider_spec(machine)["credentialsSecret"] = json!({ "name": "throttled" });
            })
            .await;
    }
    until_slowed(&world, OTHER, CREATE).await;

    for name in world.add_machines(EACH).await {
        world.reaches(&name, Stage::Running).await;
    }
    let sampled = async || is_slowed(&world.scrape().await, alibaba::ACCOUNT, CREATE);
    assert!(!world.until("the other account has a rate", sampled).await);
    assert_eq!(world.cloud().ever_made(), EACH);
    let machines = world.machines().list().await.unwrap();
    assert!(machines.iter().all(|machine| phase(machine) != "Failed"));
}

async fn until_all_are_read(world: &World) {
    let all_read = || world.cloud().unread() == 0;
    world.until_true("every VM has been read", all_read).await;
}

#[tokio::test(start_paused = true)]
async fn f7_an_idle_fleet_costs_a_read_for_each_page_and_not_each_machine() {
    const MACHINES: usize = 8;
    on_each(PAIRS, async |pair| {
        let world = pair.world().await;
        world.fill_a_page();
        world.add_machines(MACHINES).await;
        world.all_running(MACHINES).await;
        let writes = world.settle().await;

        let (before, began) = (world.cloud().calls().len(), Instant::now());
        for _ in 0..3 {
            // A Running Gardener Machine asks the cloud nothing.
            if pair.is_gardener() {
                world.idle(1).await;
            } else {
                world.cloud().mark_unread();
                until_all_are_read(&world).await;
            }
        }
        let calls = &world.cloud().calls()[before..];
        let periods = began.elapsed().div_duration_f64(REFRESH) as usize + 2;
        assert!(
            calls.len() <= pair.pick([2, 2, 2, 5, 4]) * periods,
            "{} calls in {periods} periods",
            calls.len()
        );
        let is_list = |action: &str| {
            action == pair.list()
                || pair.has_parts() && (action.contains(".list") || action == "resources.query")
        };
        assert!(calls.iter().all(|call| is_list(&call.action)));
        assert_eq!(world.writes(), writes);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f7_reads_keep_to_the_configured_rate_however_short_the_period() {
    on_each(PAIRS, async |pair| {
        let config = toml! {
            refresh_period = "100ms"
            gardener.orphans.period = "100ms"
            clouds.alibaba.rate_limit.actions.DescribeInstances = { per_second = 2, burst = 1 }
            clouds.gcp.rate_limit.actions."instances.list" = { per_second = 2, burst = 1 }
            clouds.azure.rate_limit.actions."virtualMachines.list" = { per_second = 2, burst = 1 }
            clouds.openstack.rate_limit.actions."servers.list" = { per_second = 2, burst = 1 }
            clouds.aws.rate_limit.actions.DescribeInstances = { per_second = 2, burst = 1 }
        };
        let world = World::prepare(pair.setup(config)).await;
        let (reads, began) = (|| world.cloud().count(pair.list()), Instant::now());
        world.start_controller();
        world.add_running_machine("a").await;
        let before = reads();
        world
            .until_true("reads go on", || reads() >= before + 6)
            .await;
        let reads = reads();
        assert!(
            reads as f64 <= 1.0 + 2.0 * began.elapsed().as_secs_f64(),
            "{reads}"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f21_a_cold_start_does_not_put_urgent_work_behind_a_check_of_each_machine() {
    const SETTLED: usize = 15;
    const PENDING: usize = 2;
    on_each(PAIRS, async |pair| {
        let mut world = pair.world().await;
        let settled = world.add_machines(SETTLED).await;
        let leaving = world.add_machine("leaving").await;
        world.all_running(SETTLED + 1).await;
        let writes = world.settle().await.len();
        world.kill_controller();
        let calls = world.cloud().calls().len();

        for n in 0..PENDING {
            world.add_machine(&format!("pending-{n}")).await;
        }
        world.machines().delete(&leaving).await.unwrap();
        world.cloud().mark_unread();
        let slow = toml! {
            refresh_period = "1h"
            clouds.alibaba.rate_limit = { per_second = 10, burst = 1 }
            clouds.gcp.rate_limit = { per_second = 10, burst = 1 }
        };
        merge(&mut world.config, slow);
        world.start_controller();
        world.all_running(SETTLED + PENDING).await;
        until_all_are_read(&world).await;

        let calls = &world.cloud().calls()[calls..];
        let asked = json!(Vec::from_iter(calls.iter().map(|call| &call.parameters))).to_string();
        let singled_out =
            |name: &&String| asked.contains(*name) || asked.contains(&world.vm(name).id);
        assert_eq!(settled.iter().find(singled_out), None, "{asked}");
        let actions = Vec::from_iter(calls.iter().map(|call| call.action.as_str()));
        for urgent in [&[pair.create()][..], &["StopInstances", pair.delete()]] {
            let earlier = actions.iter().take_while(|action| !urgent.contains(action));
            let reads = earlier.filter(|action| **action == pair.list());
            assert!(reads.count() < SETTLED, "{actions:?}");
        }
        let mut later = world.writes().into_iter().skip(writes);
        assert_eq!(later.find(|write| settled.contains(&write.name)), None);
        assert_eq!(world.cloud().ever_made(), SETTLED + 1 + PENDING);
    })
    .await;
}

/// The name and labels of each series.
fn series(metrics: &Scrape) -> BTreeSet<String> {
    let lines = metrics.0.lines().filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn f22_actors_and_metric_series_follow_the_live_fleet_and_not_its_history() {
    on_each(PAIRS, async |pair| {
        const STAYING: usize = 2;
        const PASSING: usize = 3;
        let world = pair.world().await;
        world.add_machines(STAYING).await;
        world.all_running(STAYING).await;

        // A series appears when its event first happens, so it takes a few rounds to see them all.
        let (mut known, mut level_rounds) = (BTreeSet::new(), 0);
        for round in 0.. {
            assert!(round < 12, "the series keep growing: {known:#?}");
            for (status, code) in [
                (
                    403,
                    pair.pick([
                        "OperationDenied.NoStock",
                        "QUOTA_EXCEEDED",
                        "VcpuLimitExceeded",
                        "QuotaExceeded",
                        "OverQuota",
                    ])
                    .to_owned(),
                ),
                (503, format!("Unique{round}")),
            ] {
                let refusal = Refusal::new(status, &code, format!("Unique trouble {round}"));
                world
                    .cloud()
                    .script(pair.create(), 1, Fault::Refuse(refusal));
            }
            let mut names = Vec::new();
            for n in 0..PASSING {
                names.push(world.add_machine(&format!("{round}-{n}")).await);
            }
            world.all_running(STAYING + PASSING).await;
            for name in names {
                world.machines().delete(&name).await.unwrap();
            }
            let metrics = world
                .until("only the staying Machines have actors", async || {
                    Some(world.scrape().await)
                        .filter(|metrics| metrics.sum("drover_machines") == Some(STAYING as f64))
                })
                .await;
            assert_eq!(
                metrics.sum("drover_machines_blocked").unwrap_or_default(),
                0.0
            );
            let passed = world.name(&format!("{round}-"));
            assert!(!metrics.0.contains("Unique") && !metrics.0.contains(&passed));

            let before = known.len();
            known.extend(series(&metrics));
            level_rounds = if known.len() == before {
                level_rounds + 1
            } else {
                0
            };
            if level_rounds == 2 {
                break;
            }
        }
        assert_eq!(world.cloud().vm_count(), STAYING);
    })
    .await;
}

/// On Compute Engine, only a call of its own shows that a VM has gone.
#[tokio::test(start_paused = true)]
async fn f6_a_failure_does_not_undo_the_look_ups_of_a_whole_batch() {
    const MACHINES: usize = 12;
    const GET: &str = "instances.get";
    let faults = [Fault::throttle(403, "rateLimitExceeded"), Fault::DropReply];
    on_each(&faults, async |fault| {
        let world = OPENSHIFT[1]
            .world_with(toml! { timeouts.batch_window = "1s" })
            .await;
        let names = world.add_machines(MACHINES).await;
        world.all_running(MACHINES).await;
        world.kill_controller();
        world.machines().delete_all().await.unwrap();
        for name in &names {
            world.cloud().remove(&world.vm(name).id);
        }
        // The last name of the batch fails three times.
        let last = format!("/{}\"", names.iter().max().unwrap());
        world.cloud().script_matching(GET, &last, 3, fault.clone());
        let before = world.cloud().count(GET);
        world.start_controller();
        world.all_running(0).await;
        let gets = world.cloud().count(GET) - before;
        assert!(gets <= MACHINES + 3, "{gets}");
    })
    .await;
}
