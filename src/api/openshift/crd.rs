//! CustomResourceDefinitions for clusters that lack OpenShift's. They store the same objects.

use serde_json::{Value, json};

use crate::api::schema::*;

const GROUP: &str = "machine.openshift.io";
const DURATION: &str = r"([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+";

/// Machine, MachineSet and MachineHealthCheck.
pub fn all() -> Vec<Value> {
    vec![machine(), machine_set(), health_check()]
}

fn machine() -> Value {
    let status = object(json!({
        "addresses": list(record(&["address", "type"], strings(&["address", "type"]))),
        "authoritativeAPI": authority_in_status(),
        "conditions": conditions(),
        "errorMessage": string(),
        "errorReason": string(),
        "lastOperation": object(json!({
            "description": string(), "lastUpdated": time(), "state": string(), "type": string(),
        })),
        "lastUpdated": time(),
        "nodeRef": reference(),
        "phase": about("Provisioning, Provisioned, Running, Deleting or Failed.", string()),
        "providerStatus": about("What the cloud says of the VM.", free_form()),
        "synchronizedGeneration": integer("int64"),
    }));
    let own = |map: &str, key: &str| format!(r".metadata.{map}['machine\.openshift\.io/{key}']");
    let wide = |name, path: &str| with(column(name, "string", path), json!({ "priority": 1 }));
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Type", "string", &own("labels", "instance-type")),
        column("Region", "string", &own("labels", "region")),
        column("Zone", "string", &own("labels", "zone")),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide("Node", ".status.nodeRef.name"),
        wide("ProviderID", ".spec.providerID"),
        wide("State", &own("annotations", "instance-state")),
    ];
    let version = json!({
        "schema": schema("One cloud VM, and the Node that it becomes.", machine_spec(), status),
        "subresources": { "status": {} },
        "additionalPrinterColumns": columns,
    });
    definition("Machine", &[], version)
}

fn machine_spec() -> Value {
    let hook = json!({
        "name": { "type": "string", "minLength": 3, "maxLength": 256 },
        "owner": { "type": "string", "minLength": 3, "maxLength": 512 },
    });
    let hooks = keyed_list("name", record(&["name", "owner"], hook));
    let taint = with(
        strings(&["effect", "key", "value"]),
        json!({ "timeAdded": time() }),
    );
    object(json!({
        "authoritativeAPI": one_of(&["MachineAPI", "ClusterAPI"]),
        "lifecycleHooks": about(
            "Deletion waits at each of these points until its list is empty.",
            object(json!({ "preDrain": hooks, "preTerminate": hooks })),
        ),
        "metadata": about("Labels and annotations for the Node.", metadata()),
        "providerID": about("Names the VM. Set by the controller.", string()),
        "providerSpec": object(json!({
            "value": about("The VM to make. Its kind chooses the cloud.", free_form()),
        })),
        "taints": about("Taints for the Node.", list(record(&["effect", "key"], taint))),
    }))
}

fn machine_set() -> Value {
    let spec = object(json!({
        "authoritativeAPI": one_of(&["MachineAPI", "ClusterAPI"]),
        "deletePolicy": about("Which Machines go first when the set shrinks.", one_of(&["Random", "Newest", "Oldest"])),
        "minReadySeconds": integer("int32"),
        "replicas": with(integer("int32"), json!({ "default": 1 })),
        "selector": about("Must match the template's labels.", selector()),
        "template": object(json!({ "metadata": metadata(), "spec": machine_spec() })),
    }));
    let status = object(json!({
        "authoritativeAPI": authority_in_status(),
        "availableReplicas": integer("int32"),
        "conditions": conditions(),
        "errorMessage": string(),
        "errorReason": string(),
        "fullyLabeledReplicas": integer("int32"),
        "labelSelector": string(),
        "observedGeneration": integer("int64"),
        "readyReplicas": integer("int32"),
        "replicas": integer("int32"),
        "synchronizedGeneration": integer("int64"),
    }));
    let scale = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.labelSelector",
    });
    let version = json!({
        "schema": schema("Keeps a number of like Machines.", spec, status),
        "subresources": { "status": {}, "scale": scale },
        "additionalPrinterColumns": [
            column("Desired", "integer", ".spec.replicas"),
            column("Current", "integer", ".status.replicas"),
            column("Ready", "integer", ".status.readyReplicas"),
            column("Available", "integer", ".status.availableReplicas"),
            column("Age", "date", ".metadata.creationTimestamp"),
        ],
    });
    definition("MachineSet", &[], version)
}

