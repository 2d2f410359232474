//! drover knows when its watches are stale.

use std::process::Command;
use std::time::Duration;

use drover::sim::fleet::Stage;
use drover::sim::process::Scratch;
use serde_json::json;

use crate::support::{Plane, Setup, World};

/// Waits until exactly these kinds' watches are stale, and readiness says so.
async fn reports(world: &World, expected: &[&str]) {
    let is_so = async || {
        let scrape = world.scrape().await;
        let stale = scrape
            .series("drover_watches_stale")
            .filter(|it| it.value > 0.0);
        let mut stale = Vec::from_iter(stale.map(|it| it.label("resource")));
        stale.sort_unstable();
        let ready = world.is_ready().await;
        (stale == expected && ready == expected.is_empty()).then_some(())
    };
    world.until(&format!("{expected:?} are stale"), is_so).await;
    assert!(world.is_alive().await);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_permission_to_list_and_watch_is_reported_until_it_returns() {
    let world = World::prepare(Setup::default()).await;
    let all = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    world.grant(&all);
    world.start_controller();
    world.add_running_machine("a").await;
    reports(&world, &[]).await;

    let others = [
        "secrets",
        "machinesets",
        "machinehealthchecks",
        "infrastructures",
    ];
    let fewer = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "patch", "delete"]},
        {"apiGroups": ["*"], "resources": others, "verbs": ["*"]},
    ]);
    world.grant(&fewer);
    reports(&world, &["machines", "nodes"]).await;
    world.until_logged("cannot watch nodes").await;

    let missed = world.add_machine("b").await;
    world.grant(&all);
    reports(&world, &[]).await;
    world.reaches(&missed, Stage::Running).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_silently_late_is_reported_and_overtaken_by_a_listing() {
    let setup = Setup {
        watch_delay: Some(Duration::from_hours(1)),
        ..Setup::default()
    };
    let world = World::start_with(setup).await;
    reports(&world, &[]).await;
    world.add_machine("a").await;
    world
        .until_logged("cannot watch machines, and will keep trying: its events come late")
        .await;
    let is_unready = async || (!world.is_ready().await).then_some(());
    world.until("it is not ready", is_unready).await;
    world
        .until_true("the VM is made", || world.cloud().ever_made() == 1)
        .await;
}

#[tokio::test]
async fn after_etcd_is_restored_drover_works_from_what_it_now_holds() {
    let setup = Setup {
        plane: Plane::Own,
        ..Setup::default()
    };
    let (world, scratch) = (World::start_with(setup).await, Scratch::new().unwrap());
    let kept = world.add_running_machine("kept").await;
    let backup = scratch.path("backup");
    let back_up = world.plane().with_etcd_stopped(|data| {
        let copy = Command::new("cp").arg("-R").arg(data).arg(&backup).status();
        assert!(copy.unwrap().success());
    });
    back_up.await.unwrap();
    let lost = world.add_running_machine("lost").await;
    for number in 0..50 {
        let edit = json!({"metadata": {"annotations": {"edit": number.to_string()}}});
        world.machines().patch(&kept, &edit).await.unwrap();
    }
    let restore = world.plane().with_etcd_stopped(|data| {
        std::fs::remove_dir_all(data).unwrap();
        std::fs::rename(&backup, data).unwrap();
    });
    restore.await.unwrap();

    let has_one = async || (world.scrape().await.sum("drover_machines") == Some(1.0)).then_some(());
    world
        .until("it forgets the Machine that was lost", has_one)
        .await;
    reports(&world, &[]).await;
    world.remove(&kept).await;
    let left = Vec::from_iter(world.cloud().vms().into_iter().map(|vm| vm.name));
    assert_eq!((left, world.cloud().ever_made()), (vec![lost], 2));
}
