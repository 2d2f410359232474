//! Keeping a Machine and its VM for diagnosis.
//!
//! The MachineSet spares a `Failed` Machine while it has an expiry to come. So the expiry is the
//! first thing to be set and the last to go, and where the annotations are unclear it stays.

use serde_json::{Value, json};

use super::machine::{Machine, Phase};
use super::node::{Condition, Preserve, TargetNode, Template};
use crate::api::Method;
use crate::model::Time;
use crate::node::Taint;

const CONDITION: &str = "Preserved";
const TAINT: &str = "node.machine.sapcloud.io/preserved";
const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// Says that the annotation above is not a person's.
const BY_CONTROLLER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled-by-mcm";

// As Gardener's own controller spells them. It reads the message to learn whether to drain.
const STOPPED: &str = "Preservation stopped.";
const DRAINED: &str = "Preserved node drained successfully.";
const NOT_DRAINED: &str = "Preserved node could not be drained.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preservation {
    None,
    Begins,
    Until(Time),
    /// If the request is spent, its annotation goes, or it would begin again.
    Ends {
        is_spent: bool,
    },
}

/// Of a failed Machine's Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drain {
    Unfinished,
    Blocked,
    Finished,
}

/// The Node's word wins, and outlasts the Node. The legacy CRD has nowhere to keep an expiry.
pub fn request(machine: &Machine, node: Option<&TargetNode>) -> Option<Preserve> {
    let word = match node {
        Some(node) => node.preserve.or(machine.preserve),
        None => machine.preserve.or(machine.node_preserve),
    };
    word.filter(|_| !machine.is_legacy())
}

impl Preservation {
    pub fn of(machine: &Machine, node: Option<&TargetNode>, now: Time) -> Self {
        let (word, has_failed) = (request(machine, node), machine.phase() == Phase::Failed);
        let is_asked = word.is_some_and(|word| word.applies(has_failed));
        match machine.status.current_status.preserve_expiry_time {
            None if is_asked => Self::Begins,
            // Gardener's own controller drops the expiry in an in-place update.
            None if node.is_some_and(says_preserved) => Self::Ends { is_spent: false },
            None => Self::None,
            Some(expiry) if expiry <= now => Self::Ends { is_spent: true },
            Some(expiry) if is_asked || word == Some(Preserve::Other) => Self::Until(expiry),
            Some(_) => Self::Ends {
                is_spent: word == Some(Preserve::Auto),
            },
        }
    }
}

/// What the Machine is to have as its own word, and as its record of the Node's. The Node's word
/// replaces its own, so that taking it off the Node ends the preservation.
pub fn words(
    machine: &Machine,
    node: Option<&TargetNode>,
    is_spent: bool,
) -> [Option<Preserve>; 2] {
    let (mut own, mut nodes) = (machine.preserve, machine.node_preserve);
    match node.map(|node| node.preserve) {
        _ if machine.is_legacy() => {}
        None | Some(Some(Preserve::Other)) => {}
        Some(None) => nodes = None,
        Some(word) => {
            nodes = word;
            // The MachineSet would put it back at once.
            own = own.filter(|it| *it == Preserve::Auto && machine.phase() == Phase::Failed);
        }
    }
    [own, nodes].map(|word| word.filter(|it| !(is_spent && it.applies(true))))
}

/// Whether the Machine has failed, and its Node is yet to be drained.
pub fn needs_drain(machine: &Machine, node: &TargetNode) -> bool {
    machine.phase() == Phase::Failed && !message(node).contains(DRAINED)
}

