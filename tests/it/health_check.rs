//! MachineHealthChecks, and the brake that stands between them and a partition.

use serde_json::{Value, json};
use toml::toml;

use crate::machine_set::{add_set, machine_writes, scale};
use crate::support::{
    OPENSHIFT, Objects, Setup, World, name, on_each, open_crd, says, text, verdict,
};

pub const RELEASE: &str = "drover.io/release-brake";

pub fn checks(world: &World) -> Objects {
    world.scenario.objects(&world.client, "MachineHealthCheck")
}

/// A set that is Running, and the names of its Machines.
pub async fn fleet(world: &World, size: usize) -> Vec<String> {
    add_set(world, "set", size, |_| {}).await;
    let machines = world.all_running(size).await;
    machines
        .iter()
        .map(|machine| name(machine).to_owned())
        .collect()
}

/// Checks every Machine, and gives a silent Node two seconds.
pub async fn add_check(world: &World, edit: impl FnOnce(&mut Value)) {
    let mut check = world.scenario.health_check(&world.name("check")).unwrap();
    check["spec"]["selector"] = json!({});
    check["spec"]["unhealthyConditions"] =
        json!([{"type": "Ready", "status": "Unknown", "timeout": "2s"}]);
    edit(&mut check);
    world.create(&check).await;
}

pub async fn until_check(world: &World, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let probe = async || {
        checks(world)
            .get(&world.name("check"))
            .await
            .unwrap()
            .filter(&holds)
    };
    world.until(what, probe).await
}

pub async fn silence(world: &World, nodes: &[String]) {
    for node in nodes {
        world.kubelets.fail(node).await.unwrap();
    }
}

pub async fn until_held(world: &World, count: usize) -> Vec<String> {
    let held = async || {
        let mut machines = world.machines().list().await.unwrap();
        machines.retain(|machine| says(machine, RELEASE));
        let names = machines.iter().map(|machine| name(machine).to_owned());
        Some(Vec::from_iter(names)).filter(|names| names.len() == count)
    };
    world.until(&format!("{count} are held"), held).await
}

