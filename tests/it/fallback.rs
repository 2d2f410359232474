//! Fallback instance types, on OpenShift's sets and Gardener's classes.

use std::time::Duration;

use drover::sim::fleet::{Cloud, Stage, gardener};
use drover::sim::simulator::Fault;
use serde_json::{Value, json};
use toml::toml;

use crate::machine_set::{add_set, scale, sets, until_set};
use crate::rollout::{STRATEGY, annotate, of_type, set_type, types};
use crate::support::*;

pub const ANNOTATION: &str = "drover.io/fallback-instance-types";

pub fn autoscaled() -> Value {
    let key =
        |bound| format!("machine.openshift.io/cluster-api-autoscaler-node-group-{bound}-size");
    json!({key("min"): "0", key("max"): "9"})
}

/// A set or the sample class, with this list. Returns its name.
async fn pool(world: &World, list: &str) -> String {
    let name = match world.pair.is_gardener() {
        true => gardener::CLASS.to_owned(),
        false => add_set(world, "set", 0, |_| {}).await,
    };
    list_types(world, &name, list).await;
    name
}

async fn list_types(world: &World, pool: &str, list: &str) {
    let kind = if world.pair.is_gardener() {
        "MachineClass"
    } else {
        "MachineSet"
    };
    let patch = json!({"metadata": {"annotations": {ANNOTATION: list}}});
    world
        .scenario
        .objects(&world.client, kind)
        .patch(pool, &patch)
        .await
        .unwrap();
    world.idle(1).await;
}

async fn grow(world: &World, pool: &str, size: usize) {
    if !world.pair.is_gardener() {
        return scale(world, pool, size).await;
    }
    for number in world.machines().list().await.unwrap().len()..size {
        world.add_machine(&number.to_string()).await;
    }
}

async fn first_machine(world: &World) -> String {
    let first = async || Some(name(world.machines().list().await.unwrap().first()?).to_owned());
    world.until("there is a Machine", first).await
}

fn sell_out(world: &World, names: &[&str]) {
    world.scenario.simulator.set_sold_out(names);
}

