//! What a MachineSet says to those of its Machines that are still to get a VM.

use serde::de::IgnoredAny;

use super::machine::API_VERSION;
use crate::api::decode::from_json;
use crate::api::fallback::Fallbacks;
use crate::model::{Meta, Metadata, Object, Parts, Resource, Text};

const AUTOSCALER_BOUNDS: [&str; 2] = [
    "machine.openshift.io/cluster-api-autoscaler-node-group-min-size",
    "machine.openshift.io/cluster-api-autoscaler-node-group-max-size",
];

/// Read from the set, and not copied at a Machine's creation, so that an edit reaches those that wait.
pub struct SetOptions {
    meta: Meta,
    pub fallbacks: Option<Text>,
    pub is_autoscaled: bool,
}

impl SetOptions {
    pub fn of(metadata: &Metadata) -> Self {
        let is_set = |key: &&str| metadata.annotations.contains_key(*key);
        Self {
            meta: metadata.meta(),
            fallbacks: Fallbacks::stated(&metadata.annotations),
            is_autoscaled: AUTOSCALER_BOUNDS.iter().all(is_set),
        }
    }
}

impl Object for SetOptions {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineSet", "machinesets");
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<IgnoredAny, IgnoredAny> { metadata, .. } = from_json(json)?;
        Ok(Self::of(&metadata))
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn is_news(&self, old: &Self) -> bool {
        (&self.fallbacks, self.is_autoscaled) != (&old.fallbacks, old.is_autoscaled)
    }
}
