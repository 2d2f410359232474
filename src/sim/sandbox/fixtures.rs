//! The sandbox's set, and what other projects' sample manifests expect to find.

use kube::Client;
use serde_json::{Value, json};

use super::stand_ins;
use crate::api::cluster_api::{Infra, Provider};
use crate::api::gardener::class::ClassKind;
use crate::sim::Result;
use crate::sim::fleet::{self, Api, CLUSTER, Cloud, Scenario, gardener};
use crate::sim::objects::{Objects, part, text};
use crate::sim::simulator::Descriptor;

pub const SET: &str = "workers";
/// Has the credentials and the user data, for a Gardener class that names only `secretRef`.
const CLASS_SECRET: &str = "class-secret";

/// For a providerSpec that names no credentials.
pub fn environment() -> impl Iterator<Item = (&'static str, &'static str)> {
    let clouds = Cloud::ALL.into_iter();
    clouds.flat_map(|cloud| cloud.descriptor().environment.iter().copied())
}

/// The instance type that the sandbox's cloud never has. It is the smallest, so that any other is a
/// fit fallback.
pub fn sold_out(cloud: &Descriptor) -> &'static str {
    let [_, smaller] = cloud.other_types;
    smaller
}

pub fn crds(api: Api) -> Vec<Value> {
    let mut crds = fleet::crds(api);
    if api == Api::Gardener {
        let is_typed_class = |crd: &Value| {
            ClassKind::named(text(crd, "/spec/names/kind"))
                .is_some_and(|kind| kind != ClassKind::MACHINE_CLASS)
        };
        crds.extend(gardener::legacy_crds().into_iter().filter(is_typed_class));
    }
    crds.extend(stand_ins::crds(api));
    crds
}

pub async fn install(scenario: &Scenario, client: &Client) -> Result<()> {
    scenario.install(client).await?;
    scenario.simulator.prepare_for_sandbox();
    scenario
        .simulator
        .set_sold_out(&[sold_out(scenario.descriptor)]);
    if scenario.api != Api::Gardener {
        return Ok(());
    }
    let prerequisites = scenario.prerequisites();
    let keys = prerequisites
        .iter()
        .filter_map(|each| each.get("stringData")?.as_object().cloned());
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": CLASS_SECRET, "namespace": scenario.namespace },
        "stringData": Value::from_iter(keys.flatten()),
    });
    Objects::like(client, &secret).ensure(&secret).await
}

/// The set that the sandbox starts with, and what goes with it.
pub fn set(scenario: &Scenario, replicas: usize) -> (Value, Option<Value>) {
    let machine = scenario.machine(SET);
    let object = |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({ "name": SET, "namespace": scenario.namespace });
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
    };
    let (api_version, labels) = (
        text(&machine, "/apiVersion"),
        part(&machine, "/metadata/labels"),
    );
    let metadata =
        json!({ "labels": labels, "annotations": part(&machine, "/metadata/annotations") });
    let template = json!({ "metadata": metadata, "spec": part(&machine, "/spec") });
    match scenario.api {
        Api::Openshift => (
            scenario.machine_set(SET, replicas),
            scenario.health_check(SET),
        ),
        Api::Gardener => {
            let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
            (object(api_version, "MachineSet", spec), None)
        }
        Api::ClusterApi => {
            let kind = Infra::TEMPLATE.kind;
            let reference = json!({ "apiVersion": api_version, "kind": kind, "name": SET });
            let machine =
                json!({ "spec": { "clusterName": CLUSTER, "infrastructureRef": reference } });
            let spec = json!({ "clusterName": CLUSTER, "replicas": replicas, "template": machine });
            let set = object("cluster.x-k8s.io/v1beta1", "MachineDeployment", spec);
            (
                set,
                Some(object(api_version, kind, json!({ "template": template }))),
            )
        }
    }
}
