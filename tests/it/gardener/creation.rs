//! One VM for each Machine, in the formats of Gardener's own controller.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::clouds::alibaba;
use drover::sim::fleet::{Stage, gardener};
use drover::sim::simulator::Fault;
use toml::toml;

use super::*;
use crate::support::{Crds, Objects, Target, name, now, verdict};

async fn tokens_of(world: &World, machine: &str) -> Vec<(String, String)> {
    let secrets = Objects::new(&world.target, "v1", "Secret", Some("kube-system"));
    let field = |secret: &Value, key: &str| {
        String::from_utf8(
            BASE64_STANDARD
                .decode(text(secret, &format!("/data/{key}")))
                .unwrap(),
        )
        .unwrap()
    };
    let mut secrets = secrets.list().await.unwrap();
    secrets.retain(|secret| field(secret, "description").contains(&format!("\"{machine}\"")));
    secrets
        .iter()
        .map(|secret| (field(secret, "token-id"), field(secret, "token-secret")))
        .collect()
}

async fn lives_and_goes(world: &World, machine: &str) -> Value {
    let running = world.reaches(machine, Stage::Running).await;
    let vm = world.vm(machine);
    assert_eq!(
        running["spec"]["providerID"],
        gardener::provider_id(&world.scenario, &vm)
    );
    assert_eq!(running["metadata"]["labels"]["node"], vm.host_name);
    assert_eq!(
        running["metadata"]["annotations"]["machinepriority.machine.sapcloud.io"],
        "3"
    );
    assert_eq!(verdict(&running, "Ready").0, "True");
    world
        .until_node(&vm.host_name, "is labelled", |node| {
            node["metadata"]["labels"]["node.gardener.cloud/machine-name"] == machine
        })
        .await;
    world.remove(machine).await;
    assert_eq!(world.cloud().vm_count(), 0);
    assert_eq!(world.nodes().get(&vm.host_name).await.unwrap(), None);
    assert_eq!(tokens_of(world, machine).await, []);
    running
}

