//! CustomResourceDefinitions for clusters that lack Gardener's. They store the same objects.

use serde_json::Value;

/// Machine and MachineClass, as Gardener has them today.
pub fn current() -> Vec<Value> {
    crate::api::schema::definitions(include_str!("../../../config/crd/gardener/crds.yaml"))
}

/// The older generation: a Machine with `status.node` and fewer fields, and a class for each cloud.
#[cfg(feature = "sim")]
pub fn legacy() -> Vec<Value> {
    use serde_json::json;

    use super::class::ClassKind;
    use crate::api::schema::{custom_resource, free_form, object, string};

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
    let mut all = current();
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
        custom_resource("machine.sapcloud.io", "v1alpha1", kind.name(), &[], version)
    }));
    all
}
