//! CustomResourceDefinitions for clusters that lack OpenShift's. They store the same objects.

/// Machine, MachineSet and MachineHealthCheck.
pub fn all() -> Vec<serde_json::Value> {
    crate::api::schema::definitions(include_str!("../../../config/crd/openshift/crds.yaml"))
}
