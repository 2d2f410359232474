//! CustomResourceDefinitions for a sandbox. They store the same objects as Cluster API's and its
//! GCP provider's, and check nothing.

use serde_json::{Value, json};

use super::{Infra, Provider};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const CORE: &str = "cluster.x-k8s.io";

/// GCPMachine, GCPCluster, Machine and Cluster.
pub fn all() -> Vec<Value> {
    let columns = json!([
        { "name": "State", "type": "string", "jsonPath": ".status.instanceState" },
        { "name": "Ready", "type": "boolean", "jsonPath": ".status.ready" },
        { "name": "ProviderID", "type": "string", "jsonPath": ".spec.providerID" },
    ]);
    vec![
        definition(INFRASTRUCTURE, Infra::MACHINE.kind, &["v1beta1"], &columns),
        definition(
            INFRASTRUCTURE,
            Infra::CLUSTER.kind,
            &["v1beta1"],
            &Value::Null,
        ),
        definition(CORE, "Machine", &["v1beta2", "v1beta1"], &Value::Null),
        definition(CORE, "Cluster", &["v1beta2", "v1beta1"], &Value::Null),
    ]
}

/// The first of `versions` is the one stored.
fn definition(group: &str, kind: &str, versions: &[&str], columns: &Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name| {
        json!({
            "name": name,
            "served": true,
            "storage": versions.first() == Some(name),
            "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } },
            "subresources": { "status": {} },
            "additionalPrinterColumns": columns,
        })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": Value::from_iter(versions.iter().map(version)),
        },
    })
}
