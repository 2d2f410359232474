//! Leader election, between drovers and against client-go's elector.

use std::time::Duration;

use drover::sim::envtest::{ADMIN, Binaries};
use drover::sim::fleet::{Api, Stage, merge};
use drover::sim::process::{Process, Scratch};
use serde_json::{Value, json};
use toml::{Table, toml};

use crate::controls::reconfigure;
use crate::support::{
    Controller, Objects, PAIRS, Pair, Setup, World, eventually, on_each, phase, text,
};

const MACHINE: &str = "cluster-api-provider-alibaba-leader";
const OTHER_CLOUD: &str = "cluster-api-provider-gcp-leader";
const NODE_LINK: &str = "cluster-api-provider-nodelink-leader";

fn machine_lease(pair: Pair) -> &'static str {
    match pair.api {
        Api::Openshift => pair.pick([
            MACHINE,
            OTHER_CLOUD,
            "cluster-api-provider-aws-leader",
            "cluster-api-provider-azure-leader",
            "cluster-api-provider-openstack-leader",
        ]),
        Api::Gardener => "machine-controller",
        Api::ClusterApi => "controller-leader-election-capg",
    }
}

/// A world whose controller, not yet started, keeps its Leases in the world's namespace.
async fn electing(setup: Setup, duration: &str) -> World {
    let mut world = World::prepare(setup).await;
    let namespace = world.namespace.clone();
    let election =
        toml! { [leader_election] enabled = true namespace = namespace lease_duration = duration };
    merge(&mut world.config, election);
    world
}

fn leases(world: &World) -> Objects {
    Objects::new(
        &world.client,
        "coordination.k8s.io/v1",
        "Lease",
        Some(&world.namespace),
    )
}

async fn holder(world: &World, lease: &str) -> String {
    let lease = leases(world).get(lease).await.unwrap().unwrap_or_default();
    text(&lease, "/spec/holderIdentity").to_owned()
}

async fn until_holder(world: &World, lease: &str, fits: impl Fn(&str) -> bool) -> String {
    let probe = async || Some(holder(world, lease).await).filter(|holder| fits(holder));
    eventually(&format!("Lease {lease} has the expected holder"), probe).await
}

/// A second replica, which reaches the API server directly. Returns once it stands by.
async fn standby(world: &World) -> Controller {
    let standby = world.start_another(&world.config);
    let is_warm = || {
        ["standing by", "watching"]
            .iter()
            .all(|words| standby.log().contains(words))
    };
    world.until_true("the standby is warm", is_warm).await;
    standby
}

fn foreign(name: &str) -> Value {
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},
        "spec": {"holderIdentity": "go", "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"}})
}

async fn gauge(world: &World, name: &str, lease: &str) -> Option<f64> {
    let scrape = world.scrape().await;
    scrape
        .series(name)
        .find(|series| series.label("lease") == lease)
        .map(|series| series.value)
}

