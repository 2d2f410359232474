use serde_json::{Value, json};

use super::*;
use crate::model::{Object, Time};

fn set(edit: impl FnOnce(&mut Value)) -> MachineSet {
    let mut set = json!({"metadata": {"name": "s".repeat(100)}, "spec": {
        "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"providerSpec": {"value": {}}}}}});
    edit(&mut set);
    MachineSet::parse(&set.to_string()).unwrap()
}

#[test]
fn every_fault_of_a_set_is_named() {
    assert_eq!(set(|_| {}).spec.unwrap().replicas, 1);
    let broken = set(|set| {
        set["spec"]["selector"] = json!({});
        set["spec"]["replicas"] = json!(-1);
        set["spec"]["deletePolicy"] = json!("Largest");
    });
    let fields = Vec::from_iter(
        broken
            .spec
            .unwrap_err()
            .into_iter()
            .map(|fault| fault.field),
    );
    assert_eq!(
        fields,
        ["spec.selector", "spec.replicas", "spec.deletePolicy"]
    );
}

#[test]
fn a_long_set_name_still_gives_host_names() {
    let name = |set: MachineSet| set.machine_name(&mut fastrand::Rng::with_seed(1));
    assert_eq!(name(set(|_| {})).len(), 63);
    let long = "prod-shanghai-payment-x7k2p-worker-gpu-inference-highmem-cn-shanghai-b";
    assert!(!name(set(|set| set["metadata"]["name"] = json!(long))).contains("--"));
}

#[test]
fn what_is_null_is_absent() {
    let nulls = set(|set| {
        for field in ["replicas", "minReadySeconds", "deletePolicy"] {
            set["spec"][field] = Value::Null;
        }
        set["spec"]["selector"]["matchExpressions"] = Value::Null;
        set["spec"]["template"]["metadata"]["annotations"] = Value::Null;
        set["spec"]["template"]["spec"]["providerID"] = Value::Null;
        set["status"] = Value::Null;
    });
    assert_eq!(nulls.spec.unwrap(), set(|_| {}).spec.unwrap());
}

#[test]
fn a_paused_set_says_so_once() {
    let paused = set(|set| set["spec"]["authoritativeAPI"] = json!("ClusterAPI"));
    let status = paused
        .status_write(None, &Pruned::default(), Time::EPOCH)
        .unwrap()
        .patch["status"]
        .take();
    assert_eq!(
        status["conditions"][0]["reason"],
        "AuthoritativeAPINotMachineAPI"
    );
    let stored = set(|set| set["status"] = status);
    assert!(
        stored.is_paused()
            && stored
                .status_write(None, &Pruned::default(), Time::EPOCH)
                .is_none()
    );
}
