//! What the first release stored carries on under this build.
//!
//! `DROVER_RELEASE` is a folder with that release's `drover` and its sample `drover.toml`, as
//! `.ci/release` makes it.

use std::path::PathBuf;

use drover::sim::fleet::{Cloud, Stage, keeps_nodes, merge};
use drover::sim::simulator::Fault;
use toml::Table;

use crate::drain::{BUDGET, add_guarded_machine, allow_evictions, is_untouched, runs};
use crate::support::{PAIRS, World, on_each, text};

#[tokio::test]
#[ignore = "needs DROVER_RELEASE"]
async fn a_fleet_and_a_config_of_the_first_release_carry_on() {
    let release = PathBuf::from(std::env::var_os("DROVER_RELEASE").expect("DROVER_RELEASE"));
    let sample = std::fs::read_to_string(release.join("drover.toml")).unwrap();
    // That release drove only these two.
    let pairs = PAIRS
        .into_iter()
        .filter(|it| matches!(it.cloud, Cloud::Alibaba | Cloud::Gcp));
    on_each(pairs, async |pair| {
        let mut world = World::prepare(pair.setup(Table::new()).real()).await;
        let mut config: Table = sample.parse().unwrap();
        merge(&mut config, std::mem::take(&mut world.config));
        let clouds = config["clouds"].as_table_mut().unwrap();
        clouds.retain(|name, _| ["alibaba", "gcp"].contains(&name));
        world.config = config;
        world.start_program(&release.join("drover"));
        let settled = world.add_running_machine("settled").await;
        let mut draining = None;
        if keeps_nodes(pair.api) {
            let name = draining.insert(add_guarded_machine(&world).await);
            world.machines().delete(name).await.unwrap();
            world.tells(name, BUDGET).await;
        }
        let gate = world.hold(pair.create(), Fault::HangAfterEffect);
        let coming = world.add_machine("coming").await;
        world.until_held(&gate, 1).await;
        world.kill_controller();
        world.cloud().clear_faults();
        gate.release();
        let version =
            async || text(&world.machine(&settled).await, "/metadata/resourceVersion").to_owned();
        let (before, made) = (version().await, world.cloud().ever_made());

        world.start_controller();
        assert!(world.points_at_its_vm(&world.reaches(&coming, Stage::Running).await));
        world.idle(4).await;
        assert_eq!(world.made_and_left(), (made, made));
        assert_eq!(version().await, before);
        if let Some(name) = &draining {
            assert!(runs(&world, name) && is_untouched(&world, "guarded").await);
            allow_evictions(&world, 1).await;
        }
        world.machines().delete_all().await.unwrap();
        world.all_running(0).await;
        assert_eq!(world.made_and_left(), (made, 0));
    })
    .await;
}
