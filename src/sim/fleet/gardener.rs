//! The sample fleet in Gardener's API.

use serde_json::{Value, json};

use super::scenario::{ApiSamples, Scenario, Stage};
use super::{CREDENTIALS, USER_DATA};
use crate::api::Api;
use crate::sim::crds;
pub use crate::sim::crds::legacy_gardener as legacy_crds;
use crate::sim::objects::text;
use crate::sim::simulator::Vm;

const API_VERSION: &str = "machine.sapcloud.io/v1alpha1";
/// The MachineClass of the sample Machines, and the MachineDeployment that they say they are of.
pub const CLASS: &str = "workers";
const BOOT_SCRIPT: &str = "#!/bin/sh\njoin <<MACHINE_NAME>> <<BOOTSTRAP_TOKEN>>\n";

pub(super) struct Gardener;

impl ApiSamples for Gardener {
    fn name(&self) -> &'static str {
        "gardener"
    }

    fn usual_namespace(&self) -> &'static str {
        "shoot--sample"
    }

    fn api_version(&self) -> &'static str {
        API_VERSION
    }

    fn crds(&self) -> Vec<Value> {
        crds::of(Api::Gardener)
    }

    fn prerequisites(&self, scenario: &Scenario) -> Vec<Value> {
        let keys = (scenario.descriptor.gardener.credentials)(&*scenario.simulator);
        let credentials = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": named(scenario, CREDENTIALS),
            "stringData": keys,
        });
        let user_data = scenario.secret(USER_DATA, "userData", BOOT_SCRIPT);
        vec![credentials, user_data, class(scenario, CLASS)]
    }

    fn machine(&self, scenario: &Scenario, name: &str) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": "Machine",
            "metadata": { "name": name, "namespace": scenario.namespace, "labels": { "name": CLASS } },
            "spec": {
                "class": { "kind": "MachineClass", "name": CLASS },
                "nodeTemplate": { "metadata": { "labels": { "worker.gardener.cloud/pool": CLASS } } },
            },
        })
    }

    fn machine_set(&self, _: &Scenario, _: &str, _: usize) -> Option<Value> {
        None
    }

    fn health_check(&self, _: &Scenario, _: &str) -> Option<Value> {
        None
    }

    fn stage(&self, status: &Value) -> Stage {
        match text(status, "/currentStatus/phase") {
            "Pending" | "Available" | "Unknown" => Stage::Provisioned,
            "Running" => Stage::Running,
            "Terminating" => Stage::Deleting,
            "Failed" => Stage::Failed,
            _ => Stage::Provisioning,
        }
    }
}

pub fn class(scenario: &Scenario, name: &str) -> Value {
    let (provider, spec) = provider(scenario);
    json!({
        "apiVersion": API_VERSION,
        "kind": "MachineClass",
        "metadata": named(scenario, name),
        "provider": provider,
        "providerSpec": spec,
        "secretRef": named(scenario, USER_DATA),
        "credentialsSecretRef": named(scenario, CREDENTIALS),
    })
}

/// A class of the provider's own kind, such as GCPMachineClass, for the same VM as [`class`].
pub fn legacy_class(scenario: &Scenario, name: &str) -> Value {
    let (provider, whole) = provider(scenario);
    // Some providers wrap their fields as an object's.
    let mut spec = whole.get("spec").unwrap_or(&whole).clone();
    if let Some(spec) = spec.as_object_mut() {
        spec.insert("secretRef".into(), named(scenario, USER_DATA));
        spec.insert("credentialsSecretRef".into(), named(scenario, CREDENTIALS));
    }
    json!({
        "apiVersion": API_VERSION,
        "kind": format!("{provider}MachineClass"),
        "metadata": named(scenario, name),
        "spec": spec,
    })
}

/// The VM that Gardener's own controller would make for a sample Machine, to plant.
pub fn vm(scenario: &Scenario, name: &str) -> Vm {
    (scenario.descriptor.gardener.vm)(name)
}

/// As Gardener's own controller stores it in a Machine.
pub fn provider_id(scenario: &Scenario, vm: &Vm) -> String {
    (scenario.descriptor.gardener.provider_id)(vm)
}

fn named(scenario: &Scenario, name: &str) -> Value {
    json!({ "name": name, "namespace": scenario.namespace })
}

fn provider(scenario: &Scenario) -> (&'static str, Value) {
    let samples = &scenario.descriptor.gardener;
    (samples.provider, (samples.spec.sample)())
}