/// As `silence`, and so long ago that any timeout has passed.
async fn silence_for_years(world: &World, nodes: &[String]) {
    let ready =
        json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": [ready]}});
    silence(world, nodes).await;
    for node in nodes {
        let all = world.nodes();
        all.patch_subresource("status", node, &status)
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_or_missing_node_gets_its_machine_replaced_if_something_can_replace_it() {
    let world = World::start().await;
    let machines = fleet(&world, 3).await;
    let alone = world.add_running_machine("alone").await;
    add_check(&world, |_| {}).await;
    let check = until_check(&world, "all are healthy", |check| {
        check["status"]["currentHealthy"] == 4
    })
    .await;
    assert_eq!(verdict(&check, "RemediationAllowed").0, "True");
    assert_eq!(
        [
            &check["status"]["expectedMachines"],
            &check["status"]["remediationsAllowed"]
        ],
        [4, 4]
    );

    silence(&world, &[machines[0].clone(), alone.clone()]).await;
    world.nodes().delete(&machines[1]).await.unwrap();
    for machine in &machines[..2] {
        world.gone(machine).await;
        world.event(machine, "MachineDeleted").await;
    }
    world.event(&machines[0], "DetectedUnhealthy").await;
    world.event(&alone, "SkippedNoController").await;
    world.all_running(4).await;
    assert_eq!(machine_writes(&world, "delete"), 2);
}

#[tokio::test(start_paused = true)]
async fn of_machines_that_never_join_one_is_replaced_and_the_rest_stay_held() {
    let world = World::start().await;
    world.kubelets.allow_joining(false);
    let set = add_set(&world, "set", 3, |_| {}).await;
    world
        .until_true("the VMs exist", || world.cloud().vm_count() == 3)
        .await;
    world.settle().await;
    add_check(&world, |check| {
        check["spec"]["nodeStartupTimeout"] = json!("2s")
    })
    .await;
    world
        .until_true("one is replaced", || world.cloud().ever_made() == 4)
        .await;
    until_held(&world, 3).await;
    let writes = world.settle().await.len();
    world.idle(4).await;
    assert_eq!(
        (world.writes().len(), machine_writes(&world, "delete")),
        (writes, 1)
    );

    // Shrinking is the user's wish.
    scale(&world, &set, 0).await;
    world.all_running(0).await;
}

#[tokio::test(start_paused = true)]
async fn past_max_unhealthy_nothing_is_remediated() {
    let world = World::start().await;
    let machines = fleet(&world, 3).await;
    silence(&world, &machines[..2]).await;
    add_check(&world, |check| check["spec"]["maxUnhealthy"] = json!("40%")).await;
    let restricted =
        |check: &Value| verdict(check, "RemediationAllowed") == ("False", "TooManyUnhealthy");
    until_check(&world, "it is restricted", restricted).await;
    world
        .event(&world.name("check"), "RemediationRestricted")
        .await;
    world.idle(5).await;
    assert_eq!(machine_writes(&world, "delete"), 0);

    world.kubelets.recover(&machines[1]).await.unwrap();
    world.gone(&machines[0]).await;
    assert_eq!(machine_writes(&world, "delete"), 1);
}

/// No timer runs out unless the test shortens it, so the outcome is the same at any speed.
#[tokio::test(start_paused = true)]
async fn f17_a_partition_costs_one_machine_and_the_brake_lets_go_when_it_heals() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let mut machines = fleet(&world, 15).await;
        world.kubelets.allow_joining(false);
        let nodes =
            |machines: &[String]| Vec::from_iter(machines.iter().map(|it| world.node_of(it)));
        silence_for_years(&world, &nodes(&machines[..5])).await;
        // A new process lists the Nodes before it judges any.
        world.kill_controller();
        add_check(&world, |check| {
            check["spec"]["unhealthyConditions"][0]["timeout"] = json!("1h")
        })
        .await;
        world.start_controller();
        let held = until_held(&world, 4).await;
        let lost = machines.iter().position(|it| !held.contains(it)).unwrap();
        world.gone(&machines.remove(lost)).await;

        world.start_controller();
        silence_for_years(&world, &nodes(&machines[4..])).await;
        assert_eq!(until_held(&world, 14).await, machines);
        world.event(&machines[13], "FleetBrake").await;
        until_check(&world, "it shows the hold", |check| {
            verdict(check, "RemediationAllowed") == ("False", "FleetBrake")
        })
        .await;

        // Nodes come back one by one, so the last few must not be taken for dead.
        for node in &nodes(&machines[1..]) {
            world.kubelets.recover(node).await.unwrap();
        }
        world.kubelets.allow_joining(true);
        world.all_running(15).await;
        assert_eq!(until_held(&world, 1).await, machines[..1]);
        world.idle(4).await;
        assert_eq!(machine_writes(&world, "delete"), 1);

        let brief = json!([{"type": "Ready", "status": "Unknown", "timeout": "1s"}]);
        let patch = json!({"spec": {"unhealthyConditions": brief}});
        let check = world.name("check");
        checks(&world).patch(&check, &patch).await.unwrap();
        world.gone(&machines[0]).await;
        until_check(&world, "the hold has ended", |check| {
            verdict(check, "RemediationAllowed").0 == "True"
        })
        .await;
        assert_eq!(world.cloud().count(pair.delete()), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_brake_yields_to_an_operator_and_never_delays_a_users_delete() {
    let world = World::start().await;
    let machines = fleet(&world, 5).await;
    world.kubelets.allow_joining(false);
    silence(&world, &machines).await;
    add_check(&world, |_| {}).await;
    let held = until_held(&world, 4).await;

    let release = json!({"metadata": {"annotations": {RELEASE: "true"}}});
    world.machines().patch(&held[0], &release).await.unwrap();
    world.gone(&held[0]).await;
    world.remove(&held[1]).await;
    assert_eq!(until_held(&world, 2).await, held[2..]);
}

#[tokio::test(start_paused = true)]
async fn a_template_makes_a_request_that_goes_on_recovery() {
    let group = "example.com";
    let crds = ["Reboot", "RebootTemplate"].map(|kind| open_crd(group, kind, "Namespaced"));
    let world = World::start_with(Setup {
        more_crds: crds.into(),
        ..Setup::default()
    })
    .await;
    let version = format!("{group}/v1");
    let template = json!({"apiVersion": version, "kind": "RebootTemplate",
        "metadata": {"name": "gentle", "namespace": world.namespace},
        "spec": {"template": {"spec": {"tries": 3}}}});
    world.create(&template).await;
    let machines = fleet(&world, 1).await;
    let reference = json!({"apiVersion": version, "kind": "RebootTemplate", "name": "gentle"});
    add_check(&world, |check| {
        check["spec"]["remediationTemplate"] = reference
    })
    .await;

    silence(&world, &machines).await;
    let reboots = Objects::new(&world.client, &version, "Reboot", Some(&world.namespace));
    let request = async || reboots.get(&machines[0]).await.unwrap();
    let made = world.until("a request is made", request).await;
    assert_eq!(made["spec"], json!({"tries": 3}));
    assert_eq!(text(&made, "/metadata/ownerReferences/0/name"), machines[0]);

    // The Node recovers while drover is down.
    world.kill_controller();
    world.kubelets.recover(&machines[0]).await.unwrap();
    world.start_controller();
    world
        .until("the request goes", async || {
            request().await.is_none().then_some(())
        })
        .await;
    assert_eq!(machine_writes(&world, "delete"), 0);
}

#[tokio::test(start_paused = true)]
async fn the_baremetal_strategy_annotates_instead_of_deleting() {
    let world = World::start().await;
    let machines = fleet(&world, 1).await;
    let strategy = json!({"machine.openshift.io/remediation-strategy": "external-baremetal"});
    add_check(&world, |check| check["metadata"]["annotations"] = strategy).await;
    silence(&world, &machines).await;
    let handed_over = |machine: &Value| {
        machine["metadata"]["annotations"]["host.metal3.io/external-remediation"] == ""
    };
    world
        .until_machine(&machines[0], "is handed over", handed_over)
        .await;
    world.settle().await;
    assert_eq!(machine_writes(&world, "delete"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_paused_or_switched_off_check_deletes_nothing() {
    let config = toml! { [controllers] health-check = false };
    let mut world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    let machines = fleet(&world, 1).await;
    let check = world.name("check");
    add_check(&world, |_| {}).await;
    world.nodes().delete(&machines[0]).await.unwrap();
    world.idle(3).await;
    assert!(checks(&world).get(&check).await.unwrap().unwrap()["status"].is_null());

    let edit = |paused: Option<&str>, limit: i32| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": paused}}, "spec": {"maxUnhealthy": limit}});
    checks(&world).patch(&check, &edit(None, -1)).await.unwrap();
    world.config.remove("controllers");
    world.start_controller();
    until_check(&world, "the fault is reported", |check| {
        says(check, "spec.maxUnhealthy")
    })
    .await;
    checks(&world)
        .patch(&check, &edit(Some(""), 1))
        .await
        .unwrap();
    world.idle(3).await;
    assert_eq!(machine_writes(&world, "delete"), 0);

    checks(&world).patch(&check, &edit(None, 1)).await.unwrap();
    world.gone(&machines[0]).await;
}
