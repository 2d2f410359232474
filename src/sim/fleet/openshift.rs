//! The sample fleet in the OpenShift Machine API.

use serde_json::{Value, json};

use super::scenario::{ApiSamples, Scenario, Stage};
use super::{CLUSTER, CREDENTIALS, USER_DATA};
use crate::api::Api;
use crate::sim::crds;
use crate::sim::objects::text;

const API_VERSION: &str = "machine.openshift.io/v1beta1";
const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
const ROLE_LABEL: &str = "machine.openshift.io/cluster-api-machine-role";
const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";

pub struct Openshift;

impl ApiSamples for Openshift {
    fn name(&self) -> &'static str {
        "openshift"
    }

    fn usual_namespace(&self) -> &'static str {
        "openshift-machine-api"
    }

    fn api_version(&self) -> &'static str {
        API_VERSION
    }

    fn crds(&self) -> Vec<Value> {
        crds::of(Api::Openshift)
    }

    fn prerequisites(&self, scenario: &Scenario) -> Vec<Value> {
        let credentials = (scenario.descriptor.openshift.credentials)(&*scenario.simulator);
        vec![
            scenario.secret_of(CREDENTIALS, credentials),
            scenario.secret(USER_DATA, "userData", r#"{"ignition":{"version":"3.2.0"}}"#),
        ]
    }

    fn machine(&self, scenario: &Scenario, name: &str) -> Value {
        let labels = json!({ CLUSTER_LABEL: CLUSTER, ROLE_LABEL: "worker" });
        object(scenario, "Machine", name, labels, machine_spec(scenario))
    }

    fn machine_set(&self, scenario: &Scenario, name: &str, replicas: usize) -> Option<Value> {
        let labels = json!({ CLUSTER_LABEL: CLUSTER, ROLE_LABEL: "worker", SET_LABEL: name });
        let spec = json!({
            "replicas": replicas,
            "selector": { "matchLabels": { CLUSTER_LABEL: CLUSTER, SET_LABEL: name } },
            "template": { "metadata": { "labels": labels }, "spec": machine_spec(scenario) },
        });
        Some(object(
            scenario,
            "MachineSet",
            name,
            json!({ CLUSTER_LABEL: CLUSTER }),
            spec,
        ))
    }

    fn health_check(&self, scenario: &Scenario, set: &str) -> Option<Value> {
        let not_ready = |status| json!({ "type": "Ready", "status": status, "timeout": "10s" });
        let spec = json!({
            "selector": { "matchLabels": { SET_LABEL: set } },
            "unhealthyConditions": (["False", "Unknown"].map(not_ready)),
        });
        Some(object(scenario, "MachineHealthCheck", set, json!({}), spec))
    }

    fn stage(&self, status: &Value) -> Stage {
        match text(status, "/phase") {
            "Provisioned" => Stage::Provisioned,
            "Running" => Stage::Running,
            "Deleting" => Stage::Deleting,
            "Failed" => Stage::Failed,
            _ => Stage::Provisioning,
        }
    }
}

fn object(scenario: &Scenario, kind: &str, name: &str, labels: Value, spec: Value) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": { "name": name, "namespace": scenario.namespace, "labels": labels },
        "spec": spec,
    })
}

fn machine_spec(scenario: &Scenario) -> Value {
    let provider = (scenario.descriptor.openshift.spec.sample)();
    json!({
        "metadata": { "labels": { "node-role.kubernetes.io/worker": "" } },
        "providerSpec": { "value": provider },
    })
}
