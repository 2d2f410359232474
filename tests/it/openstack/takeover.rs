//! What the Go controllers leave behind, and what is nobody's.

use drover::sim::simulator::Vm;
use itertools::iproduct;

use super::*;
use crate::orphans::drop_object;
use crate::support::Objects;

const KEYS: [&str; 2] = ["kubernetes.io-cluster-sample", "kubernetes.io-role-node"];
const CAPO: &str = "cluster-api-provider-openstack";

fn cluster(world: &World) -> String {
    format!("{}-sample", world.namespace)
}

/// The port and the root volume that the API's Go controller makes before it tags the port.
fn go_parts(world: &World, name: &str) -> [Value; 2] {
    let volume =
        |name, more| json!({"name": name, "size": 20, "bootable": "true", "description": more});
    if world.pair.is_gardener() {
        let mut volume = volume(name.to_owned(), Value::Null);
        volume["metadata"] = json!({KEYS[0]: "1", KEYS[1]: "1"});
        return [json!({ "name": name }), volume];
    }
    let description = format!("Created by {CAPO} cluster {}", cluster(world));
    let port = json!({"name": format!("{name}-0"), "description": description});
    [
        port,
        volume(
            format!("{name}-root"),
            json!(format!("Root volume for {name}")),
        ),
    ]
}

fn with_volume(pair: Pair) -> Value {
    match pair.is_gardener() {
        true => with_parts(pair),
        false => json!({"rootVolume": {"diskSize": 20}}),
    }
}

/// Adds a Machine that a Go controller has taken up, and has recorded no server for.
async fn add_inherited(world: &World) -> String {
    let name = add(world, "a", &with_volume(world.pair)).await;
    let finalizer = match world.pair.is_gardener() {
        true => "machine.sapcloud.io/machine-controller-manager",
        false => "machine.machine.openshift.io",
    };
    let patch = json!({"metadata": {"finalizers": [finalizer]}});
    world.machines().patch(&name, &patch).await.unwrap();
    name
}

fn plant(world: &World, name: &str, tags: &[&str], ports: Value) -> Vm {
    let parameters = json!({ sim::PORTS_MADE_FIRST: ports }).into();
    let vm = Vm {
        parameters,
        ..sim::instance(name)
    };
    world.cloud().plant(match world.pair.is_gardener() {
        true => KEYS.iter().fold(vm, |vm, key| vm.with_tag(key, "1")),
        false => tags
            .iter()
            .fold(vm, |vm, tag| vm.with_tag(&sim::tag_key(tag), "")),
    })
}

