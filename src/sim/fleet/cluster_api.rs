//! The sample fleet in Cluster API, as the controllers around drover would have left it.

use serde_json::{Value, json};
use uuid::Uuid;

use super::scenario::{ApiSamples, Scenario, Stage};
use super::{CLUSTER, CREDENTIALS, USER_DATA};
use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider};
use crate::api::schema::with;
use crate::sim::crds;
use crate::sim::objects::text;
use crate::sim::simulator::descriptor::ClusterApiSamples;

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";

pub struct ClusterApi;

impl ApiSamples for ClusterApi {
    fn name(&self) -> &'static str {
        "cluster-api"
    }

    fn usual_namespace(&self) -> &'static str {
        "default"
    }

    fn api_version(&self) -> &'static str {
        INFRASTRUCTURE
    }

    fn machine_kind(&self) -> &'static str {
        Infra::MACHINE.kind
    }

    fn crds(&self) -> Vec<Value> {
        crds::of(Api::ClusterApi)
    }

    fn prerequisites(&self, scenario: &Scenario) -> Vec<Value> {
        let cluster = json!({
            "apiVersion": CORE,
            "kind": "Cluster",
            "metadata": metadata(scenario, CLUSTER),
            "spec": { "infrastructureRef": reference(Infra::CLUSTER.kind, CLUSTER) },
            "status": { "initialization": { "infrastructureProvisioned": true } },
        });
        let infrastructure = json!({
            "apiVersion": INFRASTRUCTURE,
            "kind": Infra::CLUSTER.kind,
            "metadata": metadata(scenario, CLUSTER),
        });
        vec![
            scenario.secret(
                CREDENTIALS,
                "credentials",
                &scenario.simulator.credentials(),
            ),
            scenario.secret(USER_DATA, "value", "#cloud-config\n"),
            cluster,
            with(infrastructure, Infra::cluster(&scenario.namespace)),
        ]
    }

    fn machine(&self, scenario: &Scenario, name: &str) -> Value {
        // No garbage collector runs here, so the owner's UID need not be the real one.
        let owner = json!({ "apiVersion": CORE, "kind": "Machine", "name": name, "uid": Uuid::nil().to_string() });
        json!({
            "apiVersion": INFRASTRUCTURE,
            "kind": Infra::MACHINE.kind,
            "metadata": {
                "name": name,
                "namespace": scenario.namespace,
                "labels": labels(),
                "ownerReferences": [owner],
            },
            "spec": Infra::machine_spec(),
        })
    }

    fn owner(&self, scenario: &Scenario, name: &str) -> Option<Value> {
        Some(json!({
            "apiVersion": CORE,
            "kind": "Machine",
            "metadata": metadata(scenario, name),
            "spec": {
                "clusterName": CLUSTER,
                "bootstrap": { "dataSecretName": USER_DATA },
                "infrastructureRef": reference(Infra::MACHINE.kind, name),
            },
        }))
    }

    fn machine_set(&self, _: &Scenario, _: &str, _: usize) -> Option<Value> {
        None
    }

    fn health_check(&self, _: &Scenario, _: &str) -> Option<Value> {
        None
    }

    fn stage(&self, status: &Value) -> Stage {
        if !text(status, "/failureReason").is_empty() {
            Stage::Failed
        } else if status.get("ready") == Some(&Value::Bool(true)) {
            Stage::Running
        } else {
            Stage::Provisioning
        }
    }
}

fn labels() -> Value {
    json!({ "cluster.x-k8s.io/cluster-name": CLUSTER })
}

fn metadata(scenario: &Scenario, name: &str) -> Value {
    json!({ "name": name, "namespace": scenario.namespace, "labels": labels() })
}

fn reference(kind: &str, name: &str) -> Value {
    json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": name })
}
