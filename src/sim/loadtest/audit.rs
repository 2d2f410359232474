//! Compares the cloud's VMs with the Machines. A VM has its Machine's name.

use std::collections::HashSet;

use super::Stage;
use super::harness::Harness;
use super::report::StageReport;
use super::tracker::History;
use crate::sim::simulator::VmState;

/// Counts the duplicate VMs, even those since removed; the VMs and parts whose Machine is gone; and the
/// Machines that were Provisioned, were not asked to go, and have no VM.
pub fn count_faults(harness: &Harness, report: &mut StageReport) {
    let machines = &harness.tracker.timeline.lock().machines;
    let existed = match harness.plan.stages.contains(&Stage::Create) {
        true => 0,
        false => harness.plan.machines,
    };
    let is_gone = |name: &String| !machines.get(name).is_some_and(History::exists);
    let parts = harness.scenario.simulator.parts();
    let mut leaked = parts.iter().filter(|it| is_gone(&it.machine)).count();
    harness.scenario.cloud().store(|store| {
        let (mut names, mut duplicates) = (HashSet::new(), 0);
        for vm in store.iter().filter(|vm| vm.state != VmState::Deleting) {
            duplicates += usize::from(!names.insert(&vm.name));
            leaked += usize::from(is_gone(&vm.name));
        }
        let created = machines.len().saturating_sub(existed);
        report.duplicate_vms = duplicates.max(store.ever_made().saturating_sub(created));
        report.leaked_vms = leaked;
        if !matches!(report.stage, Stage::Floor | Stage::Delete) {
            let needs_vm = machines
                .iter()
                .filter(|(_, it)| it.provisioned.is_some() && !it.may_go);
            report.lost_vms = needs_vm.filter(|(name, _)| !names.contains(name)).count();
        }
    });
}
