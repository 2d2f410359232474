//! Turns shielding off in a MachineSet that leaves it unset and whose boot image cannot have it.

use std::sync::Arc;

use super::reconcile_loop::{Controller, Plan};
use super::snapshot::Snapshot;
use super::template_lookup;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::engine::context::Context;
use crate::model::{Controllers, LaunchSpec, Outcome, Request, Shared, Tags};

pub struct Shields;

/// A spec as it was asked about, and as the cloud resolved it.
type Resolution = (Shared<LaunchSpec>, Shared<LaunchSpec>);

impl Controller for Shields {
    type Object = MachineSet;
    type Memory = Option<Resolution>;
    type Report = Result<Resolution, String>;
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
        let provider = set.provider.as_ref().filter(|_| !set.is_paused());
        let Some(question) = provider.and_then(|provider| provider.shielding_question()) else {
            return Plan::only(None);
        };
        match known {
            Some((asked, resolved)) if *asked == question => {
                Plan::only(set.shielding_write(resolved))
            }
            _ if !may_work => Plan::only(None),
            _ => template_lookup::ask(set, Request::Check(question.clone()), snapshot, |answer| {
                match answer {
                    Ok(Outcome::Resolved(resolved)) => Ok((question, resolved)),
                    Err(error) => Err(format!("cannot check the boot image: {error}")),
                    Ok(_) => Err("the cloud said nothing of the boot image".into()),
                }
            }),
        }
    }

    fn hear(report: Self::Report, known: &mut Self::Memory, _: &Context) -> Result<(), String> {
        *known = Some(report?);
        Ok(())
    }
}
