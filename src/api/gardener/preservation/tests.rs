use std::time::Duration;

use super::Preservation::{Begins, Ends, Until};
use super::*;
use crate::api::gardener::merge::tests::apply;
use crate::model::Object;

/// No annotation.
const NONE: &str = "-";

fn hour(count: u64) -> Time {
    Time::from(jiff::Timestamp::from_second((count * 3600).cast_signed()).unwrap())
}

fn annotations(entries: &[(&str, &str)]) -> Value {
    Value::from_iter(entries.iter().copied().filter(|(_, word)| *word != NONE))
}

fn machine(phase: &str, own: &str, recorded: &str, expiry: Option<Time>) -> Machine {
    let words = [(Preserve::ANNOTATION, own), (Preserve::RECORD, recorded)];
    let machine = json!({
        "metadata": {"name": "m", "annotations": annotations(&words)},
        "status": {"currentStatus": {"phase": phase, "preserveExpiryTime": expiry}},
    });
    Machine::parse(&machine.to_string()).unwrap()
}

fn manifest(word: &str) -> Value {
    json!({"metadata": {"name": "n", "annotations": annotations(&[(Preserve::ANNOTATION, word)])}})
}

fn parsed(node: &Value) -> TargetNode {
    TargetNode::parse(&node.to_string()).unwrap()
}

fn settle(node: &mut Value, next: impl Fn(&TargetNode) -> Option<Method>) {
    for _ in 0..3 {
        match next(&parsed(node)) {
            Some(Method::Patch(patch) | Method::PatchStatus(patch)) => apply(node, &patch),
            _ => return,
        }
    }
    panic!("{node} never settles");
}

fn keep(node: &mut Value, phase: &str, drain: Drain) {
    let (expiry, now) = (hour(2), hour(1));
    let machine = machine(phase, "now", NONE, Some(expiry));
    settle(node, |it| {
        protect(&machine, it, now).or_else(|| announce(&machine, it, drain, expiry, now))
    });
}

#[test]
fn it_lasts_for_as_long_as_it_is_asked_for_and_a_typo_does_not_end_it() {
    let (now, later) = (hour(1), hour(2));
    let (kept, spent) = (Ends { is_spent: false }, Ends { is_spent: true });
    for (phase, own, nodes, expiry, expected) in [
        ("Running", "now", NONE, None, Begins),
        ("Running", "when-failed", NONE, None, Preservation::None),
        ("Failed", "auto-preserved", NONE, None, Begins),
        ("Failed", "now", "false", None, Preservation::None),
        ("Failed", "false", "when-failed", None, Begins),
        ("Failed", "now", "", Some(later), Until(later)),
        ("Failed", "nwo", NONE, Some(later), Until(later)),
        ("Failed", NONE, "nwo", Some(later), Until(later)),
        ("Failed", NONE, NONE, Some(later), kept),
        ("Failed", "false", NONE, Some(later), kept),
        ("Running", "now", NONE, Some(later), Until(later)),
        ("Running", "when-failed", NONE, Some(later), kept),
        ("Running", "auto-preserved", NONE, Some(later), spent),
        ("Failed", NONE, "now", Some(now), spent),
    ] {
        let (machine, node) = (machine(phase, own, NONE, expiry), parsed(&manifest(nodes)));
        let found = Preservation::of(&machine, Some(&node), now);
        assert_eq!(found, expected, "{phase} with {own:?} and {nodes:?}");
    }
}

#[test]
fn a_nodes_word_outlasts_the_node_but_not_its_removal() {
    let (now, expiry) = (hour(1), hour(1) + Duration::from_secs(1));
    let machine = machine("Failed", NONE, "now", Some(expiry));
    assert_eq!(Preservation::of(&machine, None, now), Until(expiry));
    let bare = parsed(&manifest(NONE));
    let found = Preservation::of(&machine, Some(&bare), now);
    assert_eq!(found, Ends { is_spent: false });
}

#[test]
fn the_nodes_word_replaces_the_machines_and_only_a_request_is_ever_spent() {
    for (phase, own, nodes, is_spent, expected) in [
        ("Running", "now", "false", false, [NONE, "false"]),
        ("Running", "now", NONE, false, ["now", NONE]),
        ("Running", "now", "nwo", false, ["now", "when-failed"]),
        ("Running", "auto-preserved", "now", false, [NONE, "now"]),
        (
            "Failed",
            "auto-preserved",
            "now",
            false,
            ["auto-preserved", "now"],
        ),
        ("Failed", "auto-preserved", "now", true, [NONE, NONE]),
        ("Failed", "false", NONE, true, ["false", NONE]),
    ] {
        let machine = machine(phase, own, "when-failed", None);
        let found = words(&machine, Some(&parsed(&manifest(nodes))), is_spent);
        let found = found.map(|it| it.and_then(Preserve::word).unwrap_or(NONE));
        assert_eq!(found, expected, "{phase} with {own:?} and {nodes:?}");
    }
}

#[test]
fn a_node_is_left_as_it_was_found_with_a_persons_annotation_and_taint() {
    for persons in [NONE, "true"] {
        let mut node = manifest("now");
        let before = annotations(&[(NO_SCALE_DOWN, persons)]);
        let taints = json!([{"key": "other", "effect": "NoSchedule"}]);
        let theirs = json!({"metadata": {"annotations": before}, "spec": {"taints": taints}});
        apply(&mut node, &theirs);
        keep(&mut node, "Failed", Drain::Finished);
        assert_eq!(node["metadata"]["annotations"][NO_SCALE_DOWN], "true");
        assert_eq!(node["spec"]["taints"][1]["key"], TAINT);

        settle(&mut node, |it| release(it, true, hour(3)));
        assert_eq!(node["metadata"]["annotations"], before);
        assert_eq!(node["spec"]["taints"], taints);
        let condition = &node["status"]["conditions"][0];
        assert_eq!(condition["status"], "False");
        assert_eq!(condition["reason"], "Preservation stopped.");
    }
}

#[test]
fn a_node_that_recovers_loses_the_taint_and_is_drained_when_it_fails_again() {
    let (mut node, failed) = (manifest(NONE), machine("Failed", "now", NONE, None));
    for (drain, status) in [(Drain::Blocked, "False"), (Drain::Finished, "True")] {
        assert!(needs_drain(&failed, &parsed(&node)));
        keep(&mut node, "Failed", drain);
        keep(&mut node, "Failed", Drain::Unfinished);
        assert_eq!(node["status"]["conditions"][0]["status"], status);
    }
    assert!(!needs_drain(&failed, &parsed(&node)));
    keep(&mut node, "Running", Drain::Unfinished);
    assert_eq!(node["spec"]["taints"], json!([]));
    assert!(needs_drain(&failed, &parsed(&node)));

    let forgotten = machine("Running", NONE, NONE, None);
    let found = Preservation::of(&forgotten, Some(&parsed(&node)), hour(1));
    assert_eq!(found, Ends { is_spent: false });
}
