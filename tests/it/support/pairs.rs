//! One test on every API and cloud, and the words in which those differ.

use std::fmt::Debug;
use std::panic::AssertUnwindSafe;

use drover::sim::clouds::{alibaba, aws, azure, gcp, openstack};
use drover::sim::fleet::{Api, Cloud, Stage, gardener};
use drover::sim::simulator::{Fault, Gate, Vm, VmState};
use futures::FutureExt;
use futures::future::join_all;
use serde_json::{Value, json};
use toml::Table;

use super::{Setup, World, name, provider_spec, says, text};

/// The VMs in a full page from ECS.
const PAGE: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub api: Api,
    pub cloud: Cloud,
}

const fn pair(api: Api, cloud: Cloud) -> Pair {
    Pair { api, cloud }
}

pub const PAIRS: [Pair; 11] = [
    pair(Api::Openshift, Cloud::Alibaba),
    pair(Api::Openshift, Cloud::Gcp),
    pair(Api::Gardener, Cloud::Alibaba),
    pair(Api::Gardener, Cloud::Gcp),
    pair(Api::ClusterApi, Cloud::Gcp),
    pair(Api::Openshift, Cloud::Aws),
    pair(Api::Gardener, Cloud::Aws),
    pair(Api::Openshift, Cloud::Azure),
    pair(Api::Gardener, Cloud::Azure),
    pair(Api::Openshift, Cloud::Openstack),
    pair(Api::Gardener, Cloud::Openstack),
];
pub const OPENSHIFT: [Pair; 5] = some([0, 1, 5, 7, 9]);
pub const GARDENER: [Pair; 5] = some([2, 3, 6, 8, 10]);
/// Those in which Nodes and drains are drover's job.
pub const WITH_NODES: [Pair; 10] = some([0, 1, 2, 3, 5, 6, 7, 8, 9, 10]);
/// Those that send a create again while its VM is hidden. The others' own tests kill at each step.
pub const RESENDING: [Pair; 7] = some([0, 1, 2, 3, 4, 5, 6]);

const fn some<const N: usize>(positions: [usize; N]) -> [Pair; N] {
    let (mut pairs, mut n) = ([PAIRS[0]; N], 0);
    while n < N {
        pairs[n] = PAIRS[positions[n]];
        n += 1;
    }
    pairs
}

/// Runs the cases side by side, as they mostly wait, and names every one that fails.
pub async fn on_each<T: Copy + Debug>(cases: impl IntoIterator<Item = T>, test: impl AsyncFn(T)) {
    let failure = async |case| {
        let outcome = AssertUnwindSafe(Box::pin(test(case))).catch_unwind().await;
        outcome.err().map(|_| case)
    };
    let outcomes = join_all(cases.into_iter().map(failure)).await;
    let failed: Vec<_> = outcomes.into_iter().flatten().collect();
    assert!(failed.is_empty(), "failed on {failed:?}");
}

impl Pair {
    /// Only Gardener gets the `[gardener]` table of `config`.
    pub fn setup(self, mut config: Table) -> Setup {
        config.retain(|key, _| key != "gardener" || self.is_gardener());
        Setup {
            api: self.api,
            cloud: self.cloud,
            config,
            ..Setup::default()
        }
    }

    pub async fn world(self) -> World {
        self.world_with(Table::new()).await
    }

    pub async fn world_with(self, config: Table) -> World {
        World::start_with(self.setup(config)).await
    }

    /// The one for its cloud: Alibaba, GCP, AWS, Azure or OpenStack.
    pub fn pick<T>(self, each: [T; 5]) -> T {
        each.into_iter().nth(self.cloud as usize).unwrap()
    }

    pub fn create(self) -> &'static str {
        self.pick([
            "RunInstances",
            "instances.insert",
            "RunInstances",
            "virtualMachines.put",
            "servers.create",
        ])
    }

    pub fn delete(self) -> &'static str {
        self.pick([
            "DeleteInstances",
            "instances.delete",
            "TerminateInstances",
            "virtualMachines.delete",
            "servers.delete",
        ])
    }

    pub fn list(self) -> &'static str {
        self.pick([
            "DescribeInstances",
            "instances.list",
            "DescribeInstances",
            "virtualMachines.list",
            "servers.list",
        ])
    }

    /// Whether a VM is several resources.
    pub fn has_parts(self) -> bool {
        matches!(self.cloud, Cloud::Azure | Cloud::Openstack)
    }

    pub fn is_gardener(self) -> bool {
        self.api == Api::Gardener
    }
}