/// How many creates have asked for this type.
fn asked_for(world: &World, name: &str) -> usize {
    let mut name = name.to_owned();
    if world.pair.cloud == Cloud::Openstack {
        world.stack().options(|all| {
            let flavor = all.catalog.flavors.iter().find(|it| it.name == name);
            name = format!(r#""flavorRef":"{}""#, flavor.unwrap().id);
        });
    }
    let creates = world.cloud().calls_of(world.pair.create());
    creates
        .iter()
        .filter(|it| it.parameters.to_string().contains(&name))
        .count()
}

#[tokio::test(start_paused = true)]
async fn the_next_type_is_taken_and_shown_and_the_shortage_is_remembered_for_a_while() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let [own, second, third] = types(&world);
        let pool = pool(&world, &format!("{second}, {third}")).await;
        sell_out(&world, &[own, second]);
        grow(&world, &pool, 1).await;
        let machine = world.all_running(1).await.remove(0);
        let label = match pair.is_gardener() {
            true => "node.kubernetes.io/instance-type",
            false => "machine.openshift.io/instance-type",
        };
        assert_eq!(machine["metadata"]["labels"][label], third);
        assert!(
            says(&machine, &format!("is {third}, as {own}")),
            "{machine}"
        );
        assert!(
            world
                .events(name(&machine))
                .await
                .iter()
                .all(|it| it["type"] != "Warning")
        );

        sell_out(&world, &[]);
        grow(&world, &pool, 5).await;
        world.all_running(5).await;
        assert_eq!(
            [
                asked_for(&world, own),
                asked_for(&world, second),
                of_type(&world, third)
            ],
            [1, 1, 5]
        );
        tokio::time::sleep(Duration::from_mins(3)).await;
        grow(&world, &pool, 6).await;
        world.all_running(6).await;
        assert_eq!((of_type(&world, own), world.made_and_left()), (1, (6, 6)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn of_a_crowd_only_those_already_sent_find_the_shortage_out() {
    // The others tell of it only when a boot has failed, and by then the crowd has been sent.
    on_each(
        WITH_NODES.into_iter().filter(|it| !it.has_parts()),
        async |pair| {
            let cloud = pair.cloud.to_string();
            let limit = format!("[clouds.{cloud}.rate_limit]\nper_second = 20\nburst = 5");
            let world = World::prepare(pair.setup(limit.parse().unwrap())).await;
            world.start_controller();
            let [own, second, _] = types(&world);
            let pool = pool(&world, second).await;
            sell_out(&world, &[own]);
            grow(&world, &pool, 100).await;
            world.all_running(100).await;
            assert!(asked_for(&world, own) <= 10, "{}", asked_for(&world, own));
            assert_eq!(world.made_and_left(), (100, 100));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_other_type_is_tried_while_an_earlier_create_may_have_made_a_vm() {
    let faults = [
        Fault::HangBeforeEffect as fn(_) -> _,
        Fault::HangAfterEffect,
    ];
    for fault in faults {
        on_each(WITH_NODES, async |pair| {
            let world = pair
                .world_with(toml! { [timeouts] lag_window = "20s" })
                .await;
            let [own, second, _] = types(&world);
            let pool = pool(&world, second).await;
            let gate = world.hold(pair.create(), fault);
            grow(&world, &pool, 1).await;
            world.until_held(&gate, 1).await;
            world.cloud().clear_faults();
            world.scenario.simulator.set_forgets_tokens(true);
            sell_out(&world, &[own]);
            world.start_controller();
            world.idle(20).await;
            // There the name is the guard, and a failed VM of that name settles every earlier send.
            assert!(asked_for(&world, second) == 0 || pair.cloud == Cloud::Azure);
            world.all_running(1).await;
            assert_eq!(world.made_and_left(), (1, 1));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_type_out_the_autoscaler_is_told_and_a_new_entry_helps_those_that_wait() {
    on_each(WITH_NODES, async |pair| {
        let world = pair.world().await;
        let [own, second, third] = types(&world);
        let pool = pool(&world, second).await;
        sell_out(&world, &[own, second]);
        grow(&world, &pool, 1).await;
        let name = first_machine(&world).await;
        let machine = world
            .until_machine(&name, "says so", |it| {
                says(it, "none of its instance types")
            })
            .await;
        let status = &machine["status"];
        match pair.is_gardener() {
            true => assert_eq!(
                ["type", "state", "errorCode"].map(|it| &status["lastOperation"][it]),
                ["Create", "Failed", "ResourceExhausted"]
            ),
            false => assert_eq!(
                [&status["errorReason"], &status["phase"]],
                ["InsufficientResources", "Provisioning"]
            ),
        }
        let writes = world.settle().await.len();
        world.idle(20).await;
        assert_eq!(
            (world.writes().len(), world.cloud().count(pair.create())),
            (writes, 2)
        );
        list_types(&world, &pool, &format!("{second},{third}")).await;
        let machine = world.reaches(&name, Stage::Running).await;
        assert_eq!(
            (&machine["status"]["errorMessage"], of_type(&world, third)),
            (&Value::Null, 1)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn in_an_autoscaled_set_it_fails_and_is_replaced_if_no_autoscaler_takes_it() {
    let world = World::start().await;
    let [own, second, _] = types(&world);
    let set = pool(&world, second).await;
    annotate(&world, &set, autoscaled()).await;
    sell_out(&world, &[own, second]);
    scale(&world, &set, 1).await;
    let name = first_machine(&world).await;
    let failed = world.reaches(&name, Stage::Failed).await;
    assert!(text(&failed, "/status/errorMessage").contains(second));
    sell_out(&world, &[]);
    tokio::time::sleep(Duration::from_mins(4)).await;
    assert!(world.exists(&name).await);
    tokio::time::sleep(Duration::from_mins(1)).await;
    world.gone(&name).await;
    world.all_running(1).await;

    // The autoscaler would lower the replicas for a surge that failed.
    sell_out(&world, &[types(&world)[2], second]);
    annotate(&world, &set, json!({STRATEGY: "RollingUpdate"})).await;
    set_type(&world, &set, types(&world)[2]).await;
    until_set(&world, &set, "it has stalled", |it| {
        says(it, "none of its instance types")
    })
    .await;
    let machines = world.machines().list().await.unwrap();
    assert!(
        machines.len() == 2
            && machines
                .iter()
                .all(|it| it["status"]["errorMessage"].is_null())
    );
}

#[tokio::test(start_paused = true)]
async fn a_fallback_type_is_no_drift_and_a_vm_that_dies_for_want_of_room_counts_as_a_shortage() {
    let world = World::start_with(Setup {
        cloud: Cloud::Aws,
        ..Setup::default()
    })
    .await;
    let second = types(&world)[1];
    let set = pool(&world, second).await;
    annotate(&world, &set, json!({STRATEGY: "RollingUpdate"})).await;
    world.ec2().options(|options| options.doomed = 1);
    scale(&world, &set, 1).await;
    world.all_running(1).await;
    annotate(&world, &set, json!({ANNOTATION: null})).await;
    world.start_controller();
    world.settle().await;
    assert_eq!((of_type(&world, second), world.cloud().ever_made()), (1, 2));
    let stored = sets(&world).get(&set).await.unwrap().unwrap();
    assert_eq!(
        [
            verdict(&stored, "Drifted").0,
            verdict(&stored, "FallbackTypesValid").0
        ],
        ["False", ""]
    );
}

#[tokio::test(start_paused = true)]
async fn a_foreign_architecture_refuses_the_list_an_unknown_type_is_skipped_and_a_small_one_warns()
{
    // A flavor has no architecture.
    on_each(
        WITH_NODES
            .into_iter()
            .filter(|it| it.cloud != Cloud::Openstack),
        async |pair| {
            let world = pair.world().await;
            if pair.cloud == Cloud::Alibaba {
                let cloud = world.cloud();
                cloud.permit(cloud.permissions().with("ecs:DescribeInstanceTypes"));
            }
            let ([own, second, small], arm) = (types(&world), world.scenario.descriptor.arm_type);
            let pool = pool(&world, &format!("{second},{arm}")).await;
            let warns = async |words: &str| {
                let is_told = async || {
                    json!(world.events(&pool).await)
                        .to_string()
                        .contains(words)
                        .then_some(())
                };
                world.until(words, is_told).await;
            };
            warns(&format!("{arm} is arm64")).await;
            sell_out(&world, &[own]);
            grow(&world, &pool, 1).await;
            world
                .until_true("it has tried again", || asked_for(&world, own) > 2)
                .await;
            assert_eq!(world.cloud().ever_made(), 0);

            let unknown = pair.pick([
                "ecs.zz9.xlarge",
                "zz9-standard-4",
                "zz9.xlarge",
                "Standard_ZZ4s_v9",
                "zz9.xlarge",
            ]);
            list_types(&world, &pool, &format!("{unknown},{small}")).await;
            world.all_running(1).await;
            assert_eq!(of_type(&world, small), 1);
            warns(&format!("{small} is smaller")).await;
        },
    )
    .await;
}
