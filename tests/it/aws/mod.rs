//! What is particular to AWS. The scenarios that every cloud shares run on it too.

mod batches;
mod fields;
mod gardener;
mod leftovers;
mod moto;
mod route;

use std::time::Duration;

use drover::sim::clouds::aws;
use drover::sim::simulator::Vm;
use serde_json::{Value, json};

use crate::support::{GARDENER, OPENSHIFT, Pair, Setup, World, open_crd};

const ON_OPENSHIFT: Pair = OPENSHIFT[2];
const ON_GARDENER: Pair = GARDENER[2];
const RUN: &str = "RunInstances";

/// A world whose Infrastructure object has this `platformStatus.aws`, with no controller yet.
async fn in_cluster(setup: Setup, platform: Value) -> World {
    let crd = open_crd("config.openshift.io", "Infrastructure", "Cluster");
    let world = World::prepare(Setup {
        more_crds: vec![crd],
        ..setup
    })
    .await;
    let cluster = json!({
        "apiVersion": "config.openshift.io/v1",
        "kind": "Infrastructure",
        "metadata": {"name": "cluster"},
        "status": {"platformStatus": {"type": "AWS", "aws": platform}},
    });
    world.create(&cluster).await;
    world
}

/// `wanted` has a word `<parameter>=<value>` for each, with no value for one that must be absent.
fn assert_launched_with(vm: &Vm, wanted: &str) {
    for (name, value) in wanted
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap())
    {
        assert_eq!(
            vm.parameter(name).unwrap_or_default(),
            value,
            "{name} in {:#}",
            vm.parameters
        );
    }
}

fn balancers() -> Value {
    json!([{"name": aws::NETWORK_BALANCER, "type": "network"}, {"name": aws::CLASSIC_BALANCER, "type": "classic"}])
}

fn on_host(host: Value) -> Value {
    let host = json!({"affinity": "DedicatedHost", "dedicatedHost": host});
    json!({"region": aws::REGION, "availabilityZone": aws::ZONE, "tenancy": "host", "host": host})
}

fn on_dynamic_host() -> Value {
    on_host(json!({"allocationStrategy": "Dynamic"}))
}

/// The calls of `action` that were not throttled. Calls that keep to a bucket can still arrive early.
fn served(world: &World, action: &str) -> usize {
    let count = world.cloud().counts().remove(action).unwrap_or_default();
    count.calls - count.throttled
}

fn lag(world: &World, seconds: u64) {
    world
        .cloud()
        .configure(|it| it.timing.read_lag = Duration::from_secs(seconds));
}
