//! What is particular to Azure, where a VM is several resources.

mod failures;
mod fields;
mod interruptions;
mod leftovers;
mod speed;

use std::time::Duration;

use drover::sim::clouds::azure::{self, Kind};
use drover::sim::fleet::{Api, Cloud};
use serde_json::{Value, json};
use toml::Table;

use crate::support::{Pair, Setup, World};

const ON_OPENSHIFT: Pair = Pair {
    api: Api::Openshift,
    cloud: Cloud::Azure,
};
const ON_GARDENER: Pair = Pair {
    api: Api::Gardener,
    cloud: Cloud::Azure,
};
const BOTH: [Pair; 2] = [ON_OPENSHIFT, ON_GARDENER];

/// A world with no controller yet, in which each step takes a moment and reads lag.
async fn prepare(pair: Pair, config: Table) -> World {
    prepare_with(pair.setup(config)).await
}

async fn prepare_with(mut setup: Setup) -> World {
    let timing = &mut setup.settings.timing;
    (timing.boot, timing.delete) = (Duration::from_secs(2), Duration::from_secs(1));
    timing.read_lag = Duration::from_millis(500);
    let world = World::prepare(setup).await;
    world.arm().options(|options| {
        options.reservation = Duration::from_secs(10);
        // Tests poll ten times as often as drover does by default.
        options.limit_each_resource = false;
    });
    world
}

async fn start(pair: Pair) -> World {
    let world = prepare(pair, Table::new()).await;
    world.start_controller();
    world
}

/// Every resource other than a VM.
fn resources(world: &World) -> Vec<String> {
    let kinds = [
        Kind::Address,
        Kind::Interface,
        Kind::Disk,
        Kind::AvailabilitySet,
    ];
    kinds
        .into_iter()
        .flat_map(|kind| world.arm().names(kind))
        .collect()
}

/// The sample's description of a VM, with `fields` merged in.
fn merged(world: &World, fields: &Value) -> Value {
    let mut spec = (world.scenario.provider_spec().unwrap().sample)();
    json_patch::merge(&mut spec, fields);
    spec
}

/// With every kind of part that the API can have, and none that is kept.
fn with_all_parts(world: &World) -> Value {
    let image = json!({"communityGalleryImageID": format!("/CommunityGalleries/g/Images/{}/Versions/1", azure::IMAGE)});
    let fields = match world.pair.api {
        Api::Openshift => json!({
            "publicIP": true,
            "dataDisks": [{"nameSuffix": "tmp", "lun": 0, "diskSizeGB": 4, "deletionPolicy": "Delete"}],
        }),
        _ => json!({"properties": {"storageProfile": {"dataDisks": [
            {"lun": 0, "diskSizeGB": 4, "storageAccountType": "Standard_LRS"},
            {"name": "seed", "lun": 1, "diskSizeGB": 4, "storageAccountType": "Standard_LRS", "imageRef": image},
        ]}}}),
    };
    merged(world, &fields)
}

/// The tags of the sample cluster's VMs.
fn marks(world: &World) -> Value {
    json!({ "tags": go_vm(world, "any").tags })
}

fn go_vm(world: &World, name: &str) -> drover::sim::simulator::Vm {
    match world.pair.api {
        Api::Openshift => (azure::DESCRIPTOR.openshift.vm)(name),
        _ => (azure::DESCRIPTOR.gardener.vm)(name),
    }
}

/// Adds a Machine that the Go controller has taken up.
async fn add_inherited(world: &World, suffix: &str) -> String {
    let finalizer = match world.pair.api {
        Api::Openshift => "machine.machine.openshift.io",
        _ => "machine.sapcloud.io/machine-controller-manager",
    };
    let edit = |machine: &mut Value| machine["metadata"]["finalizers"] = json!([finalizer]);
    world.add_edited_machine(suffix, edit).await
}

async fn remove_whole(world: &World, name: &str) {
    world.remove(name).await;
    assert_eq!(
        (world.cloud().vm_count(), resources(world)),
        (0, Vec::new())
    );
}