#[tokio::test]
async fn a_machine_gets_one_vm_and_leaves_nothing_on_either_cloud() {
    for cloud in [Cloud::Alibaba, Cloud::Gcp] {
        let world = World::start_with(Setup {
            pods_per_node: 2,
            ..Setup::gardener(cloud).real()
        })
        .await;
        let running = lives_and_goes(&world, &world.add_machine("a").await).await;
        assert!(running["status"]["node"].is_null());
        assert_eq!(world.core("Pod").list().await.unwrap(), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn the_legacy_crd_gets_status_node_and_the_legacy_condition() {
    let world = World::start_with(Setup {
        crds: Crds::Legacy,
        ..Setup::gardener(Cloud::Alibaba).real()
    })
    .await;
    world
        .create(&gardener::legacy_class(&world.scenario, "old"))
        .await;
    let class = json!({ "kind": "AlicloudMachineClass", "name": "old" });
    let machine = world
        .add_edited_machine("a", |machine| machine["spec"]["class"] = class)
        .await;
    let running = world.reaches(&machine, Stage::Running).await;
    let node = node_of(&world, &machine);
    assert_eq!(running["status"]["node"], node);

    let gate = super::deletion::delete_up_to_the_vm(&world, &machine).await;
    let node = world.node(&node).await;
    assert_eq!(verdict(&node, "Termination"), ("True", "ScaleDown"));
    assert!(node["metadata"]["finalizers"].is_null());
    gate.release();
    world.gone(&machine).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_target_a_machine_is_available_and_has_addresses() {
    let world = World::start_with(Setup {
        target: Target::None,
        ..Setup::gardener(Cloud::Alibaba)
    })
    .await;
    world.kubelets.allow_joining(false);
    let machine = world.add_machine("a").await;
    let available = until_phase(&world, &machine, "Available").await;
    assert_eq!(
        available["status"]["addresses"][0]["address"],
        world.vm(&machine).ip.to_string()
    );
    world.remove(&machine).await;
    assert_eq!(world.cloud().vm_count(), 0);
    assert!(
        world
            .requests()
            .iter()
            .all(|request| request.resource != "nodes" && request.namespace != "kube-system")
    );
}

#[tokio::test(start_paused = true)]
async fn each_machine_boots_with_a_token_of_its_own_which_goes_when_it_has_joined() {
    let world = world().await;
    world.kubelets.allow_joining(false);
    // Gardener would give both one ID.
    let machines = [
        world.add_machine("tokaa").await,
        world.add_machine("tokbb").await,
    ];
    for machine in &machines {
        until_phase(&world, machine, "Pending").await;
        let [(id, secret)] = &tokens_of(&world, machine).await[..] else {
            panic!("{machine} has not exactly one token");
        };
        assert_eq!((id.len(), secret.len()), (6, 16));
        let user_data = BASE64_STANDARD
            .decode(text(&world.vm(machine).parameters, "/UserData"))
            .unwrap();
        assert!(
            String::from_utf8(user_data)
                .unwrap()
                .contains(&format!("join {machine} {id}.{secret}\n"))
        );
        assert!(!world.controller().log().contains(secret));
    }
    world.start_controller();
    world.kubelets.allow_joining(true);
    for machine in &machines {
        world
            .until("its token has gone", async || {
                tokens_of(&world, machine).await.is_empty().then_some(())
            })
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_runs_short_is_not_deleted_while_a_vm_may_boot_with_it() {
    let world = world_with(toml! { [timeouts] lag_window = "5m" }).await;
    world.kubelets.allow_joining(false);
    let gate = world.hold("RunInstances", Fault::HangBeforeEffect);
    let machine = world.add_machine("rnw").await;
    world.until_held(&gate, 1).await;
    world.kill_controller();
    let secrets = Objects::new(&world.target, "v1", "Secret", Some("kube-system"));
    let name = format!("bootstrap-token-{}", tokens_of(&world, &machine).await[0].0);
    let soon = now() + std::time::Duration::from_mins(5);
    let short = json!({ "stringData": { "expiration": soon.to_string() } });
    secrets.patch(&name, &short).await.unwrap();
    let before = secrets.get(&name).await.unwrap().unwrap();

    world.start_controller();
    until_described(&world, &machine, "lag window").await;
    gate.release();
    until_phase(&world, &machine, "Pending").await;
    let after = secrets.get(&name).await.unwrap().unwrap();
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_gardener_made_is_adopted() {
    let world = World::prepare(Setup::gardener(Cloud::Gcp)).await;
    let machine = world.name("a");
    world.cloud().plant(gardener::vm(&world.scenario, &machine));
    let finalizers = json!(["machine.sapcloud.io/machine-controller-manager"]);
    world
        .add_edited_machine("a", |machine| {
            machine["metadata"]["finalizers"] = finalizers
        })
        .await;
    world.start_controller();
    lives_and_goes(&world, &machine).await;
    assert_eq!(world.cloud().count("instances.insert"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_tells_the_autoscaler_and_fails_the_machine_at_its_timeout_only() {
    let world = world().await;
    world
        .ecs()
        .options(|options| options.sold_out = vec![alibaba::INSTANCE_TYPE.into()]);
    let (patient, hasty) = (world.add_machine("a").await, world.add_machine("b").await);
    let waiting = until_phase(&world, &patient, "CrashLoopBackOff").await;
    let operation =
        ["type", "state", "errorCode"].map(|field| &waiting["status"]["lastOperation"][field]);
    assert_eq!(operation, ["Create", "Failed", "ResourceExhausted"]);

    patch(
        &world,
        &hasty,
        json!({ "spec": { "creationTimeout": "1s" } }),
    )
    .await;
    let failed = until_phase(&world, &hasty, "Failed").await;
    assert_eq!(
        failed["status"]["lastOperation"]["errorCode"],
        "ResourceExhausted"
    );
    world.ecs().options(|options| options.sold_out.clear());
    world.reaches(&patient, Stage::Running).await;
    world.remove(&hasty).await;
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test(start_paused = true)]
async fn server_errors_never_fail_a_machine() {
    let world = world().await;
    world.cloud().script(
        "RunInstances",
        usize::MAX,
        Fault::code(503, "ServiceUnavailable"),
    );
    let machine = world
        .add_edited_machine("a", |machine| {
            machine["spec"]["creationTimeout"] = "1s".into()
        })
        .await;
    until_phase(&world, &machine, "CrashLoopBackOff").await;
    world.idle(6).await;
    assert_eq!(phase(&world.machine(&machine).await), "CrashLoopBackOff");
}

#[tokio::test(start_paused = true)]
async fn a_class_that_the_cloud_refuses_can_be_corrected() {
    let world = world().await;
    let classes = world.scenario.objects(&world.client, "MachineClass");
    let with_type = async |kind: &str| {
        classes
            .patch(
                gardener::CLASS,
                &json!({ "providerSpec": { "instanceType": kind } }),
            )
            .await
            .unwrap()
    };
    with_type("ecs.none.large").await;
    world.idle(1).await;
    let machine = world.add_machine("a").await;
    until_phase(&world, &machine, "CrashLoopBackOff").await;
    with_type(alibaba::INSTANCE_TYPE).await;
    lives_and_goes(&world, &machine).await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_costs_one_create_and_four_writes_and_an_idle_fleet_nothing() {
    const COUNT: usize = 12;
    let world = world().await;
    world.kubelets.allow_joining(false);
    for machine in world.add_machines(COUNT).await {
        until_phase(&world, &machine, "Pending").await;
    }
    world.kubelets.allow_joining(true);
    let machines = world.all_running(COUNT).await;
    let writes = world.settle().await;
    assert_eq!(world.cloud().count("RunInstances"), COUNT);
    for machine in &machines {
        let own = writes
            .iter()
            .filter(|write| write.resource == "machines" && write.name == name(machine));
        assert_eq!(own.count(), 4);
    }

    let looks = world.cloud().count("DescribeInstances");
    world.idle(4).await;
    assert_eq!(world.cloud().count("DescribeInstances"), looks);
    world.start_controller();
    world.idle(4).await;
    assert_eq!(world.writes().len(), writes.len());
}