#[tokio::test(start_paused = true)]
async fn nothing_is_changed_while_the_go_controller_holds_its_lease() {
    on_each(PAIRS, async |pair| {
        let lease = machine_lease(pair);
        let world = electing(pair.setup(Table::new()), "15s").await;
        leases(&world).create(&foreign(lease)).await.unwrap();
        world.start_controller();
        world.add_machine("a").await;
        let alarmed = async || {
            gauge(&world, "drover_lease_foreign_holder", lease)
                .await
                .filter(|it| *it == 1.0)
        };
        world.until("the foreign holder shows", alarmed).await;
        world.idle(3).await;
        assert!(
            world
                .writes()
                .iter()
                .all(|write| write.resource == "leases"),
            "{:?}",
            world.writes()
        );
        assert_eq!(world.cloud().calls().len(), 0);

        leases(&world)
            .patch(lease, &json!({"spec": {"holderIdentity": ""}}))
            .await
            .unwrap();
        world
            .until_true("the VM is made", || world.cloud().ever_made() == 1)
            .await;
        assert_eq!(gauge(&world, "drover_leader", lease).await, Some(1.0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_drover_that_holds_all_changes_nothing_and_takes_a_lease_only_from_a_drover() {
    on_each([PAIRS[0], PAIRS[2], PAIRS[4]], async |pair| {
        let lease = machine_lease(pair);
        let world = electing(pair.setup(toml! { hold = ["all"] }), "15s").await;
        let mut released = foreign(lease);
        released["spec"]["holderIdentity"] = "".into();
        leases(&world).create(&released).await.unwrap();
        world.start_controller();
        world.add_machine("a").await;
        let has_looked = async || gauge(&world, "drover_leader", lease).await;
        world.until("the Lease is read", has_looked).await;
        world.idle(3).await;
        assert_eq!((world.writes().len(), world.cloud().calls().len()), (0, 0));

        reconfigure(&world, toml! { hold = [] }).await;
        world.all_running(1).await;
        reconfigure(&world, toml! { hold = ["all"] }).await;
        let name = world.add_machine("b").await;
        let first = holder(&world, lease).await;
        world.controller().stop();
        until_holder(&world, lease, |it| it == "drover_successor").await;
        world.start_controller();
        until_holder(&world, lease, |it| it != first && it != "drover_successor").await;
        world.idle(2).await;
        assert!(world.machine(&name).await["metadata"]["finalizers"].is_null());

        reconfigure(&world, toml! { hold = [] }).await;
        world.all_running(2).await;
        assert_eq!(world.cloud().ever_made(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_job_waits_for_its_own_lease() {
    const SETS: &str = "cluster-api-provider-machineset-leader";
    let world = electing(Setup::default(), "15s").await;
    leases(&world).create(&foreign(SETS)).await.unwrap();
    world.start_controller();
    world
        .create(&world.scenario.machine_set(&world.name("set"), 2))
        .await;
    world.add_running_machine("a").await;
    world.idle(2).await;
    assert_eq!(world.machines().list().await.unwrap().len(), 1);
    let release = json!({"spec": {"holderIdentity": ""}});
    leases(&world).patch(SETS, &release).await.unwrap();
    world.all_running(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_costs_a_lease_only_from_its_first_machine() {
    let world = electing(Setup::default(), "6s").await;
    let give_other_cloud_to = async |holder: &str| {
        let patch = json!({"spec": {"holderIdentity": holder}});
        leases(&world).patch(OTHER_CLOUD, &patch).await.unwrap();
    };
    leases(&world).create(&foreign(OTHER_CLOUD)).await.unwrap();
    give_other_cloud_to("drover_rival").await;
    world.start_controller();
    world.until_logged("standing by: drover_rival").await;
    give_other_cloud_to("go").await;
    let me = until_holder(&world, NODE_LINK, |holder| !holder.is_empty()).await;
    assert_eq!(holder(&world, MACHINE).await, "");
    assert_eq!(gauge(&world, "drover_leader", MACHINE).await, None);

    // Another drover with any cloud's Lease may be doing the Machine job.
    give_other_cloud_to("drover_rival").await;
    let name = world.add_machine("a").await;
    world.idle(2).await;
    assert_eq!(world.cloud().calls().len(), 0);
    give_other_cloud_to("go").await;
    world.reaches(&name, Stage::Running).await;
    assert_eq!(holder(&world, MACHINE).await, me);
    assert_eq!(gauge(&world, "drover_leader", OTHER_CLOUD).await, None);

    let of_other_cloud = |machine: &mut Value| {
        machine["spec"]["providerSpec"]["value"] = json!({"kind": "GCPMachineProviderSpec"});
    };
    let other = world.add_edited_machine("b", of_other_cloud).await;
    world.until_logged("go holds Lease").await;
    // That controller takes up every Machine of the namespace, so drover leaves them all.
    let third = world.add_machine("c").await;
    world.idle(2).await;
    for name in [&other, &third] {
        let untouched = world.machine(name).await;
        assert!(
            phase(&untouched).is_empty() && untouched.pointer("/metadata/finalizers").is_none()
        );
    }
    world.machines().delete(&other).await.unwrap();
    give_other_cloud_to("").await;
    until_holder(&world, OTHER_CLOUD, |holder| holder == me).await;
    world.reaches(&third, Stage::Running).await;
}

#[tokio::test]
async fn a_clean_stop_hands_every_lease_to_the_warm_standby() {
    // No Lease can run out within the test, so only a handover lets the standby in.
    let world = electing(Setup::default().real(), "1h").await;
    world.start_controller();
    world.add_running_machine("a").await;
    let (first, standby) = (holder(&world, MACHINE).await, standby(&world).await);
    world.controller().stop();
    let code = eventually("the leader exits", async || world.controller().exit_code()).await;
    assert_eq!(code, Some(0));
    let name = world.add_machine("b").await;
    eventually("the standby acts", async || {
        (phase(&world.machine(&name).await) == "Running").then_some(())
    })
    .await;
    let second = holder(&world, MACHINE).await;
    assert!(second != first && standby.log().contains(&second));
    let all = async || {
        let all = leases(&world).list().await.unwrap();
        all.iter()
            .all(|lease| text(lease, "/spec/holderIdentity") == second)
            .then_some(all.len())
    };
    assert_eq!(eventually("it holds every Lease", all).await, 4);
    assert_eq!(world.cloud().ever_made(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_standby_watches_the_lease_if_it_may_and_follows_a_clean_stop_either_way() {
    for may_watch in [true, false] {
        let world = electing(Setup::default(), "15s").await;
        let mut leader = world.start_another(&world.config);
        let first = until_holder(&world, NODE_LINK, |it| !it.is_empty()).await;
        (world.api_server()).forbid(&world.namespace, "watch", "leases", !may_watch);
        world.start_controller();
        world.idle(10).await;
        let asked = || {
            let all = world.requests().into_iter();
            all.filter(|it| it.resource == "leases").count()
        };
        let before = asked();
        world.idle(120).await;
        assert_eq!(asked() == before, may_watch);
        let refused = world.requests().into_iter().filter(|it| it.code == 403);
        assert_eq!(refused.count(), usize::from(!may_watch));

        leader.terminate().await;
        world.idle(2).await;
        let second = holder(&world, NODE_LINK).await;
        assert!(second != first && world.controller().log().contains(&second));
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_whose_watch_shows_nothing_neither_takes_a_live_lease_nor_misses_a_dead_one() {
    let world = electing(Setup::default(), "15s").await;
    let mut leader = world.start_another(&world.config);
    let first = until_holder(&world, NODE_LINK, |it| !it.is_empty()).await;
    let never = Duration::from_hours(9);
    (world.api_server()).delay_watches(&world.namespace, Some("leases"), never);
    world.start_controller();
    world.idle(120).await;
    assert_eq!(holder(&world, NODE_LINK).await, first);
    leader.kill();
    // Twice the Lease's duration.
    world.idle(61).await;
    assert_ne!(holder(&world, NODE_LINK).await, first);
}

#[tokio::test(start_paused = true)]
async fn a_standby_with_a_late_watch_does_not_release_a_machine_whose_vm_is_on_its_way() {
    let setup = Setup {
        watch_delay: Some(Duration::from_secs(3)),
        ..Setup::default()
    };
    let mut world = electing(setup, "1h").await;
    merge(
        &mut world.config,
        toml! { [timeouts] lag_window = "1h" shutdown = "0s" },
    );
    let mut leader = world.start_another(&world.config);
    until_holder(&world, NODE_LINK, |holder| !holder.is_empty()).await;
    world.start_controller();
    world.until_logged("watching").await;

    let late = drover::sim::simulator::Gate::default();
    world.cloud().script(
        "RunInstances",
        1,
        drover::sim::simulator::Fault::HangBeforeEffect(late.clone()),
    );
    let name = world.add_machine("a").await;
    late.reached(1).await;
    world.machines().delete(&name).await.unwrap();
    leader.terminate().await;
    world
        .until_machine(&name, "waits out the lag window", |it| {
            crate::support::says(it, "LagWindow")
        })
        .await;
    late.release();
    world.gone(&name).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn f20_load_never_costs_the_lease_and_a_leader_that_is_cut_off_sends_no_further_change() {
    on_each(PAIRS, outlast_the_lease_and_cut_the_leader_off).await;
}

async fn outlast_the_lease_and_cut_the_leader_off(pair: Pair) {
    const MACHINES: usize = 40;
    let lease = machine_lease(pair);
    let config = toml! {
        kubernetes.rate_limit = { per_second = 8, burst = 1 }
        clouds.alibaba.rate_limit.actions.RunInstances = { per_second = 0.5, burst = 1 }
        clouds.aws.rate_limit.actions.RunInstances = { per_second = 0.25, burst = 1 }
        clouds.gcp.rate_limit.actions."instances.insert" = { per_second = 0.5, burst = 1 }
        clouds.azure.rate_limit.actions."networkInterfaces.put" = { per_second = 0.5, burst = 1 }
        clouds.azure.rate_limit.actions."virtualMachines.put" = { per_second = 0.25, burst = 1 }
        clouds.openstack.rate_limit.actions."ports.create" = { per_second = 0.5, burst = 1 }
        clouds.openstack.rate_limit.actions."servers.create" = { per_second = 0.25, burst = 1 }
    };
    let mut world = electing(
        Setup {
            watch_delay: Some(Duration::ZERO),
            ..pair.setup(config)
        },
        "6s",
    )
    .await;
    world.start_controller();
    // A cloud's Lease is taken with its first Machine.
    let at_start = if pair.api == Api::Openshift {
        NODE_LINK
    } else {
        lease
    };
    let first = until_holder(&world, at_start, |holder| !holder.is_empty()).await;
    let fast = toml! {
        kubernetes.rate_limit = { per_second = 500, burst = 500 }
        clouds.alibaba.rate_limit.actions.RunInstances = { per_second = 500, burst = 500 }
        clouds.aws.rate_limit.actions.RunInstances = { per_second = 500, burst = 500 }
        clouds.gcp.rate_limit.actions."instances.insert" = { per_second = 500, burst = 500 }
        clouds.azure.rate_limit.actions."networkInterfaces.put" = { per_second = 500, burst = 500 }
        clouds.azure.rate_limit.actions."virtualMachines.put" = { per_second = 500, burst = 500 }
        clouds.openstack.rate_limit.actions."ports.create" = { per_second = 500, burst = 500 }
        clouds.openstack.rate_limit.actions."servers.create" = { per_second = 500, burst = 500 }
    };
    merge(&mut world.config, fast);
    let _standby = standby(&world).await;
    world.add_machines(MACHINES).await;
    let writes = || {
        world
            .writes()
            .iter()
            .filter(|write| write.resource != "leases")
            .count()
    };
    world
        .until_true("the backlog has outlasted the Lease", || writes() > 60)
        .await;
    let queued = async || world.scrape().await.sum("drover_cloud_queue_depth");
    let is_long = async || queued().await.filter(|depth| *depth >= 10.0);
    world.until("creates are queued", is_long).await;
    assert_eq!(holder(&world, lease).await, first);

    let proxy = world.relay();
    proxy.drop_requests(|_| true);
    until_holder(&world, lease, |holder| holder != first).await;
    let sent = || world.controller().log().matches(pair.create()).count();
    let before = sent();
    assert!(queued().await > Some(0.0), "no create is queued");
    world.all_running(MACHINES).await;
    assert_eq!((sent(), world.cloud().ever_made()), (before, MACHINES));

    proxy.drop_requests(|_| false);
    let code = eventually("the old leader exits", async || {
        world.controller().exit_code()
    })
    .await;
    assert_eq!(code, Some(1));
    assert!(
        world
            .controller()
            .log()
            .contains("has passed to another holder")
    );
}

#[tokio::test]
async fn the_binary_exits_1_when_its_lease_passes_to_another_holder() {
    let world = electing(Setup::default().real(), "6s").await;
    world.start_controller();
    until_holder(&world, NODE_LINK, |holder| !holder.is_empty()).await;
    let taken = foreign(NODE_LINK);
    leases(&world).patch(NODE_LINK, &taken).await.unwrap();

    let code = eventually("it exits", async || world.controller().exit_code()).await;
    assert_eq!(code, Some(1));
    let log = world.controller().log();
    assert!(log.contains("has passed to another holder"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_was_cut_off_and_not_replaced_goes_on() {
    let world = electing(
        Setup {
            watch_delay: Some(Duration::ZERO),
            ..Setup::default()
        },
        "3s",
    )
    .await;
    world.start_controller();
    world.add_running_machine("a").await;
    let proxy = world.relay();
    proxy.drop_requests(|request| request.uri().path().contains("/leases"));
    let lapsed = async || {
        gauge(&world, "drover_leader", MACHINE)
            .await
            .filter(|it| *it == 0.0)
    };
    world.until("the Lease has lapsed", lapsed).await;
    let name = world.add_machine("b").await;
    world.idle(2).await;
    assert_eq!(phase(&world.machine(&name).await), "");
    proxy.drop_requests(|_| false);
    world.reaches(&name, Stage::Running).await;
}

#[tokio::test]
async fn client_gos_elector_and_drovers_respect_each_other() {
    let world = electing(Setup::default().real(), "10s").await;
    let program = Binaries::find()
        .await
        .unwrap()
        .api_server
        .with_file_name("kube-controller-manager");
    assert!(program.exists(), "this test needs {}", program.display());
    let (scratch, kubeconfig) = (
        Scratch::new().unwrap(),
        world.plane().kubeconfig(ADMIN, &world.namespace).unwrap(),
    );
    let go = || {
        Process::spawn(&program, &scratch.path("log"), |command| {
            command
                .env_clear()
                .arg(format!("--kubeconfig={}", kubeconfig.display()))
                .arg(format!("--leader-elect-resource-name={MACHINE}"))
                .arg(format!(
                    "--leader-elect-resource-namespace={}",
                    world.namespace
                ))
                .args(["--secure-port=0", "--controllers=tokencleaner"])
                .args([
                    "--leader-elect-lease-duration=5s",
                    "--leader-elect-renew-deadline=4s",
                ])
                .arg("--leader-elect-retry-period=200ms")
        })
        .unwrap()
    };
    let is_drovers = |holder: &str| holder.starts_with("drover_");
    let mut incumbent = go();
    let first = until_holder(&world, MACHINE, |holder| !holder.is_empty()).await;
    world.start_controller();
    let name = world.add_machine("a").await;
    world.idle(12).await;
    assert_eq!(
        (holder(&world, MACHINE).await, world.cloud().ever_made()),
        (first, 0)
    );
    incumbent.kill();
    world.reaches(&name, Stage::Running).await;

    // A rolling restart, with the Go controller polling faster than the standby.
    let (waiting, mut standby) = (go(), standby(&world).await);
    let contends = || {
        waiting
            .log()
            .to_lowercase()
            .matches("attempting to acquire")
            .count()
            == 2
    };
    world
        .until_true("the Go controller contends again", contends)
        .await;
    let old = holder(&world, MACHINE).await;
    world.controller().stop();
    let new = until_holder(&world, MACHINE, |holder| {
        holder != old && holder != "drover_successor"
    })
    .await;
    assert!(is_drovers(&new), "{new}");

    // A rollback.
    standby.terminate().await;
    until_holder(&world, MACHINE, |holder| !is_drovers(holder)).await;
}