fn health_check() -> Value {
    let unhealthy = object(json!({
        "type": { "type": "string", "minLength": 1 },
        "status": { "type": "string", "minLength": 1 },
        "timeout": { "type": "string", "pattern": format!("^{DURATION}$") },
    }));
    let spec = object(json!({
        "maxUnhealthy": {
            "description": "With more unhealthy Machines than this, none is remediated.",
            "x-kubernetes-int-or-string": true,
            "pattern": "^([0-9]+|(100|[0-9]{1,2})%)$",
            "default": "100%",
        },
        "nodeStartupTimeout": {
            "description": "How long a Machine may lack a Node. \"0\" means for ever.",
            "type": "string",
            "pattern": format!("^(0|{DURATION})$"),
            "default": "10m",
        },
        "remediationTemplate": about("An object to create in place of deleting.", reference()),
        "selector": about("The Machines to check. Empty means all.", selector()),
        "unhealthyConditions": with(list(unhealthy), json!({ "minItems": 1 })),
    }));
    let count = json!({ "type": "integer", "minimum": 0 });
    let status = object(json!({
        "conditions": conditions(),
        "currentHealthy": count,
        "expectedMachines": count,
        "remediationsAllowed": count,
    }));
    let version = json!({
        "schema": schema("Replaces Machines whose Nodes stay unhealthy.", spec, status),
        "subresources": { "status": {} },
        "additionalPrinterColumns": [
            column("MaxUnhealthy", "string", ".spec.maxUnhealthy"),
            column("ExpectedMachines", "integer", ".status.expectedMachines"),
            column("CurrentHealthy", "integer", ".status.currentHealthy"),
        ],
    });
    definition("MachineHealthCheck", &["mhc", "mhcs"], version)
}

fn definition(kind: &str, short_names: &[&str], version: Value) -> Value {
    custom_resource(GROUP, "v1beta1", kind, short_names, version)
}

fn authority_in_status() -> Value {
    one_of(&["MachineAPI", "ClusterAPI", "Migrating"])
}

fn conditions() -> Value {
    let fields = strings(&["message", "reason", "severity", "status", "type"]);
    let fields = with(fields, json!({ "lastTransitionTime": time() }));
    keyed_list(
        "type",
        record(&["lastTransitionTime", "status", "type"], fields),
    )
}

fn metadata() -> Value {
    let identity = ["apiVersion", "kind", "name", "uid"];
    let flags =
        json!({ "blockOwnerDeletion": { "type": "boolean" }, "controller": { "type": "boolean" } });
    let owners = keyed_list("uid", record(&identity, with(strings(&identity), flags)));
    let rest =
        json!({ "annotations": string_map(), "labels": string_map(), "ownerReferences": owners });
    object(with(strings(&["generateName", "name", "namespace"]), rest))
}

fn reference() -> Value {
    object(strings(&[
        "apiVersion",
        "fieldPath",
        "kind",
        "name",
        "namespace",
        "resourceVersion",
        "uid",
    ]))
}

fn selector() -> Value {
    let expression = json!({ "key": string(), "operator": string(), "values": list(string()) });
    object(json!({
        "matchExpressions": list(record(&["key", "operator"], expression)),
        "matchLabels": string_map(),
    }))
}
