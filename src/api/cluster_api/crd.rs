//! CustomResourceDefinitions for a sandbox. They store the same objects as Cluster API's and its
//! provider's, and check nothing.

pub fn all() -> Vec<serde_json::Value> {
    crate::api::schema::definitions(include_str!("../../../config/crd/cluster-api/crds.yaml"))
}