#[tokio::test(start_paused = true)]
async fn a_go_controllers_half_made_parts_are_reused_or_removed() {
    on_each(
        iproduct!(BOTH, [false, true]),
        async |(pair, is_given_up)| {
            let world = prepare(setup(pair, Table::new())).await;
            let name = &add_inherited(&world).await;
            let [port, volume] = go_parts(&world, name);
            stack(&world).add(Kind::Port, Some(name), port);
            stack(&world).add(Kind::Volume, Some(name), volume);
            if is_given_up {
                world.machines().delete(name).await.unwrap();
            }
            world.start_controller();
            if !is_given_up {
                world.reaches(name, Stage::Running).await;
                let pairs = &stack(&world).all(Kind::Port)[0]["allowed_address_pairs"];
                assert_eq!(
                    pairs.as_array().unwrap().len(),
                    usize::from(pair.is_gardener())
                );
                world.machines().delete(name).await.unwrap();
            }
            world.gone(name).await;
            let made = ["ports.create", "volumes.create"].map(|it| world.cloud().count(it));
            assert_eq!((made, left(&world)), ([0; 2], [0; 4]));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_go_controllers_server_is_adopted_and_leaves_only_the_port_that_a_user_attached() {
    on_each(BOTH, async |pair| {
        let world = prepare(setup(pair, Table::new())).await;
        let (name, cluster) = (&add_inherited(&world).await, cluster(&world));
        let ([mut port, volume], tags) = (go_parts(&world, name), [CAPO, &cluster]);
        port["tags"] = json!(if pair.is_gardener() { KEYS } else { tags });
        let mut ports = vec![port, json!({"name": "users"})];
        if pair.is_gardener() {
            // It stays when its server is deleted.
            stack(&world).add(Kind::Volume, Some(name), volume);
        } else {
            ports.push(
                json!({"name": format!("{name}-my-net"), "description": "Mine", "tags": tags}),
            );
        }
        ports
            .iter_mut()
            .for_each(|it| it["network_id"] = json!(sim::NETWORK_ID));
        plant(&world, name, &tags, json!(ports));
        let parent = stack(&world).all(Kind::Port).pop().unwrap();
        stack(&world).add(Kind::Trunk, Some(name), json!({"port_id": parent["id"]}));
        world.start_controller();
        let machine = world.reaches(name, Stage::Running).await;
        assert!(world.points_at_its_vm(&machine));
        world.remove(name).await;
        assert_eq!(
            (world.cloud().count(CREATE), left(&world)),
            (0, [0, 1, 0, 0])
        );
        assert_has(
            &stack(&world).all(Kind::Port)[0],
            json!({"name": "users", "description": ""}),
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_installers_server_is_adopted_though_it_lacks_the_clusters_tag() {
    let world = prepare(setup(ON_OPENSHIFT, Table::new())).await;
    let (namespace, tag) = ("openshift-machine-api", "openshiftClusterID=sample");
    world
        .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    let mut objects = world.scenario.prerequisites();
    objects.push(world.scenario.machine("master-0"));
    for mut object in objects {
        object["metadata"]["namespace"] = json!(namespace);
        world.create(&object).await;
    }
    let port = json!({"name": "master-port-0", "network_id": sim::NETWORK_ID, "tags": [tag]});
    let vm = plant(&world, "master-0", &[tag], json!([port]));
    let mut world = world;
    world.config.insert("namespace".into(), namespace.into());
    world.start_controller();
    let machines = Objects::new(
        &world.client,
        "machine.openshift.io/v1beta1",
        "Machine",
        Some(namespace),
    );
    let recorded = async || {
        let machine = machines.get("master-0").await.unwrap()?;
        text(&machine, "/spec/providerID")
            .ends_with(&vm.id)
            .then_some(())
    };
    world.until("the server is recorded", recorded).await;
    machines.delete("master-0").await.unwrap();
    world
        .until_true("nothing is left", || left(&world) == [0; 4])
        .await;
    assert_eq!(world.cloud().count(CREATE), 0);
}

#[tokio::test(start_paused = true)]
async fn leaked_parts_are_collected_and_nobody_elses() {
    on_each(BOTH, async |pair| {
        let world = prepare(setup(pair, eager())).await;
        world.start_controller();
        let keeper = &add(&world, "keeper", &json!({})).await;
        world.reaches(keeper, Stage::Running).await;
        let gate = world.hold(CREATE, Fault::HangBeforeEffect);
        let name = &add(&world, "a", &with_parts(pair)).await;
        world.until_held(&gate, 1).await;
        world.kill_controller();
        world.cloud().clear_faults();
        drop_object(&world.machines(), name).await;

        let (cluster, copied) = (cluster(&world), stack(&world).all(Kind::Volume).remove(0));
        let ports = [
            json!({"name": "sample-api-port", "tags": ["openshiftClusterID=sample", cluster]}),
            json!({"name": "vip", "tags": [KEYS[0], KEYS[1], CAPO, cluster], "device_owner": "Octavia"}),
            json!({"name": keeper, "tags": ["kubernetes.io-cluster-other", KEYS[1]]}),
            json!({"name": format!("{keeper}-0"), "tags": [CAPO, "another-cluster"]}),
            // Another Machine's, whose name begins with the keeper's.
            json!({"name": format!("{keeper}-1-0"), "tags": [CAPO, cluster]}),
        ];
        let volumes = [
            json!({"name": "pv-1", "metadata": {KEYS[0]: "1", cluster: ""}}),
            json!({"name": "copy", "description": copied["description"]}),
            json!({ "name": keeper }),
        ];
        ports.into_iter().for_each(|it| drop(stack(&world).add(Kind::Port, None, it)));
        volumes.into_iter().for_each(|it| drop(stack(&world).add(Kind::Volume, None, it)));
        world.start_controller();
        world.until_true("the leaks have gone", || left(&world) == [1, 6, 0, 3]).await;
        world.remove(keeper).await;
        world.idle(10).await;
        assert_eq!((left(&world), world.scenario.simulator.parts().len()), ([0, 5, 0, 3], 0));
    })
    .await;
}
