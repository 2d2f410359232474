//! What outlives an instance: load balancers' targets, and dedicated hosts.

use std::time::Duration;

use drover::sim::clouds::aws;
use drover::sim::fleet::{CREDENTIALS, Stage};
use drover::sim::simulator::{Fault, Gate, Permissions, Refusal, Vm};
use serde_json::json;

use super::*;
use crate::support::{on_each, phase, text};

#[tokio::test(start_paused = true)]
async fn a_machine_runs_once_it_is_in_every_balancer_and_leaves_before_its_vm_goes() {
    let world = ON_OPENSHIFT.world().await;
    let gate = world.hold("RegisterTargets", Fault::HangBeforeEffect);
    let name = world
        .add_machine_with("a", &json!({"loadBalancers": balancers()}))
        .await;
    world.until_held(&gate, 1).await;
    world.idle(2).await;
    assert_eq!(phase(&world.machine(&name).await), "Provisioned");
    gate.release();
    world.reaches(&name, Stage::Running).await;
    let Vm { id, ip, .. } = world.vm(&name);
    assert_eq!(
        world.ec2().targets(),
        [
            format!("classic/{id}"),
            format!("instance/{id}"),
            format!("ip/{ip}")
        ]
    );

    world.start_controller();
    world.idle(4).await;
    assert_eq!(
        world.cloud().count("RegisterTargets"),
        2,
        "a restart registers nothing again"
    );
    let gate = world.hold("DeregisterTargets", Fault::HangBeforeEffect);
    world.machines().delete(&name).await.unwrap();
    world.until_held(&gate, 1).await;
    assert_eq!(world.cloud().vm_count(), 1);
    gate.release();
    world.gone(&name).await;
    assert_eq!(world.ec2().targets(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_address_of_a_vanished_vm_leaves_its_balancer_unless_another_vm_has_it() {
    on_each([false, true], async |is_reused| {
        let world = ON_OPENSHIFT.world().await;
        let name = world
            .add_machine_with("a", &json!({"loadBalancers": balancers()}))
            .await;
        world.reaches(&name, Stage::Running).await;
        let Vm { id, ip, .. } = world.vm(&name);
        world.kill_controller();
        world.cloud().remove(&id);
        if is_reused {
            world.cloud().plant(Vm {
                ip,
                ..aws::instance("successor")
            });
        }
        world.start_controller();
        world.remove(&name).await;
        assert_eq!(
            world.ec2().targets(),
            Vec::from_iter(is_reused.then(|| format!("ip/{ip}")))
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dynamic_host_serves_every_attempt_and_goes_after_its_vm() {
    let world = ON_OPENSHIFT.world().await;
    world
        .cloud()
        .configure(|it| it.timing.delete = Duration::from_secs(5));
    world.ec2().options(|it| it.doomed = 2);
    let name = world
        .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
        .await;
    let machine = world.reaches(&name, Stage::Running).await;
    let host = text(&machine, "/status/providerStatus/dedicatedHost/id");
    assert_eq!(world.ec2().hosts(), [host]);
    assert_launched_with(&world.vm(&name), &format!("Placement.HostId={host}"));
    world.start_controller();
    world.remove(&name).await;
    assert_eq!(
        (
            world.ec2().hosts().len(),
            world.cloud().count("ReleaseHosts")
        ),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_leaks_no_host_whether_or_not_hosts_may_be_listed() {
    let faults: [fn(Gate) -> Fault; 2] = [Fault::HangBeforeEffect, Fault::HangAfterEffect];
    let actions = ["AllocateHosts", RUN, "TerminateInstances", "ReleaseHosts"];
    on_each(
        itertools::iproduct!(actions, faults, [false, true]),
        async |(action, fault, may_list)| {
            let world = ON_OPENSHIFT.world().await;
            if may_list {
                world.cloud().permit(Permissions::default());
            }
            let gate = world.hold(action, fault);
            let name = world
                .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
                .await;
            if actions[2..].contains(&action) {
                world.reaches(&name, Stage::Running).await;
                world.machines().delete(&name).await.unwrap();
            }
            world.until_held(&gate, 1).await;
            world.kill_controller();
            gate.release();
            world.machines().delete(&name).await.unwrap();
            world.start_controller();
            world.gone(&name).await;
            assert_eq!((world.cloud().vm_count(), world.ec2().hosts()), (0, vec![]));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_edit_of_the_spec_loses_a_host_that_has_no_vm_yet() {
    let zone_b = json!({"subnet": {"id": "subnet-sim-b"}});
    let edits = [
        zone_b,
        json!({"placement": {"host": null}}),
        json!({"ami": 7}),
        json!({"instanceType": "m5.xlarge"}),
    ];
    on_each(
        itertools::iproduct!(&edits, ["AllocateHosts", RUN]),
        async |(edit, action)| {
            let world = ON_OPENSHIFT.world().await;
            let fault = if action == RUN {
                Fault::HangBeforeEffect
            } else {
                Fault::HangAfterEffect
            };
            let gate = world.hold(action, fault);
            let name = world
                .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
                .await;
            world.until_held(&gate, 1).await;
            world.kill_controller();
            let hosts = world.ec2().hosts();
            world
                .machines()
                .patch(&name, &json!({"spec": {"providerSpec": {"value": edit}}}))
                .await
                .unwrap();
            world.cloud().clear_faults();
            world.start_controller();
            world.idle(20).await;
            assert_eq!((hosts.len(), world.ec2().hosts()), (1, hosts));
            world.remove(&name).await;
            assert_eq!((world.cloud().vm_count(), world.ec2().hosts()), (0, vec![]));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_order_that_found_no_host_follows_the_spec_and_a_bad_spec_orders_none() {
    let world = ON_OPENSHIFT.world().await;
    let bad = json!({"placement": on_dynamic_host(), "ami": {"id": "ami-none"}});
    let bad = world.add_machine_with("bad", &bad).await;
    world.reaches(&bad, Stage::Failed).await;
    world.remove(&bad).await;
    assert_eq!(world.cloud().count("AllocateHosts"), 0);

    world.scenario.simulator.set_stock_out(true);
    let name = world
        .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
        .await;
    world.tells(&name, "InsufficientHostCapacity").await;
    let moved = json!({"spec": {"providerSpec": {"value": {"subnet": {"id": "subnet-sim-b"}}}}});
    world.machines().patch(&name, &moved).await.unwrap();
    world.idle(20).await;
    world.scenario.simulator.set_stock_out(false);
    world.reaches(&name, Stage::Running).await;
    assert_eq!(
        (&*world.vm(&name).zone, world.ec2().hosts().len()),
        ("us-east-1b", 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_address_leaves_its_balancer_even_if_the_vm_goes_during_the_leave() {
    let world = ON_OPENSHIFT.world().await;
    let name = world
        .add_machine_with("a", &json!({"loadBalancers": balancers()}))
        .await;
    world.reaches(&name, Stage::Running).await;
    let gate = world.hold("DescribeTargetGroups", Fault::HangBeforeEffect);
    world.machines().delete(&name).await.unwrap();
    world.until_held(&gate, 1).await;
    world.cloud().remove(&world.vm(&name).id);
    gate.release();
    world.gone(&name).await;
    assert_eq!(world.ec2().targets(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_refused_or_denied_holds_up_no_deletion_and_is_not_bought_by_it() {
    on_each(
        [
            "InsufficientHostCapacity",
            "UnsupportedHostConfiguration",
            "UnauthorizedOperation",
        ],
        async |code| {
            let world = ON_OPENSHIFT.world().await;
            let refusal = Fault::Refuse(Refusal::new(400, code, "No."));
            world.cloud().script("AllocateHosts", usize::MAX, refusal);
            let name = world
                .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
                .await;
            world.tells(&name, code).await;
            let has_no_order = async || {
                let machine = world.machine(&name).await;
                let intent = text(&machine, "/metadata/annotations/drover.io~1create-intent");
                (!intent.contains("host")).then_some(())
            };
            world.until("the order is withdrawn", has_no_order).await;
            assert_eq!(world.failed().await, [""; 0]);
            world.kill_controller();
            let sent = world.cloud().count("AllocateHosts");
            world.machines().delete(&name).await.unwrap();
            world.start_controller();
            world.gone(&name).await;
            assert_eq!(world.cloud().count("AllocateHosts"), sent);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn another_accounts_key_does_not_pass_a_host_for_released() {
    let world = ON_OPENSHIFT.world().await;
    world.ec2().options(|it| it.quota = Some(0));
    let name = world
        .add_machine_with("a", &json!({"placement": on_dynamic_host()}))
        .await;
    world.tells(&name, "VcpuLimitExceeded").await;
    let secrets = world.core("Secret");
    let own = secrets.get(CREDENTIALS).await.unwrap().unwrap();
    let other = world
        .scenario
        .simulator
        .credentials_of_another_account(world.scenario.api);
    secrets
        .patch(CREDENTIALS, &json!({"stringData": other}))
        .await
        .unwrap();
    world.tells(&name, "the right account").await;
    world.machines().delete(&name).await.unwrap();
    world.idle(20).await;
    assert!(world.exists(&name).await);
    secrets
        .patch(CREDENTIALS, &json!({"data": own["data"]}))
        .await
        .unwrap();
    world.gone(&name).await;
    assert_eq!(world.ec2().hosts(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn user_data_that_is_too_long_buys_no_host() {
    let world = ON_OPENSHIFT.world().await;
    world
        .create(
            &world
                .scenario
                .secret("long", "userData", &"x".repeat(17_000)),
        )
        .await;
    let fields = json!({"placement": on_dynamic_host(), "userDataSecret": {"name": "long"}});
    let name = world.add_machine_with("a", &fields).await;
    world.reaches(&name, Stage::Failed).await;
    assert_eq!(
        (
            world.cloud().count("AllocateHosts"),
            world.cloud().count(RUN)
        ),
        (0, 0)
    );
}
