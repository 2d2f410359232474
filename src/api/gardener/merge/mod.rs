//! The three-way merge of a Machine's template into its Node. An annotation on the Node records what
//! was last applied, so that entries which leave the template are removed and all others stay.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::node::{
    BASELINE, CAPACITY_BASELINE, MACHINE_LABEL, NODE_FINALIZER, NOT_MANAGED, TargetNode, Template,
};
use crate::api::quantity::same_amount;
use crate::model::{Tags, Text};
use crate::node::Taint;

/// What a Machine wants on its Node.
pub struct Wanted<'a> {
    pub machine: &'a Text,
    pub template: &'a Template,
    pub capacity: &'a Tags,
    pub finalizer: bool,
}

#[derive(Debug, PartialEq)]
pub enum Merge {
    Done,
    Patch(Value),
    PatchStatus(Value),
    /// The annotation with this key.
    Unreadable(&'static str),
}

/// The next write, which holds for this version of the Node only.
pub fn merge(node: &TargetNode, wanted: &Wanted<'_>) -> Merge {
    let Some(baseline) = &node.baseline else {
        return Merge::Unreadable(BASELINE);
    };
    let Some(capacity_baseline) = &node.capacity_baseline else {
        return Merge::Unreadable(CAPACITY_BASELINE);
    };
    // Capacity goes before its baseline, so that a crash between the two forgets no removal.
    let mut capacity = changes(wanted.capacity, capacity_baseline, |key, amount| {
        node.capacity
            .get(key)
            .is_some_and(|found| same_amount(found, amount))
    });
    capacity.retain(|key, amount| amount.is_some() || node.capacity.contains_key(key));
    if !capacity.is_empty() {
        return Merge::PatchStatus(
            json!({"metadata": {"resourceVersion": node.version()}, "status": {"capacity": capacity}}),
        );
    }

    let (core, new, old) = (&node.core, &wanted.template.metadata, &baseline.metadata);
    let mut labels = changes(&new.labels, &old.labels, |key, value| {
        core.labels.has(key, value)
    });
    let mut annotations = changes(&new.annotations, &old.annotations, |key, value| {
        core.annotations.has(key, value)
    });
    // These are drover's to set, whatever a template says.
    labels.remove(MACHINE_LABEL);
    annotations
        .retain(|key, _| ![BASELINE, CAPACITY_BASELINE, NOT_MANAGED].contains(&key.as_str()));
    if node.machine.as_ref() != Some(wanted.machine) {
        labels.insert(MACHINE_LABEL.into(), Some(wanted.machine.clone()));
    }
    let mut record =
        |key: &str, value: Value| annotations.insert(key.into(), Some(value.to_string().into()));
    if **baseline != *wanted.template {
        record(BASELINE, json!(wanted.template));
    }
    if **capacity_baseline != *wanted.capacity {
        record(CAPACITY_BASELINE, json!(wanted.capacity));
    }
    if core.annotations.has(NOT_MANAGED, "1") {
        annotations.insert(NOT_MANAGED.into(), None);
    }
    let (new, old) = (&wanted.template.spec, &baseline.spec);
    let taints = taints(&core.taints, &new.taints, &old.taints);
    let mut finalizers = node.finalizers.clone();
    if wanted.finalizer && !node.has_finalizer() && core.meta.deleted.is_none() {
        finalizers.push(NODE_FINALIZER.into());
    }
    let same_maps = labels.is_empty() && annotations.is_empty();
    if same_maps && taints == *core.taints && finalizers == node.finalizers {
        return Merge::Done;
    }
    Merge::Patch(json!({
        "metadata": {"resourceVersion": node.version(), "labels": labels, "annotations": annotations, "finalizers": finalizers},
        "spec": {"taints": taints},
    }))
}

/// The entries to set, and with `None` those to remove.
fn changes(
    wanted: &Tags,
    baseline: &Tags,
    has: impl Fn(&str, &str) -> bool,
) -> BTreeMap<Text, Option<Text>> {
    let dropped = baseline.keys().filter(|key| !wanted.contains_key(*key));
    let lacking = wanted.iter().filter(|(key, value)| !has(key, value));
    (dropped.map(|key| (key.clone(), None)))
        .chain(lacking.map(|(key, value)| (key.clone(), Some(value.clone()))))
        .collect()
}

/// Those that stay keep their place and their `timeAdded`, so that a repeat changes nothing.
fn taints(present: &[Taint], wanted: &[Taint], baseline: &[Taint]) -> Vec<Taint> {
    let among = |all: &[Taint], taint: &Taint| all.iter().any(|each| each.is_like(taint));
    let mut merged = present.to_vec();
    merged.retain(|taint| among(wanted, taint) || !among(baseline, taint));
    for taint in wanted {
        let value = taint.value.clone().filter(|value| !value.is_empty());
        match merged.iter_mut().find(|each| each.is_like(taint)) {
            Some(found) => found.value = value,
            None => merged.push(Taint {
                value,
                ..taint.clone()
            }),
        }
    }
    merged
}

#[cfg(test)]
pub(super) mod tests;
