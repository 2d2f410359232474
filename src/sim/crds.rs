//! The CustomResourceDefinitions that a sandbox or a test installs.

use serde_json::{Value, json};

use crate::api::Api;
use crate::api::gardener::class::ClassKind;
use crate::api::schema::*;

/// They store the same objects as Cluster API's and its provider's, and check nothing.
const CLUSTER_API_CRDS: &str = include_str!("../../config/crd/cluster-api/crds.yaml");

pub fn of(api: Api) -> Vec<Value> {
    definitions(match api {
        Api::Openshift => OPENSHIFT_CRDS,
        Api::Gardener => GARDENER_CRDS,
        Api::ClusterApi => CLUSTER_API_CRDS,
    })
}

/// The older generation: a Machine with `status.node` and fewer fields, and a class for each cloud.
pub fn legacy_gardener() -> Vec<Value> {
    let older = json!({"properties": {
        "spec": {"properties": {
            "disableHealthTimeout": null, "inPlaceUpdateTimeout": null, "machinePreserveTimeout": null,
        }},
        "status": {"properties": {
            "addresses": null,
            "node": string(),
            "currentStatus": {"properties": {"preserveExpiryTime": null}},
            "lastOperation": {"properties": {"errorCode": null}},
        }},
    }});
    let mut all = of(Api::Gardener);
    let machine = all
        .iter_mut()
        .filter(|crd| crd.pointer("/spec/names/kind") == Some(&json!("Machine")));
    for schema in machine.filter_map(|it| it.pointer_mut("/spec/versions/0/schema/openAPIV3Schema"))
    {
        json_patch::merge(schema, &older);
    }
    let typed = ClassKind::all().filter(|kind| *kind != ClassKind::MACHINE_CLASS);
    all.extend(typed.map(|kind| {
        let version =
            json!({ "schema": { "openAPIV3Schema": object(json!({ "spec": free_form() })) } });
        custom_resource("machine.sapcloud.io", "v1alpha1", kind.name(), version)
    }));
    all
}

pub fn custom_resource(group: &str, version_name: &str, kind: &str, version: Value) -> Value {
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    let plural = format!("{}{ending}", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [with(version, json!({ "name": version_name, "served": true, "storage": true }))],
        },
    })
}
