//! The three-way merge of a Machine's template into its Node. An annotation on the Node records what
//! was last applied, so that entries which leave the template are removed and all others stay.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::node::{MACHINE_LABEL, NODE_FINALIZER, NOT_MANAGED, TargetNode};
use super::quantity::same_amount;
use crate::model::{Tags, Text};
use crate::node::Taint;

pub const BASELINE: &str = "node.machine.sapcloud.io/last-applied-anno-labels-taints";
pub const CAPACITY_BASELINE: &str = "node.machine.sapcloud.io/last-applied-virtual-capacity";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(deserialize_with = "or_default")]
    pub metadata: TemplateMetadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateMetadata {
    #[serde(deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub labels: Tags,
    #[serde(deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub annotations: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateSpec {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The CRD does not check these maps, so an unquoted number must not make the Machine unreadable.
fn strings<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    let Value::Object(entries) = Value::deserialize(from)? else {
        return Ok(Tags::new());
    };
    let text = |value| match value {
        Value::String(text) => text.into(),
        Value::Null => Text::default(),
        other => other.to_string().into(),
    };
    Ok(entries
        .into_iter()
        .map(|(key, value)| (key.into(), text(value)))
        .collect())
}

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
    if **baseline != *wanted.template {
        annotations.insert(
            BASELINE.into(),
            Some(json!(wanted.template).to_string().into()),
        );
    }
    if **capacity_baseline != *wanted.capacity {
        annotations.insert(
            CAPACITY_BASELINE.into(),
            Some(json!(wanted.capacity).to_string().into()),
        );
    }
    if core.annotations.has(NOT_MANAGED, "1") {
        annotations.insert(NOT_MANAGED.into(), None);
    }
    let taints = taints(
        &core.taints,
        &wanted.template.spec.taints,
        &baseline.spec.taints,
    );
    let mut finalizers = node.finalizers.clone();
    if wanted.finalizer && !node.has_finalizer() && core.meta.deleted.is_none() {
        finalizers.push(NODE_FINALIZER.into());
    }
    if labels.is_empty()
        && annotations.is_empty()
        && taints == core.taints
        && finalizers == node.finalizers
    {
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
    let same = |one: &Taint, other: &Taint| one.key == other.key && one.effect == other.effect;
    let among = |all: &[Taint], taint: &Taint| all.iter().any(|each| same(each, taint));
    let mut merged = present.to_vec();
    merged.retain(|taint| among(wanted, taint) || !among(baseline, taint));
    for taint in wanted {
        let value = taint.value.clone().filter(|value| !value.is_empty());
        match merged.iter_mut().find(|each| same(each, taint)) {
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
mod tests;
