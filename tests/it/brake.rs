//! The brake protects a fleet and never strands it.

use drover::sim::fleet::{Api, Stage};
use drover::sim::simulator::{Fault, VmState};
use serde_json::{Value, json};
use toml::toml;

use crate::health_check::{RELEASE, add_check, checks, fleet, silence, until_check, until_held};
use crate::machine_set::{add_set, machine_writes, scale};
use crate::support::{PAIRS, Setup, World, name, on_each, provider_spec, says, verdict};

fn blind(world: &World) {
    let refusal = Fault::code(
        403,
        world.pair.pick([
            "Forbidden.RAM",
            "forbidden",
            "UnauthorizedOperation",
            "AuthorizationFailed",
            "forbidden",
        ]),
    );
    for action in [
        world.pair.list(),
        "instances.get",
        "virtualMachines.get",
        "servers.get",
    ] {
        world.cloud().script(action, usize::MAX, refusal.clone());
    }
}

async fn names(world: &World) -> Vec<String> {
    let machines = world.machines().list().await.unwrap();
    machines.iter().map(|it| name(it).to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_health_check_heals_a_real_loss_one_at_a_time_once_the_cloud_answers() {
    let world = World::start().await;
    let machines = fleet(&world, 6).await;
    world.kubelets.allow_joining(false);
    silence(&world, &machines[..3]).await;
    blind(&world);
    for machine in &machines[..3] {
        let is_unseen = |it: &Value| verdict(it, "InstanceExists").0 == "Unknown";
        world.until_machine(machine, "is unseen", is_unseen).await;
    }
    add_check(&world, |_| {}).await;
    until_held(&world, 3).await;
    world.idle(2).await;
    assert_eq!(machine_writes(&world, "delete"), 0);

    world.cloud().clear_faults();
    world
        .until_true("one is replaced", || world.made_and_left() == (7, 6))
        .await;
    world.kubelets.allow_joining(true);
    for machine in &machines[..3] {
        world.gone(machine).await;
    }
    world.all_running(6).await;
    until_check(&world, "the hold has ended", |check| {
        verdict(check, "RemediationAllowed").0 == "True"
    })
    .await;

    // The budget stays spent, although the Machines and the process that spent it have gone.
    world.kill_controller();
    world.kubelets.allow_joining(false);
    silence(&world, &machines[3..5]).await;
    world.start_controller();
    world
        .until_true("one is replaced", || world.made_and_left() == (10, 6))
        .await;
    until_held(&world, 1).await;
    world.idle(4).await;
    assert_eq!(machine_writes(&world, "delete"), 4);
}

/// The test plays the MachineSet. Gardener loses Nodes, and the others VMs.
#[tokio::test(start_paused = true)]
async fn machines_fail_one_at_a_time_each_when_the_last_ones_replacement_runs() {
    on_each([PAIRS[1], PAIRS[2], PAIRS[3], PAIRS[4]], async |pair| {
        let config = toml! { [gardener] health_timeout = "2s" };
        let world = pair.world_with(config).await;
        let machines = world.add_machines(5).await;
        world.all_running(5).await;
        world.kill_controller();
        for vm in machines[..3].iter().map(|machine| world.vm(machine)) {
            match pair.is_gardener() {
                true => silence(&world, &[vm.host_name]).await,
                false => assert!(world.cloud().remove(&vm.id)),
            }
        }
        if pair.is_gardener() {
            blind(&world);
            world.start_controller();
            until_held(&world, 3).await;
            world.idle(2).await;
            assert_eq!(world.failed().await, [""; 0]);
            world.cloud().clear_faults();
        } else {
            world.start_controller();
        }
        for round in 0..3 {
            let failed = async || Some(world.failed().await).filter(|all| !all.is_empty());
            let failed = world.until("one fails", failed).await;
            assert!(failed.len() == 1 && machines[..3].contains(&failed[0]));
            world.remove(&failed[0]).await;
            if round == 0 {
                world.start_controller();
                world.tells(&names(&world).await[0], RELEASE).await;
                world.idle(4).await;
                assert_eq!(world.failed().await, [""; 0]);
            }
            world.add_machine(&format!("next-{round}")).await;
        }
        world.all_running(5).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_broken_template_and_spot_vms_cost_no_budget_and_the_log_names_the_cause() {
    let world = PAIRS[1].world().await;
    let machines = fleet(&world, 2).await;
    add_set(&world, "spot", 3, |set| {
        provider_spec(set)["preemptible"] = json!(true);
        provider_spec(set)["onHostMaintenance"] = json!("Terminate");
    })
    .await;
    world.all_running(5).await;
    let spot = names(&world).await.split_off(2);
    add_set(&world, "broken", 3, |set| {
        provider_spec(set)["disks"][0]["image"] = json!("no-such-image")
    })
    .await;
    add_check(&world, |check| {
        check["spec"]["unhealthyConditions"] =
            json!([{"type": "Ready", "status": "Unknown", "timeout": "2s"}, {"type": "Terminating", "status": "True"}])
    })
    .await;
    let names_cause = |line: &str| line.contains("Deleted the") && line.contains("no-such-image");
    world
        .until_true("the log names the cause", || {
            world.controller().log().lines().any(names_cause)
        })
        .await;

    let notice = json!({"status": {"conditions": [{"type": "Terminating", "status": "True"}]}});
    let nodes = world.nodes();
    for node in &spot {
        let patch = nodes.patch_subresource("status", node, &notice);
        patch.await.unwrap();
    }
    silence(&world, &machines).await;
    for machine in spot.iter().chain(&machines) {
        world.gone(machine).await;
    }
    world.until_logged("keep failing").await;
    assert!(!world.controller().log().contains("fleet brake"));
}

#[tokio::test(start_paused = true)]
async fn gardener_asks_the_cloud_whether_a_silent_spot_vm_was_taken_back() {
    let config = toml! { brake.min_machines = 0 [gardener] health_timeout = "2s" };
    let world = PAIRS[3].world_with(config).await;
    let spot = json!({"scheduling": {"preemptible": true, "onHostMaintenance": "TERMINATE"}});
    let machine = world.add_machine_with("spot", &spot).await;
    world.reaches(&machine, Stage::Running).await;
    let vm = world.vm(&machine);
    world.cloud().set_state(&vm.id, VmState::Stopped);
    silence(&world, &[vm.host_name]).await;
    let failed = world.reaches(&machine, Stage::Failed).await;
    assert!(says(&failed, "taken its spot VM back"), "{failed:#}");
    assert!(!world.controller().log().contains("fleet brake"));
}

/// The role is also one that has no access to the brake's ConfigMap.
#[tokio::test(start_paused = true)]
async fn a_stale_watch_stops_remediation_and_scale_down_and_a_refused_ledger_does_not() {
    let world = World::prepare(Setup::default()).await;
    let role = |on_nodes: &[&str]| {
        let groups = ["machine.openshift.io", "config.openshift.io"];
        json!([
            {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["secrets", "events", "pods"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["nodes"], "verbs": on_nodes},
        ])
    };
    let allow = |verbs| world.grant(&role(verbs));
    allow(&["*"]);
    world.start_controller();
    let silent = fleet(&world, 1).await;
    let surplus = add_set(&world, "surplus", 1, |_| {}).await;
    world.all_running(2).await;
    let machines = names(&world).await;
    silence(&world, &silent).await;
    add_check(&world, |check| {
        check["spec"]["unhealthyConditions"][0]["timeout"] = json!("1h")
    })
    .await;
    let has_seen = |check: &Value| check["status"]["currentHealthy"] == 1;
    until_check(&world, "it has seen the silence", has_seen).await;

    allow(&["get", "patch", "delete"]);
    world.until_logged("cannot watch nodes").await;
    let at_once =
        json!({"spec": {"unhealthyConditions": [{"type": "Ready", "status": "Unknown"}]}});
    let check = world.name("check");
    checks(&world).patch(&check, &at_once).await.unwrap();
    scale(&world, &surplus, 0).await;
    world.idle(4).await;
    assert_eq!(names(&world).await, machines);

    allow(&["*"]);
    for machine in &machines {
        world.gone(machine).await;
    }
    world.until_logged("a restart would lose").await;
}

/// With linking off, no watch will ever give the Machine its Node.
#[tokio::test(start_paused = true)]
async fn the_start_up_timeout_spares_a_machine_whose_node_the_api_server_shows() {
    let config = toml! { [controllers] node-link = false };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    add_set(&world, "set", 1, |_| {}).await;
    let made = async || names(&world).await.pop();
    let machine = world.until("a Machine is made", made).await;
    world.reaches(&machine, Stage::Provisioned).await;
    world.until_node(&machine, "has joined", |_| true).await;
    add_check(&world, |check| {
        check["spec"]["nodeStartupTimeout"] = json!("1s")
    })
    .await;
    let reads = || {
        let requests = world.requests().into_iter();
        requests
            .filter(|it| it.verb == "get" && it.name == machine)
            .count()
    };
    let before = reads();
    world
        .until_true("it is looked at twice", || reads() > before + 1)
        .await;
    assert_eq!(machine_writes(&world, "delete"), 0);

    world.nodes().delete(&machine).await.unwrap();
    world.gone(&machine).await;
}

#[tokio::test(start_paused = true)]
async fn a_release_is_removed_when_it_is_not_needed_and_when_it_has_been_used() {
    on_each([PAIRS[0], PAIRS[2], PAIRS[4]], async |pair| {
        let config = toml! { [gardener] health_timeout = "2s" };
        let world = pair.world_with(config).await;
        let machines = world.add_machines(3).await;
        world.all_running(3).await;
        let release = async |machine: &str| {
            let patch = json!({"metadata": {"annotations": {RELEASE: "true"}}});
            world.machines().patch(machine, &patch).await.unwrap();
            let is_gone = |it: &Value| it["metadata"]["annotations"][RELEASE].is_null();
            world.until_machine(machine, "loses it", is_gone).await
        };
        let healthy = release(&machines[0]).await;
        assert_eq!(world.scenario.stage(&healthy["status"]), Stage::Running);

        world.kill_controller();
        for vm in world.cloud().vms() {
            world.cloud().remove(&vm.id);
            if pair.api != Api::ClusterApi {
                silence(&world, &[vm.host_name]).await;
            }
        }
        world.start_controller();
        let first = world
            .until("one fails", async || world.failed().await.pop())
            .await;
        world.remove(&first).await;
        let held = names(&world).await.remove(0);
        world.tells(&held, RELEASE).await;
        let used = release(&held).await;
        assert_eq!(world.scenario.stage(&used["status"]), Stage::Failed);
    })
    .await;
}
