//! What a MachineSet has asked for, and when.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::fact::Fact;
use crate::sim::deterministic::objects::*;
use crate::sim::simulator::{Descriptor, Vm};

#[derive(Default)]
pub struct Pool {
    pub object: Arc<Value>,
    pub replicas: u64,
    pub has_surplus: Fact,
    /// When it last asked for fewer Machines, or stopped rolling.
    pub shrunk: Option<Duration>,
    pub was_autoscaled: bool,
    /// Each with its start.
    terms: Vec<(Duration, Terms)>,
}

#[derive(PartialEq)]
pub struct Terms {
    pub replicas: u64,
    /// `None` unless it rolls.
    pub bounds: Option<Bounds>,
    pub is_paused: bool,
    pub make: Make,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    /// Of all its Machines, those that are being deleted too.
    pub most: u64,
    pub least_available: u64,
}

/// All of a Machine or a template that takes a new VM to change.
#[derive(Default, PartialEq)]
pub struct Make {
    instance_type: String,
    /// Without its type and tags.
    spec: Value,
    restarted: String,
}

impl Make {
    pub fn of(machine: &Value, cloud: &Descriptor) -> Self {
        let mut spec = field(machine, &["spec", "providerSpec", "value"]).clone();
        let instance_type = instance_type(&spec, &cloud.openshift.spec).into();
        json_patch::merge(&mut spec, &(cloud.openshift.spec.type_fields)(""));
        json_patch::merge(&mut spec, &(cloud.openshift.tag_fields)(""));
        let restarted = annotation(machine, RESTARTED).into();
        Self {
            instance_type,
            spec,
            restarted,
        }
    }

    /// A VM may have fallen back on the very type that the template now names.
    pub fn suits(&self, template: &Self, vms: &[Arc<Vm>]) -> bool {
        let mut types = vms
            .iter()
            .map(|vm| &vm.instance_type)
            .chain([&self.instance_type]);
        types.any(|it| *it == template.instance_type)
            && self.spec == template.spec
            && (template.restarted.is_empty() || self.restarted == template.restarted)
    }
}

impl Bounds {
    fn of(set: &Value) -> Option<Self> {
        let replicas = replicas(set);
        let amount = |key, unstated, round_up: u64| match annotation(set, key) {
            "" => Some(unstated),
            stated => match stated.strip_suffix('%') {
                Some(share) => Some((share.parse::<u64>().ok()? * replicas + round_up) / 100),
                None => stated.parse().ok(),
            },
        };
        let (surge, unavailable) = (amount(MAX_SURGE, 1, 99)?, amount(MAX_UNAVAILABLE, 0, 0)?);
        // As on a Deployment, only rounding may bring both to zero.
        let is_void = annotation(set, MAX_SURGE) == "0"
            && matches!(annotation(set, MAX_UNAVAILABLE), "" | "0");
        (annotation(set, STRATEGY) == "RollingUpdate" && !is_void).then(|| Self {
            most: replicas + surge,
            least_available: replicas.saturating_sub(unavailable.max((surge == 0).into())),
        })
    }
}

impl Pool {
    pub fn put(&mut self, set: &Arc<Value>, cloud: &Descriptor, now: Duration) {
        let new = Terms {
            replicas: replicas(set),
            bounds: Bounds::of(set),
            is_paused: has_annotation(set, ROLLOUT_PAUSED),
            make: Make::of(field(set, &["spec", "template"]), cloud),
        };
        let most = |terms: &Terms| terms.bounds.map(|it| it.most);
        if (self.latest()).is_some_and(|old| new.replicas < old.replicas || most(&new) < most(old))
        {
            self.shrunk = Some(now);
        }
        self.was_autoscaled |= has_annotation(set, MAX_SIZE);
        (self.object, self.replicas) = (set.clone(), new.replicas);
        if self.latest() != Some(&new) {
            self.terms.push((now, new));
        }
    }

    pub fn latest(&self) -> Option<&Terms> {
        self.terms.last().map(|(_, terms)| terms)
    }

    /// Those that have been in force at some moment since `time`.
    pub fn terms_since(&self, time: Duration) -> Vec<&Terms> {
        let first = self.terms.iter().rposition(|(start, _)| *start < time);
        let recent = self.terms.iter().skip(first.unwrap_or_default());
        recent.map(|(_, terms)| terms).collect()
    }
}
