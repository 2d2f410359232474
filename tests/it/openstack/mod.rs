//! What is particular to OpenStack. The scenarios that every cloud shares run on it too.

mod crashes;
mod fields;
mod nova;
mod servers;
mod speed;
mod takeover;

use std::time::Duration;

use drover::sim::clouds::openstack::{self as sim, Kind, Stack};
use drover::sim::fleet::{Api, Cloud, Stage, gardener, merge};
use drover::sim::simulator::{Fault, Permissions};
use serde_json::{Value, json};
use toml::{Table, toml};

use crate::support::{Pair, Setup, World, on_each, provider_spec, repository, text};

const ON_OPENSHIFT: Pair = Pair {
    api: Api::Openshift,
    cloud: Cloud::Openstack,
};
const ON_GARDENER: Pair = Pair {
    api: Api::Gardener,
    cloud: Cloud::Openstack,
};
const BOTH: [Pair; 2] = [ON_OPENSHIFT, ON_GARDENER];
const CREATE: &str = "servers.create";

/// With no limit on calls, unless `config` has one.
fn setup(pair: Pair, config: Table) -> Setup {
    let mut all = toml! { clouds.openstack.rate_limit = { per_second = 1000, burst = 1000 } };
    merge(&mut all, config);
    pair.setup(all)
}

/// With no controller yet. Its credentials may make only the calls that the manual lists.
async fn prepare(setup: Setup) -> World {
    let world = World::prepare(setup).await;
    let page = std::fs::read_to_string(repository("docs/reference/openstack.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with("Permissions"));
    let names = Vec::from_iter(section.unwrap().split('`').skip(1).step_by(2));
    world
        .cloud()
        .permit(Permissions::only(names.join(" ").leak()));
    world
}

/// Neither its age nor the brake saves a leak.
fn eager() -> Table {
    toml! {
        orphans = { period = "200ms", min_age = "0s" }
        brake.max_percent = 100
    }
}

async fn start(pair: Pair) -> World {
    let world = prepare(setup(pair, Table::new())).await;
    world.start_controller();
    world
}

fn stack(world: &World) -> &Stack {
    world.scenario.simulator.downcast().unwrap()
}

/// Adds a Machine with `fields` merged into the sample's description of its server.
async fn add(world: &World, suffix: &str, fields: &Value) -> String {
    if world.pair.is_gardener() {
        let mut spec = gardener::class(&world.scenario, suffix)["providerSpec"]["spec"].take();
        json_patch::merge(&mut spec, fields);
        return world
            .add_machine_with(suffix, &json!({ "spec": spec }))
            .await;
    }
    let lay = |machine: &mut Value| json_patch::merge(provider_spec(machine), fields);
    world.add_edited_machine(suffix, lay).await
}

/// The fields that ask for every kind of part that the API has.
fn with_parts(pair: Pair) -> Value {
    match pair.is_gardener() {
        true => json!({"rootDiskSize": 20, "rootDiskType": sim::VOLUME_TYPE}),
        false => json!({
            "trunk": true,
            "ports": [{"networkID": sim::SECOND_NETWORK_ID, "nameSuffix": "my-net", "description": "Mine"}],
            "rootVolume": {"diskSize": 20},
            "additionalBlockDevices": [{"name": "etcd", "sizeGiB": 10, "storage": {"type": "Volume"}}],
            "serverGroupName": "workers",
        }),
    }
}

/// How many servers, ports, trunks and volumes there are, whoever's.
fn left(world: &World) -> [usize; 4] {
    let count = |kind| stack(world).count_of(kind);
    let servers = world.cloud().vm_count();
    [
        servers,
        count(Kind::Port),
        count(Kind::Trunk),
        count(Kind::Volume),
    ]
}

/// Of one Machine [`with_parts`].
fn whole(pair: Pair) -> [usize; 4] {
    if pair.is_gardener() {
        [1, 1, 0, 1]
    } else {
        [1, 2, 2, 2]
    }
}

/// Deletes the one Machine. By the time that it has gone, so has all else.
async fn remove_and_find_nothing(world: &World, name: &str) {
    world.remove(name).await;
    assert_eq!(left(world), [0; 4]);
}

/// Servers and volumes take time to come and to go.
fn slow_down(world: &World) {
    let time = Duration::from_millis(800);
    (world.cloud()).configure(|it| (it.timing.boot, it.timing.delete) = (time, time));
}

/// `whole` has every value of `part`, and lacks those that are null there.
#[track_caller]
fn assert_has(whole: &Value, part: Value) {
    fn has(whole: &Value, part: &Value) -> bool {
        match (whole, part) {
            (_, Value::Object(fields)) => fields.iter().all(|(key, it)| has(&whole[key], it)),
            (Value::Array(all), Value::Array(items)) => {
                all.len() == items.len() && all.iter().zip(items).all(|(a, b)| has(a, b))
            }
            _ => whole == part,
        }
    }
    assert!(has(whole, &part), "{whole:#}\nis not like\n{part:#}");
}
