//! The status of disruption budgets, by which the API server allows or refuses an eviction.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cache::{Cache, Entries, Entry, Kind, Write};
use super::pods::{Phase, Pod};
use super::sets::{Sets, replicas};
use crate::fleet::selector::{LabelSelector, Selector};
use crate::model::Text;
use crate::sim::objects::{part, text};

pub const BUDGET: Kind = ("policy/v1", "PodDisruptionBudget");

pub fn count(budgets: &Arc<Cache<Value>>, pods: &Entries<Pod>, sets: &Sets) -> Vec<Write> {
    let mut scales = HashMap::new();
    for kind in &sets.kinds {
        scales.extend(
            kind.read()
                .values()
                .map(|it| (it.uid.clone(), replicas(&it.data))),
        );
    }
    let write = |budget: &Entry<Value>| budgets.report(budget, status(budget, pods, &scales));
    budgets.read().values().filter_map(write).collect()
}

/// `scales` has the replicas of each controller of pods, by its UID.
fn status(budget: &Entry<Value>, pods: &Entries<Pod>, scales: &HashMap<Text, usize>) -> Value {
    let spec = part(&budget.data, "/spec");
    let selector = LabelSelector::deserialize(part(spec, "/selector")).ok();
    let selector = selector.and_then(|it| Selector::new(it, "").ok());
    let selected = Vec::from_iter(pods.values().filter(|pod| {
        pod.key.namespace == budget.key.namespace
            && selector
                .as_ref()
                .is_some_and(|it| it.matches(&pod.data.labels))
    }));
    // The API server lists a pod here before it deletes it.
    let evicted = part(&budget.data, "/status/disruptedPods").as_object();
    let is_evicted = |name: &str| evicted.is_some_and(|all| all.contains_key(name));
    let healthy = selected
        .iter()
        .filter(|it| it.data.phase == Phase::Ready && !it.deleted);
    let healthy = healthy.filter(|it| !is_evicted(&it.key.name)).count();
    let owners = selected.iter().filter_map(|it| it.owner.as_ref()).unique();
    let scale = owners.filter_map(|uid| scales.get(uid)).sum();
    let (expected, desired) = needs(spec, selected.len(), scale);
    let allowed = healthy.saturating_sub(desired) * usize::from(expected > 0);
    let mut status = json!({
        "observedGeneration": part(&budget.data, "/metadata/generation"),
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": allowed,
    });
    let has_left = |name: &&String| pods.get(&budget.beside(name)).is_none_or(|it| it.deleted);
    let left = evicted.into_iter().flat_map(Map::keys).filter(has_left);
    let left = Map::from_iter(left.map(|name| (name.clone(), Value::Null)));
    if let (Value::Object(fields), false) = (&mut status, left.is_empty()) {
        fields.insert("disruptedPods".into(), left.into());
    }
    status
}

/// How many pods a budget expects, and how many of them must be healthy. Only a plain
/// `minAvailable` goes by the pods that exist; all else by the `scale` of their controllers.
fn needs(spec: &Value, pods: usize, scale: usize) -> (usize, usize) {
    let number = |at| usize::deserialize(part(spec, at)).ok();
    let share = |at| {
        let percent: usize = text(spec, at).strip_suffix('%')?.parse().ok()?;
        Some(scale.saturating_mul(percent).div_ceil(100))
    };
    let unavailable = number("/maxUnavailable").or(share("/maxUnavailable"));
    match (unavailable, number("/minAvailable")) {
        (Some(most), _) => (scale, scale.saturating_sub(most)),
        (None, Some(least)) => (pods, least),
        (None, None) => share("/minAvailable").map_or((0, 0), |least| (scale, least)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_of_the_controllers_scale_and_is_rounded_up() {
        let needs = |spec| needs(&spec, 4, 5);
        assert_eq!(needs(json!({ "minAvailable": 3 })), (4, 3));
        assert_eq!(needs(json!({ "minAvailable": "50%" })), (5, 3));
        assert_eq!(needs(json!({ "maxUnavailable": 1 })), (5, 4));
        assert_eq!(needs(json!({ "maxUnavailable": "30%" })), (5, 3));
        assert_eq!(needs(json!({ "maxUnavailable": 9 })), (5, 0));
    }
}
