//! What a MachineSet says to those of its Machines that are still to get a VM, or are being deleted.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::condition::Conditions;
use super::machine::API_VERSION;
use crate::api::decode::from_json;
use crate::api::fallback::Fallbacks;
use crate::model::{Meta, Metadata, Object, Parts, Resource, Text};

pub const ROLLING_OUT: &str = "RollingOut";
const AUTOSCALER_BOUNDS: [&str; 2] = [
    "machine.openshift.io/cluster-api-autoscaler-node-group-min-size",
    "machine.openshift.io/cluster-api-autoscaler-node-group-max-size",
];

/// Read from the set, and not copied at a Machine's creation, so that an edit reaches those that wait.
pub struct SetOptions {
    meta: Meta,
    pub fallbacks: Option<Text>,
    pub is_autoscaled: bool,
    pub is_rolling_out: bool,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Option<Conditions>,
}

impl SetOptions {
    pub fn of(metadata: &Metadata) -> Self {
        let is_set = |key: &&str| metadata.annotations.contains_key(*key);
        Self {
            meta: metadata.meta(),
            fallbacks: Fallbacks::stated(&metadata.annotations),
            is_autoscaled: AUTOSCALER_BOUNDS.iter().all(is_set),
            is_rolling_out: false,
        }
    }
}

impl Object for SetOptions {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineSet", "machinesets");
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let set: Parts<IgnoredAny, Status> = from_json(json)?;
        let conditions = set.status.conditions.unwrap_or_default();
        Ok(Self {
            is_rolling_out: conditions.is_true(ROLLING_OUT),
            ..Self::of(&set.metadata)
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn is_news(&self, old: &Self) -> bool {
        (&self.fallbacks, self.is_autoscaled, self.is_rolling_out)
            != (&old.fallbacks, old.is_autoscaled, old.is_rolling_out)
    }
}
