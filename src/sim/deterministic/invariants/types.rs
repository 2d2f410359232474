//! A VM has its spec's instance type, or after a shortage one that its pool has listed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::record::Record;
use crate::sim::deterministic::event::Event;
use crate::sim::deterministic::history::{Action, Types};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::report::{Promise, Verdict};
use crate::sim::fleet::{Api, gardener};
use crate::sim::simulator::Vm;

/// Each type by the name of a Machine, set or class that has ever had it.
#[derive(Default)]
pub struct Offers {
    stated: BTreeSet<(String, &'static str)>,
    listed: BTreeSet<(String, &'static str)>,
}

impl Offers {
    pub fn note(&mut self, record: &Record, event: &Event) {
        let (Event::Object(change), Some(samples)) = (event, record.scenario.provider_spec())
        else {
            return;
        };
        let Some(object) = &change.new else {
            return;
        };
        let (cloud, list) = (record.scenario.descriptor, annotation(object, FALLBACKS));
        let spec = match kind(object) {
            "Machine" | "MachineSet" => field(object, &["spec", "providerSpec", "value"]),
            "MachineClass" => field(object, &["providerSpec"]),
            _ => return,
        };
        for each in Types::All.on(cloud).into_iter().chain([cloud.arm_type]) {
            let key = || (name(object).to_owned(), each);
            let is_stated = instance_type(spec, samples) == each;
            let is_refused = cloud.tells_architecture && list.contains(cloud.arm_type);
            let is_listed = list.split(',').any(|it| it == each) && !is_refused;
            self.stated.extend(is_stated.then(key));
            self.listed.extend(is_listed.then(key));
        }
    }

    /// drover has made this VM.
    pub fn judge(&self, record: &Record, vm: &Vm) -> Verdict {
        let (machine, pool) = match (record.scenario.api, record.lives.get(&vm.name)) {
            (Api::Openshift, Some(life)) => (vm.name.as_str(), life.pool.as_str()),
            (Api::Gardener, _) => (gardener::CLASS, gardener::CLASS),
            _ => return Ok(()),
        };
        let has = |all: &BTreeSet<_>, owner: &str| {
            all.contains(&(owner.to_owned(), vm.instance_type.as_str()))
        };
        let is_due =
            has(&self.stated, machine) || (has(&self.listed, pool) && has_run_short(record));
        Promise::InstanceType.is_broken_if(!is_due, || {
            format!("{} gets a VM of type {}", vm.name, vm.instance_type)
        })
    }
}

pub fn has_run_short(record: &Record) -> bool {
    record.met(Duration::ZERO, |it| {
        matches!(it, Action::StockOut | Action::SoldOut(_))
    })
}
