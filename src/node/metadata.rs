//! The labels, annotations and taints that a Machine wants on its Node. They are added and never
//! removed, so nobody else's are disturbed.

use serde::{Deserialize, Serialize};

use super::{Claim, Fingerprints, Node, Wish};
use crate::model::{Tags, Text, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTemplate {
    pub labels: Tags,
    pub annotations: Tags,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
    pub effect: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct NodeChange {
    pub labels: Tags,
    pub annotations: Tags,
    /// The whole new list, so it holds only for the version of the Node that it was made from.
    pub taints: Option<Vec<Taint>>,
}

impl NodeChange {
    /// The annotation by which a Node names its Machine.
    pub const MACHINE: &str = "machine.openshift.io/machine";

    /// What `node` lacks, if anything.
    pub fn needed(node: &Node, claim: &Claim) -> Option<Self> {
        let Wish::Apply(template) = &claim.wish else {
            return None;
        };
        let mut annotations = template.annotations.clone();
        annotations.insert(Self::MACHINE.into(), claim.machine.clone());
        let mut taints = node.taints.clone();
        for wanted in &template.taints {
            if !taints
                .iter()
                .any(|taint| taint.key == wanted.key && taint.effect == wanted.effect)
            {
                taints.push(wanted.clone());
            }
        }
        let change = Self {
            labels: lacking(&template.labels, &node.labels),
            annotations: lacking(&annotations, &node.annotations),
            taints: (taints.len() > node.taints.len()).then_some(taints),
        };
        (change != Self::default()).then_some(change)
    }
}

fn lacking(wanted: &Tags, present: &Fingerprints) -> Tags {
    let absent = wanted
        .iter()
        .filter(|(key, value)| !present.has(key, value));
    absent
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
