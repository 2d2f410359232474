//! How many calls a fleet costs.

use drover::sim::simulator::VmState;
use tokio::time::{Instant, sleep};

use super::*;

/// The usual timeouts, and the usual limit of 20 calls a second.
fn usual() -> Table {
    toml! {
        refresh_period = "1m"
        timeouts = { lag_window = "5m", poll = "1s", batch_window = "500ms", retry_min = "1s", retry_max = "2m" }
        clouds.openstack.rate_limit = { per_second = 20, burst = 40 }
    }
}

fn calls(world: &World) -> usize {
    world.cloud().counts().values().map(|it| it.calls).sum()
}

#[tokio::test(start_paused = true)]
async fn a_crowd_comes_in_little_more_than_two_calls_each_and_idles_in_three_for_all() {
    const MACHINES: usize = 200;
    let cases = [
        (ON_OPENSHIFT, false),
        (ON_GARDENER, false),
        (ON_GARDENER, true),
    ];
    on_each(cases, async |(pair, is_novas_port)| {
        let world = prepare(setup(pair, usual())).await;
        world.cloud().configure(|it| {
            it.latency = Duration::from_millis(50);
            (it.timing.boot, it.timing.delete) = (Duration::from_secs(4), Duration::from_secs(2));
        });
        if is_novas_port {
            let patch = json!({"providerSpec": {"spec": {"subnetID": null}}});
            let classes = world.scenario.objects(&world.client, "MachineClass");
            classes.patch(gardener::CLASS, &patch).await.unwrap();
        }
        world.add_machines(MACHINES).await;
        let began = Instant::now();
        world.start_controller();
        let is_done = || world.cloud().vm_count() == MACHINES;
        world.until_true("every server is asked for", is_done).await;
        let asked = began.elapsed();
        world.all_running(MACHINES).await;
        let (spent, counts) = (calls(&world), world.cloud().counts());
        assert!(
            spent * 100 <= MACHINES * 2 * 115,
            "{spent} calls in {asked:?}: {counts:?}"
        );

        sleep(Duration::from_mins(2)).await;
        let before = calls(&world);
        sleep(Duration::from_mins(5)).await;
        assert!(
            calls(&world) - before <= 3 * 6,
            "{:?}",
            world.cloud().counts()
        );

        let before = calls(&world);
        world.machines().delete_all().await.unwrap();
        world.all_running(0).await;
        assert_eq!(left(&world), [0; 4]);
        assert!(
            calls(&world) - before <= MACHINES * 5,
            "{:?}",
            world.cloud().counts()
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_sweep_of_five_thousand_servers_is_eight_calls() {
    let world = prepare(setup(ON_OPENSHIFT, usual())).await;
    world.cloud().store(|store| {
        for number in 0..5_000 {
            store.plant_as(sim::instance(&format!("other-{number}")), VmState::Stopped);
        }
    });
    world.start_controller();
    world.add_running_machine("a").await;
    let before = calls(&world);
    sleep(Duration::from_secs(90)).await;
    assert_eq!(calls(&world) - before, 8, "{:?}", world.cloud().counts());
}