impl World {
    /// Adds a Machine with `fields` laid over the sample's description of its VM, wherever the API
    /// keeps that. Cluster API has a `zone` on the owner.
    pub async fn add_machine_with(&self, suffix: &str, fields: &Value) -> String {
        let name = self.name(suffix);
        let lay = |spec: &mut Value| {
            for (key, value) in fields.as_object().unwrap() {
                match key.as_str() {
                    // Some classes keep most of their fields under one of these.
                    "properties" | "spec" => json_patch::merge(&mut spec[key], value),
                    _ => spec[key] = value.clone(),
                }
            }
        };
        let mut machine = self.scenario.machine(&name);
        match self.pair.api {
            Api::Openshift => lay(provider_spec(&mut machine)),
            Api::Gardener => {
                let mut class = gardener::class(&self.scenario, suffix);
                lay(&mut class["providerSpec"]);
                self.create(&class).await;
                machine["spec"]["class"]["name"] = suffix.into();
            }
            Api::ClusterApi => {
                lay(&mut machine["spec"]);
                let mut owner = self.scenario.owner(&name).unwrap();
                let zone = machine["spec"].as_object_mut().unwrap().remove("zone");
                owner["spec"]["failureDomain"] = json!(zone);
                self.create(&owner).await;
            }
        }
        self.create(&machine).await;
        name
    }

    /// Waits until a Machine's status has `words`, or an Event does where the status has no room.
    pub async fn tells(&self, name: &str, words: &str) {
        let told = async || {
            let machine = self.machine(name).await;
            let state = text(
                &machine,
                "/metadata/annotations/machine.openshift.io~1instance-state",
            );
            let in_events = self.pair.api == Api::ClusterApi
                && json!(self.events(name).await).to_string().contains(words);
            (in_events || says(&machine, words) || state == words).then_some(())
        };
        self.until(&format!("{name} tells of {words}"), told).await;
    }

    /// The name of the Node of a Machine whose VM exists.
    pub fn node_of(&self, machine: &str) -> String {
        self.vm(machine).host_name
    }

    pub async fn exists(&self, name: &str) -> bool {
        self.machines().get(name).await.unwrap().is_some()
    }

    pub async fn failed(&self) -> Vec<String> {
        let mut machines = self.machines().list().await.unwrap();
        machines.retain(|machine| self.scenario.stage(&machine["status"]) == Stage::Failed);
        machines.iter().map(|each| name(each).into()).collect()
    }

    /// Whether the Machine's providerID is that of the one VM with its name.
    pub fn points_at_its_vm(&self, machine: &Value) -> bool {
        let id = self.vm(name(machine)).id;
        text(machine, "/spec/providerID").ends_with(id.rsplit('/').next().unwrap())
    }

    /// How many VMs were ever made, and how many exist.
    pub fn made_and_left(&self) -> (usize, usize) {
        (self.cloud().ever_made(), self.cloud().vm_count())
    }

    /// Plants strangers' stopped VMs, so that a listing shows later VMs on its second page.
    pub fn fill_a_page(&self) {
        if self.pair.cloud == Cloud::Gcp {
            self.gce().options(|options| options.page_size = PAGE);
        }
        let instance = self.pair.pick::<fn(&str) -> Vm>([
            alibaba::instance,
            gcp::instance,
            aws::instance,
            azure::instance,
            openstack::instance,
        ]);
        self.cloud().store(|store| {
            for vm in (0..self.pair.pick([PAGE, PAGE, 500, 50, 1000]))
                .map(|n| instance(&format!("stranger-{n}")))
            {
                store.plant_as(vm, VmState::Stopped);
            }
        });
    }

    /// Holds every call of `action` at the gate that it returns.
    pub fn hold(&self, action: &str, fault: fn(Gate) -> Fault) -> Gate {
        let gate = Gate::default();
        self.cloud().script(action, usize::MAX, fault(gate.clone()));
        gate
    }

    pub async fn until_held(&self, gate: &Gate, calls: usize) {
        let arrived = async || gate.reached(calls).now_or_never();
        self.until("a call is at the gate", arrived).await;
    }
}
