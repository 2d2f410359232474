//! Annotates each MachineSet with the size of its instance type, for an autoscaler.

use std::sync::Arc;

use super::reconcile_loop::{Controller, Plan};
use super::snapshot::Snapshot;
use super::template_lookup;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::engine::context::Context;
use crate::model::{Capacity, Controllers, Outcome, Request, Tags, Text};

pub struct Capacities;

/// An instance type and its size.
type Measurement = (Text, Capacity);

impl Controller for Capacities {
    type Object = MachineSet;
    type Memory = Option<Measurement>;
    type Report = Result<Measurement, String>;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "FailedUpdate");

    fn is_on(jobs: Controllers) -> bool {
        jobs.machine
    }

    fn labels(set: &MachineSet) -> Option<&Tags> {
        Some(set.template_labels())
    }

    fn review(
        &mut self,
        set: &Arc<MachineSet>,
        known: &mut Self::Memory,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Plan<Self::Report> {
        let Some(provider) = set.provider.as_ref().filter(|_| !set.is_paused()) else {
            return Plan::only(None);
        };
        let instance_type = provider.instance_type.clone();
        if let Some((_, capacity)) = known
            .as_ref()
            .filter(|(measured, _)| *measured == instance_type)
        {
            return Plan::only(set.capacity_write(capacity));
        }
        if !may_work || instance_type.is_empty() {
            return Plan::only(None);
        }
        let request = Request::Measure(instance_type.clone());
        template_lookup::ask(set, request, snapshot, |answer| match answer {
            Ok(Outcome::Measured(capacity)) => Ok((instance_type, capacity)),
            Err(error) => Err(format!(
                "cannot learn the size of {instance_type}: {error}; to scale from zero, write the capacity annotations by hand"
            )),
            Ok(_) => Err(format!("the cloud gave no size for {instance_type}")),
        })
    }

    fn hear(report: Self::Report, known: &mut Self::Memory, _: &Context) -> Result<(), String> {
        *known = Some(report?);
        Ok(())
    }
}
