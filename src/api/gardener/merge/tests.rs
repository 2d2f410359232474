use proptest::collection::btree_map;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::api::gardener::node::{TemplateMetadata, TemplateSpec};
use crate::model::Object;

/// As the API server applies a merge patch.
pub fn apply(object: &mut Value, patch: &Value) {
    let Value::Object(entries) = patch else {
        return *object = patch.clone();
    };
    for (key, value) in entries {
        match value {
            Value::Null => drop(object.as_object_mut().and_then(|object| object.remove(key))),
            Value::Object(empty) if empty.is_empty() => {}
            _ => apply(&mut object[key], value),
        }
    }
}

fn next(node: &Value, template: &Template, capacity: &Tags) -> Merge {
    let wanted = Wanted {
        machine: &"m".into(),
        template,
        capacity,
        finalizer: true,
    };
    merge(&TargetNode::parse(&node.to_string()).unwrap(), &wanted)
}

/// Returns how many writes it took.
fn settle(node: &mut Value, template: &Template, capacity: &Tags) -> usize {
    for writes in 0..3 {
        match next(node, template, capacity) {
            Merge::Patch(patch) | Merge::PatchStatus(patch) => apply(node, &patch),
            done => {
                assert_eq!(done, Merge::Done);
                return writes;
            }
        }
    }
    panic!("{node} never settles");
}

fn entries(keys: &'static str) -> impl Strategy<Value = Tags> {
    btree_map(
        keys.prop_map(Text::from),
        "[1-3]".prop_map(Text::from),
        0..4,
    )
}

fn taints_of(entries: &Tags) -> Vec<Taint> {
    let taint = |(key, value): (&Text, &Text)| Taint {
        key: key.clone(),
        value: Some(value.clone()),
        effect: "NoSchedule".into(),
        time_added: None,
    };
    entries.iter().map(taint).collect()
}

fn template_of(entries: &Tags) -> Template {
    Template {
        metadata: TemplateMetadata {
            labels: entries.clone(),
            annotations: entries.clone(),
        },
        spec: TemplateSpec {
            taints: taints_of(entries),
        },
    }
}

fn node_with(entries: &Tags) -> Value {
    json!({"metadata": {"labels": entries, "annotations": entries}, "spec": {"taints": taints_of(entries)}, "status": {"capacity": entries}})
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::with_cases(200) })]

    #[test]
    fn after_any_edits_a_node_has_its_foreign_entries_and_the_last_template_and_needs_no_more_writes(
        foreign in entries("[w-z]"),
        edits in proptest::collection::vec(entries("[a-d]"), 1..5),
    ) {
        let mut node = node_with(&foreign);
        for wanted in &edits {
            settle(&mut node, &template_of(wanted), wanted);
            prop_assert_eq!(settle(&mut node, &template_of(wanted), wanted), 0);

            let expected: Tags = foreign.clone().into_iter().chain(wanted.clone()).collect();
            for map in ["/metadata/labels", "/metadata/annotations", "/status/capacity"] {
                let mut found: Tags = serde_json::from_value(node.pointer(map).unwrap().clone()).unwrap();
                found.retain(|key, _| !key.contains('/'));
                prop_assert_eq!(&found, &expected);
            }
            let mut taints: Vec<Taint> = serde_json::from_value(node["spec"]["taints"].clone()).unwrap();
            taints.sort_by(|one, other| one.key.cmp(&other.key));
            prop_assert_eq!(taints, taints_of(&expected));
        }
    }
}

#[test]
fn an_entry_that_the_node_already_had_is_removed_when_it_leaves_the_template() {
    let (entries, none) = (Tags::from([("a".into(), "1".into())]), Tags::new());
    let mut node = node_with(&entries);
    settle(&mut node, &template_of(&entries), &none);
    settle(&mut node, &Template::default(), &none);
    assert_eq!(node["metadata"]["labels"], json!({MACHINE_LABEL: "m"}));
    assert_eq!(node["spec"]["taints"], json!([]));
}

#[test]
fn gardeners_baseline_a_stamped_taint_and_a_respelled_amount_cost_no_write() {
    let baseline = r#"{"metadata":{"creationTimestamp":null},"spec":{"taints":[{"key":"a","effect":"NoExecute"}]}}"#;
    let mut node = json!({
        "metadata": {
            "labels": {MACHINE_LABEL: "m"},
            "annotations": {BASELINE: baseline, CAPACITY_BASELINE: r#"{"x/y":"1024Mi"}"#},
            "finalizers": [NODE_FINALIZER],
        },
        "spec": {"taints": [{"key": "a", "effect": "NoSchedule"}, {"key": "a", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]},
        "status": {"capacity": {"x/y": "1Gi"}},
    });
    let capacity = Tags::from([("x/y".into(), "1024Mi".into())]);
    assert_eq!(
        settle(
            &mut node,
            &serde_json::from_str(baseline).unwrap(),
            &capacity
        ),
        0
    );
}

#[test]
fn a_baseline_that_cannot_be_read_leaves_the_node_unchanged() {
    let node = json!({"metadata": {"annotations": {BASELINE: "{"}}});
    assert_eq!(
        next(&node, &Template::default(), &Tags::new()),
        Merge::Unreadable(BASELINE)
    );
}