/// The next write that keeps the autoscaler away, and pods too if the Machine has failed. A taint
/// does that, as a cordon could not be told from a person's.
pub fn protect(machine: &Machine, node: &TargetNode, now: Time) -> Option<Method> {
    let mut taints = node.core.taints.to_vec();
    if machine.phase() != Phase::Failed {
        taints.retain(|taint| !is_ours(taint));
    } else if needs_drain(machine, node) && !taints.iter().any(is_ours) {
        taints.push(Taint {
            key: TAINT.into(),
            value: None,
            effect: "NoSchedule".into(),
            time_added: Some(now),
        });
    }
    let is_open = !node.core.annotations.has(NO_SCALE_DOWN, "true");
    let keys = [NO_SCALE_DOWN, BY_CONTROLLER].into_iter();
    let annotations = keys.filter(|_| is_open).map(|key| (key, Some("true")));
    patch(node, annotations.collect(), &taints)
}

/// The write that brings the Node's condition up to date.
pub fn announce(
    machine: &Machine,
    node: &TargetNode,
    drain: Drain,
    expiry: Time,
    now: Time,
) -> Option<Method> {
    let said = |phrase| message(node).contains(phrase);
    let (status, outcome) = match drain {
        _ if machine.phase() != Phase::Failed => ("True", ""),
        _ if said(DRAINED) => ("True", DRAINED),
        Drain::Finished => ("True", DRAINED),
        Drain::Unfinished if !said(NOT_DRAINED) => ("True", ""),
        Drain::Unfinished | Drain::Blocked => ("False", NOT_DRAINED),
    };
    let reason = match request(machine, Some(node)) {
        Some(Preserve::Auto) => "Preserved by MCM.",
        _ => "Preserved by user.",
    };
    let message = format!("{outcome} Machine preserved until {expiry}.");
    let new = Condition::new(CONDITION, status, reason, message.trim(), now);
    let is_new = |old: &Condition| (&old.reason, &old.message) != (&new.reason, &new.message);
    let is_due = node.condition(CONDITION).is_none_or(is_new);
    is_due.then(|| Method::PatchStatus(node.with_condition(new)))
}

/// The next write that takes preservation off the Node.
pub fn release(node: &TargetNode, is_spent: bool, now: Time) -> Option<Method> {
    let mut annotations = Vec::new();
    if node.core.annotations.has(BY_CONTROLLER, "true") {
        annotations.extend([(NO_SCALE_DOWN, None), (BY_CONTROLLER, None)]);
    }
    if is_spent && node.preserve.is_some_and(|word| word.applies(true)) {
        annotations.push((Preserve::ANNOTATION, None));
    }
    let mut taints = node.core.taints.to_vec();
    taints.retain(|taint| !is_ours(taint));
    patch(node, annotations, &taints).or_else(|| {
        let stopped = Condition::new(CONDITION, "False", STOPPED, "", now);
        says_preserved(node).then(|| Method::PatchStatus(node.with_condition(stopped)))
    })
}

/// A template that said otherwise would undo each of these writes.
pub fn overrule(template: &mut Template) {
    let annotations = &mut template.metadata.annotations;
    annotations
        .retain(|key, value| *key != BY_CONTROLLER && (*key != NO_SCALE_DOWN || *value == "true"));
    template.spec.taints.retain(|taint| !is_ours(taint));
}

fn patch(
    node: &TargetNode,
    annotations: Vec<(&str, Option<&str>)>,
    taints: &[Taint],
) -> Option<Method> {
    (!annotations.is_empty() || *taints != *node.core.taints).then(|| {
        let annotations = Value::from_iter(annotations);
        Method::Patch(json!({
            "metadata": {"resourceVersion": node.version(), "annotations": annotations},
            "spec": {"taints": taints},
        }))
    })
}

fn is_ours(taint: &Taint) -> bool {
    taint.key == TAINT && taint.effect == "NoSchedule"
}

fn says_preserved(node: &TargetNode) -> bool {
    let condition = node.condition(CONDITION);
    condition.is_some_and(|it| it.reason() != STOPPED)
}

fn message(node: &TargetNode) -> &str {
    node.condition(CONDITION).map_or("", Condition::message)
}

#[cfg(test)]
mod tests;
