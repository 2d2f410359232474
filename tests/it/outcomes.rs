//! Calls whose outcome is unknown, and errors that pass.

use std::time::Duration;

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::clouds::gcp::ZONE;
use drover::sim::fleet::{Api, CLUSTER, Stage};
use drover::sim::simulator::{Fault, Refusal};
use serde_json::{Value, json};
use toml::toml;

use crate::support::*;

const ON_GCP: [Pair; 3] = [PAIRS[1], PAIRS[3], PAIRS[4]];

/// Whether it got there, whatever it showed on the way.
async fn ends_up_running(world: &World, name: &str) -> Value {
    let is_running = |it: &Value| world.scenario.stage(&it["status"]) == Stage::Running;
    world.until_machine(name, "runs", is_running).await
}

#[tokio::test(start_paused = true)]
async fn a_create_that_takes_effect_and_is_answered_with_an_unknown_code_gives_one_vm() {
    on_each(RESENDING, async |pair| {
        let world = pair.world_with(toml! { timeouts.lag_window = "1h" }).await;
        let (cloud, create) = (world.cloud(), pair.create());
        let hide_for = |lag| cloud.configure(|settings| settings.timing.read_lag = lag);
        hide_for(Duration::from_hours(1));
        let novel = Fault::RefuseAfterEffect(Refusal::new(400, "Novel", "Who knows."));
        cloud.script(create, 3, novel);
        // A known refusal of the resend says nothing of the first send, here or in a successor.
        let invalid = Fault::code(
            400,
            pair.pick([
                "InvalidParameter",
                "invalid",
                "InvalidParameterValue",
                "InvalidParameter",
                "badRequest",
            ]),
        );
        cloud.script(create, usize::MAX, invalid);
        let name = world.add_machine("a").await;
        for sends in [5, 8] {
            let resent = || cloud.count(create) >= sends;
            world.until_true("it is resent", resent).await;
            world.start_controller();
        }
        hide_for(Duration::ZERO);
        let machine = world.reaches(&name, Stage::Running).await;
        assert!(world.points_at_its_vm(&machine), "{machine:#}");
        assert_eq!(world.made_and_left(), (1, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_never_ends_holds_no_machine_up() {
    on_each(ON_GCP, async |pair| {
        let world = pair.world_with(toml! { timeouts.lag_window = "1s" }).await;
        let zones = vec![ZONE.to_owned()];
        let supply = (zones, Duration::from_hours(1));
        let (gce, insert) = (world.gce(), pair.create());
        gce.options(|all| (all.sold_out, all.operation_time) = supply);
        let name = world.add_machine("a").await;
        world
            .until_true("it is accepted", || gce.count(insert) > 0)
            .await;
        world.remove(&name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_good_sweep_clears_the_error_of_every_machine() {
    // A Machine that sat out its back-off would outlast the test.
    let config = toml! { timeouts.retry_max = "1h" timeouts.retry_min = "10ms" };
    let world = PAIRS[0].world_with(config).await;
    let names = world.add_machines(3).await;
    world.all_running(3).await;
    let permit = |permitted| {
        let key = AccessKey::new(alibaba::KEY_ID, alibaba::KEY_SECRET, alibaba::ACCOUNT);
        world.ecs().add_key(AccessKey { permitted, ..key });
    };
    let until_all_say = async |status| {
        for name in &names {
            let says = |it: &Value| verdict(it, "InstanceExists").0 == status;
            world.until_machine(name, status, says).await;
        }
    };
    let looks = || world.cloud().count("DescribeInstances");
    permit(false);
    until_all_say("Unknown").await;
    // Each is a list and a check of the permission. Doubled so often, 10 ms is five minutes.
    let before = looks();
    let has_failed_often = || looks() >= before + 2 * 16;
    world
        .until_true("sweeps have failed", has_failed_often)
        .await;
    permit(true);
    until_all_say("True").await;
    assert!(!says(&world.machine(&names[0]).await, "Blocked"));
}

#[tokio::test(start_paused = true)]
async fn an_error_is_withdrawn_while_the_new_vm_still_boots() {
    on_each([PAIRS[0], PAIRS[2]], async |pair| {
        let world = pair.world_with(toml! { timeouts.boot = "1h" }).await;
        let cloud = world.cloud();
        cloud.configure(|settings| settings.timing.boot = Duration::from_hours(1));
        let stock_out = Fault::code(403, "OperationDenied.NoStock");
        cloud.script(pair.create(), usize::MAX, stock_out);
        let name = world.add_machine("a").await;
        world.tells(&name, "NoStock").await;
        let is_clear = |it: &Value| !says(it, "Failed") && !says(it, "Unknown");
        cloud.clear_faults();
        world.until_machine(&name, "is clear", is_clear).await;

        cloud.script(pair.list(), usize::MAX, Fault::code(403, "Forbidden.RAM"));
        world.tells(&name, "Forbidden.RAM").await;
        cloud.clear_faults();
        let machine = world.until_machine(&name, "is clear", is_clear).await;
        assert_eq!(text(&machine, "/spec/providerID"), "");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_passing_refusal_fails_no_machine_for_good() {
    on_each(ON_GCP, async |pair| {
        let world = pair.world().await;
        // The project, for a moment.
        let not_found = || Fault::code(404, "notFound");
        world.cloud().script(pair.list(), 2, not_found());
        world.add_running_machine("a").await;
        // OpenShift's contract makes the refusal of a create final.
        if pair.api == Api::Openshift {
            return;
        }
        world.cloud().script(pair.create(), 2, not_found());
        world.add_running_machine("b").await;

        world.cloud().script(pair.create(), usize::MAX, not_found());
        let name = world.add_machine("c").await;
        let names_it = |machine: &Value| says(machine, "notFound");
        world.until_machine(&name, "says why", names_it).await;
        world.cloud().clear_faults();
        assert!(!says(&ends_up_running(&world, &name).await, "notFound"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_runs_only_once_its_vm_has_joined_its_load_balancers() {
    on_each([PAIRS[1], PAIRS[4]], async |pair| {
        let world = pair.world().await;
        let (gce, name) = (world.gce(), world.name("a"));
        let mut machine = world.scenario.machine(&name);
        let group = match world.scenario.owner(&name) {
            Some(mut owner) => {
                owner["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
                world.create(&owner).await;
                format!("{CLUSTER}-apiserver-{ZONE}")
            }
            None => {
                let role = "machine.openshift.io/cluster-api-machine-role";
                machine["metadata"]["labels"][role] = json!("master");
                provider_spec(&mut machine)["targetPools"] = json!(["api"]);
                gce.add_target_pool("api");
                // OpenShift does not grant what a new backend takes.
                gce.permit(gce.permissions().with("compute.instanceGroups.use"));
                format!("{CLUSTER}-master-{ZONE}")
            }
        };
        world.create(&machine).await;
        world.tells(&name, "was not found").await;
        // Its kubelet's certificates are approved by these.
        let is_recorded = |it: &Value| {
            says(it, "InternalDNS") && (says(it, "nodeRef") || pair.api == Api::ClusterApi)
        };
        let machine = world.until_machine(&name, "is recorded", is_recorded).await;
        assert_ne!(world.scenario.stage(&machine["status"]), Stage::Running);

        gce.add_instance_group(ZONE, &group);
        gce.add_backend_service(&format!("{CLUSTER}-api-internal"));
        world.reaches(&name, Stage::Running).await;
        assert_eq!(gce.group_members(ZONE, &group), Some(vec![name.clone()]));

        let writes = world.settle().await.len();
        let gate = world.hold("instanceGroups.listInstances", Fault::HangBeforeEffect);
        world.start_controller();
        world.until_held(&gate, 1).await;
        world.idle(1).await;
        gate.release();
        world.idle(2).await;
        assert_eq!(world.writes().len(), writes);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_vanished_vm_leaves_its_target_pool() {
    let world = PAIRS[1].world().await;
    let (gce, fields) = (world.gce(), json!({"targetPools": ["api"]}));
    gce.add_target_pool("api");
    let deleted = world.add_machine_with("deleted", &fields).await;
    let failed = world.add_machine_with("failed", &fields).await;
    world.all_running(2).await;
    assert_eq!(gce.pool_members("api").len(), 2);

    world.kill_controller();
    gce.remove(&world.vm(&deleted).id);
    world.machines().delete(&deleted).await.unwrap();
    world.start_controller();
    world.gone(&deleted).await;
    assert_eq!(gce.pool_members("api"), [failed.as_str()]);

    gce.remove(&world.vm(&failed).id);
    world.reaches(&failed, Stage::Failed).await;
    let is_empty = || gce.pool_members("api").is_empty();
    world.until_true("the pool is empty", is_empty).await;
}
