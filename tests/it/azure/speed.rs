//! A crowd under Azure's documented limits, with drover's default timeouts.

use tokio::time::{Instant, sleep};
use toml::toml;

use super::*;
use crate::support::on_each;

const CROWD: usize = 1000;
/// Two writes each, at ten a second after a burst of 200.
const FLOOR: Duration = Duration::from_secs(180);
const BOOT: Duration = Duration::from_secs(20);

fn calls(world: &World) -> usize {
    world.cloud().counts().values().map(|it| it.calls).sum()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_are_made_as_fast_as_two_writes_each_allow_and_then_cost_a_few_pages() {
    on_each(BOTH, async |pair| {
        let mut setup = pair.setup(toml! {
            refresh_period = "60s"
            timeouts = { lag_window = "5m", poll = "1s", batch_window = "500ms", retry_min = "5s", retry_max = "5m" }
        });
        let settings = &mut setup.settings;
        (settings.latency, settings.counts_only) = (Duration::from_millis(50), true);
        (settings.timing.boot, settings.timing.read_lag) = (BOOT, Duration::from_secs(1));
        let world = World::prepare(setup).await;
        world.add_machines(CROWD).await;
        let start = Instant::now();
        world.start_controller();
        sleep(FLOOR + BOOT).await;
        let is_recorded = |machine: &Value| machine["spec"]["providerID"].is_string();
        while !world.machines().list().await.unwrap().iter().all(is_recorded) {
            assert!(start.elapsed() < FLOOR * 2, "{:?}", world.cloud().counts());
            sleep(Duration::from_secs(2)).await;
        }
        let (counts, took) = (world.cloud().counts(), start.elapsed());

        assert!(took <= FLOOR.mul_f64(1.15) + BOOT, "{took:?}: {counts:?}");
        let served = |action: &str| counts[action].calls - counts[action].throttled;
        assert_eq!([served("networkInterfaces.put"), served("virtualMachines.put")], [CROWD; 2]);
        assert!(calls(&world) < 6 * CROWD, "{counts:?}");

        sleep(Duration::from_mins(2)).await;
        let before = calls(&world);
        sleep(Duration::from_mins(3)).await;
        assert!(calls(&world) - before < 3 * CROWD / 20, "{}", calls(&world) - before);
    })
    .await;
}
