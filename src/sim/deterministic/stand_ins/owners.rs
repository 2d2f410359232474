//! Whoever makes and deletes Machines besides drover: the sets of Gardener and Cluster API, and the
//! people who look after Machines that nothing replaces.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::kubelets::Kubelets;
use super::pass::Pass;
use crate::sim::deterministic::network::Network;
use crate::sim::deterministic::objects::*;
use crate::sim::fleet::{Api, Stage, keeps_sets};
use crate::sim::simulator::Vm;

/// On OpenShift, all but the last have a health check.
pub const POOLS: usize = 3;
const PATIENCE: Duration = Duration::from_mins(10);

pub fn pool_name(pool: usize) -> String {
    format!("pool{pool}")
}

#[derive(Default)]
pub struct Owners {
    pub replicas: [u8; POOLS],
    /// The pools whose template names a missing image.
    pub broken: BTreeSet<usize>,
    /// The Machines whose delete waits to overtake the finalizer.
    pub overtaken: BTreeSet<String>,
    /// The VMs that a Go controller made.
    pub half_made: Vec<Vm>,
    pub has_restored: bool,
    pub has_switched_account: bool,
    made: u32,
}

impl Owners {
    /// One that no Machine has had.
    pub fn name(&mut self, prefix: &str) -> String {
        self.made += 1;
        format!("{prefix}-{}", self.made)
    }

    /// drover only reports a spare VM that it did not make.
    fn clear_half_made(&self, network: &Network) {
        for vm in &self.half_made {
            let machine = network
                .machines()
                .into_iter()
                .find(|it| name(it) == vm.name);
            let is_namesake = network
                .scenario
                .cloud()
                .vm(&vm.id)
                .is_some_and(|it| it.serial != vm.serial);
            if machine.is_none_or(|it| has_provider_id(&it) && !records(&it, vm)) && !is_namesake {
                network.scenario.cloud().remove(&vm.id);
            }
        }
    }

    pub fn look(&mut self, network: &Network, kubelets: &Kubelets, pass: &mut Pass) {
        let (server, api) = (&network.server, network.scenario.api);
        if pass.has_come(network.calm) {
            clear_other_account(network, self.has_restored && self.has_switched_account);
            self.clear_half_made(network);
            resume_rollouts(network);
            if api != Api::Openshift || self.has_restored {
                clear_other_location(network);
            }
        }
        let mut machines = network.machines();
        machines.retain(|machine| {
            if has_drovers_finalizer(machine) && self.overtaken.remove(name(machine)) {
                server.delete_overtaking(machine);
            }
            // Nothing says in which account a copy's VM was, so drover asks a person once that has gone.
            if has_annotation(machine, COPY) && pass.has_come(network.calm + PATIENCE) {
                network.force_delete(machine);
            }
            !is_deleting(machine)
        });
        machines.retain(|it| {
            !is_given_up(network, kubelets, it, pass) || server.delete(it, None).is_err()
        });
        for (pool, wanted) in self
            .replicas
            .into_iter()
            .enumerate()
            .filter(|_| !keeps_sets(api))
        {
            let title = pool_name(pool);
            let members = Vec::from_iter(machines.iter().filter(|it| label(it, POOL) == title));
            for surplus in members.iter().skip(wanted.into()) {
                let _ = server.delete(surplus, None);
            }
            for _ in members.len()..wanted.into() {
                let name = self.name(&title);
                let machine = match api == Api::ClusterApi && self.broken.contains(&pool) {
                    true => network.scenario.break_image(&name).applied(),
                    false => network.scenario.machine(&name),
                };
                let key = if api == Api::Gardener {
                    "name"
                } else {
                    "cluster.x-k8s.io/deployment-name"
                };
                network.add_machine(
                    machine,
                    &json!({ "metadata": { "labels": { POOL: title, key: title } } }),
                );
            }
        }
    }
}

/// Those that drover has paused.
fn resume_rollouts(network: &Network) {
    let resumed = json!({ "metadata": { "annotations": { ROLLOUT_PAUSED: null } } });
    let sets = (network.server).list("machine.openshift.io/v1beta1", "MachineSet");
    for set in sets.iter().filter(|it| has_annotation(it, ROLLOUT_PAUSED)) {
        let _ = network.server.patch(set, &resumed);
    }
}

/// What drover began with another account's keys is out of its reach once they are gone.
fn clear_other_account(network: &Network, may_be_unrecorded: bool) {
    let (cloud, home) = (network.scenario.cloud(), &network.home);
    let strays = cloud.store(|store| {
        Vec::from_iter(
            store
                .iter()
                .filter(|vm| vm.account != *home)
                .map(|vm| vm.id.clone()),
        )
    });
    strays.iter().for_each(|id| _ = cloud.remove(id));
    for machine in network.machines() {
        let intent = word(
            &machine,
            &["metadata", "annotations", "drover.io/create-intent"],
        );
        let intent: Value = serde_json::from_str(intent).unwrap_or_default();
        // A driver that cannot tell the account goes by the key.
        let is_home = |account: &str| {
            // The region follows, where only the credentials name it.
            let id = account.split_once('/').map_or(account, |(id, _)| id);
            id == home || network.scenario.simulator.credentials().contains(id)
        };
        // After a restore only drover may remember the account, and it says so.
        let is_asked = || {
            field(&machine, &["status"])
                .to_string()
                .contains("the right account")
        };
        let has_vm = || cloud.vms().iter().any(|vm| vm.name == name(&machine));
        if !is_home(word(&intent, &["account"])) || (may_be_unrecorded && !has_vm() && is_asked()) {
            network.force_delete(&machine);
        }
    }
}

/// Only OpenShift has a record of where drover has made VMs, and a restore takes that back too.
fn clear_other_location(network: &Network) {
    let (scenario, machines) = (&network.scenario, network.machines());
    let [_, there] = scenario.descriptor.locations;
    let vms = scenario.cloud().vms();
    // Of two with one name, the wrong one may have the Machine's Node.
    let has_moved = |name: &str| {
        vms.iter()
            .any(|vm| vm.name == name && (vm.region == there || vm.zone == there))
    };
    let is_lost = |vm: &&Vm| {
        let is_not_for =
            |it: &Arc<Value>| name(it) != vm.name || has_provider_id(it) && !records(it, vm);
        has_moved(&vm.name) && machines.iter().all(is_not_for)
    };
    for vm in vms.iter().filter(is_lost) {
        scenario.cloud().remove(&vm.id);
    }
}

fn is_given_up(
    network: &Network,
    kubelets: &Kubelets,
    machine: &Arc<Value>,
    pass: &mut Pass,
) -> bool {
    let (scenario, pool) = (&network.scenario, label(machine, POOL));
    let has_failed = scenario.stage(field(machine, &["status"])) == Stage::Failed;
    if has_annotation(machine, COPY) {
        return pass.has_come(network.calm);
    }
    let is_checked = !pool.is_empty() && pool != pool_name(POOLS - 1);
    match scenario.api {
        Api::Gardener => has_failed,
        Api::Openshift if is_checked => false,
        _ if !is_checked && !pass.has_come(network.calm) => false,
        _ => {
            has_failed
                || (kubelets.useless_since(machine))
                    .is_some_and(|since| pass.has_come(since + PATIENCE))
        }
    }
}
