//! CustomResourceDefinitions for clusters that lack Gardener's. They store the same objects.

use serde_json::{Value, json};

use super::class::ClassKind;
use crate::api::schema::*;

const GROUP: &str = "machine.sapcloud.io";

/// Machine and MachineClass, as Gardener has them today.
pub fn current() -> Vec<Value> {
    let spec = json!({
        "disableHealthTimeout": boolean(),
        "inPlaceUpdateTimeout": string(),
        "machinePreserveTimeout": string(),
    });
    let addresses = list(record(&["address", "type"], strings(&["address", "type"])));
    let machine = machine(
        spec,
        json!({ "addresses": addresses }),
        json!({ "preserveExpiryTime": time() }),
        json!({ "errorCode": string() }),
    );
    vec![machine, machine_class()]
}

/// The Machine with `status.node`, MachineClass, and the six typed classes.
pub fn legacy() -> Vec<Value> {
    let machine = machine(json!({}), json!({ "node": string() }), json!({}), json!({}));
    let typed = ClassKind::all();
    let typed = typed.filter(|kind| *kind != ClassKind::MACHINE_CLASS);
    let typed = typed.map(|kind| {
        let root = about("A VM to make.", object(json!({ "spec": free_form() })));
        let version = json!({ "schema": { "openAPIV3Schema": root } });
        definition(kind.name(), &[], version)
    });
    [machine, machine_class()]
        .into_iter()
        .chain(typed)
        .collect()
}

/// Takes what a generation adds to the spec, the status, `currentStatus` and `lastOperation`.
fn machine(spec: Value, status: Value, current: Value, operation: Value) -> Value {
    let template = object(json!({ "metadata": free_form(), "spec": free_form() }));
    let spec = with(
        spec,
        json!({
            "class": about("The class that describes the VM.", object(strings(&["apiGroup", "kind", "name"]))),
            "creationTimeout": string(),
            "drainTimeout": string(),
            "healthTimeout": string(),
            "maxEvictRetries": integer("int32"),
            "nodeConditions": string(),
            "nodeTemplate": about("Labels, annotations and taints for the Node.", template),
            "providerID": about("Names the VM. Set by the controller.", string()),
        }),
    );
    let times = json!({ "lastHeartbeatTime": time(), "lastTransitionTime": time() });
    let condition = with(strings(&["message", "reason", "status", "type"]), times);
    let status = with(
        status,
        json!({
            "conditions": list(record(&["status", "type"], condition)),
            "currentStatus": object(with(current, json!({
                "lastUpdateTime": time(), "phase": string(), "timeoutActive": boolean(),
            }))),
            "lastKnownState": string(),
            "lastOperation": object(with(operation, json!({
                "description": string(), "lastUpdateTime": time(), "state": string(), "type": string(),
            }))),
        }),
    );
    let description = "One cloud VM, and the Node that it becomes.";
    let version = json!({
        "schema": schema(description, object(spec), object(status)),
        "subresources": { "status": {} },
        "additionalPrinterColumns": [
            column("Status", "string", ".status.currentStatus.phase"),
            column("Age", "date", ".metadata.creationTimestamp"),
            column("Node", "string", ".metadata.labels.node"),
            column("ProviderID", "string", ".spec.providerID"),
        ],
    });
    definition("Machine", &["mc"], version)
}

fn machine_class() -> Value {
    let reference = object(strings(&["name", "namespace"]));
    let fields = json!({
        "credentialsSecretRef": about("A Secret whose keys outrank secretRef's.", reference.clone()),
        "nodeTemplate": about("The Node to expect, for scaling from zero.", free_form()),
        "provider": about("The cloud, as Gardener names it.", string()),
        "providerSpec": about("The VM to make.", free_form()),
        "secretRef": about("A Secret with userData and credentials.", reference),
    });
    let root = about("A VM to make.", record(&["providerSpec"], fields));
    let version = json!({ "schema": { "openAPIV3Schema": root } });
    definition("MachineClass", &["mcc"], version)
}

fn definition(kind: &str, short_names: &[&str], version: Value) -> Value {
    custom_resource(GROUP, "v1alpha1", kind, short_names, version)
}
